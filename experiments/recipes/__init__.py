"""Built-in experiments: the YAML files in this folder. A comment on the first line describes each."""

from pathlib import Path


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def describe(recipe: Path) -> str:
    return recipe.read_text(encoding="utf-8").partition("\n")[0].removeprefix("#").strip()
