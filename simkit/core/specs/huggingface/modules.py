"""Matches a checkpoint's lists of modules against a model's matrices."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import translate

from simkit.core.specs.huggingface.families import Family
from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.matrix import Matrix

_ROOTS = ("model.", "model.language_model.", "language_model.model.", "language_model.", "backbone.", "")
_ROOT = re.compile(r"^(?:(?:model|language_model|backbone|transformer|thinker)\.)+")


def module_names(family: Family, index: int, matrix: Matrix) -> list[str]:
    """What checkpoints of this family may call a layer's matrix, without the name of the whole model."""
    return [f"layers.{index}.{name}" for module in matrix.modules for name in _renamed(family, module)]


def _renamed(family: Family, module: str) -> list[str]:
    for usual, own in family.modules.items():
        if module == usual or module.startswith(f"{usual}."):
            return [name + module.removeprefix(usual) for name in own]
    return [module]


class Patterns:
    """Names, as quantisers write them: whole or in part, with `*`, or as regular expressions after `re:`."""

    def __init__(self, patterns: Iterable[object], scheme: Fields) -> None:
        texts = [str(pattern).strip() for pattern in patterns]
        plain = [_ROOT.sub("", text) for text in texts if not text.startswith("re:")]
        self._literals = {text.removesuffix(".weight").strip(".") for text in plain if "*" not in text}
        globs = [translate(form) for text in plain if "*" in text for form in (text, f"{text}.*")]
        self._glob = re.compile("|".join(globs)) if globs else None
        self._expressions = []
        for text in texts:
            try:
                self._expressions += [re.compile(text[3:])] if text.startswith("re:") else []
            except re.error as error:
                scheme.refuse("quantization_config", f"has a faulty pattern, {text!r:.60}: {error}")

    def match(self, names: Iterable[str]) -> bool:
        return any(self._matches(name) for name in names)

    def _matches(self, name: str) -> bool:
        if self._literals and not self._literals.isdisjoint(_runs(name)):
            return True
        if self._glob and (self._glob.match(name) or self._glob.match(f"model.{name}")):
            return True
        return any(pattern.match(root + name) for pattern in self._expressions for root in _ROOTS)


def _runs(name: str) -> Iterator[str]:
    """Every run of a dotted name's parts, so that `gate` matches `mlp.gate` but not `mlp.gate_proj`."""
    parts = name.split(".")
    for start in range(len(parts)):
        for end in range(start + 1, len(parts) + 1):
            yield ".".join(parts[start:end])
