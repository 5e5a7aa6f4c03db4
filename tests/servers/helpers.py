from pathlib import Path

from simkit.experiments.config.experiment import plan
from tests.helpers import rows

CASES = Path(__file__).parent / "cases"
LLAMA, EXPERTS = "meta-llama/Llama-3.1-8B-Instruct", "Qwen/Qwen3-30B-A3B"


def planned(entry, overrides=(), **experiment):
    settings = {"hardware": "h200-sxm", "workload": {"requests": rows((0, 8, 2))}, "policies": {"p": entry}}
    return plan(settings | experiment, overrides)


def read(server, **experiment):
    """The entry that a server stands for, and the notes on it."""
    checked = planned({"server": server}, **experiment)
    return checked.source.settings["policies"]["p"], " ".join(checked.runs[0].notes)


def pool_of(experiment):
    return experiment.runs[0].scenario().pools[0]
