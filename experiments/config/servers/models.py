"""The model that a server names, on a machine that may not have its files."""

import re
from pathlib import Path, PurePosixPath

from simkit.core.errors import InputError
from simkit.core.specs.dtypes import UNQUANTIZED, short_name
from simkit.core.specs.huggingface.hub import is_hub_id
from simkit.core.specs.loading import config_file, preset_name
from simkit.core.specs.model import Model
from simkit.core.specs.presets import HUB_IDS
from simkit.experiments.config.servers.arguments import is_unset
from simkit.experiments.config.servers.dialect import DRAFTER, MODEL, Server
from simkit.experiments.config.tree import Tree

_CACHE_FOLDER = re.compile(r"models--([\w.]+(?:-[\w.]+)*)--([\w.-]+)")
_QUANTIZATIONS = {
    "fp8": r"(\w+_)?fp8(_per_\w+)?",
    "int4": r"(auto_)?(awq|gptq)(_marlin)?|marlin|bitsandbytes-[nf]\w4",
    "int8": r"int8|eetq|w8a8_int8|int8_per_channel_weight_only",
    "mxfp4": "mxfp4",
    "nvfp4": r"modelopt_fp4|nvfp4\w*",
}
_SUFFIXES = {"nvfp4": "nvfp4|fp4", "fp8": "fp8", "int8": "int8|w8a\\d+", "int4": "int4|awq|gptq|w4a16"}
_QUANTIZED_COPY = re.compile(
    rf"(.*?)[-_](?:quantized\.)?((?:{'|'.join(_SUFFIXES.values())}).*)", re.IGNORECASE
)
_KV_FORMATS = {
    "fp8": r"fp8\w*",
    "nvfp4": r"nvfp4\w*",
    "int8": r"int8\w*",
    **{name: name for name in UNQUANTIZED},
}


class UnknownModel(InputError):
    """The user has to name the server's model."""


def model_name(server: Server, folder: Path, other: object) -> str | None:
    """None if `other`, the name that the experiment gives, has to stand in."""
    given, served, revision = (server.values.pop(n, None) for n in ("model", "served_model_name", "revision"))
    if given and (name := _found(given, folder, server)):
        return f"{name}@{revision}" if revision and _needs_download(name, folder) else name
    if other:
        if given and given != MODEL:
            server.notes.append(
                f"The server's model {given:.80} is not here, so {other} is simulated.{stand_in(given)}"
            )
        return None
    if given and served and (name := _preset_like(served)):
        server.notes.append(
            f"The server's model {given:.80} is not here. By the name it serves, it is {name}."
        )
        return name
    fault = f"its model {given:.200} is not here" if given and given != MODEL else "it names no model"
    mend = "Set model to a preset, a Hugging Face id, or the path of the config.json."
    raise UnknownModel(f"{fault}. {mend}{stand_in(given or '')}")


def formats(server: Server, model: Model) -> Tree:
    """The keys of `model` that the server's flags change. A quantised checkpoint keeps its own format."""
    values, keys = server.values, {}
    dtype = short_name(values.pop("dtype", None))
    if model.dtype not in UNQUANTIZED:
        values.pop("quantization", None)
    elif quantization := _match(values.get("quantization"), _QUANTIZATIONS):
        keys["dtype"] = quantization
        del values["quantization"]
    elif dtype in UNQUANTIZED and dtype != model.dtype:
        keys["dtype"] = str(dtype)
    server.leave_out("quantization")
    if kv_dtype := _match(short_name(values.get("kv_cache_dtype")), _KV_FORMATS):
        keys["kv_cache_dtype"] = kv_dtype
    if kv_dtype or values.get("kv_cache_dtype") == "auto":
        del values["kv_cache_dtype"]
    server.leave_out("kv_cache_dtype")
    return keys


def speculation(server: Server, folder: Path, has_drafter: bool) -> Tree:
    """The keys of `speculative`. `has_drafter` says whether the experiment names one."""
    method, count, given = (
        server.values.pop(n, None) for n in ("method", "num_speculative_tokens", "drafter")
    )
    if method is None:
        return {}
    keys = {"method": method} | ({} if count is None else {"num_speculative_tokens": count})
    if method in ("ngram", "mtp") or given in (None, DRAFTER):
        return keys
    name = _found(given, folder, server)
    # An EAGLE head is much like the default one, which is no reason to need the network.
    if name and (method == "draft_model" or not _needs_download(name, folder)):
        return keys | {"model": name}
    if method == "eagle" and not has_drafter:
        server.notes.append(
            f"The drafter {given:.80} is simulated as one dense layer of the model's width. "
            "To have its own config read, set speculative.model."
        )
    return keys


def _found(given: str, folder: Path, server: Server) -> str | None:
    if cached := _CACHE_FOLDER.search(given):
        return given if config_file(given, folder) else f"{cached[1]}/{cached[2]}"
    if not is_unset(given) and ((file := config_file(given, folder)) and file.is_file()):
        return given
    if preset_name(given) or is_hub_id(given):
        return given
    if name := _preset_like(given):
        server.notes.append(f"The server's model {given:.80} is not here. By its name, it is {name}.")
    return name


def stand_in(name: str) -> str:
    """Advice for a checkpoint that is named as a quantised copy of a preset. Empty for any other."""
    match = _QUANTIZED_COPY.fullmatch(name.partition("@")[0].rstrip("/"))
    if not (match and (preset := _preset_like(match[1]))):
        return ""
    dtype = next(ours for ours, words in _SUFFIXES.items() if re.search(words, match[2], re.IGNORECASE))
    return f" By its name, `model: {{name: {preset}, dtype: {dtype}}}` comes near."


def _preset_like(path: str) -> str | None:
    last = PurePosixPath(path.replace("\\", "/")).name.lower()
    return preset_name(last) or next((name for id, name in HUB_IDS.items() if id.endswith(f"/{last}")), None)


def _needs_download(name: str, folder: Path) -> bool:
    return not (preset_name(name) or config_file(name, folder))


def _match(word: object, patterns: dict[str, str]) -> str | None:
    return next((ours for ours, pattern in patterns.items() if re.fullmatch(pattern, str(word))), None)
