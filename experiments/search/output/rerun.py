"""A search's answer as an experiment, to give to `simkit run`."""

import os
from collections.abc import Mapping

from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.settings import ENTRY_KEYS
from simkit.experiments.config.tree import Tree, put
from simkit.workloads.build import with_load


def as_experiment(searched: Experiment, suffix: str, runs: Mapping[str, PlannedRun], repeats: int) -> Tree:
    """The runs, by label. All take the workload of the first, at its load."""
    leader = next(iter(runs.values()))
    first = leader.settings | {"workload": _workload(leader)}
    own = [key for key in ENTRY_KEYS if any(run.settings.get(key) != first.get(key) for run in runs.values())]
    return {
        "name": f"{searched.name}-{suffix}",
        "base_dir": os.path.abspath(searched.source.base_dir),
        **{key: value for key, value in first.items() if key not in ("policy", *own)},
        "repeats": repeats,
        "policies": {
            label: run.settings["policy"] | {key: run.settings[key] for key in own if key in run.settings}
            for label, run in runs.items()
        },
    }


def _workload(run: PlannedRun) -> Tree:
    """With the run's load written in."""
    tree: Tree = run.settings["workload"]
    loaded = with_load(run.workload_settings(), run.load or 0)
    for key, content in loaded.contents().items():
        if arrivals := dict(content)["arrivals"]:
            tree = put(tree, (*key, "arrivals"), arrivals.model_dump(mode="json", exclude_none=True))
    return tree | ({"duration_s": loaded.duration_s} if loaded.duration_s else {})
