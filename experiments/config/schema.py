"""The JSON Schema of an experiment, put together from the declarations of its options.

It requires no key that a sweep or an enclosing section could supply, so it never marks a valid file.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from simkit.core.analysis.columns import FIGURES
from simkit.core.disturbances import DISTURBANCES
from simkit.core.front_end import FrontEnd
from simkit.core.scenario import RequestBounds
from simkit.core.specs.loading import GPUS, MODELS, HardwareSettings, ModelSettings
from simkit.core.specs.speculative_settings import SpeculativeSettings
from simkit.core.state.kv.settings import KVSettings
from simkit.cost_models import COST_MODELS
from simkit.experiments.config.settings import ENTRY_KEYS, ExperimentSettings, FleetSettings, PoolSettings
from simkit.experiments.config.slo import Attainment
from simkit.policies import POLICIES, ROUTERS
from simkit.workloads.settings import WorkloadSettings
from simkit.workloads.traffic.classes import RequestClass

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_NULL = {"type": "null"}
_PLUGIN = {
    "type": "string",
    "pattern": "^.+:[^:]+$",
    "description": "Your own: file.py:Class or module:Class.",
}
_SERVER = {
    "description": "In place of kind: a launch command, or {log: FILE} for vLLM's start-up log.",
    "anyOf": [
        _TEXT,
        {"type": "array"},
        {"type": "object", "properties": {"log": _TEXT}, "required": ["log"], "additionalProperties": False},
    ],
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: Any) -> Schema:
        return {key: value for key, value in super().model_schema(schema).items() if key != "required"}


class _Definitions:
    def __init__(self, classes: Iterable[type[BaseModel]]) -> None:
        references, schema = models_json_schema(
            [(each, "validation") for each in classes], schema_generator=_Generator
        )
        self.all: Schema = schema["$defs"]
        self.reference = {each: reference for (each, _), reference in references.items()}

    def properties(self, options: type[BaseModel]) -> Schema:
        return self.all[self.reference[options]["$ref"].rpartition("/")[2]]["properties"]  # type: ignore[no-any-return]

    def by_kind(self, kinds: Mapping[str, type[BaseModel]], *others: Schema) -> Schema:
        """A mapping whose `kind` decides its other keys."""
        cases = []
        for name, kind in kinds.items():
            self.properties(kind)["kind"] = {"const": name}
            condition = {"properties": {"kind": {"const": name}}, "required": ["kind"]}
            cases.append({"if": condition, "then": self.reference[kind]})
        names = {"anyOf": [{"enum": list(kinds)}, *others]}
        return {"type": "object", "properties": {"kind": names}, "allOf": cases}

    def plugin(self, kinds: Mapping[str, type[BaseModel]]) -> Schema:
        """The same, or only the kind."""
        return {"anyOf": [{"enum": list(kinds)}, _PLUGIN, self.by_kind(kinds, _PLUGIN)]}


def build_schema() -> Schema:
    policies, cost_models, routers = (
        {name: registry.find(name) for name in registry.built_in}
        for registry in (POLICIES, COST_MODELS, ROUTERS)
    )
    sections = (ModelSettings, HardwareSettings, KVSettings, FleetSettings, WorkloadSettings, RequestBounds)
    modes = (SpeculativeSettings, FrontEnd)
    kinds = (*policies.values(), *cost_models.values(), *routers.values(), *DISTURBANCES.values())
    definitions = _Definitions(
        [ExperimentSettings, PoolSettings, Attainment, RequestClass, *modes, *sections, *kinds]
    )
    reference = definitions.reference

    top = definitions.properties(ExperimentSettings)
    bounds: Schema = {column: {"type": ["number", "null"], "minimum": 0} for column in FIGURES}
    bounds |= {"per_request": reference[RequestBounds], **definitions.properties(Attainment)}
    slo = {"type": "object", "properties": bounds}
    _set(top, "model", {"enum": list(MODELS)}, _TEXT, reference[ModelSettings])
    _set(top, "hardware", {"enum": list(GPUS)}, reference[HardwareSettings])
    _set(top, "cost_model", definitions.plugin(cost_models))
    _set(top, "kv_cache", reference[KVSettings])
    _set(top, "speculative", reference[SpeculativeSettings])
    _set(top, "front_end", reference[FrontEnd])
    _set(top, "fleet", reference[FleetSettings])
    _set(top, "workload", reference[WorkloadSettings])
    _set(top, "disturbances", {"type": "array", "items": definitions.by_kind(DISTURBANCES)})
    _set(top, "slo", slo | {"additionalProperties": False})
    definitions.properties(RequestClass)["slo"] |= {"$ref": "#/properties/slo"}
    _set(top, "sweep", {"type": "object", "additionalProperties": {"type": "array", "minItems": 1}})
    top["policies"] |= {"minProperties": 1, "additionalProperties": definitions.plugin(policies)}

    definitions.all["Server"] = _SERVER
    top["policies"]["additionalProperties"]["anyOf"][-1]["properties"]["server"] = {"$ref": "#/$defs/Server"}
    for kind in policies.values():
        definitions.properties(kind)["server"] = {"$ref": "#/$defs/Server"}
        definitions.properties(kind).update({key: {"$ref": f"#/properties/{key}"} for key in ENTRY_KEYS})
    definitions.properties(PoolSettings)["hardware"] |= {"$ref": "#/properties/hardware"}
    definitions.properties(SpeculativeSettings)["model"] |= {"$ref": "#/properties/model"}
    definitions.properties(FleetSettings)["router"] |= definitions.plugin(routers)
    definitions.properties(WorkloadSettings)["arrivals"]["anyOf"].append({"enum": ["all_at_once", "trace"]})
    root = definitions.all.pop(ExperimentSettings.__name__) | {"title": "simkit experiment"}
    head = {"$schema": _Generator.schema_dialect}
    return head | root | {"required": ["policies"], "$defs": definitions.all}  # type: ignore[no-any-return]


def _set(properties: Schema, key: str, *forms: Schema) -> None:
    properties[key] = {"description": properties[key]["description"], "anyOf": [*forms, _NULL]}
