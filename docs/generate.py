"""Writes the reference pages from the code: python docs/generate.py"""

import json
from pathlib import Path

import typer.main

from simkit.experiments.cli import app
from simkit.experiments.config.schema import build_schema
from simkit.experiments.results.columns import COLUMNS, LEDGERS

FOLDER = Path(__file__).parent
NOTICE = "<!-- Written from the code by `python docs/generate.py`. -->"
EXPLAINED_IN = {
    "model": "[Models and GPUs](models-and-gpus.md#models)",
    "hardware": "[Models and GPUs](models-and-gpus.md#gpus)",
    "cost_model": "[Cost models](cost-models.md)",
    "kv_cache": "[Memory](memory.md)",
    "fleet": "[Fleets](fleets.md)",
    "speculative": "[Serving modes](serving-modes.md#speculative-decoding)",
    "front_end": "[Serving modes](serving-modes.md#the-front-end)",
    "workload": "[Workloads](workloads.md)",
    "disturbances": "[Concepts](concepts.md#disturbances)",
    "slo": "[Experiments](experiments.md#slo)",
    "policies": "[Policies](policies.md) and [Engine presets](engines.md)",
    "tune": "[Capacity, tuning and planning](tuning.md)",
    "report": "[Plots](plots.md)",
}


def table(header, rows):
    """The last cell of a row describes it, and may not be blank."""
    lines = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    for row in rows:
        if not row[-1].strip():
            raise ValueError(f"{row[0]} has no description. Give it one where it is declared.")
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |")
    return "\n".join(lines)


def code(value):
    return f"`{value if isinstance(value, str | Path) else json.dumps(value)}`"


def first_paragraph(text):
    return " ".join((text or "").partition("\n\n")[0].split())


def contents(blocks):
    """A line of links to the page's sections."""
    titles = [block[3:] for block in blocks if block.startswith("## ")]
    return ", ".join(f"[{title}](#{title.replace('`', '').replace(' ', '-').lower()})" for title in titles)


def references(schema):
    """The names of the definitions that a key's value may take."""
    if isinstance(schema, dict):
        if str(schema.get("$ref")).startswith("#/$defs/"):
            yield schema["$ref"].rpartition("/")[2]
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from references(part)


def sections(definition, path, unvisited):
    """Each group of keys, under the first key that leads to it."""
    yield path, definition
    found = [
        ((*path, key), unvisited.pop(name))
        for key, schema in definition.get("properties", {}).items()
        for name in references(schema)
        if name in unvisited
    ]
    for inner_path, inner in found:
        yield from sections(inner, inner_path, unvisited)


def key_row(key, schema, is_top):
    description = schema.get("description", "")
    forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
    if description and all("enum" in form for form in forms):
        choices = dict.fromkeys(choice for form in forms for choice in form["enum"])
        description += f" One of {', '.join(map(code, choices))}."
    if "default" in schema:
        default = "" if schema["default"] in (None, [], {}) else code(schema["default"])
    else:
        default = "" if is_top or "Default" in description else "required"
    return f"[{code(key)}](#{key})" if is_top and key in EXPLAINED_IN else code(key), default, description


def is_own(schema):
    """Not the `kind` that heads the section, nor a key that an entry shares with the experiment."""
    return "const" not in schema and set(schema) != {"$ref"}


def keys_page():
    root = build_schema()
    definitions = root.pop("$defs")
    server, slo = definitions.pop("Server"), definitions.pop("Attainment")
    del definitions["Role"]  # the values of `option_roles`, which only simkit writes
    slo["description"] = (
        "Upper bounds, such as `p99_ttft_ms: 2000`. Any numeric column of the [summary](columns.md#summary) "
        "can be a key. There are two more keys."
    )
    slo["properties"]["per_request"] = {"description": "Bounds on each request.", "default": None}
    entry = {
        "description": "Each entry is `label: {kind, options}`. The sections below give each kind's options.",
        "properties": {
            "kind": {"description": "A built-in policy, or your own as `file.py:Class`.", "default": None},
            "server": server | {"default": None},
        },
    }
    heads = {"slo": slo, "policies": entry}
    blocks, last = [], None
    for path, definition in sections(root, (), definitions):
        if path == ("slo",):  # the only definition that `slo` refers to
            path = ("slo", "per_request")
        top = path[0] if path else None
        if top != last and (len(path) > 1 or kind_of(definition)):
            blocks += section((top,), heads.get(top, {}))
        blocks += section(path, definition)
        last = top
    if definitions:
        raise ValueError(f"no key leads to {', '.join(definitions)}.")
    return [
        "# Keys",
        "Every key of an experiment. [Experiments](experiments.md) shows how they fit together. "
        "`simkit list` prints the same in a terminal.",
        "A heading such as `cost_model: linear` lists the options of one kind. "
        "Write them as `cost_model: {kind: linear, step_ms: 10}`. "
        "The kinds of `workload.prompt_tokens` also serve for `output_tokens`. "
        "`fleet.decode` has the keys of `fleet.prefill`.",
        *blocks,
    ]


def kind_of(definition):
    return definition.get("properties", {}).get("kind", {}).get("const")


def section(path, definition):
    kind = kind_of(definition)
    title = code(".".join(path) + (f": {kind}" if kind else "")) if path else "Top level"
    properties = definition.get("properties", {})
    rows = [key_row(key, schema, not path) for key, schema in properties.items() if is_own(schema)]
    return [
        f"{'###' if kind or len(path) > 1 else '##'} {title}",
        first_paragraph(definition.get("description")) if path else "",
        f"Explained in {EXPLAINED_IN[path[0]]}." if len(path) == 1 and not kind else "",
        table(("Key", "Default", "Meaning"), rows) if rows else "",
    ]


def columns_page():
    blocks = []
    for tables, title, header in ((COLUMNS, "{}", "Column"), (LEDGERS, "The {} ledger", "Item")):
        for name, (about, columns) in tables.items():
            rows = [(code(column), meaning) for column, meaning in columns.items()]
            blocks += [f"## {title.format(code(name))}", about, table((header, "Meaning"), rows)]
    return [
        "# Columns",
        "Every column of the [results](results.md). A figure that does not apply is empty. "
        "[Concepts](concepts.md) explains the metrics. "
        "`simkit list columns TABLE` prints the same in a terminal.",
        contents(blocks),
        *blocks,
    ]


def parameter_row(parameter):
    if parameter.param_type_name == "argument":
        words = code((parameter.metavar or parameter.name.upper()).strip("[]"))
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        words = ", ".join(code(name + value) for name in (*parameter.opts, *parameter.secondary_opts))
    has_default = parameter.default not in (None, (), []) and parameter.default is not False
    default = "required" if parameter.required else code(parameter.default) if has_default else ""
    return words, default, parameter.help or ""


def commands_page():
    blocks = []
    for name, command in typer.main.get_command(app).commands.items():
        rows = [parameter_row(each) for each in command.params if not getattr(each, "hidden", False)]
        blocks += [f"## `simkit {name}`", first_paragraph(command.help)]
        blocks += [table(("Argument", "Default", "Meaning"), rows)] if rows else []
    return [
        "# Commands",
        "`simkit COMMAND --help` prints the same in a terminal. `python -m simkit` is the same as `simkit`.",
        "The exit status is 0 when done, 2 for bad input and 1 for anything else.",
        contents(blocks),
        *blocks,
    ]


def pages():
    made = {"commands.md": commands_page(), "keys.md": keys_page(), "columns.md": columns_page()}
    return {name: "\n\n".join([NOTICE, *filter(None, blocks)]) + "\n" for name, blocks in made.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
