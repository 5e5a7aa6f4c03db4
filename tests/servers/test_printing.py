"""A printed command has only flags that its engine's parser knows, and reads back to its settings."""

import re
import shlex
from pathlib import Path

import pytest

from simkit.experiments.config.experiment import plan
from simkit.experiments.config.servers.command import dialect_of
from simkit.experiments.search.tuning.flags import engine_flags
from simkit.policies import POLICIES
from tests.servers.helpers import EXPERTS, LLAMA, planned, pool_of

TEXT = (Path(__file__).parent / "engine_flags.txt").read_text()
KNOWN = {
    name: set(flags.split()) for name, flags in re.findall(r"^(\w.*):\n((?:-.*\n)+)", TEXT, re.MULTILINE)
}
PARSERS = {
    **dict.fromkeys(("vllm", "continuous", "chunked_prefill"), "vllm 0.35.0"),
    **{"vllm_v0": "vllm 0.6.3", "sglang": "sglang 1.0.1", "trtllm": "trtllm", "tgi": "tgi 3.3.6"},
}
OPTIONS = {
    "vllm": {
        "max_num_seqs": 48,
        "max_num_batched_tokens": 4096,
        "enable_chunked_prefill": False,
        "max_model_len": 4096,
        "long_prefill_token_threshold": 256,
        "scheduling_policy": "priority",
        "scheduler_reserve_full_isl": False,
        "watermark": 0.02,
        "async_scheduling": False,
        "performance_mode": "throughput",
        "block_size": 32,
        "gpu_memory_utilization": 0.8,
        "enable_prefix_caching": False,
        "num_gpu_blocks_override": 900,
        "kv_cache_memory_bytes": 10**10,
        "max_cudagraph_capture_size": 64,
        "enforce_eager": True,
        "pp_microbatch_min_tokens": 0,
    },
    "sglang": {
        "chunked_prefill_size": -1,
        "max_prefill_tokens": 4096,
        "enable_mixed_chunk": True,
        "schedule_policy": "lof",
        "schedule_conservativeness": 0.5,
        "max_running_requests": 48,
        "max_queued_requests": 9,
        "prefill_max_requests": 3,
        "enable_priority_scheduling": True,
        "schedule_low_priority_values_first": True,
        "priority_scheduling_preemption_threshold": 2,
        "scheduler_recv_interval": 10,
        "page_size": 16,
        "disable_overlap_schedule": True,
        "disable_radix_cache": True,
        "mem_fraction_static": 0.8,
        "max_total_tokens": 64000,
    },
    "trtllm": {
        "max_batch_size": 48,
        "max_num_tokens": 4096,
        "capacity_scheduler_policy": "MAX_UTILIZATION",
        "enable_chunked_prefill": True,
        "context_chunking_policy": "EQUAL_PROGRESS",
        "batch_wait_timeout_iters": 5,
        "batch_wait_max_tokens_ratio": 0.5,
        "enable_balance": True,
        "timeout_iters": 60,
        "batching_wait_iters": 0,
        "disable_overlap_scheduler": True,
        "tokens_per_block": 64,
        "enable_block_reuse": False,
        "free_gpu_memory_fraction": 0.8,
        "max_tokens": 64000,
    },
    "tgi": {
        "max_concurrent_requests": 512,
        "max_batch_prefill_tokens": 4096,
        "prefill_chunking": False,
        "waiting_served_ratio": 1.2,
        "max_waiting_tokens": 7,
        "max_batch_size": 48,
        "max_input_tokens": 4000,
        "max_total_tokens": 5000,
        "max_model_len": 5000,
        "max_batch_total_tokens": 64000,
        "cuda_memory_fraction": 0.8,
        "prefix_caching": False,
    },
}


def split(**sizes):
    return {"hardware": {f"{name}_parallel_size": size for name, size in sizes.items()}}


def drafts(method, **more):
    return {"speculative": {"method": method, "num_speculative_tokens": 3, **more}}


ALL, NOT_TGI = ("vllm", "sglang", "trtllm", "tgi"), ("vllm", "sglang", "trtllm")
SETTINGS = [
    *[((kind,), options) for kind, options in OPTIONS.items()],
    (ALL, {}),
    (ALL, split(tensor=2) | {"max_model_len": 4096, "model": {"dtype": "fp16", "kv_cache_dtype": "fp8"}}),
    (ALL, {"kv_cache": {"enable_prefix_caching": False}}),
    (("sglang", "trtllm", "tgi"), {"kv_cache": {"num_tokens": 192_000}}),
    (NOT_TGI, {"kv_cache": {"num_blocks": 2000}}),
    (ALL, drafts("ngram")),
    (("vllm", "sglang", "tgi"), {"model": {"dtype": "fp8"}}),
    (("tgi",), {"model": {"dtype": "int8"}}),
    (("vllm", "tgi"), {"kv_cache": {"gpu_memory_utilization": 0.72}}),
    (("vllm", "trtllm"), split(tensor=2) | {"kv_cache": {"offload_gib": 100}}),
    (("vllm", "sglang"), split(tensor=2, data=2, expert=4)),
    (("sglang",), split(data=4) | {"max_running_requests": 24, "schedule_conservativeness": 0.5}),
    (NOT_TGI, {"kv_cache": {"block_size": 128}}),
    (NOT_TGI, split(tensor=2, pipeline=2)),
    (NOT_TGI, split(data=4, expert=4)),
    (NOT_TGI, drafts("eagle")),
    (NOT_TGI, drafts("mtp")),
    (NOT_TGI, drafts("draft_model", model="Qwen/Qwen3-8B")),
]


def printed(entry, model=EXPERTS, **experiment):
    return list(engine_flags(planned(entry, model=model, **experiment).runs[0]))


def unknown_flags(text, parser):
    flags = {word.partition("=")[0] for word in shlex.split(text) if word.startswith("--")}
    has_negations = parser in ("vllm 0.35.0", "vllm 0.10.2")
    return {flag.replace("--no-", "--") if has_negations else flag for flag in flags} - KNOWN[parser]


@pytest.mark.parametrize(("kind", "keys"), [(k, keys) for kinds, keys in SETTINGS for k in kinds], ids=str)
def test_a_printed_command_is_the_engines_and_reads_back(kind, keys):
    (flags,) = printed({"kind": kind, **keys})
    assert not flags.left_over
    assert not unknown_flags(flags.text, PARSERS[kind])
    experiment = planned({"server": flags.text})
    first, again = pool_of(planned({"kind": kind, **keys}, model=EXPERTS)), pool_of(experiment)
    assert not [note for note in experiment.runs[0].notes if "server" in note]
    assert again.deployment == first.deployment
    assert (again.kv_capacity_tokens, again.cache) == (first.kv_capacity_tokens, first.cache)
    for name in ("enable_prefix_caching", "offload_gib"):
        assert getattr(again.kv_cache, name) == getattr(first.kv_cache, name)
    chosen = {name: value for name, value in first.policy.model_dump().items() if value is not None}
    assert {name: getattr(again.policy, name) for name in chosen} == chosen


@pytest.mark.parametrize("kind", OPTIONS)
def test_every_option_with_a_flag_is_tried_above(kind):
    dialect = dialect_of(POLICIES.find(kind))
    assert dialect.flags.keys() & dialect.policy.model_fields.keys() <= OPTIONS[kind].keys()


@pytest.mark.parametrize(("kind", "parser"), [("vllm", "vllm 0.35.0"), ("sglang", "sglang 1.0.1")])
def test_no_flag_of_the_engine_is_taken_for_short_for_another(kind, parser):
    dialect = dialect_of(POLICIES.find(kind))
    names = [flag[2:].replace("-", "_") for flag in KNOWN[parser]]
    assert [name for name in names if dialect.setting_of(name) and name not in dialect._settings] == []


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (
            {"kind": "vllm_v0", "enable_chunked_prefill": False, "max_num_batched_tokens": 131072},
            "--enable-chunked-prefill=False",
        ),
        (
            {"kind": "chunked_prefill", "max_num_batched_tokens": 128, "max_num_seqs": 512},
            "--max-num-seqs 128",
        ),
        ({"kind": "tgi", "kv_cache": {"num_tokens": 2000}}, "--max-batch-prefill-tokens 2000"),
        ({"kind": "continuous", "model": {"dtype": "fp8"}}, "--quantization fp8"),
        (
            {"kind": "sglang", "kv_cache": {"offload_gib": 93}},
            "--enable-hierarchical-cache --hicache-size 100",
        ),
    ],
)
def test_settings_that_an_engine_spells_in_its_own_way(entry, words):
    (flags,) = printed(entry, LLAMA)
    assert words in flags.text
    assert not unknown_flags(flags.text, PARSERS[entry["kind"]])


def test_an_older_release_gets_only_its_own_flags():
    first = planned({"kind": "vllm", "version": "0.10.2", "max_cudagraph_capture_size": 64}, model=LLAMA)
    (flags,) = printed(first.resolved["policies"]["p"], LLAMA)
    assert not unknown_flags(flags.text, "vllm 0.10.2")
    assert flags.left_over == ["version=0.10.2"]


def test_sarathis_artifact_is_told_all_that_it_has_other_defaults_for():
    (flags,) = printed({"kind": "sarathi"}, LLAMA)
    assert flags.text.endswith(
        "--model_max_model_len 131072 --gpu_memory_utilization 0.8 "
        "--model_tensor_parallel_degree 1 --model_pipeline_parallel_degree 1"
    )


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("vllm", ['"kv_role": "kv_producer"', '"kv_role": "kv_consumer"']),
        ("sglang", ["--disaggregation-mode prefill", "--disaggregation-mode decode"]),
        (
            "trtllm",
            ['{"backend": "DEFAULT"}}\' > simkit-prefill', '{"backend": "DEFAULT"}}\' > simkit-decode'],
        ),
    ],
)
def test_separate_pools_get_their_roles(kind, words):
    both = printed({"kind": kind}, fleet={"prefill": {}, "decode": {"replicas": 2}})
    for flags, word in zip(both, words, strict=True):
        assert word in flags.text
        assert not unknown_flags(flags.text, PARSERS[kind])
    assert "send requests through" in both[1].remarks[0]


@pytest.mark.parametrize(
    ("entry", "model", "left_over"),
    [
        ({"kind": "trtllm"}, {"name": LLAMA, "dtype": "fp8"}, ["dtype=fp8"]),
        ({"kind": "vllm"}, {"name": "gpt-oss-20b", "dtype": "bf16"}, ["dtype=bf16"]),
        ({"kind": "vllm", **split(tensor=4, expert=2)}, EXPERTS, ["expert_parallel_size=2"]),
        ({"kind": "trtllm", **split(tensor=2, data=2)}, EXPERTS, ["data_parallel_size=2"]),
        ({"kind": "tgi", **split(pipeline=2)}, LLAMA, ["pipeline_parallel_size=2"]),
    ],
)
def test_what_no_flag_gives_is_listed(entry, model, left_over):
    assert printed(entry, model)[0].left_over == left_over


def test_a_twins_command_says_that_it_is_not_whole_and_a_fleets_names_its_router():
    def remarks(entry, **settings):
        workload = {"requests": [{"arrival_s": 0, "prompt_tokens": 1, "output_tokens": 1}]}
        base = {"model": "llama-3.1-8b", "hardware": "h100-sxm", "workload": workload}
        [flags] = engine_flags(plan(base | {"policies": {"p": entry}} | settings).runs[0])
        return " ".join(flags.remarks)

    assert remarks("vllm") == ""
    twin = {"server": f"vllm serve {LLAMA} --tool-call-parser hermes"}
    assert "only the flags that simkit models" in remarks(twin)
    fleet = {"replicas": 2, "router": "least_tokens", "session_affinity": True}
    expected = "Start 2 of these, behind a least_tokens router (session_affinity=true)."
    assert remarks("vllm", fleet=fleet) == expected
