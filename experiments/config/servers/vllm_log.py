"""Reads vLLM's start-up log. Its lines are found by their words, so prefixes and colours are no matter."""

import re
from collections import defaultdict
from pathlib import Path

from simkit.core.errors import InputError
from simkit.core.files import read_text
from simkit.experiments.config.servers.arguments import Argument, from_mapping
from simkit.experiments.config.servers.command import dialect_of
from simkit.experiments.config.servers.dialect import Server
from simkit.experiments.config.servers.literals import fields
from simkit.experiments.config.servers.vllm import start_server
from simkit.policies import POLICIES

_MOST_BYTES = 1 << 30
_COLOUR = re.compile(r"(?:\x1b|\\u001b)\[[\d;]*m")
_LINES = {
    "banner": r"vLLM (?:API )?server version (\S+)|version (\d\S*)\n.*\n?.* model   ",
    "arguments": r"non-default args: \{(.*)",
    "all_arguments": r"args: Namespace\((.*)",
    "engine": r"Initializing an? ((?:V\d )?LLM engine \(v.*)",
    "max_num_batched_tokens": r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)",
    "max_num_seqs": r"(?:Defaulting|Setting) max_num_seqs to (\d+)",
    "async_scheduling": r"Asynchronous scheduling is (enabled|disabled)",
    "no_async_scheduling": r"Async scheduling (?:will be |is )?(disabled|not supported)",
    "block_size": r"(?:Setting|Forcing) kv cache block size to (\d+)",
    "max_model_len": r"Maximum concurrency for (\d[\d,]*) tokens per request",
    "gib": r"Available KV cache memory: (\d+(?:\.\d+)?) GiB",
    "tokens": r"GPU KV cache size: (\d[\d,]*) tokens",
    "blocks": r"# (?:GPU|cuda|rocm) blocks: (\d+)",
    "error": r"Error: (.*)",
    "failure": r"(EngineCore failed to start|Engine core initialization failed)",
}
_OPENINGS = ("banner", "arguments", "all_arguments")
_IN_ENGINE = (
    *("model", "speculative_config", "revision", "dtype", "quantization", "kv_cache_dtype", "enforce_eager"),
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
    *("enable_prefix_caching", "enable_chunked_prefill"),
)
_RENAMED = {"max_seq_len": "max_model_len", "chunked_prefill_enabled": "enable_chunked_prefill"}

Start = defaultdict[str, list[str]]
"""What each kind of line said, in order."""


def read_log(path: Path) -> Server:
    starts = _starts(_COLOUR.sub("", read_text(path, _MOST_BYTES)).replace("\u00a0", " "))
    start = starts[-1]
    _check_started(start, path, is_only=len(starts) == 1)
    heading, _, config = start["engine"][0].partition("with config:") if start["engine"] else ("", "", "")
    version = re.search(r"\(v(.*?)\)", heading)
    server = start_server(version[1] if version else next(iter(start["banner"]), None), bool(start["blocks"]))
    dialect = dialect_of(POLICIES.find(server.kind))

    # Defaults are listed too, so what is not simulated cannot be told from what was not set.
    listed = from_mapping(fields(start["all_arguments"][0])) if start["all_arguments"] else []
    chosen = from_mapping(fields(start["arguments"][0])) if start["arguments"] else []
    facts = [*listed, *_defaults(start), *chosen, *_engine_settings(config), *_outcomes(start)]
    # It is listed whole, with its defaults. The engine's line says which graphs came of it.
    facts = [
        each for each in facts if each.name.partition(".")[0] != "compilation_config" or "size" in each.name
    ]
    named = {each.name for each in chosen if each.name.partition(".")[0] != "compilation_config"}
    dialect.take((each for each in facts if each.name in named or dialect.setting_of(each.name)), server)
    dialect.read(server)
    # The default follows the seats, also when a search changes those.
    seats = server.values.get("max_num_seqs", 256)
    if type(seats) is int and server.values.get("max_cudagraph_capture_size") == min(2 * seats, 512):
        del server.values["max_cudagraph_capture_size"]
    if not (listed or start["arguments"]):
        server.notes.append("The log's first lines are missing, so some of its settings may be too.")

    if start["blocks"]:
        server.values["num_gpu_blocks_override"] = min(map(_number, start["blocks"]))
    else:
        server.logged_tokens = min(map(_number, start["tokens"]))
        server.logged_gib = min(map(float, start["gib"]), default=None)
    return server


def is_log(text: str) -> bool:
    return any(re.search(_LINES[kind], text) for kind in (*_OPENINGS, "engine", "tokens"))


def _starts(text: str) -> list[Start]:
    found = sorted(
        (match.start(), kind, match[match.lastindex or 0])
        for kind, pattern in _LINES.items()
        for match in re.finditer(pattern, text)
    )
    starts: list[Start] = [defaultdict(list)]
    for _, kind, said in found:
        last = starts[-1]
        is_over = last["tokens"] or last["blocks"] or last["error"] or last["failure"]
        is_opened = any(last[opening] for opening in _OPENINGS)
        is_repeat = kind in _OPENINGS and (last["engine"] or last["tokens"] or last[kind])
        if is_repeat or (kind == "engine" and is_over and not is_opened):
            starts.append(defaultdict(list))
        starts[-1][kind].append(said.strip())
    return starts


def _check_started(start: Start, path: Path, is_only: bool) -> None:
    has_pool = start["tokens"] or start["blocks"]
    if not (start["engine"] or any(start[opening] for opening in _OPENINGS)):
        raise InputError(
            f"{path} does not show vLLM's start: it has no line with `Initializing a V1 LLM engine`. "
            "Give the log from its first line. For other engines, give the launch command."
        )
    if start["failure"] or not has_pool:
        subject = "this server never started" if is_only else "at its last start, this server never started"
        cause = (
            f"It says: {start['error'][0]:.300}" if start["error"] else "It ends before the KV pool is sized."
        )
        raise InputError(f"by {path}, {subject}. {cause} Give the log of a start that worked.")


def _defaults(start: Start) -> list[Argument]:
    """The first of each, since a drafter's follows the model's."""
    return from_mapping(
        {name: start[name][0] for name in ("max_num_batched_tokens", "max_num_seqs") if start[name]}
    )


def _engine_settings(config: str) -> list[Argument]:
    given = {_RENAMED.get(name, name): value for name, value in fields(config).items()}
    settings = {name: given[name] for name in (*_IN_ENGINE, "max_model_len") if name in given}
    if isinstance(speculation := settings.get("speculative_config"), dict):
        speculation["num_speculative_tokens"] = speculation.pop("num_spec_tokens", None)
    if largest := re.search(r"""max_(?:cudagraph_)?capture_size['"\\]+: ?([1-9]\d*)""", config):
        settings["max_cudagraph_capture_size"] = largest[1]
    if re.search(r"""cudagraph_mode['"\\]+: ?(0|\S*CUDAGraphMode.NONE)""", config):
        settings["enforce_eager"] = True
    return from_mapping(settings)


def _outcomes(start: Start) -> list[Argument]:
    """What the engine settled on, whatever it was asked."""
    settings: dict[str, object] = {
        n: _number(start[n][-1]) for n in ("block_size", "max_model_len") if start[n]
    }
    if said := start["async_scheduling"] or start["no_async_scheduling"]:
        settings["async_scheduling"] = said[0] == "enabled"
    return from_mapping(settings)


def _number(text: str) -> int:
    return int(text.replace(",", "")[:18])
