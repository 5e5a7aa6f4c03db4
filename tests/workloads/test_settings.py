import json
from dataclasses import asdict
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from simkit.workloads.build import build_workload, input_files, with_load
from simkit.workloads.settings import WorkloadSettings
from tests.workloads.helpers import generated, refusal, row

GENERATED = {"num_requests": 50, "prompt_tokens": 10, "output_tokens": "chat"}
POISSON = {"kind": "poisson", "rate": 4}
MIXTURE = {"kind": "mixture", "components": [{"tokens": 5}, {"tokens": {"kind": "trace", "path": "t.csv"}}]}
EXAMPLES = [
    {"trace": "t.csv"},
    {
        "trace": "t.csv",
        "columns": {"class": "tier"},
        "where": {"tier": ["a", 7]},
        "window": {"end_s": 9},
        "repeat": 2,
    },
    {"requests": [row(1, 20, hash_ids=[2**70, 1], session_id="s", id=4, **{"class": "a"}), row(0)]},
    GENERATED | {"arrivals": "all_at_once", "max_tokens": "exact"},
    GENERATED | {"arrivals": {"kind": "schedule", "stages": [{"duration_s": 5, "rate": 1, "end_rate": 9}]}},
    GENERATED | {"arrivals": POISSON, "classes": {"a": {"prompt_tokens": MIXTURE}, "b": {"timeout_s": 5}}},
    GENERATED
    | {
        "arrivals": {"kind": "closed_loop", "concurrency": 4},
        "system_prompt": {"tokens": 50},
        "conversation": {"turns": {"kind": "uniform", "min": 1, "max": 4}},
    },
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_dumped_settings_give_the_same_workload_and_fit_the_schema(tmp_path, example):
    (tmp_path / "t.csv").write_text(
        "arrival_s,prompt_tokens,output_tokens,tier\n0,10,5,a\n1,20,6,7\n2,30,7,b\n"
    )
    settings = WorkloadSettings.parse(example)
    dumped = json.loads(json.dumps(settings.model_dump(mode="json", by_alias=True, exclude_none=True)))
    first, second = (
        build_workload(s, seed=3, folder=tmp_path) for s in (settings, WorkloadSettings.parse(dumped))
    )
    np.testing.assert_equal(asdict(first), asdict(second))
    validator = jsonschema.Draft202012Validator(WorkloadSettings.model_json_schema())
    assert validator.is_valid(example)
    assert validator.is_valid(dumped)
    assert not validator.is_valid(example | {"arrivals": {"kind": "poisson", "rates": 4}})


@pytest.mark.parametrize(
    ("change", "key", "words"),
    [
        ({"arrivals": {"kind": "poison", "rate": 1}}, "arrivals.kind", "Did you mean 'poisson'?"),
        ({"arrivals": {"kind": "poisson"}}, "arrivals.rate", "required"),
        ({"arrivals": {"concurrency": 4}}, "arrivals.kind", "required"),
        ({"arrivals": {"kind": "poisson", "rate": 0}}, "arrivals.rate", "greater than"),
        ({"arrivals": {"kind": "poisson", "rate": float("nan")}}, "arrivals.rate", "nan"),
        ({"arrivals": {"kind": "poisson", "rate": 1e-4}}, "arrivals", "a run can last 100"),
        ({"arrivals": POISSON | {"burstiness": 2}}, "arrivals.burstiness", "unknown key"),
        ({"arrivals": {"rate": 4}}, "arrivals", "no times of their own"),
        ({"arrivals": 4}, "arrivals", "such as {kind: poisson"),
        (
            {"arrivals": {"kind": "schedule", "stages": [{"duration_s": 1, "rate": 0}]}},
            "arrivals.stages",
            "rate of 0",
        ),
        ({"prompt_tokens": 0}, "prompt_tokens", "from 1 to 100,000,000"),
        ({"prompt_tokens": 10**9}, "prompt_tokens", "from 1 to 100,000,000"),
        ({"prompt_tokens": 1.5}, "prompt_tokens", "whole number"),
        ({"prompt_tokens": True}, "prompt_tokens", "not an on/off option"),
        ({"prompt_tokens": [1, 5]}, "prompt_tokens", "{kind: uniform"),
        ({"prompt_tokens": "summarisation"}, "prompt_tokens", "Did you mean 'summarization'?"),
        ({"prompt_tokens": {"min": 1, "max": 5}}, "prompt_tokens.kind", "required"),
        ({"prompt_tokens": {"kind": "uniform", "min": 9, "max": 5}}, "prompt_tokens.max", "below min"),
        (
            {"prompt_tokens": {"kind": "lognormal", "median": 9, "p90": 5}},
            "prompt_tokens.p90",
            "below the median",
        ),
        (
            {
                "classes": {
                    "a": {"output_tokens": {"kind": "mixture", "components": [{"tokens": {"kind": "x"}}]}}
                }
            },
            "classes.a.output_tokens.components.0.tokens.kind",
            "unknown kind",
        ),
        ({"output_tokens": None}, "output_tokens", "required"),
        ({"output_tokens": None, "classes": {"a": None}}, "classes.a.output_tokens", "required"),
        ({"classes": {"a": {"share": 0}}}, "classes", "share of 0"),
        ({"conversation": {"turns": "chat"}}, "conversation.turns", "hold no turns"),
        ({"max_tokens": "exactly"}, "max_tokens", "exact or context"),
        ({"repeat": 2}, "repeat", "not to generated requests"),
        ({"trace": "t.csv"}, "prompt_tokens", "one source"),
    ],
)
def test_one_clear_error_with_its_key(change, key, words):
    error = refusal(generated, **change)
    assert ".".join(map(str, error.key)) == key
    assert words in error.message


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({}, ()),
        (GENERATED | {"arrivals": POISSON, "num_requests": 10**9}, ("num_requests",)),
        ({"requests": []}, ("requests",)),
        ({"requests": [row(0)], "trace": "t.csv"}, ("requests",)),
        ({"requests": [row(0), row(1, priorty=1)]}, ("requests", 1, "priorty")),
        ({"requests": [row(0), row(1, 0)]}, ("requests", 1, "prompt_tokens")),
        ({"requests": [row(float("nan"))]}, ("requests", 0, "arrival_s")),
        ({"requests": [row(0), row(None)]}, ("requests", 1, "arrival_s")),
        ({"requests": [row(0), [1, 2, 3]]}, ("requests", 1)),
        ({"requests": [row(0), row(1, -4)]}, ("requests", 1, "prompt_tokens")),
        ({"requests": [row(0)], "decimal": ","}, ("decimal",)),
    ],
)
def test_errors_in_the_source(settings, key):
    assert refusal(**settings).key == key


def test_input_files(tmp_path):
    def files(settings):
        return input_files(WorkloadSettings.parse(settings), tmp_path)

    assert files(EXAMPLES[0]) == {("trace",): tmp_path / "t.csv"}
    key = ("classes", "a", "prompt_tokens", "components", 1, "tokens", "path")
    assert files(EXAMPLES[5]) == {key: tmp_path / "t.csv"}
    assert files({"trace": "azure-2023-conv"}) == files(EXAMPLES[2]) == {}


def test_with_load():
    def loaded(load, **settings):
        return build_workload(with_load(WorkloadSettings.parse(settings), load), seed=0, folder=Path())

    gamma = {"kind": "gamma", "rate": 2, "burstiness": 0.5}
    assert loaded(8, **GENERATED, arrivals=gamma).arrival_s == pytest.approx(
        generated(50, arrivals=gamma).arrival_s / 4
    )
    assert loaded(4, requests=[row(0), row(1), row(4)]).arrival_s.tolist() == [0, 0.125, 0.5]
    assert loaded(12.0, **GENERATED, arrivals={"kind": "closed_loop", "concurrency": 1}).concurrency == 12
    assert refusal(loaded, load=1, **GENERATED, arrivals="all_at_once").key == ("arrivals", "kind")
