"""Says what an experiment simulates: what its runs share, and how its policies differ."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from simkit.experiments.config.entries import run_settings
from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.settings import ENTRY_KEYS
from simkit.experiments.config.tree import ABSENT, dotted, leaves, show
from simkit.experiments.explain.wording import count
from simkit.experiments.terminal.layout import bold, pairs
from simkit.experiments.terminal.summary import naming

_MAX_VARIANTS = 4
_MAIN_OPTIONS = ("batch_size", "max_batch_size", "max_num_seqs", "max_num_batched_tokens")


def setup_lines(experiment: Experiment) -> Iterator[str]:
    sizes = sorted({run.num_requests for run in experiment.runs})
    requests = ("" if len(sizes) == 1 else f"{sizes[0]:,} to ") + count(sizes[-1], "request")
    yield bold(f"{experiment.name}: {count(len(experiment.runs), 'run')} of {requests}")
    topics = dict.fromkeys(topic for facts in experiment.facts.values() for topic in facts)
    facts = [line for topic in topics for line in _variants(experiment, topic) if line != ("Replicas", "1")]
    swept = [("Sweep", f"{axis.name}: {show(axis.values)}") for axis in experiment.axes]
    yield from pairs([*facts, *swept], indent=2)
    yield ""
    yield from pairs(_policies(experiment), indent=2)


def _variants(experiment: Experiment, topic: str) -> list[tuple[str, str]]:
    """One fact, or each of its variants with the policies or runs that have it."""
    variants: dict[str, list[str]] = {}
    for label, facts in experiment.facts.items():
        variants.setdefault(facts.get(topic, "none"), []).append(label)
    if len(variants) == 1:
        return [(topic, text) for text in variants]
    policies = {run.label: run.policy for run in experiment.runs}
    texts = [
        f"{text} for {_owners(labels, policies)}" for text, labels in islice(variants.items(), _MAX_VARIANTS)
    ]
    more = [f"and {len(variants) - len(texts):,} more"] if len(variants) > len(texts) else []
    return [("" if position else topic, text) for position, text in enumerate([*texts, *more])]


def _owners(labels: Sequence[str], policies: Mapping[str, str]) -> str:
    own = set(labels)
    divided = {policy for label, policy in policies.items() if label not in own}
    return naming(
        list(dict.fromkeys(label if policies[label] in divided else policies[label] for label in labels))
    )


def _policies(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Each policy's given and main options, and whatever else is not the same for all."""
    runs = {label: run_settings(experiment.resolved, label) for label in experiment.resolved["policies"]}
    others = {
        label: dict(leaves({key: run[key] for key in ENTRY_KEYS if run.get(key) is not None}))
        for label, run in runs.items()
    }
    for label, run in runs.items():
        swept = [axis.targets[label][2:] for axis in experiment.axes if label in axis.targets]
        given = experiment.source.settings["policies"][label]
        words = [show(run["policy"].get("kind", "swept"))]
        for name, value in run["policy"].items():
            differs = any(other["policy"].get(name, value) != value for other in runs.values())
            is_shown = name in given or (value is not None and (differs or name in _MAIN_OPTIONS))
            if is_shown and name != "kind" and (name,) not in swept:
                words.append(f"{name}={show(value)}")
        for key, value in others[label].items():
            if any(other.get(key, ABSENT) != value for other in others.values()):
                words.append(f"{dotted(key)}={show(value)}")
        yield label, ", ".join(words)
