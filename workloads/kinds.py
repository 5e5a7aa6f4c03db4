"""Options that take one of several forms, told apart by `kind`."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from simkit.core.errors import InputError, suggest
from simkit.core.options import Options

T = TypeVar("T", bound=Options)


def parse_kind(settings: Mapping[str, object], forms: Iterable[type[T]]) -> T:
    """Validate against the one form that `kind` names, so that a fault gives one error."""
    kinds = {form.model_fields["kind"].default: form for form in forms}
    if "kind" not in settings:
        raise InputError(f"this key is required. {suggest('', kinds)}", ("kind",))
    kind = settings["kind"]
    if not isinstance(kind, str) or kind not in kinds:
        raise InputError(f"unknown kind {kind!r:.80}. {suggest(str(kind), kinds)}", ("kind",))
    return kinds[kind].parse(settings)
