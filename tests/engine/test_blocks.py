"""Long runs: columns are coded, the analysis goes block by block, and tables are made when they are used."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simkit
from simkit.core.analysis import arrays
from simkit.core.run import TABLES, LazyRun
from simkit.core.simulation import simulate
from simkit.core.state import column, recorder
from simkit.core.state.column import Column, Lookup
from tests.engine.test_mode_invariants import MIXES, random_mix

BUSY = {
    "cost_model": {"kind": "linear", "step_ms": 10, "prefill_token_ms": 0.1},
    "kv_cache": {"num_blocks": 60},
    "workload": {
        "num_requests": 300,
        "arrivals": {"kind": "poisson", "rate": 30},
        "prompt_tokens": {"kind": "uniform", "min": 1, "max": 600},
        "output_tokens": {"kind": "uniform", "min": 1, "max": 100},
    },
    "policies": {
        "chunked": {"kind": "chunked_prefill", "max_num_batched_tokens": 128},
        "vllm": {"kind": "vllm", "max_num_batched_tokens": 128},
        "static": {"kind": "static", "batch_size": 4},
    },
}


def use_small_blocks(monkeypatch, size):
    monkeypatch.setattr(arrays, "BLOCK", size)
    monkeypatch.setattr(column, "PLAIN_UP_TO", size)
    monkeypatch.setattr(recorder, "ROWS_IN_BLOCK", size)


def assert_same(whole, in_blocks):
    for name, value in whole.summary.items():
        if name not in ("wall_s", "causes_s"):
            is_summed = isinstance(value, float)
            assert in_blocks.summary[name] == (pytest.approx(value, rel=1e-9) if is_summed else value), name
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(in_blocks, name), getattr(whole, name), rtol=1e-9, obj=name)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 63)), max_size=5), st.integers(0, 99))
def test_a_column_gives_back_what_it_took(shapes, seed):
    random = np.random.default_rng(seed)
    parts = [random.integers(-(2**bits), 2**bits - 1, size, endpoint=True) for size, bits in shapes]
    values = np.concatenate([np.zeros(0, np.int64), *parts])
    start, stop = sorted(random.integers(0, len(values) + 1, 2).tolist())
    places = random.integers(-len(values), max(len(values), 1), min(len(values), 50))
    for coded in (Column(np.int64, parts, plain_up_to=0), Lookup(values)):
        assert len(coded) == len(values)
        for index in (slice(None), slice(start, stop), places):
            assert coded[index].tolist() == values[index].tolist()


@pytest.mark.parametrize("mix", MIXES)
def test_blocks_change_nothing_in_any_mode(mix, monkeypatch):
    scenarios = [random_mix(mix, number) for number in range(2)]
    whole = list(map(simulate, scenarios))
    use_small_blocks(monkeypatch, 16)
    for expected, scenario in zip(whole, scenarios, strict=True):
        assert_same(expected, simulate(scenario))


def test_a_long_run_is_used_copied_sent_and_saved_as_a_short_one_is(monkeypatch, tmp_path):
    whole = simkit.run(BUSY).runs
    use_small_blocks(monkeypatch, 128)
    long = simkit.run(BUSY, out=tmp_path / "out", plots=False).runs
    saved = simkit.load(tmp_path / "out").runs
    assert whole["vllm"].summary["preemptions"]
    for name, expected in whole.items():
        assert_same(expected, long[name])
        assert_same(expected, saved[name])
    lazy = simkit.run(BUSY).runs["vllm"]
    assert isinstance(lazy, LazyRun)
    assert "steps" not in vars(lazy)
    for twin in (copy.copy(lazy), copy.deepcopy(lazy), pickle.loads(pickle.dumps(lazy)), replace(lazy)):
        assert_same(whole["vllm"], twin)
