import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import simkit
from tests.experiments.helpers import PLUGIN, cli, snapshot, write
from tests.search.cases import long_prompts, one_seat, saved

SLO = {"max_e2el_ms": 200}


@pytest.fixture
def seat(tmp_path):
    return saved(one_seat(SLO, tune={"ranges": {"policy.max_num_seqs": [1, 2]}}), tmp_path / "seat.yaml")


def test_capacity_prints_saves_and_draws(seat, tmp_path, drawn_points):
    result = cli("capacity", seat)
    assert result.exit_code == 0
    assert "What gave way" in result.stdout
    folder = tmp_path / "results" / "seat"
    assert Path(result.stdout.partition("Plot: ")[2].strip()).samefile(folder / "plots" / "capacity.png")
    assert pd.read_csv(folder / "capacity.csv")["max_rate"][0] == pytest.approx(10, rel=0.02)
    assert (folder / "plots" / "capacity.png").read_bytes().startswith(b"\x89PNG")
    probed = set(pd.read_csv(folder / "capacity-probes.csv")["rate"].round(6))
    assert len(probed & {round(rate, 6) for rate, _ in drawn_points[0]}) >= 3
    # Below capacity, nobody waits.
    assert {round(ms) for rate, ms in drawn_points[0] if 1 < rate <= 10} == {100}

    result = cli("capacity", seat, "--no-plots", "--json", "--set", "policy.max_num_seqs=2")
    assert json.loads(result.stdout)[0]["max_rate"] == pytest.approx(20, rel=0.02)
    assert not (folder / "plots" / "capacity.png").exists()


def test_tune_prints_saves_and_draws(tmp_path, drawn_bars):
    file = saved(
        long_prompts(tune={"ranges": {"policy.max_num_batched_tokens": [256, 2048]}}), tmp_path / "e.yaml"
    )
    result = cli("tune", file, "--price", 2, "--target", 100, "--out", "out")
    assert result.exit_code == 0
    for words in ("--max-num-batched-tokens 256", "GPUs for 100 req/s", "per million", "10% slower", "front"):
        assert words in result.stdout
    assert (tmp_path / "out" / "plots" / "tune.png").exists()
    row = pd.read_csv("out/tune.csv").iloc[0]
    assert drawn_bars[0] == pytest.approx(row[["max_rate_as_written", "max_rate"]].fillna(0).tolist())
    assert drawn_bars[0][0] < drawn_bars[0][1]
    assert simkit.run("out/tune-best.yaml").summary["meets_slo"].all()


@pytest.mark.parametrize(("arrivals", "is_random"), [("evenly_spaced", False), ("poisson", True)])
def test_only_what_is_drawn_at_random_has_a_confidence_interval(arrivals, is_random, tmp_path):
    file = saved(one_seat({"max_e2el_ms": 500}, 100, arrivals, tune={"budget_s": 0.01}), tmp_path / "e.yaml")
    searched = cli("capacity", file, "--no-plots").stdout
    assert ("confidence interval" in searched, "not for chance" in searched) == (is_random, not is_random)
    assert "Plot:" not in searched
    repeated = cli("run", file, "--no-plots", "--set", "repeats=2").stdout
    assert "Means of 2 repeats" in repeated
    assert ("confidence interval" in repeated) is is_random


def test_a_runs_results_and_a_searchs_share_a_folder(seat, tmp_path):
    folder = tmp_path / "out"
    simkit.run(seat, out=folder, plots=False)
    before = snapshot(folder)
    simkit.capacity(seat, out=folder, plots=False)
    simkit.tune(seat, out=folder, plots=False)
    searched = snapshot(folder)
    assert before.items() < searched.items()
    simkit.run(seat, out=folder, plots=False, overrides={"seed": 1})
    assert {name: searched[name] for name in searched.keys() - before.keys()}.items() <= snapshot(
        folder
    ).items()


@pytest.mark.parametrize("command", ["capacity", "tune"])
def test_somebody_elses_folder_is_left_alone(command, seat, tmp_path):
    write(tmp_path / "mine" / f"{command}.csv", "precious")
    assert cli(command, seat, "--out", "mine").exit_code == 2
    assert snapshot(tmp_path / "mine") == {f"{command}.csv": b"precious"}


def test_bad_input_names_its_line_and_leaves_no_folder(seat, tmp_path):
    text = seat.read_text().replace("policy.max_num_seqs", "policy.seats")
    line = text[: text.index("policy.seats")].count("\n") + 1
    result = cli("tune", write(seat, text), "--out", "out")
    assert result.exit_code == 2
    assert f"line {line}" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_failed_search_loses_neither_the_others_nor_earlier_results(seat, tmp_path):
    write(tmp_path / "mine.py", PLUGIN)
    simkit.capacity(seat, out="out", plots=False)
    before = snapshot(tmp_path / "out")
    broken = "policies.mine={kind: 'mine.py:Mine', fault: raise}"
    result = cli("capacity", seat, "--out", "out", "--no-plots", "--set", broken)
    assert result.exit_code == 1
    assert "KeyError" in result.stderr
    assert before.items() <= snapshot(tmp_path / "out").items()
    assert list(pd.read_csv("out/capacity-unfinished.csv")["run"]) == ["seat"]


def test_an_executor_gives_the_same_answers(seat):
    with ThreadPoolExecutor(2) as executor:
        assert simkit.tune(seat, executor=executor).rows == simkit.tune(seat).rows
