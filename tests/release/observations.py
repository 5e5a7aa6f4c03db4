"""What a user can see of the engine, as JSON: python -m tests.release.observations

A compiled simkit must print what an interpreted one does.
"""

import copy
import hashlib
import inspect
import json
import math
import sys
from functools import partial

import numpy as np

import simkit
from simkit.core.compiling import IS_COMPILED
from simkit.core.run import TABLES
from simkit.core.simulation import simulate
from simkit.core.streams import stream
from simkit.policies import POLICIES, parts
from simkit.testing import random_scenario
from tests.engine.test_mode_invariants import GENERIC, MIXES, PRESETS, random_mix
from tests.helpers import run

DAY_S = 86_400
ODD = (np.int64(2), np.int32(2), np.float64(2), 2.0, 1.5, math.inf, math.nan, True, 0, -1, 2**70, None, "2")
CALLS = {
    "grant": lambda step, request, odd: step.grant(request, odd),
    "grant to": lambda step, request, odd: step.grant(odd, 1),
    "grant_drafts": lambda step, request, odd: step.grant_drafts(request, odd),
    "preempt": lambda step, request, odd: step.preempt(odd),
    "reject": lambda step, request, odd: step.reject(request, odd),
    "start_batch": lambda step, request, odd: step.start_batch(odd),
    "stop": lambda step, request, odd: step.stop(odd),
    "wait_until": lambda step, request, odd: step.wait_until(odd),
    "allow_repeat": lambda step, request, odd: step.allow_repeat(odd, odd),
    "time_ms": lambda step, request, odd: step.time_ms(request, odd),
    "blocks_for": lambda step, request, odd: step.blocks_for(odd),
    "prefix": lambda step, request, odd: step.prefix(request, odd),
    "fits": lambda step, request, odd: step.fits(request, odd),
    "keep_free": lambda step, request, odd: step.fits(request, keep_free=odd),
    "batch_room": lambda step, request, odd: step.batch_room(odd),
    "heads": lambda step, request, odd: step.waiting.heads(odd),
    "predict_output": lambda step, request, odd: request.predict_output(odd),
    "seats": lambda step, request, odd: parts.admit(step, odd),
    "budget": lambda step, request, odd: parts.admit(step, 4, odd),
    "cap": lambda step, request, odd: parts.admit(step, 4, cap=odd),
    "watermark": lambda step, request, odd: parts.admit(step, 4, watermark=odd),
    "trim": lambda step, request, odd: parts.admit(step, 4, trim=lambda *_: odd),
    "shortlist": lambda step, request, odd: list(parts.shortlist(step, 4, lambda _: odd)),
    "overlong": lambda step, request, odd: parts.overlong(request, odd, "budget"),
    "state": lambda step, request, odd: setattr(request, "state", odd),
}
ANSWERS = {
    "int64": np.int64,
    "float32": lambda number: np.float32(number / 3),
    "bool": np.bool_,
    "float": float,
    "a tuple": lambda number: (np.float64(number), 0, 0),
    "a list": lambda number: [number, 0.5, 0],
    "nothing": lambda number: None,
    "by running out": lambda number: next(iter(())),
}
SLIPS = {
    "reads a name that a step lacks": lambda step, request: step.queue,
    "reads a name that a request lacks": lambda step, request: request.output_tokens,
    "adds a name to a step": lambda step, request: setattr(step, "mine", 1),
    "adds a name to a request": lambda step, request: setattr(request, "mine", 1),
    "indexes the queue": lambda step, request: step.waiting[0],
    "sorts requests": lambda step, request: sorted(step.waiting),
    "copies a request": lambda step, request: copy.copy(request).id,
    "keeps requests in a set": lambda step, request: len({*step.waiting}),
    "asks who waits": lambda step, request: (request in step.waiting, bool(step.waiting)),
    "prints": lambda step, request: f"{step} {request} {request!r} {step.waiting}",
    "runs out of requests": lambda step, request: next(iter(step.running)),
    "divides by zero": lambda step, request: 1 / step.num_tokens,
}


class Plain(simkit.Policy):
    def plan(self, step):
        parts.decode_evicting(step)
        parts.continue_prompts(step, 8)
        parts.admit(step, 4, 8)
        step.allow_repeat()


class Flat(simkit.CostModel):
    needs_hardware = False

    def tokens_s(self, num_tokens):
        return 1


def digest(result):
    summary = {name: value for name, value in result.summary.items() if name not in ("wall_s", "causes_s")}
    texts = [repr(summary), *result.notes, *(getattr(result, table).to_csv() for table in TABLES)]
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def outcome(policy, **experiment):
    try:
        return digest(run({"kind": policy}, [(0, 5, 4), (0, 6, 4), (0, 4, 9), (1, 3, 2)], **experiment))
    except (simkit.RunError, simkit.PolicyError, simkit.InputError) as error:
        return str(error).partition("\nTraceback")[0]  # compiled frames have other paths


def trying(action):
    """A policy does this once, and otherwise plans as usual."""
    answers = []

    class Trying(Plain):
        def plan(self, step):
            if answers:
                super().plan(step)
            else:
                answers.append(repr(action(step, step.waiting.head)))
                parts.admit(step, 4, 8)

    return [outcome(Trying), *answers]


def returning(method, value):
    return outcome(type("Returning", (Plain,), {method: lambda *_: value}))


def plug_ins(answer):
    """Each way in which a user's code answers the engine. `answer` is given a number to vary it by."""

    def own(base, **methods):
        return type("Own", (base,), methods)

    yield "rank", outcome(own(Plain, rank=lambda self, request: answer(request.prompt_tokens % 3)))
    gate = own(Plain, prompt_gate=lambda self, deployment: lambda steps: answer(0))
    hardware = {"gpu": "h100-sxm", "data_parallel_size": 2}
    yield "gate", outcome(gate, model="qwen3-30b-a3b", hardware=hardware)
    for is_blind in (0, 1):
        router = own(
            simkit.Router, choose=lambda self, request, *_: answer(request.id % 2), is_blind=is_blind
        )
        yield f"router {is_blind}", outcome(Plain, fleet={"replicas": 2, "router": {"kind": router}})
    for term in ("tokens_s", "host_s", "launch_s", "decode", "prefill"):
        yield term, outcome(Plain, cost_model={"kind": own(Flat, **{term: lambda *_: answer(1)})})
    yield "shortlist", trying(lambda step, request: list(parts.shortlist(step, 4, lambda _: answer(1))))


def tables():
    for mix in MIXES:
        for number in range(8):
            yield f"{mix} {number}", digest(simulate(random_mix(mix, number)))
    for number, (kind, options) in enumerate((GENERIC + PRESETS) * 2):
        scenario = random_scenario(POLICIES.build({"kind": kind, **options}), stream(0, "compiled", number))
        yield f"{kind} {number}", digest(simulate(scenario))
    for name, result in simkit.run("compare").runs.items():
        yield f"compare {name}", digest(result)
    for kind in POLICIES.built_in:  # 2**62 ps, the largest int that compiled code keeps unboxed, is 53 days
        yield f"{kind} on day 99", digest(run({"kind": kind}, [(0, 5, 4), (99 * DAY_S, 5, 4)]))


def messages():
    for odd in ODD:
        for name, call in CALLS.items():
            yield f"{name} {odd!r}", trying(partial(call, odd=odd))
    for odd in (*ODD, (1, 2.5), [1], {"mine": np.float32(2)}):
        for method in ("rank", "reservation", "refusal", "metrics", "on_arrival", "on_admit"):
            yield f"{method} gives {odd!r}", returning(method, odd)
    for name, answer in ANSWERS.items():
        yield from ((f"{place} answers {name}", seen) for place, seen in plug_ins(answer))
    for name, slip in SLIPS.items():
        yield name, trying(slip)


def helps():
    for owner in (simkit.Step, simkit.Request, parts):
        yield f"help({owner.__name__})", inspect.cleandoc(owner.__doc__ or "")
        for name, member in inspect.getmembers(owner):
            is_foreign = owner is parts and getattr(member, "__module__", None) != parts.__name__
            if name.startswith("_") or is_foreign:
                continue
            arguments = list(inspect.signature(member).parameters) if callable(member) else []
            yield f"help({owner.__name__}.{name})", [arguments, inspect.cleandoc(member.__doc__ or "")]


if __name__ == "__main__":
    seen = {part.__name__: dict(part()) for part in (tables, messages, helps)}
    json.dump({"is_compiled": IS_COMPILED, **seen}, sys.stdout)
