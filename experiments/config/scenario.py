"""Builds what the engine needs from one run's settings. Errors' keys are those of the run's settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.disturbances import Disturbance, parse_disturbance
from simkit.core.errors import InputError, Key, suggest
from simkit.core.front_end import FrontEnd
from simkit.core.options import Options
from simkit.core.plugins import Registry, T
from simkit.core.policy import Policy
from simkit.core.pool import Pool, build_pool
from simkit.core.scenario import Scenario
from simkit.core.specs.drafters import drafter_for
from simkit.core.specs.loading import HardwareSettings, ModelSettings, load_model, read_hardware
from simkit.core.specs.model import Model
from simkit.core.specs.speculation import Speculation
from simkit.core.specs.speculative_settings import SpeculativeSettings
from simkit.core.state.kv.settings import KVSettings
from simkit.core.workload import Workload
from simkit.cost_models import COST_MODELS
from simkit.cost_models.default import default_cost_model
from simkit.experiments.config.entries import find_kind, option_names
from simkit.experiments.config.settings import ENTRY_KEYS, FleetSettings, PoolSettings, RunSettings
from simkit.experiments.config.slo import SLO
from simkit.experiments.config.tree import ABSENT, Tree, expand, get, merge
from simkit.policies import POLICIES, ROUTERS

_SECTIONS: dict[str, type[Options]] = {
    "kv_cache": KVSettings,
    "hardware": HardwareSettings,
    "model": ModelSettings,
    "fleet": FleetSettings,
    "front_end": FrontEnd,
    "speculative": SpeculativeSettings,
}


@contextmanager
def under(*parents: str | int) -> Iterator[None]:
    """Give errors the key of the section that they are raised in."""
    try:
        yield
    except InputError as error:
        raise error.under(*parents) from error.__cause__


def build_scenario(settings: RunSettings, workload: Workload, folder: Path, seed: int) -> Scenario:
    with under("fleet"):
        fleet = FleetSettings.parse(settings.fleet or {})
    with under("fleet", "router"):
        router = build_plugin(ROUTERS, expand("router", fleet.router), folder)
    slo = SLO.of(dict(settings))
    with under("front_end"):
        front_end = None if settings.front_end is None else FrontEnd.parse(settings.front_end)
    if fleet.prefill and fleet.decode:
        roles = {"prefill": fleet.prefill, "decode": fleet.decode}
        pools = tuple(_split_pool(settings, role, own, workload, folder) for role, own in roles.items())
    else:
        pools = (_pool(settings, fleet.replicas or 1, workload, folder),)
    return Scenario(
        workload,
        pools,
        router=router,
        session_affinity=fleet.session_affinity,
        kv_transfer_gb_per_s=fleet.kv_transfer_gb_per_s,
        disturbances=tuple(_disturbances(settings.disturbances or [])),
        goodput=slo.per_request,
        class_goals=slo.classes,
        warmup_s=settings.warmup_s,
        seed=seed,
        leap=settings.leap,
        front_end=front_end,
    )


def build_plugin(registry: Registry[T], settings: Any, folder: Path) -> T:
    """An instance from `{kind: ..., option: value}`, with its paths made absolute."""
    paths = path_options(find_kind(registry, settings, folder), settings, folder)
    for name, path in paths.items():
        if settings["kind"] in registry.built_in and not os.path.isfile(path):
            raise InputError(f"no such file: {path}. Paths count from the experiment's folder.", (name,))
    return registry.build(settings | {name: str(path) for name, path in paths.items()}, folder)


def path_options(kind: type[Options], settings: Tree, folder: Path) -> dict[str, Path]:
    """The files that a plug-in's options name: those called `path`, and those of the type `Path`."""
    fields = zip(option_names(kind), kind.model_fields.values(), strict=True)
    names = [name for name, f in fields if name == "path" or Path in (f.annotation, *get_args(f.annotation))]
    return {n: folder / os.path.expanduser(settings[n]) for n in names if isinstance(settings.get(n), str)}


def _disturbances(entries: list[Any]) -> Iterator[Disturbance]:
    for index, entry in enumerate(entries):
        with under("disturbances", index):
            yield parse_disturbance(entry)


def _split_pool(
    settings: RunSettings, role: str, own: PoolSettings, workload: Workload, folder: Path
) -> Pool:
    is_same_kind = own.policy.get("kind", settings.policy.get("kind")) == settings.policy.get("kind")
    changes = {
        "policy": merge(settings.policy if is_same_kind else None, own.policy),
        "hardware": settings.hardware
        if own.hardware is None
        else merge(settings.hardware, own.hardware, "hardware"),
    }
    try:
        return _pool(settings.model_copy(update=changes), own.replicas, workload, folder)
    except InputError as error:
        key: Key = error.key
        if key and get(own.model_dump(exclude_defaults=True), key[:2]) is not ABSENT:
            raise error.under("fleet", role) from error.__cause__
        raise


def _pool(settings: RunSettings, replicas: int, workload: Workload, folder: Path) -> Pool:
    with under("policy"):
        policy = _policy(settings.policy, folder)
    with under("cost_model"):
        given = expand("cost_model", settings.cost_model)
        cost_model = None if given is None else build_plugin(COST_MODELS, given, folder)
    deployment = _deployment(settings, cost_model, folder)
    if settings.speculative is not None:
        with under("speculative"):
            is_priced = cost_model is None or cost_model.needs_hardware
            speculation = _speculation(settings.speculative, deployment.model, workload, is_priced, folder)
        deployment = replace(deployment, speculation=speculation)
    with under("cost_model"):
        cost_model = cost_model or build_plugin(COST_MODELS, default_cost_model(deployment), folder)
    return build_pool(policy, cost_model, deployment, settings.kv_cache or {}, replicas)


def _policy(settings: Tree, folder: Path) -> Policy:
    options = option_names(find_kind(POLICIES, settings, folder))
    for key in settings:
        if key != "kind" and key not in options:
            sections = [name for name, section in _SECTIONS.items() if key in section.model_fields]
            moved = f"Write {sections[0]}: {{{key}: ...}}. " if sections else ""
            raise InputError(f"unknown key. {moved}{suggest(key, [*options, *ENTRY_KEYS])}", (key,))
    return build_plugin(POLICIES, settings, folder)


def _deployment(settings: RunSettings, cost_model: CostModel | None, folder: Path) -> Deployment:
    with under("model"):
        model = None if settings.model is None else load_model(settings.model, folder)
    dtype = getattr(cost_model, "dtype", None)
    if model and callable(dtype) and get(expand("model", settings.model), ("dtype",)) in (ABSENT, "auto"):
        with under("cost_model"):
            model = model.with_dtypes(dtype())
    hardware = _hardware(settings.hardware, cost_model)
    if cost_model is None or cost_model.needs_hardware:
        other = "or work by hand with cost_model: {kind: linear, step_ms: 20}"
        if model is None:
            raise InputError(
                f"this key is required. Name a model, such as llama-3.1-8b, {other}.", ("model",)
            )
        if hardware.gpu is None:
            key = ("hardware",) if settings.hardware is None else ("hardware", "gpu")
            raise InputError(f"this key is required. Name a GPU, such as h100-sxm, {other}.", key)
    return replace(hardware, model=model, max_model_len=settings.max_model_len)


def _speculation(
    given: Tree, target: Model | None, workload: Workload, is_priced: bool, folder: Path
) -> Speculation:
    settings = SpeculativeSettings.parse(given)
    if settings.method == "draft_model" and settings.model is None and is_priced:
        raise InputError("draft_model needs it. Name the drafter, such as llama-3.2-1b.", ("model",))
    with under("model"):
        named = None if settings.model is None else load_model(settings.model, folder)
        drafter = drafter_for(settings.method, target, named)
    return settings.speculation(drafter, workload.accepted is not None and all(workload.accepted))


def _hardware(setting: Any, cost_model: CostModel | None) -> Deployment:
    names_gpu = setting is not None and not (isinstance(setting, dict) and "gpu" not in setting)
    # A profile knows the device that it was measured on.
    device = getattr(cost_model, "device", None)
    if not names_gpu and callable(device):
        with under("cost_model"):
            setting = {**(setting or {}), "gpu": device()}
    with under("hardware"):
        return Deployment() if setting is None else read_hardware(setting)
