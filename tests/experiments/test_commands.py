"""The command line, the recipes, the schema and the package's face."""

import json
import os
from pathlib import Path

import jsonschema
import pytest

import simkit
from simkit.experiments.config.experiment import plan
from simkit.experiments.config.yaml_text import read_yaml
from simkit.experiments.recipes import recipes
from simkit.policies import POLICIES
from tests.experiments.helpers import BY_HAND, PLUGIN, assert_same, cli, command, experiment, write

SCHEMA = Path(simkit.__file__).with_name("experiment.schema.json")
SLOW_TO_IMPORT = (
    *("distributed", "huggingface_hub", "pebble", "pooch", "prometheus_client", "rich.console", "scipy"),
    *("torch", "simkit.calibration", "simkit.experiments.search", "simkit.experiments.validation"),
)


def imported(*arguments):
    result = command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    modules = imported("--help")
    assert "typer" in modules
    assert not modules & {"numpy", "pandas", "matplotlib", "scipy", "torch"}


def test_a_run_without_plots_imports_only_what_it_needs(tmp_path):
    write(tmp_path / "trace.csv", "arrival_s,prompt_tokens,output_tokens\n0,8,5\n1,8,20\n")
    settings = "{model: llama-3.1-8b, hardware: a100-80gb, workload: {trace: trace.csv}, policies: {p: vllm}}"
    modules = imported("run", write(tmp_path / "e.yaml", settings), "--no-plots")
    assert "simpy" in modules
    assert not modules & {*SLOW_TO_IMPORT, "matplotlib", "jinja2", "simkit.experiments.report"}
    assert (tmp_path / "results/e/runs/p/requests.csv").is_file()


def test_the_first_recipe_draws_without_pyplot_or_workers(tmp_path):
    modules = imported("run", "compare")
    assert "matplotlib.figure" in modules
    assert not modules & {*SLOW_TO_IMPORT, "matplotlib.pyplot"}
    assert (tmp_path / "results/compare/plots/timeline.png").is_file()


def test_every_public_name_exists():
    assert all(getattr(simkit, name) for name in simkit.__all__)
    assert not hasattr(simkit, "nothing")


def test_json_is_the_summary_alone_and_equals_pythons(tmp_path):
    result = cli("run", write(tmp_path / "e.yaml", BY_HAND), "--json", "--no-plots")
    rows = json.loads(result.stdout, parse_constant=pytest.fail)
    assert [row["mean_tpot_ms"] for row in rows] == [None, pytest.approx(10)]
    assert rows == simkit.load("results/e").rows
    assert_same(simkit.load("results/e"), simkit.run("e.yaml"))


@pytest.mark.parametrize("columns", [60, 80, 100])
def test_the_table_fits_and_hides_no_digits(tmp_path, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    changes = ["--set", "cost_model.step_ms=1234567", "--set", "slo.p99_ttft_ms=2000"]
    text = cli("run", write(tmp_path / "e.yaml", BY_HAND), "--no-plots", *changes).stdout
    assert max(map(len, text.splitlines())) <= columns
    chunked = " ".join(line for line in text.splitlines() if line.startswith("chunked")).split()
    assert {"1,234,567", "MISSED"} <= set(chunked)
    assert "p99_ttft_ms" in text.partition("SLO missed:")[2]


def test_the_terminal_warns_of_overload_and_shows_what_differs(tmp_path):
    policies = {
        "narrow": {"kind": "continuous", "max_num_seqs": 1, "kv_cache": {"block_size": 4}},
        "wide": {"kind": "continuous"},
    }
    workload = experiment()["workload"] | {"num_requests": 600, "arrivals": {"kind": "poisson", "rate": 15}}
    settings = experiment(policies=policies, workload=workload, kv_cache={"num_blocks": 10_000})
    text = " ".join(cli("run", write(tmp_path / "e.yaml", json.dumps(settings)), "--no-plots").stdout.split())
    assert "OVERLOADED: narrow." in text
    assert "40,000 tokens for narrow 160,000 tokens for wide" in text
    assert "kv_cache.block_size=4" in text
    assert "kv_cache.block_size=16" in text
    assert "num_blocks" not in text


@pytest.mark.parametrize(
    ("fault", "status", "place"),
    [("idle", 2, "e.yaml, line 9: policies.bad"), ("raise", 1, "mine.py, line 17")],
)
def test_a_failed_run_sets_the_exit_status(tmp_path, fault, status, place):
    write(tmp_path / "mine.py", PLUGIN)
    write(tmp_path / "e.yaml", BY_HAND + f"  bad: {{kind: 'mine.py:Mine', fault: {fault}}}\n")
    result = cli("run", "e.yaml", "--no-plots")
    assert result.exit_code == status
    assert result.stderr.startswith("Error: run bad failed: ")
    assert place in result.stderr
    assert "Traceback" not in result.stderr
    assert list(simkit.load("results/e").runs) == ["static", "chunked"]


def test_a_failed_plot_loses_no_tables(tmp_path, monkeypatch):
    monkeypatch.setattr("simkit.experiments.report.build.draw_plot", lambda *arguments: 1 / 0)
    result = cli("run", write(tmp_path / "e.yaml", BY_HAND))
    assert result.exit_code == 1
    assert "ZeroDivisionError" in result.stderr
    assert len(simkit.load("results/e").runs["chunked"].requests) == 2


def test_plot_formats_reach_the_report(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "simkit.experiments.report.build.write_report", lambda *given: asked.append(given[2]) or []
    )
    cli("run", write(tmp_path / "e.yaml", BY_HAND), "--plot-format", "svg", "--plot-format", "PDF")
    assert asked == [("svg", "pdf")]


def test_a_name_cannot_lead_out_of_results(tmp_path):
    result = cli("run", write(tmp_path / "e.yaml", BY_HAND + "name: ../up\n"))
    assert (result.exit_code, os.listdir()) == (2, ["e.yaml"])
    assert "line 9: name" in result.stderr


def test_init_writes_a_recipe_and_never_overwrites(tmp_path):
    assert cli("init").exit_code == 0
    assert len(plan("experiment.yaml").runs) == 4
    write(tmp_path / "experiment.yaml", "mine")
    assert cli("init").exit_code == 2
    assert (tmp_path / "experiment.yaml").read_text() == "mine"
    assert "Did you mean 'compare'" in cli("init", "compar").stderr


@pytest.mark.parametrize(
    ("topic", "words"),
    [
        ("models", "llama-3.1-8b 8.03 bf16 32 32 8 131,072"),
        ("gpus", "h100-sxm 79.2 3,350"),
        ("recipes", "compare Static, dynamic"),
        ("traces", "azure-2023-conv"),
        ("routers", "least_tokens"),
        ("cost_models", "step_ms"),
        ("disturbances", "tokens_per_s How fast such a client reads. Required."),
    ],
)
def test_list(topic, words):
    assert words in " ".join(cli("list", topic).stdout.split())


def test_list_shows_every_option_of_every_policy():
    for kind in POLICIES.built_in:
        assert set(POLICIES.find(kind).model_fields) <= set(cli("list", "policies", kind).stdout.split())
    assert "Did you mean 'policies'" in cli("list", "policy").stderr


def test_inspect_a_trace(tmp_path):
    write(tmp_path / "t.csv", "arrival_s,prompt_tokens,output_tokens\n0,100,1\n1,200,2\n2,600,3\n")
    assert "900 in all" in cli("inspect", "t.csv").stdout
    write(tmp_path / "u.csv", "when,prompt_tokens,output_tokens\n0,100,1\n500,200,2\n")
    text = cli("inspect", "u.csv", "--set", "columns.arrival=when", "--set", "time_unit=ms").stdout
    assert "Span 0.5 s" in " ".join(text.split())
    assert cli("inspect", "absent.csv").exit_code == 2


def test_inspect_an_experiment(tmp_path):
    text = cli("inspect", "compare", "--set", "kv_cache.block_size=32").stdout
    assert all(
        words in text for words in ("weights", "blocks of 32", "max_model_len: 131072", "Prompt tokens")
    )
    assert not os.listdir()


def test_compare_is_fair_and_telling():
    summary = simkit.run("compare").summary.set_index("run")
    assert not summary["overloaded"].any()
    assert (summary["completed"] == summary["completed"].max()).all()
    assert summary["median_e2el_ms"].loc[["static", "dynamic", "continuous"]].is_monotonic_decreasing
    assert summary.loc["chunked", "p99_max_itl_ms"] < summary.loc["continuous", "p99_max_itl_ms"] / 4
    assert summary.index[summary["meets_slo"]].tolist() == ["chunked"]
    throughput = summary["output_throughput"]
    assert 1.1 * throughput["static"] < throughput["dynamic"] < throughput["continuous"] / 3


@pytest.mark.parametrize("override", ["workload.arrivals.rate=4", "sweep.workload.arrivals.rate=[4]"])
def test_a_rate_opens_a_closed_loop(override):
    for recipe in ("compare", "speculation"):
        arrivals = {run.settings["workload"]["arrivals"]["kind"] for run in plan(recipe, [override]).runs}
        assert arrivals == {"poisson"}
        assert "workload.arrivals.concurrency" not in plan(recipe, [override]).swept


def test_the_schema_is_current():
    mend = "Run: simkit schema > simkit/experiment.schema.json"
    assert json.loads(SCHEMA.read_text()) == json.loads(cli("schema").stdout), mend


@pytest.mark.parametrize("recipe", recipes())
def test_each_recipe_is_described_valid_and_accepted_by_the_schema(recipe):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    assert recipes()[recipe].read_text().startswith("# ")
    validator.validate(read_yaml(recipes()[recipe]).value)
    validator.validate(plan(recipe).resolved)


@pytest.mark.parametrize(
    ("changes", "is_valid"),
    [
        ({"policies": {"a": {"kind": "my.py:Mine", "any": 1}, "b": "vllm"}}, True),
        ({"policies": {"a": {"kind": "static", "kv_cache": {"block_size": 8}}}}, True),
        ({"policies": {"a": {"kind": "static", "kv_cache": {"blocks": 8}}}}, False),
        ({"policies": {"a": {"kind": "static", "max_num_seqs": 8}}}, False),
        ({"policies": {"a": {"kind": "statik"}}}, False),
        ({"fleet": {"replicas": 2, "router": "fastest"}}, False),
        ({"slo": {"p99_ttft": 1}}, False),
        ({"sede": 1}, False),
    ],
)
def test_the_schema_tells_good_from_bad(changes, is_valid):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    assert validator.is_valid(experiment(**changes)) == is_valid


def test_classes_get_rows_of_their_own(tmp_path):
    rows = [{"arrival_s": n, "prompt_tokens": 8, "output_tokens": n + 1, "class": "ab"[n]} for n in range(2)]
    workload = json.dumps({"requests": rows, "classes": {"a": {}, "b": {}}})
    text = cli(
        "run", write(tmp_path / "e.yaml", BY_HAND), "--no-plots", "--set", f"workload={workload}"
    ).stdout
    assert "chunked: a 1 10 10 - - 10 10 chunked: b 1 10 10 10 10 20 20" in " ".join(text.split())
