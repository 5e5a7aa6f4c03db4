"""`vllm serve`, by its parser from 0.10 to 0.35, and that of V0."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import ClassVar

from simkit.core.markers import Flag
from simkit.core.specs.cache import num_attention_groups
from simkit.core.specs.gpu import GIB
from simkit.experiments.config.servers.dialect import DRAFTER, Dialect, Printing, Server, Values, one_side
from simkit.policies.engines.vllm import VLLM
from simkit.policies.engines.vllm_releases import LATEST, OLDEST, release, release_number

_METHODS = {
    "ngram": r"\[?ngram\]?|ngram_gpu",
    "eagle": "eagle3?",
    "mtp": r"\w*mtp",
    "draft_model": "draft_model",
}
_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
_NEWER_FLAGS = ("scheduler_reserve_full_isl", "watermark", "performance_mode", "pp_microbatch_min_tokens")
_OFFLOADING = "OffloadingConnector"


class VLLMV0Dialect(Dialect):
    own_flags: ClassVar[Mapping[str, Flag]] = {
        "model": Flag(aliases=("model_tag",)),
        **dict.fromkeys(("revision", "served_model_name"), Flag()),
    }
    defaults: ClassVar[Mapping[str, object]] = {"vllm_use_v1": None, "cpu_offload_gb": 0, "task": "generate"}
    multiples: ClassVar[Mapping[str, int]] = {
        **{letter: 1000**power for power, letter in enumerate("kmgt", 1)},
        **{letter: 1024**power for power, letter in enumerate("KMGT", 1)},
    }
    variables = r"(VLLM|LMCACHE)_\w+"
    file_flags = ("config",)
    takes_abbreviations = True
    nodes_remark = "join them with Ray first"

    def read(self, server: Server) -> None:
        if server.values.get("max_model_len") in (-1, "auto"):
            del server.values["max_model_len"]
            server.notes.append("The server fits its context to its memory. The model's own is simulated.")


class VLLMDialect(VLLMV0Dialect):
    own_flags: ClassVar[Mapping[str, Flag]] = {
        **VLLMV0Dialect.own_flags,
        "data_parallel_size": Flag(aliases=("-dp",)),
        "enable_expert_parallel": Flag(aliases=("-ep",)),
        "offload_gib": Flag("--kv-offloading-size"),
        "offload_bytes": Flag(key="kv_transfer_config.kv_connector_extra_config.cpu_bytes_to_use"),
        "kv_connector": Flag(key="kv_transfer_config.kv_connector"),
        "kv_role": Flag(key="kv_transfer_config.kv_role"),
        "method": Flag(key="speculative_config.method", aliases=("--spec-method",)),
        "drafter": Flag(key="speculative_config.model", aliases=("--spec-model", "--speculative-model")),
        "num_speculative_tokens": Flag(
            key="speculative_config.num_speculative_tokens",
            aliases=("--spec-tokens", "--num-speculative-tokens"),
        ),
        "graph_sizes": Flag(
            "--cudagraph-capture-sizes", aliases=("compilation_config.cudagraph_capture_sizes",)
        ),
        "old_graph_sizes": Flag("--cuda-graph-sizes"),
        "graph_mode": Flag(key="compilation_config.cudagraph_mode", values={"off": "NONE"}),
        "optimization_level": Flag(aliases=("compilation_config", "compilation_config.level")),
        "is_unoptimized": Flag("-O0"),
    }
    kv_options: ClassVar[Mapping[str, str]] = {
        "num_blocks": "num_gpu_blocks_override",
        "memory_bytes": "kv_cache_memory_bytes",
    }
    synonyms: ClassVar[Mapping[str, str]] = {
        "sc": "speculative_config",
        **dict.fromkeys(("cc", "O"), "compilation_config"),
    }
    defaults: ClassVar[Mapping[str, object]] = {
        **VLLMV0Dialect.defaults,
        **dict.fromkeys(("swap_space", "max_seq_len_to_capture", "n", "r", "dpa", "dpp", "dpl", "dpr")),
        **dict.fromkeys(("stream_interval", "decode_context_parallel_size"), 1),
        "runner": "generate",
        "kv_offloading_backend": "native",
    }
    nodes_remark = "start it on each, with --nnodes, --node-rank and --master-addr"
    proxy = "a proxy for NixlConnector"

    def read(self, server: Server) -> None:
        super().read(server)
        values = server.values
        if values.pop("enable_expert_parallel", False):
            sizes = {name: server.count(name) for name in ("tensor_parallel_size", "data_parallel_size")}
            values |= sizes | {
                "expert_parallel_size": sizes["tensor_parallel_size"] * sizes["data_parallel_size"]
            }
        _read_graphs(server)
        if size := server.amount("offload_bytes"):
            values["offload_gib"] = size / GIB
        values.pop("kv_role", None)
        if values.get("kv_connector") == _OFFLOADING and "offload_gib" in values:
            del values["kv_connector"]
        if str(values.get("kv_connector")).startswith((_OFFLOADING, "LMCache")):
            server.notes.append(
                "The size of the host's KV cache is not in the flags. Set kv_cache.offload_gib."
            )
            server.leave_out("kv_connector")
        one_side(server, "kv_connector")
        _read_speculation(server)

    def write(self, printing: Printing) -> None:
        values, deployment = printing.values, printing.pool.deployment
        tp, dp, ep = deployment.split
        if ep == tp * dp > 1:
            values["enable_expert_parallel"] = bool(values.pop("expert_parallel_size"))
        if "num_gpu_blocks_override" in values and not getattr(
            printing.pool.policy, "num_gpu_blocks_override", 0
        ):
            groups = num_attention_groups(deployment.model) if deployment.model else 1
            values["num_gpu_blocks_override"] *= groups  # it came from kv_cache.num_blocks
        if values.get("method") in ("eagle", "draft_model"):
            drafter = values.setdefault("drafter", DRAFTER)
            if values["method"] == "eagle" and "eagle3" in drafter.lower():
                values["method"] = "eagle3"
        if printing.role:
            values |= {"kv_connector": "NixlConnector", "kv_role": _ROLES[printing.role]}
        if (version := values.get("version", LATEST)) == LATEST:
            values.pop("version", None)
        else:
            self._for_older_release(values, version)

    def _for_older_release(self, values: Values, version: str) -> None:
        """It lacks some of the flags."""
        for name in _NEWER_FLAGS:
            if values.get(name) == getattr(release(version), name, VLLM.model_fields[name].default):
                del values[name]
        if release_number(version) < (0, 12) and values.get("max_cudagraph_capture_size"):
            values["old_graph_sizes"] = values.pop("max_cudagraph_capture_size")
        if re.match(r"v?0\.10\.[01]", version) and "kv_cache_memory_bytes" in values:
            values["memory_bytes"] = values.pop("kv_cache_memory_bytes")

    def spell_keys(self, tree: Values, role: str) -> tuple[list[str], list[str]]:
        return [], [f"{Flag().name_for(name)} {shlex.quote(json.dumps(keys))}" for name, keys in tree.items()]


class NearestVLLMDialect(VLLMDialect):
    """For the generic policies, which take settings that vLLM refuses."""

    own_flags: ClassVar[Mapping[str, Flag]] = {
        **VLLMDialect.own_flags,
        **dict.fromkeys(VLLMDialect.kv_options.values(), Flag()),
    }

    def write(self, printing: Printing) -> None:
        super().write(printing)
        values, context = printing.values, printing.pool.deployment.max_model_len
        # Neither changes the schedule: no more run than the budget has tokens, and no prompt is that long.
        for name, most in (
            ("max_num_seqs", values.get("max_num_batched_tokens")),
            ("long_prefill_token_threshold", context),
        ):
            if most and values.get(name, 0) > most:
                values[name] = most


def start_server(version: str | None, is_v0: bool) -> Server:
    """With the kind and the `version` that come nearest to this release."""
    match = re.match(r"(\d{1,4})\.(\d{1,4})", version or "")
    number = (int(match[1]), int(match[2])) if match else None
    if version is None or number is None or number == (0, 1):  # as a build without tags says
        notes = [f"vLLM {version} names no release, so it gets the defaults of {LATEST}."] if version else []
        return Server("vllm_v0") if is_v0 else Server("vllm", notes=notes)
    if is_v0 or number < (0, 8):
        return Server(
            "vllm_v0", notes=[f"vLLM {version} runs the V0 engine, which is simulated as of 0.6.3."]
        )
    if number < (0, 10):
        note = f"vLLM {version} is older than any that simkit knows, so it is simulated as {OLDEST}."
        return Server("vllm", {"version": OLDEST}, notes=[note])
    return Server("vllm", {"version": version})


def _read_graphs(server: Server) -> None:
    values = server.values
    if sizes := values.pop("graph_sizes", values.pop("old_graph_sizes", None)):
        largest = max(sizes, key=_as_number) if isinstance(sizes, list) else sizes
        values.setdefault("max_cudagraph_capture_size", largest)
    # Level 0 captures no graphs, unless a mode asks for them.
    is_lowest = values.pop("is_unoptimized", False) or values.get("optimization_level") == 0
    if values.get("graph_mode", "off" if is_lowest else None) in ("off", 0):
        values["enforce_eager"] = True
        values.pop("graph_mode", None)
        values.pop("optimization_level", None)
    for name, usual in (("graph_mode", "FULL_AND_PIECEWISE"), ("optimization_level", 2)):
        if values.get(name) == usual:
            del values[name]
        server.leave_out(name)


def _read_speculation(server: Server) -> None:
    values = server.values
    drafter = values.get("drafter", "").lower()
    if not ("method" in values or drafter):
        return server.leave_out("num_speculative_tokens")
    guess = next((name for name in ("ngram", "eagle", "mtp") if name in drafter), "draft_model")
    given = str(values.get("method", guess))
    method = next((ours for ours, pattern in _METHODS.items() if re.fullmatch(pattern, given)), None)
    if method is None:
        return server.leave_out("method")
    values["method"] = method
    if method == "mtp":
        values.setdefault("num_speculative_tokens", 1)
    return None


def _as_number(value: object) -> float:
    return value if isinstance(value, int) else float("inf")  # so that the option's own check names it
