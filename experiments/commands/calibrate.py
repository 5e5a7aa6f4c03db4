"""`simkit calibrate`."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simkit.core.errors import InputError
from simkit.experiments.explain.wording import printable

if TYPE_CHECKING:
    from simkit.calibration.sweep.grid import Grid
    from simkit.core.specs.model import Model

_OPTIONS = {
    "dtype": "--dtype",
    "tensor_parallel_size": "--tensor-parallel-size",
    "model": "--model",
    "hardware": "--gpu",
}
"""By the key of an experiment, the option that stands for it here."""


def calibrate(
    model: Annotated[str, typer.Option(help="A preset, a config.json or its folder, or a Hugging Face id.")],
    out: Annotated[
        Path, typer.Option(metavar="PROFILE.json", help="The profile. Its samples and plot go beside it.")
    ],
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: the GPU, if any.")] = None,
    dtype: Annotated[
        str, typer.Option(help="bf16, fp16, fp32 or fp8. auto: the model's on a GPU, and fp32 on a CPU.")
    ] = "auto",
    tensor_parallel_size: Annotated[
        int, typer.Option(min=1, help="Time the shapes of one of this many ranks. One GPU is enough.")
    ] = 1,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer points, and fewer repeats of each.")] = False,
    grid: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Shapes to time, in place of the built-in ones.")
    ] = None,
    gpu: Annotated[
        str | None,
        typer.Option(help="The preset for this GPU's links and limits. Default: found from its name."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="CPU threads. Default: torch's, leaving a core free.")
    ] = None,
    cuda_graphs: Annotated[bool, typer.Option(help="Launch a GPU's kernels from CUDA graphs.")] = True,
    fresh: Annotated[bool, typer.Option("--fresh", help="Time every point again; do not resume.")] = False,
    time_limit: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop timing this long after the start, and fit what there is."),
    ] = None,
    allow_padded_attention: Annotated[
        bool, typer.Option("--allow-padded-attention", help="Go on even if a GPU has no fast attention.")
    ] = False,
) -> None:
    """Time kernels at a model's shapes on this machine, and fit a profile to them."""
    from simkit.calibration.requirement import require_torch
    from simkit.core.specs.loading import load_hardware, load_model
    from simkit.experiments.config.scenario import under

    if time_limit is not None and not time_limit > 0:
        raise InputError(f"{time_limit:g} is no time. Give seconds above 0.", ("--time-limit",))
    deadline = time.monotonic() + (time_limit or inf)
    out = out.expanduser()
    with _naming_options():
        with under("model"):
            shape = load_model({"name": model, "dtype": dtype})
        with under("hardware"):
            preset = None if gpu is None else load_hardware(gpu)[0].name
        shape.check_split(tensor_parallel_size)
        _check_output(out)
        require_torch()

        from simkit.calibration.coverage import timeable
        from simkit.calibration.kernels.device import open_device
        from simkit.calibration.kernels.rank import open_rank
        from simkit.experiments.calibrating import Settings, calibrate_rank

        machine = open_device(device, threads, cuda_graphs)
        if preset and not machine.is_cuda:
            raise InputError("the device is a CPU, so no GPU preset describes it. Remove this.", ("--gpu",))
        shape = _as_timed(shape, as_fp32=dtype == "auto" and not machine.is_cuda)
        timed, left_out = timeable(shape)
        rank = open_rank(timed, tensor_parallel_size, machine)
    for line in left_out:
        typer.echo(line, err=True)
    points = _grid(grid, machine.is_cuda, quick)
    calibrate_rank(rank, Settings(points, out, preset, fresh, deadline, allow_padded_attention))
    name, path = (json.dumps(text, ensure_ascii=False) for text in (model, str(out.absolute())))
    typer.echo("\nTo use it, write in an experiment:")
    typer.echo(printable(f"  model: {{name: {name}, dtype: {shape.dtype}}}"))
    typer.echo(printable(f"  cost_model: {{kind: profile, path: {path}}}"))


def _as_timed(model: "Model", as_fp32: bool) -> "Model":
    """Most CPUs only emulate 16-bit types, and torch's attention reads no quantised KV."""
    model = model.with_dtypes("fp32") if as_fp32 else model
    return model.with_dtypes(kv_cache_dtype=model.activation_dtype)


def _grid(path: Path | None, is_cuda: bool, quick: bool) -> "Grid":
    from simkit.calibration.sweep.grid import choose_grid
    from simkit.experiments.config.source import Source
    from simkit.experiments.config.yaml_text import read_yaml

    if path is None:
        return choose_grid(is_cuda, quick)
    root = read_yaml(path.expanduser())
    if not isinstance(root.value, dict):
        raise InputError("a grid is lines such as `num_tokens: [1, 64, 512]`. Write those.", place=str(path))
    with Source({}, path.parent, file=str(path), root=root).locating():
        return choose_grid(is_cuda, quick, root.value)


def _check_output(out: Path) -> None:
    """Before the sweep, not after its minutes."""
    from simkit.experiments.overwriting import is_lone_plot, is_profile, is_samples, refuse_others

    if out.suffix.lower() != ".json" or os.path.isdir(out):
        raise InputError(f"{out} is not a .json file. Name one, such as profile.json.", ("--out",))
    refuse_others([out], is_profile)
    refuse_others([out.with_suffix(".png")], is_lone_plot)
    refuse_others([out.with_suffix(".samples.jsonl")], is_samples)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {out.parent}: {error.strerror}. Choose another.", ("--out",)) from None
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"cannot write in {out.parent}. Choose another folder.", ("--out",))


@contextmanager
def _naming_options() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        option = next((option for key, option in _OPTIONS.items() if key in error.key), None)
        raise InputError(error.message, (option,) if option else error.key, error.place) from None
