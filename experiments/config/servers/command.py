"""Reads a launch command."""

from pathlib import Path

from simkit.core.policy import Policy
from simkit.experiments.config.servers.arguments import Argument
from simkit.experiments.config.servers.dialect import Dialect, Server
from simkit.experiments.config.servers.launch import find_launch
from simkit.experiments.config.servers.sglang import SGLangDialect
from simkit.experiments.config.servers.tgi import TGIDialect
from simkit.experiments.config.servers.trtllm import TRTLLMDialect
from simkit.experiments.config.servers.vllm import (
    NearestVLLMDialect,
    VLLMDialect,
    VLLMV0Dialect,
    start_server,
)
from simkit.policies import POLICIES

_DIALECTS: dict[str, type[Dialect]] = {
    "vllm": VLLMDialect,
    "vllm_v0": VLLMV0Dialect,
    "sglang": SGLangDialect,
    "trtllm": TRTLLMDialect,
    "tgi": TGIDialect,
    "continuous": NearestVLLMDialect,
    "chunked_prefill": NearestVLLMDialect,
}


def dialect_of(policy: type[Policy]) -> Dialect:
    """A policy that borrows a built-in's launch command speaks its dialect."""
    for kind, dialect in _DIALECTS.items():
        if POLICIES.find(kind).launch_command is policy.launch_command:
            return dialect(policy)
    return Dialect(policy)


def read_command(text: str, folder: Path) -> Server:
    """Paths count from `folder`."""
    launch = find_launch(text, folder)
    is_v0 = launch.environment.get("VLLM_USE_V1") == "0"
    server = start_server(launch.version, is_v0) if launch.engine == "vllm" else Server(launch.engine)
    dialect = dialect_of(POLICIES.find(server.kind))
    dialect.take(_with_model(dialect, dialect.arguments(launch, folder, server)), server)
    dialect.read(server)
    for name in {"model", "drafter"} & server.values.keys():
        if (folder / (path := Path(launch.on_host(server.values[name])).expanduser())).exists():
            server.values[name] = str(path)
    if launch.has_branches:
        server.notes.append(
            "The script has conditions or loops. Each of its lines was read as if it ran once."
        )
    return server


def _with_model(dialect: Dialect, arguments: list[Argument]) -> list[Argument]:
    """A model that comes after the flags has been taken for a further value of the last flag before it."""
    if not any(dialect.setting_of(each.name) == "model" for each in arguments):
        for index, each in reversed(list(enumerate(arguments))):
            if isinstance(each.value, list) and each.value[1:] and "/" in str(each.value[-1]):
                *values, model = each.value
                arguments[index] = each._replace(value=values if values[1:] else values[0])
                return [*arguments, Argument("model", model, "the model")]
    return arguments
