"""From what users write to planned runs, and to errors that name the place."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simkit
from simkit import InputError
from simkit.cost_models.profile import shipped
from simkit.experiments.config.experiment import plan
from simkit.policies import POLICIES
from tests.experiments.helpers import PLUGIN, cli, experiment, write

VALID = """\
model: llama-3.1-8b
hardware: h100-sxm
workload:
  num_requests: 5
  arrivals: {kind: poisson, rate: 4}
  prompt_tokens: 10
  output_tokens: 10
policies:
  static:
    kind: static
    batch_size: 4
  chunked:
    kind: chunked_prefill
"""


def pool(planned, label, index=0):
    return next(run for run in planned.runs if run.label == label).scenario().pools[index]


@pytest.mark.parametrize(
    ("old", "new", "place", "mend"),
    [
        ("hardware", "hardwear", "line 2: hardwear", "Did you mean 'hardware'"),
        ("h100-sxm", "h100", "line 2: hardware", "Did you mean 'h100-sxm'"),
        ("8b", "70b", "line 1: model", "tensor_parallel_size"),
        ("model: llama-3.1-8b", "seed: 0", "line 1: model", "required"),
        ("batch_size: 4", "batchsize: 4", "line 11: policies.static.batchsize", "Did you mean 'batch_size'"),
        ("batch_size: 4", "batch_size: four", "line 11: policies.static.batch_size", "integer"),
        ("batch_size: 4", "batch_size: true", "line 11: policies.static.batch_size", "not an on/off"),
        ("batch_size: 4", "timeout_ms: .nan", "line 11: policies.static.timeout_ms", "finite"),
        ("batch_size: 4", "block_size: 4", "line 11: policies.static.block_size", "kv_cache: {block_size"),
        ("batch_size: 4", "kv_cache: {blocks: 4}", "line 11: policies.static.kv_cache.blocks", "num_blocks"),
        ("kind: static", "kind: statik", "line 10: policies.static.kind", "Did you mean 'static'"),
        ("kind: static", "kind: no.py:Mine", "line 10: policies.static.kind", "Check the path"),
        ("    kind: static\n", "", "line 9: policies.static.kind", "required"),
        ("rate: 4", "rate: -4", "line 5: workload.arrivals.rate", "greater than"),
        ("", "kv_cache:\n  block_size: 0", "line 15: kv_cache.block_size", "greater than or equal to 1"),
        ("", "slo:\n  p99_ttft: 5", "line 15: slo.p99_ttft", "Did you mean 'p99_ttft_ms'"),
        ("", "slo: {ttft_ms: 5}", "line 14: slo.ttft_ms", "per_request"),
        ("", "slo: {per_request: {ttft_ms: 0}}", "line 14: slo.per_request.ttft_ms", "greater than 0"),
        ("", "fleet: {replicas: 0}", "line 14: fleet.replicas", "greater than or equal to 1"),
        ("", "fleet: {router: fastest}", "line 14: fleet.router", "least_tokens"),
        ("", "fleet: {prefill: {replicas: 1}}", "line 14: fleet.decode", "need both"),
        ("", "fleet: {prefill: {}, decode: {}}", "line 14: fleet", "lockstep"),
        (
            "",
            "fleet:\n  prefill: {}\n  decode: {hardware: x}",
            "line 16: fleet.decode.hardware",
            "unknown GPU",
        ),
        (
            "",
            "fleet:\n  decode: {}\n  prefill: {policy: {x: 1}}",
            "line 16: fleet.prefill.policy.x",
            "unknown",
        ),
        ("", "disturbances:\n- {kind: slow_rank, slowdown: 2}", "line 15: disturbances.0.kind", "above 1"),
        ("", "cost_model: {kind: profile, path: no.json}", "line 14: cost_model.path", "no.json"),
        ("", "sweep:\n  workload.arivals.rate: [1]", "line 15: sweep.workload.arivals.rate", "'arrivals'"),
        ("", "sweep:\n  policy.batch_sise: [1]", "line 15: sweep.policy.batch_sise", "no policy here"),
        ("", "sweep:\n  policy.batch_size: [1, 0]", "line 15: sweep.policy.batch_size", "batch_size=0"),
        ("", "sweep:\n  policies.statc.stream: [true]", "line 15: sweep.policies.statc.stream", "'static'"),
        ("", "sweep:\n  batch_size: [1]", "line 15: sweep.batch_size", "policy.batch_size"),
        ("", "sweep:\n  seed: 1", "line 15: sweep.seed", "a list"),
        ("", "sweep:\n  seed: [1, 1]", "line 15: sweep.seed", "twice"),
        ("", "sweep:\n  repeats: [1, 2]", "line 15: sweep.repeats", "cannot be swept"),
        ("", f"sweep: {{seed: {list(range(101))}}}\nrepeats: 50", "line 14: sweep", "10,100 runs"),
    ],
    ids=lambda value: value[:25],
)
def test_bad_input_names_file_line_key_and_mend(tmp_path, old, new, place, mend):
    write(tmp_path / "e.yaml", VALID.replace(old, new, 1) if old else VALID + new)
    result = cli("run", "e.yaml")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: e.yaml, {place}")
    assert mend in result.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("assignment", "mend"),
    [
        ("workload.arivals.rate=3", "Did you mean 'arrivals'"),
        ("policies.static.batch_size=0", "greater than or equal to 1"),
        ("policies.statc.batch_size=2", "Did you mean 'static'"),
        ("policy.nothing=1", "no policy here"),
        ("kv_cache.block_size=x", "integer"),
        ("workload.prompt_tokens.max=9", "has no key"),
        ("seed", "KEY=VALUE"),
        ("seed=[1", "not valid YAML"),
    ],
)
def test_a_bad_override_is_blamed_and_not_the_file(tmp_path, assignment, mend):
    result = cli("run", write(tmp_path / "e.yaml", VALID), "--set", assignment)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: --set {assignment}: ")
    assert mend in result.stderr


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a\n", "arrival_s,prompt_tokens\n0,1\n"])
def test_a_file_that_is_no_experiment(tmp_path, text):
    with pytest.raises(InputError, match=r"not an experiment.*simkit init"):
        plan(write(tmp_path / "e.yaml", text))


def test_a_missing_file_suggests_a_recipe():
    with pytest.raises(InputError, match=r"compar: there is no such file.*Did you mean 'compare'"):
        plan("compar")


def test_a_dict_is_blamed_by_key():
    with pytest.raises(InputError, match=r"^policies\.a\.max_num_seqs: .*integer"):
        simkit.run(experiment(policies={"a": {"kind": "continuous", "max_num_seqs": 1.5}}))
    with pytest.raises(InputError, match=r"^warmup_s: nan is not a finite"):
        simkit.run(experiment(warmup_s=float("nan")))


def test_a_dict_that_holds_itself_is_refused():
    settings = experiment()
    settings["sweep"] = settings
    with pytest.raises(InputError, match="limit of 32 levels"):
        plan(settings)


def test_a_dict_may_hold_numpy_and_pandas_values():
    rows = pd.DataFrame({"arrival_s": [0.0, 1.5], "prompt_tokens": [3, 4], "output_tokens": [5, 6]})
    planned = plan(
        experiment(workload={"requests": rows}, sweep={"seed": np.arange(2)}, warmup_s=np.float32(0))
    )
    assert [run.label for run in planned.runs][:2] == ["static,seed=0", "static,seed=1"]
    assert planned.runs[0].scenario().workload.output_tokens.tolist() == [5, 6]


def test_a_data_frame_of_requests_may_have_empty_cells():
    row = {"arrival_s": 0, "prompt_tokens": 20, "output_tokens": 5}
    rows = pd.DataFrame([row, row | {"priority": 2, "hash_ids": np.array([3, 4])}])
    workload = plan(experiment(workload={"requests": rows})).runs[0].scenario().workload
    assert workload.priority.tolist() == [0, 2]
    assert [len(ids or ()) for ids in workload.hash_ids] == [0, 2]


@pytest.mark.parametrize(
    ("changes", "overrides", "mend"),
    [
        ({"workload": "mine.csv"}, [], "{trace: FILE}"),
        ({"fleet": 4}, [], "{replicas: 4}"),
        ({"sweep": {"rate": [1, 2]}}, [], "in full: workload.arrivals.rate"),
        ({}, ["workload.trace=mine.csv"], '"workload={trace: ...}"'),
        ({}, ["workload.arrivals.kind=all_at_once"], '"workload.arrivals={kind: ...}"'),
    ],
)
def test_a_natural_slip_gets_its_mend(changes, overrides, mend):
    with pytest.raises(InputError) as caught:
        plan(experiment(**changes), overrides)
    assert mend in str(caught.value)


def test_off_is_a_label_and_a_flag(tmp_path):
    text = VALID.replace("  static:", "  off:").replace("batch_size: 4", "stream: on") + "leap: no\n"
    scenario = (planned := plan(write(tmp_path / "e.yaml", text))).runs[0].scenario()
    assert (planned.runs[0].label, scenario.leap, scenario.pools[0].policy.stream) == ("off", False, True)


def test_an_entry_beats_the_experiment_key_by_key_which_beats_the_kind():
    own = {"kv_cache": {"block_size": 8}, "hardware": {"tensor_parallel_size": 2}, "model": {"dtype": "fp8"}}
    planned = plan(
        experiment(
            model="llama-3.1-8b",
            hardware="h100-sxm",
            kv_cache={"block_size": 32, "gpu_memory_utilization": 0.5},
            policies={"plain": "vllm", "own": {"kind": "vllm", "cost_model": "roofline", **own}},
        )
    )
    plain, changed = pool(planned, "plain"), pool(planned, "own")
    assert (plain.kv_cache.block_size, changed.kv_cache.block_size) == (32, 8)
    assert changed.kv_cache.gpu_memory_utilization == 0.5
    assert changed.kv_cache.enable_prefix_caching
    assert (changed.deployment.gpu.name, changed.num_gpus) == ("h100-sxm", 2)
    assert (changed.deployment.model.name, changed.deployment.model.dtype) == ("llama-3.1-8b", "fp8")
    assert [type(each.cost_model).__name__ for each in (plain, changed)] == ["Linear", "Roofline"]


def test_pools_have_their_own_hardware_and_options():
    split = {
        "prefill": {"policy": {"max_num_batched_tokens": 4096}},
        "decode": {"replicas": 3, "hardware": "a100-80gb"},
    }
    chunked = {"kind": "chunked_prefill", "max_num_batched_tokens": 64}
    planned = plan(
        experiment(
            model="llama-3.1-8b",
            hardware="h100-sxm",
            fleet={"replicas": 4, "router": {"kind": "prefix_aware", "max_imbalance": 3}},
            policies={"like": chunked, "split": chunked | {"fleet": split}},
        )
    )
    pools = [pool(planned, "like"), pool(planned, "split", 0), pool(planned, "split", 1)]
    assert [(p.replicas, p.deployment.gpu.name, p.policy.max_num_batched_tokens) for p in pools] == [
        (4, "h100-sxm", 64),
        (1, "h100-sxm", 4096),
        (3, "a100-80gb", 64),
    ]
    assert planned.runs[1].scenario().router.max_imbalance == 3


def test_a_profile_names_its_device(tmp_path):
    write(tmp_path / "in/p.json", (Path(shipped.__file__).parent / "l40s.json").read_text())
    settings = experiment(model="llama-3.1-8b", cost_model={"kind": "profile", "path": "p.json"})
    planned = plan(write(tmp_path / "in/e.json", json.dumps(settings)))
    assert pool(planned, "static").deployment.gpu.name == "l40s"
    assert list(planned.inputs) == [str(tmp_path / "in/p.json")]


def test_overrides(tmp_path):
    write(tmp_path / "in/e.yaml", VALID + "sweep: {seed: [1, 2], workload.arrivals.rate: [1, 2]}\n")
    write(tmp_path / "mine.py", PLUGIN)
    assignments = [
        "hardware.tensor_parallel_size=2",
        "policy.max_num_seqs=7",
        "policies.static=null",
        "policies.v0.9=mine.py:Mine",
    ]
    with pytest.raises(InputError, match="no policy has the label 'v0'"):
        plan("in/e.yaml", assignments)
    assignments[-1:] = ["policies.mine=mine.py:Mine", "seed=5", "sweep.workload.arrivals.rate=[8]"]
    planned = plan("in/e.yaml", assignments)
    assert [run.label for run in planned.runs] == ["chunked,rate=8", "mine,rate=8"]
    scenario = planned.runs[0].scenario()
    assert (scenario.seed, scenario.pools[0].num_gpus, scenario.pools[0].policy.max_num_seqs) == (5, 2, 7)


def labels(**changes):
    return [run.label for run in plan(experiment(**changes)).runs]


def test_an_option_sweeps_only_the_policies_that_have_it():
    assert labels(sweep={"policy.batch_size": [2, 8], "workload.arrivals.rate": [4, 0.5]}) == [
        "static,batch_size=2,rate=4",
        "static,batch_size=2,rate=0.5",
        "static,batch_size=8,rate=4",
        "static,batch_size=8,rate=0.5",
        "chunked,rate=4",
        "chunked,rate=0.5",
    ]


def test_a_label_may_hold_dots():
    policies = {"v0": "continuous", "v0.9": "continuous"}
    sweep = {"policies.v0.9.prefill_first": [True]}
    assert labels(policies=policies, sweep=sweep) == ["v0", "v0.9,prefill_first=true"]


def test_keys_that_end_alike_are_told_apart():
    sweep = {"workload.prompt_tokens.max": [50], "workload.output_tokens.max": [9]}
    assert labels(sweep=sweep)[0] == "static,prompt_tokens.max=50,output_tokens.max=9"


def test_a_policy_with_its_own_value_is_not_swept():
    policies = {"free": "continuous", "fixed": {"kind": "continuous", "kv_cache": {"block_size": 4}}}
    sweep = {"kv_cache.block_size": [8, 32]}
    assert labels(policies=policies, sweep=sweep) == ["free,block_size=8", "free,block_size=32", "fixed"]
    with pytest.raises(InputError, match="every policy sets its own"):
        labels(policies={"fixed": policies["fixed"]}, sweep=sweep)


@pytest.mark.parametrize(
    "key", ["kv_cache.block_size", "policy.kv_cache.block_size", "policies.v.kv_cache.block_size"]
)
def test_a_sweep_that_an_engines_option_overrules_is_refused(key):
    with pytest.raises(InputError, match="'v' overrules") as caught:
        labels(policies={"v": {"kind": "vllm", "block_size": 64}}, sweep={key: [8, 32]})
    assert caught.value.key == ("sweep", key)
    assert len(labels(policies={"v": "vllm"}, sweep={key: [8, 32]})) == 2


def test_a_value_that_an_engines_option_overrules_is_noted():
    policies = {"own": {"kind": "vllm", "block_size": 64}, "same": {"kind": "vllm", "block_size": 8}}
    own, same = plan(experiment(policies=policies, kv_cache={"block_size": 8})).runs
    assert (own.notes, same.notes) == (
        ("The policy's own options set kv_cache.block_size to 64, not 8.",),
        (),
    )


def test_a_sweep_that_both_pools_overrule_is_refused():
    own = {"policy": {"max_num_seqs": 3}}
    settings = {"policies": {"c": "continuous"}, "sweep": {"policy.max_num_seqs": [1, 2]}}
    assert len(labels(fleet={"prefill": own, "decode": {}}, **settings)) == 2
    with pytest.raises(InputError, match="both pools"):
        labels(fleet={"prefill": own, "decode": own}, **settings)


def test_a_planned_run_can_be_varied():
    run = plan(
        experiment(workload={**experiment()["workload"], "arrivals": {"kind": "evenly_spaced", "rate": 1}})
    )
    scenario = (
        run.runs[0].with_load(4).with_settings({"policy.batch_size": 3, "fleet.replicas": 2}).scenario()
    )
    assert scenario.workload.arrival_s[:3].tolist() == [0, 0.25, 0.5]
    assert (scenario.pools[0].policy.batch_size, scenario.pools[0].replicas) == (3, 2)
    assert run.runs[0].scenario().pools[0].policy.batch_size == 4


@pytest.mark.parametrize("kind", POLICIES.built_in)
def test_writing_out_a_kinds_defaults_changes_nothing(kind):
    first = plan(experiment(model="llama-3.1-8b", hardware="h100-sxm", cost_model=None, policies={"p": kind}))
    before, after = pool(first, "p"), pool(plan(first.resolved), "p")
    assert set(first.resolved["policies"]["p"]) >= set(type(before.policy).model_fields)
    assert after.policy.model_dump() == before.policy.model_dump()
    assert (after.kv_cache.model_dump(), after.num_blocks) == (
        before.kv_cache.model_dump(),
        before.num_blocks,
    )


def test_defaults_that_no_file_could_hold_are_left_out():
    class Odd(POLICIES.find("continuous")):
        limit: float = float("inf")

    assert list(plan(experiment(policies={"odd": Odd})).resolved["policies"]["odd"]) == ["kind"]
