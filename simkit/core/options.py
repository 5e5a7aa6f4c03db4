"""Options are declared once, as pydantic fields. Validation, help and the schema derive from them."""

from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic_core import ErrorDetails

from simkit.core.errors import InputError, suggest

_WRONG_KIND = ("_type", "_parsing", "_from_float")
_KINDS = {
    "bool": "true or false",
    "dict": "a mapping of keys to values",
    "float": "a number",
    "int": "a whole number (an integer)",
    "list": "a list",
    "model": "a mapping of keys to values",
    "string": "text",
}


class Options(BaseModel):
    """A validated group of settings. Validators may raise `InputError` with a key of their own."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=())

    @classmethod
    def parse(cls, settings: object) -> Self:
        """Validate a user's settings, raising `InputError` for the first fault."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise _translate(error.errors()[0], settings) from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, settings: Any) -> Any:
        if isinstance(settings, Mapping):
            valid = [field.alias or name for name, field in cls.model_fields.items()]
            for key in settings:
                if key not in valid:
                    mend = suggest(str(key), valid) if valid else "Remove it: there are no options here."
                    raise InputError(f"unknown key. {mend}", (str(key),))
        return settings

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_flags_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        # pydantic would read `true` as 1.
        if isinstance(value, bool) and info.field_name:
            annotation = cls.model_fields[info.field_name].annotation
            if not _admits_flag(annotation):
                raise InputError(f"{str(value).lower()} is not a valid value: this is not an on/off option.")
        return value


def _admits_flag(annotation: object) -> bool:
    if annotation in (bool, Any, object) or isinstance(annotation, bool):
        return True
    return any(_admits_flag(argument) for argument in get_args(annotation))


def _translate(fault: ErrorDetails, settings: object) -> InputError:
    is_missing = fault["type"] == "missing"
    key: list[str | int] = []
    for part in fault["loc"]:
        # pydantic's path also names the arms of unions, which the user never wrote.
        if isinstance(settings, list | tuple):
            settings = dict(enumerate(settings))
        if not isinstance(settings, Mapping) or part not in settings:
            continue
        settings = settings[part]
        key.append(part)
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause.under(*key)
    if is_missing:
        return InputError("this key is required; add it.", (*key, fault["loc"][-1]))
    if cause is not None:
        return InputError(str(cause), tuple(key))
    if fault["type"] == "string_unicode":
        return InputError(f"{fault['input']!r:.80} is not valid UTF-8. Rename it.", tuple(key))
    kind = _KINDS.get(fault["type"].partition("_")[0])
    wanted = f"should be {kind}" if kind and fault["type"].endswith(_WRONG_KIND) else fault["msg"]
    return InputError(f"{wanted.removeprefix('Input ')}, not {fault['input']!r:.80}.", tuple(key))
