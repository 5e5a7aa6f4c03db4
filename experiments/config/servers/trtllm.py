"""`trtllm-serve`. Most of its options have no flag, and go in a YAML file."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from simkit.core.errors import InputError
from simkit.core.markers import Flag
from simkit.core.specs.gpu import GIB
from simkit.experiments.config.servers.arguments import Argument, from_mapping
from simkit.experiments.config.servers.dialect import DRAFTER, Dialect, Printing, Server, Values, one_side
from simkit.experiments.config.servers.launch import Launch
from simkit.experiments.config.yaml_text import parse_yaml

_DECODING_TYPES = {"ngram": "NGram", "eagle": "Eagle", "mtp": "MTP", "draft_model": "DraftTarget"}


class TRTLLMDialect(Dialect):
    own_flags: ClassVar[Mapping[str, Flag]] = {
        "revision": Flag(aliases=("--hf_revision",)),
        "served_model_name": Flag(),
        "enable_attention_dp": Flag(key="enable_attention_dp"),
        "moe_tensor_parallel_size": Flag(key="moe_tensor_parallel_size"),
        "host_cache_size": Flag(key="kv_cache_config.host_cache_size"),
        "transceiver": Flag(key="cache_transceiver_config.backend"),
        "method": Flag(key="speculative_config.decoding_type"),
        "num_speculative_tokens": Flag(key="speculative_config.max_draft_len"),
        "num_nextn_predict_layers": Flag(key="speculative_config.num_nextn_predict_layers"),
        "drafter": Flag(
            key="speculative_config.speculative_model_dir", aliases=("speculative_config.speculative_model",)
        ),
    }
    kv_options: ClassVar[Mapping[str, str]] = {"num_tokens": "max_tokens"}
    synonyms: ClassVar[Mapping[str, str]] = {"pytorch_backend_config": ""}
    defaults: ClassVar[Mapping[str, object]] = {
        "backend": "pytorch",
        **dict.fromkeys(("max_beam_width", "stream_interval", "cp_size", "context_parallel_size"), 1),
    }
    variables = r"T(RT)?LLM_\w+"
    file_flags = ("config", "extra_llm_api_options")
    nodes_remark = "start it under trtllm-llmapi-launch, with Slurm or MPI"
    proxy = "trtllm-serve disaggregated"

    def arguments(self, launch: Launch, folder: Path, server: Server) -> list[Argument]:
        if launch.words and launch.words[0].startswith(("disaggregated", "mm_embedding")):
            raise InputError("this starts no model's server. Give the command of one of its workers.")
        arguments = super().arguments(launch, folder, server)
        assignments = (str(each.value).partition("=") for each in arguments if each.name == "set")
        overrides = from_mapping({key: parse_yaml(text, "--set").value for key, _, text in assignments})
        return [each for each in arguments if each.name != "set"] + overrides

    def with_files(
        self, given: list[Argument], files: list[Argument], launch: Launch, server: Server
    ) -> list[Argument]:
        if re.match(r"0\.|1\.[012]\.", launch.version or ""):
            return given + files
        in_file = {self.setting_of(each.name): str(each.value) for each in files}
        for name, value, written in given if launch.version is None else ():
            if (setting := self.setting_of(name)) and in_file.get(setting, str(value)) != str(value):
                server.notes.append(
                    f"The side file contradicts {written}. The flag is simulated; up to 1.2, the file won."
                )
        return files + given

    def read(self, server: Server) -> None:
        values, is_split = server.values, "tensor_parallel_size" in server.values
        gpus, has_ranks = server.count("tensor_parallel_size"), values.pop("enable_attention_dp", False)
        if is_split:
            sizes = (1, gpus) if has_ranks else (gpus, 1)
            values["tensor_parallel_size"], values["data_parallel_size"] = sizes
        if "moe_tensor_parallel_size" in values:
            values.setdefault("expert_parallel_size", gpus // server.count("moe_tensor_parallel_size"))
        if size := server.amount("host_cache_size"):
            stages = values["pipeline_parallel_size"] = server.count("pipeline_parallel_size")
            values["offload_gib"] = round(size * gpus * stages / GIB, 6)
        one_side(server, "transceiver")
        given = str(values.get("method")).replace("_", "").removesuffix("3").lower()
        layers = values.pop("num_nextn_predict_layers", 1)
        if method := next((ours for ours, word in _DECODING_TYPES.items() if word.lower() == given), None):
            values["method"] = method
            if method == "mtp":
                values.setdefault("num_speculative_tokens", layers)
        else:
            server.leave_out("method")

    def write(self, printing: Printing) -> None:
        values, deployment = printing.values, printing.pool.deployment
        tp, ranks, _ = deployment.split
        if ranks > 1:
            if tp == 1:
                del values["data_parallel_size"]
                values |= {"enable_attention_dp": True}
            else:
                printing.remarks.append("TensorRT-LLM cannot split an attention rank over several GPUs.")
            values["tensor_parallel_size"] = tp * ranks
        if gib := values.pop("offload_gib", None):
            values["host_cache_size"] = round(gib * GIB / deployment.num_gpus)
        if method := values.get("method"):
            values["method"] = _DECODING_TYPES[method]
            if method == "mtp":
                values["num_nextn_predict_layers"] = values.pop("num_speculative_tokens")
            elif method != "ngram":
                values.setdefault("drafter", DRAFTER)
        if printing.role:
            values["transceiver"] = "DEFAULT"

    def spell_keys(self, tree: Values, role: str) -> tuple[list[str], list[str]]:
        file = f"simkit-{role or 'options'}.yaml"
        return [f"echo {shlex.quote(json.dumps(tree))} > {file} &&"], [f"--extra_llm_api_options {file}"]
