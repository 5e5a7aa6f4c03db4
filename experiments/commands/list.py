"""`simkit list`."""

from typing import Annotated

import typer

from simkit.core.errors import InputError, suggest

_TOPICS = (
    "policies, models, gpus, recipes, traces, routers, cost-models, disturbances, sections, columns or plots"
)


def list(
    topic: Annotated[str | None, typer.Argument(metavar="[TOPIC]", help=f"One of {_TOPICS}.")] = None,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show only this entry.")] = None,
) -> None:
    """Show what is built in, with its options."""
    from simkit.experiments.terminal.catalog import TOPICS, overview

    topic = topic and topic.lower().replace("_", "-")
    if topic is not None and topic not in TOPICS:
        raise InputError(f"unknown topic {topic!r}. {suggest(topic, TOPICS)}")
    typer.echo("\n".join(overview() if topic is None else TOPICS[topic].lines(name)))
