"""`text-generation-launcher`. It takes each of its options as an environment variable too."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from simkit.core.markers import Flag
from simkit.experiments.config.servers.arguments import Argument
from simkit.experiments.config.servers.dialect import Dialect, Printing, Server
from simkit.experiments.config.servers.launch import Launch
from simkit.policies.engines.tgi import WIGGLE_ROOM


class TGIDialect(Dialect):
    own_flags: ClassVar[Mapping[str, Flag]] = {
        "model": Flag("--model-id"),
        **dict.fromkeys(("revision", "sharded"), Flag()),
        "num_speculative_tokens": Flag("--speculate"),
        "devices": Flag(variable="CUDA_VISIBLE_DEVICES", aliases=("nvidia_visible_devices",)),
    }
    kv_options: ClassVar[Mapping[str, str]] = {
        "num_tokens": "max_batch_total_tokens",
        "gpu_memory_utilization": "cuda_memory_fraction",
    }
    defaults: ClassVar[Mapping[str, object]] = dict.fromkeys(("p", "e", "g", "env"))
    variables = (
        r"ATTENTION|CUDA_GRAPHS|DISABLE_CUSTOM_KERNELS|LORA_ADAPTERS|ROPE_\w+|USE_FLASH_ATTENTION|TGI_\w+"
    )

    def arguments(self, launch: Launch, folder: Path, server: Server) -> list[Argument]:
        options = [
            Argument(name.lower(), value, name)
            for name, value in launch.environment.items()
            if name.isupper() and name != "MODEL" and self.setting_of(name.lower())
        ]
        return options + super().arguments(launch, folder, server)

    def read(self, server: Server) -> None:
        values = server.values
        is_sharded, devices = values.pop("sharded", None), str(values.pop("devices", "all"))
        if is_sharded is False:
            values["tensor_parallel_size"] = 1
        elif devices != "all":
            values.setdefault("tensor_parallel_size", devices.count(",") + 1)
        elif is_sharded and "tensor_parallel_size" not in values:
            server.notes.append(
                "The server takes all the GPUs that it sees. Set hardware.tensor_parallel_size."
            )
        if "max_total_tokens" in values:
            values["max_model_len"] = values["max_total_tokens"]
        if count := server.count("num_speculative_tokens", 0, least=0):
            values |= {"method": "ngram", "num_speculative_tokens": count}

    def write(self, printing: Printing) -> None:
        values, context = printing.values, printing.values.get("max_model_len")
        if context and values.setdefault("max_total_tokens", context) == context:
            del values["max_model_len"]
        if pool_tokens := values.get("max_batch_total_tokens"):  # TGI refuses a budget that could never fill.
            values["max_batch_prefill_tokens"] = min(values["max_batch_prefill_tokens"], pool_tokens)
        if "cuda_memory_fraction" in values:
            share = printing.pool.kv_cache.gpu_memory_utilization
            if share <= WIGGLE_ROOM:
                values["cuda_memory_fraction"] = round(share / WIGGLE_ROOM, 12)
            else:
                values["gpu_memory_utilization"] = values.pop("cuda_memory_fraction")
        if values.get("method") == "ngram":
            del values["method"]
        elif "method" in values:
            values["speculative.num_speculative_tokens"] = values.pop("num_speculative_tokens")
