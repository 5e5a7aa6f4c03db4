"""Refits all that simkit ships: the GPUs' profiles, the engines' constants, and the errors that runs state.

python -m benchmarks.refit [--data ../shared/data] [--only STAGE] [--workers N]
"""

import argparse
import json
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.refit import scores
from benchmarks.refit.fit import PRIORS, Line, Surrogate, named, weights
from benchmarks.refit.points import Point, read_points
from benchmarks.refit.steps import Floats, Sketch, sketch
from simkit.calibration.importers.shipped import build_profiles
from simkit.cost_models.fitted import constants, errors
from simkit.cost_models.profile.shipped import FOLDER

_PLOT = Path(__file__).parents[2] / "docs" / "images" / "accuracy.png"
_ROUNDS, _STEPS = 2, 3
"""Simulations of all points, and steps of the search after each."""


def _sketch(point: Point, values: Floats) -> Sketch:
    costs = {"kind": "profile", "constants": named(values)}
    return sketch(point.run.with_settings({"cost_model": costs}).scenario())


def _simulate(pool: Executor, points: Sequence[Point], values: Sequence[Floats]) -> list[Sketch]:
    return list(pool.map(_sketch, points, values, chunksize=8))


def fit_constants(pool: Executor, points: Sequence[Point]) -> None:
    values = PRIORS
    for _ in range(_ROUNDS):
        surrogate = Surrogate(points, _simulate(pool, points, [values] * len(points)), values)
        for _ in range(_STEPS):
            values = surrogate.line(values).best(weights(points))
    constants.FILE.write_text(json.dumps(named(values), indent=1) + "\n", encoding="utf-8")
    constants.shipped_constants.cache_clear()
    for name, value in named(values).items():
        print(f"{name:24}{value:8g}  {constants.CONSTANTS[name].meaning}")


def _refit_without(fold: str, points: Sequence[Point], surrogate: Surrogate, line: Line) -> Floats:
    """A second step, from errors that are repriced, frees the result from where the whole fit ended."""
    seen = weights(points) * np.array([[point.fold != fold] for point in points])
    values = line.best(seen)
    return Line(values, surrogate.errors(values), line.slopes).best(seen)


def score_left_out(pool: Executor, points: Sequence[Point]) -> None:
    values = np.array([constants.shipped_constants()[name] for name in constants.CONSTANTS], float)
    sketches = _simulate(pool, points, [values] * len(points))
    print(*scores.lines("With the shipped constants", scores.score(points, sketches)), sep="\n", flush=True)
    surrogate = Surrogate(points, sketches, values)
    line = surrogate.line(values)
    folds = {fold: _refit_without(fold, points, surrogate, line) for fold in {point.fold for point in points}}
    rows = scores.score(points, _simulate(pool, points, [folds[point.fold] for point in points]))
    print(*scores.lines("With each model and GPU left out", rows), sep="\n")
    print(
        "The stated ranges cover {tpot:.0%} in TPOT and {ttft:.0%} in TTFT.".format(**scores.coverage(rows))
    )
    errors.FILE.write_text(scores.ranges(rows).model_dump_json(indent=1) + "\n", encoding="utf-8")
    scores.plot(rows, _PLOT)


def main() -> None:
    stages = ["kernels", "constants", "errors"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", action="append", choices=stages, help="Default: all, in this order.")
    parser.add_argument("--workers", type=int, help="Default: one for each core.")
    options = parser.parse_args()
    data, stages = options.data.absolute(), options.only or stages
    if not (data / "gpu-runs").is_dir():
        parser.error(f"{data} has no gpu-runs folder. docs/accuracy.md says where the data comes from.")
    if "kernels" in stages:
        for profile, _ in build_profiles(data / "gpu-kernels"):
            profile.save(FOLDER / f"{profile.origin.gpu}.json")
    if stages != ["kernels"]:
        points = read_points(data)
        with ProcessPoolExecutor(options.workers) as pool:
            if "constants" in stages:
                fit_constants(pool, points)
            if "errors" in stages:
                score_left_out(pool, points)


if __name__ == "__main__":
    main()
