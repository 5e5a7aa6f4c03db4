"""Start-up logs, with lines worded as in vLLM's source."""

import json
import re
from pathlib import Path

import pytest

import simkit
from tests.servers.helpers import CASES, LLAMA, planned, pool_of, read

PREFIX, FAILED = ((CASES / case / "server.log").read_text() for case in ("log-prefix", "log-failed"))
LOG = {"log": "server.log"}


def started(
    model=LLAMA, version="0.35.0", arguments="", config="", lines=(), tokens="320,000", context="8,192"
):
    return "\n".join(
        [
            f"INFO non-default args: {{'model': '{model}', {arguments}}}",
            f"INFO Initializing a V1 LLM engine (v{version}) with config: model='{model}', {config}",
            *lines,
            f"INFO GPU KV cache size: {tokens} tokens, "
            f"Maximum concurrency for {context} tokens per request: 9x",
        ]
    )


def pool_from(text, entry=(), **experiment):
    Path("server.log").write_bytes(text if isinstance(text, bytes) else text.encode())
    return pool_of(planned({"server": LOG, **dict(entry)}, **experiment))


@pytest.mark.parametrize(
    "text",
    [
        FAILED + PREFIX,
        started(tokens="64") + "\n" + PREFIX,
        PREFIX + "ERROR RuntimeError: CUDA error, hours later\n",
        "".join(json.dumps({"log": line, "stream": "stdout"}) + "\n" for line in PREFIX.splitlines(True)),
        PREFIX.replace("\n", "\r\n").encode("utf-16"),
        PREFIX.replace(" ", "\u00a0"),
    ],
    ids=["failed first", "restarted", "crashed later", "docker's JSON", "UTF-16", "from a web page"],
)
def test_the_last_start_counts_however_the_log_was_kept(text):
    pool = pool_from(text)
    assert (pool.kv_capacity_tokens, pool.num_gpus, pool.policy.version) == (412_944, 2, "0.10.1.1")
    assert pool.kv_cache.gpu_memory_utilization == 0.5


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (PREFIX + FAILED, "at its last start, this server never started"),
        (
            PREFIX + "torch.OutOfMemoryError: no room\nEngineCore failed to start.",
            "never started. It says: no room",
        ),
        ("\n".join(PREFIX.splitlines()[:4]), "ends before the KV pool is sized"),
        ("GET /health 200\n", "does not show vLLM's start"),
        ("", "does not show vLLM's start"),
    ],
    ids=range(5),
)
def test_a_log_without_a_working_start_is_refused(text, fault):
    with pytest.raises(simkit.InputError, match=re.escape(fault)):
        pool_from(text)


def test_what_the_engine_settled_on_beats_what_it_was_asked():
    lines = ["Setting kv cache block size to 128 for X backend(s).", "Asynchronous scheduling is disabled."]
    pool = pool_from(started(arguments="'max_model_len': -1", lines=lines, context="4,096"))
    assert (pool.kv_cache.block_size, pool.policy.async_scheduling) == (128, False)
    assert pool.deployment.max_model_len == 4096


def test_speculation_and_what_is_not_simulated_are_read():
    config = (
        "speculative_config=SpeculativeConfig(method='eagle3', model='a/head', num_spec_tokens=2), seed=0"
    )
    arguments = "'port': 1, 'enable_lora': True, 'compilation_config': {'mode': <Mode.NONE: 0>, 'x': {1, 2}}"
    speculation = pool_from(started(arguments=arguments, config=config)).deployment.speculation
    assert (speculation.method, speculation.num_drafts) == ("eagle", 2)
    assert "settings: enable_lora" in read(LOG)[1]


def test_newer_releases_count_the_pool_in_requests_of_whole_blocks():
    # 1,600 blocks of 64 hold 100 requests of 1,000 tokens, each in 16 blocks.
    assert pool_from(started(tokens="100,000", context="1,000")).kv_capacity_tokens == 102_400


@pytest.mark.parametrize("model", ["google/gemma-3-27b-it", "Qwen/Qwen3.5-27B"])
def test_windows_and_states_take_the_logged_bytes(model):
    pool = pool_from(started(model, lines=["Available KV cache memory: 40.25 GiB"]))
    assert 40.25 * 2**30 - pool.cache.block_bytes < pool.kv_bytes <= 40.25 * 2**30
    assert pool_from(started(model)).memory is not None
    assert "It is derived" in read(LOG)[1]


def test_the_old_engine_logs_its_blocks():
    text = (
        "vLLM API server version 0.6.3.post1\nargs: Namespace(max_num_seqs=32, enable_lora=False)\n"
        f"Initializing an LLM engine (v0.6.3.post1) with config: model='{LLAMA}', max_seq_len=4096\n"
        "# GPU blocks: 2000, # CPU blocks: 2048\n"
    )
    pool = pool_from(text)
    assert (type(pool.policy).__name__, pool.policy.max_num_seqs, pool.kv_capacity_tokens) == (
        "VLLMV0",
        32,
        32_000,
    )


def test_the_logged_pool_holds_only_for_the_logged_deployment():
    assert pool_from(PREFIX, kv_cache={"num_blocks": 9}).kv_capacity_tokens == 412_944
    assert pool_from(PREFIX, {"max_num_seqs": 8}).kv_capacity_tokens == 412_944
    assert pool_from(PREFIX, {"kv_cache": {"num_blocks": 9}}).num_blocks == 9
    assert pool_from(PREFIX, {"hardware": {"tensor_parallel_size": 4}}).memory is not None
    assert pool_from(PREFIX, sweep={"hardware.gpu": ["h100-sxm", "b200"]}).memory is not None


@pytest.mark.parametrize(
    ("mode", "is_eager"), [("<CUDAGraphMode.NONE: 0>", True), ("0", True), ("<CUDAGraphMode.FULL: 2>", False)]
)
def test_the_engines_line_says_whether_there_are_graphs(mode, is_eager):
    text = started(
        arguments="'compilation_config': {'level': 0, 'cudagraph_mode': None}",
        config=f"enforce_eager=False, compilation_config={{'cudagraph_mode': {mode}}}",
    )
    assert pool_from(text).policy.enforce_eager is is_eager
