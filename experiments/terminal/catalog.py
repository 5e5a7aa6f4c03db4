"""What is built in. Options are read from their declarations."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from simkit.core.deployment import Deployment
from simkit.core.disturbances import DISTURBANCES
from simkit.core.errors import InputError, suggest
from simkit.core.front_end import FrontEnd
from simkit.core.options import Options
from simkit.core.plugins import Registry
from simkit.core.specs.loading import GPUS, MODELS, HardwareSettings, ModelSettings
from simkit.core.specs.speculative_settings import SpeculativeSettings
from simkit.core.state.kv.settings import KVSettings
from simkit.cost_models import COST_MODELS
from simkit.cost_models.default import default_cost_model
from simkit.experiments.config.report import ReportSettings
from simkit.experiments.config.settings import FleetSettings
from simkit.experiments.config.tree import show
from simkit.experiments.explain.wording import number
from simkit.experiments.plots.catalog import PLOTS
from simkit.experiments.recipes import describe, recipes
from simkit.experiments.results.columns import COLUMNS, LEDGERS, Table
from simkit.experiments.terminal.layout import Column, bold, pairs, table, wrap
from simkit.policies import POLICIES, ROUTERS
from simkit.workloads.public import TRACES


@dataclass(frozen=True)
class Topic:
    entries: Mapping[str, Any]
    render: Callable[[Mapping[str, Any]], Iterable[str]]

    def lines(self, name: str | None = None) -> Iterable[str]:
        if name is not None and name not in self.entries:
            raise InputError(f"unknown name {name!r}. {suggest(name, self.entries)}")
        return self.render(self.entries if name is None else {name: self.entries[name]})


def overview() -> list[str]:
    names = pairs((topic, ", ".join(about.entries)) for topic, about in TOPICS.items())
    return [*names, "", "For details and options: simkit list TOPIC [NAME]"]


def _plugins(registry: Registry[Any]) -> Topic:
    return Topic(registry.built_in, lambda names: _kinds({name: registry.find(name) for name in names}))


def _kinds(kinds: Mapping[str, type[Options]]) -> Iterator[str]:
    for position, (name, kind) in enumerate(kinds.items()):
        yield from [""] if position else []
        yield bold(name)
        yield wrap(" ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split()), "  ")
        fields = {
            field.alias or option: field for option, field in kind.model_fields.items() if option != "kind"
        }
        yield from pairs(((option, _option(field)) for option, field in fields.items()), indent=4)
        if defaults := getattr(kind, "kv_defaults", None):
            yield wrap(f"Its kv_cache defaults: {show(dict(defaults))}", "  ")


def _tables(tables: Mapping[str, Table]) -> Iterator[str]:
    for position, (name, (about, columns)) in enumerate(tables.items()):
        yield from [""] if position else []
        yield bold(name)
        yield wrap(about, "  ")
        yield from pairs(columns.items(), indent=4)


def _option(field: FieldInfo) -> str:
    words = [field.description or ""]
    if choices := [*map(show, _choices(field.annotation))]:
        words.append(f"One of {', '.join(choices)}.")
    if field.is_required():
        words.append("Required.")
    elif (default := field.get_default(call_default_factory=True)) not in (None, [], ()):
        words.append(f"Default: {show(default)}.")
    return " ".join(words)


def _choices(annotation: object) -> list[object]:
    if get_origin(annotation) is Literal:
        return [*get_args(annotation)]
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]


def _presets(heading: str, columns: Mapping[tuple[str, str], Callable[[Any], object]]) -> Any:
    def render(presets: Mapping[str, Any]) -> list[str]:
        cells = {
            names: [_cell(read(preset)) for preset in presets.values()] for names, read in columns.items()
        }
        return table(heading, [*presets], [Column(*names, texts) for names, texts in cells.items()])

    return render


def _cell(value: object) -> str:
    return "-" if value is None else number(value) if isinstance(value, int | float) else str(value)


_MODEL_COLUMNS: Mapping[tuple[str, str], Callable[[Any], object]] = {
    ("Parameters", "billions"): lambda model: model.num_params / 1e9,
    ("", "dtype"): lambda model: model.dtype,
    ("", "layers"): lambda model: model.num_layers,
    ("Heads", "query"): lambda model: model.num_heads,
    ("Heads", "KV"): lambda model: model.num_kv_heads,
    ("KV bytes", "per token"): lambda model: model.kv_bytes_per_token,
    ("Tokens", "context"): lambda model: model.max_model_len,
    ("Tokens", "window"): lambda model: model.sliding_window,
}
_GPU_COLUMNS: Mapping[tuple[str, str], Callable[[Any], object]] = {
    ("Memory", "GiB"): lambda gpu: gpu.memory_gib,
    ("Memory", "GB/s"): lambda gpu: gpu.bandwidth_gb_per_s,
    ("TFLOP/s", "bf16"): lambda gpu: gpu.bf16_tflops,
    ("TFLOP/s", "fp8"): lambda gpu: gpu.fp8_tflops,
    ("Links, GB/s", "peer"): lambda gpu: gpu.link_gb_per_s,
    ("Links, GB/s", "host"): lambda gpu: gpu.host_link_gb_per_s,
    ("Default", "cost model"): lambda gpu: default_cost_model(Deployment(gpu=gpu))["kind"],
}

_SECTIONS = {
    "model": ModelSettings,
    "hardware": HardwareSettings,
    "kv_cache": KVSettings,
    "speculative": SpeculativeSettings,
    "front_end": FrontEnd,
    "fleet": FleetSettings,
    "report": ReportSettings,
}

TOPICS = {
    "policies": _plugins(POLICIES),
    "models": Topic(MODELS, _presets("model", _MODEL_COLUMNS)),
    "gpus": Topic(GPUS, _presets("gpu", _GPU_COLUMNS)),
    "recipes": Topic(recipes(), lambda paths: pairs((name, describe(path)) for name, path in paths.items())),
    "traces": Topic(
        TRACES, lambda traces: pairs((name, f"{t.description}. {t.credit}.") for name, t in traces.items())
    ),
    "routers": _plugins(ROUTERS),
    "cost-models": _plugins(COST_MODELS),
    "disturbances": Topic(DISTURBANCES, _kinds),
    "sections": Topic(_SECTIONS, _kinds),
    "columns": Topic(COLUMNS | LEDGERS, _tables),
    "plots": Topic(PLOTS, lambda plots: pairs((name, f"{plot.shows}.") for name, plot in plots.items())),
}
