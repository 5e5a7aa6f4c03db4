"""The experiment that `simkit init --server` writes."""

import json
import os
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from simkit.core.errors import InputError
from simkit.core.files import read_text
from simkit.core.specs.loading import read_hardware
from simkit.experiments.config.experiment import Experiment, plan
from simkit.experiments.config.servers.launch import as_script
from simkit.experiments.config.servers.models import UnknownModel
from simkit.experiments.config.servers.vllm_log import is_log
from simkit.experiments.config.tree import Tree
from simkit.experiments.config.yaml_text import STAND_INS, parse_yaml

_GPUS = ("h100-sxm", "h200-sxm", "b200", "b300")
_LONGEST_PROMPT, _LONGEST_OUTPUT = 2000, 500
_SECRET = re.compile(
    r"""((?:--[\w-]*(?:api[-_]key|token|password)[= ]+|(?<![\w-])\w*(?:token|key|secret|password)=)["']?)"""
    r"""(?![$<-])[^\s"'\\]+|\bhf_[a-z0-9]{30,}""",
    re.IGNORECASE,
)
_TEMPLATE = """\
# A twin of your server. Set its GPU and its traffic below, and then:
#
#   simkit inspect THIS_FILE    the settings that were read, and those that are not simulated
#   simkit run THIS_FILE        its latencies
#   simkit validate THIS_FILE --measured BENCHMARK.json --fit fitted.json
#                               how near it comes to the real server, and step times that come nearer
#   simkit tune THIS_FILE       the flags that let it carry the most load within the SLO

{head}hardware: {gpu}   # {gpu_comment}

workload:
  # Made-up traffic. To replay your own, replace these keys with `trace: FILE`.
  num_requests: 500
  arrivals: {{kind: poisson, rate: 1}}   # per second
  prompt_tokens: {{kind: lognormal, median: {prompt_median}, p90: {prompt_p90}, max: {prompt}}}
  output_tokens: {{kind: lognormal, median: {output_median}, p90: {output_p90}, max: {output}}}
  max_tokens: {output}   # the limit that clients send

policies:
  server:
    # Keys beside this one, such as `max_model_len: 8192`, beat what it says.
{entry}
slo: {{p99_ttft_ms: 2000, p99_tpot_ms: 100}}
"""


class Draft(NamedTuple):
    text: str
    notes: list[str]


def draft_experiment(server: str, gpu: str | None, model: str | None, folder: Path) -> Draft:
    """`server` is a command, or a file with a command or a log. The experiment is for `folder`."""
    setting, base = _setting(server)
    notes = []
    if isinstance(setting, str) and (redacted := _SECRET.sub(r"\1REDACTED", setting)) != setting:
        setting = redacted
        notes.append("The command's keys and tokens were left out of the file.")
    entry: Tree = {"server": setting} | ({"model": _model(model)} if model else {})
    if gpu:
        _check_gpu(gpu)
    chosen, experiment = _fitting(entry, [gpu] if gpu else list(_GPUS), base)
    if not gpu:
        notes.append(f"Neither commands nor logs name the GPU, so {chosen} is a guess. Set hardware.")
    pool = experiment.runs[0].scenario().pools[0]
    output = max(min(_LONGEST_OUTPUT, (pool.deployment.max_model_len or 2**31) // 5), 4)
    head = {} if base.resolve() == folder.resolve() else {"base_dir": str(base.absolute())}
    text = _TEMPLATE.format(
        head=_lines(head),
        gpu=chosen,
        gpu_comment="`simkit list gpus` has the others"
        if gpu
        else "A GUESS. `simkit list gpus` has the others",
        entry=textwrap.indent(_lines(entry), "    "),
        **_lengths("prompt", output * _LONGEST_PROMPT // _LONGEST_OUTPUT),
        **_lengths("output", output),
    )
    return Draft(text, [*notes, *experiment.runs[0].notes])


def _setting(server: str) -> tuple[object, Path]:
    """The value of `server`, and the folder that its paths count from."""
    if not os.path.isfile(path := Path(os.path.expanduser(server))):
        if len(server.split()) < 2:
            mend = "Give a launch command in quotes, or a file that holds one or a start-up log."
            raise InputError(f"there is no file {server!r:.80}. {mend}", place="--server")
        return as_script(server, Path()).strip() or server, Path()
    text = read_text(path, 1 << 30)
    if is_log(text) or path.suffix == ".log":
        return {"log": server}, Path()
    return as_script(text, path.parent).strip() or text, path.parent


def _model(given: str) -> object:
    if os.path.exists(given):
        return os.path.abspath(given)
    return parse_yaml(given, "--model").value if given.startswith("{") else given


def _check_gpu(gpu: str) -> None:
    try:
        read_hardware(gpu)
    except InputError as error:
        raise InputError(error.message, place="--gpu") from None


def _fitting(entry: Tree, gpus: list[str], base: Path) -> tuple[str, Experiment]:
    """The first GPU that holds the model and its pool."""
    workload = {"requests": [{"arrival_s": 0, "prompt_tokens": 1, "output_tokens": 1}]}
    settings = {"base_dir": str(base.absolute()), "workload": workload, "policies": {"server": entry}}
    planned, faults = {}, []
    for gpu in gpus:
        try:
            planned[gpu] = experiment = plan(settings | {"hardware": gpu})
        except InputError as error:
            faults.append(error)
            continue
        if not any("cannot fit" in note for note in experiment.runs[0].scenario().pools[0].notes()):
            return gpu, experiment
    if planned:
        return next(iter(planned.items()))
    mend = " Here, that is --model." * isinstance(faults[0], UnknownModel)
    raise InputError(faults[0].message + mend, faults[0].key[3:], faults[0].place or "--server")


def _lines(settings: Tree) -> str:
    """A command keeps its lines, unless it has characters that YAML must escape. JSON is YAML too."""
    lines = []
    for key, value in settings.items():
        if key == "server" and isinstance(value, str) and re.sub(r"[\n\t]", "", value).isprintable():
            lines.append(f"{key}: |\n{textwrap.indent(value, '  ')}\n")
        else:
            text = json.dumps(value, ensure_ascii=False).translate(STAND_INS)
            escaped = "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
            lines.append(f"{key}: {escaped}\n")
    return "".join(lines)


def _lengths(name: str, most: int) -> dict[str, int]:
    return {name: most, f"{name}_median": most // 4, f"{name}_p90": most * 3 // 5}
