"""`simkit init --server`."""

import re
from pathlib import Path

import pytest

import simkit
from simkit.experiments.config.experiment import plan
from tests.experiments.helpers import cli
from tests.servers.helpers import CASES, LLAMA, pool_of


def test_a_command_gives_an_experiment_that_runs_and_holds_no_keys():
    command = f"HF_TOKEN=hf_abc vllm serve {LLAMA} \\\n  --api-key 'sk-def' --max-model-len 512 --enable-lora"
    result = cli("init", "--server", command)
    assert "h100-sxm is a guess" in result.output
    assert "--enable-lora" in result.output
    text = Path("experiment.yaml").read_text()
    assert "--max-model-len 512" in text
    assert "hf_abc" not in text
    assert "sk-def" not in text
    assert simkit.run("experiment.yaml", overrides={"workload.num_requests": 30}).summary.completed[0] == 30


def test_a_manifest_becomes_a_command_without_its_secrets():
    Path("compose.yaml").write_text(
        "services:\n  db: {image: postgres, environment: {PW: hunter2}}\n  llm:\n"
        "    image: vllm/vllm-openai:v0.11.0\n    environment:\n      hf_token: abc123\n"
        "    command: [--model, /m/mine, --api-key, sk-def, --max-num-seqs, 9]\n"
    )
    assert cli("init", "--server", "compose.yaml", "--model", "{name: qwen3-8b, dtype: fp8}").exit_code == 0
    assert not re.search("hunter2|abc123|sk-def", Path("experiment.yaml").read_text())
    pool = pool_of(plan("experiment.yaml"))
    assert (pool.policy.version, pool.policy.max_num_seqs, pool.deployment.model.dtype) == (
        "0.11.0",
        9,
        "fp8",
    )


def test_a_manifest_from_a_web_page_is_read_and_a_slip_is_placed():
    text = "services:\n  llm:\n    image: vllm/vllm-openai\n    command: Qwen/Qwen3-8B --max-num-seqs 9\n"
    Path("compose.yaml").write_text(text.replace("    command", "\tcommand"))
    assert "line 4: YAML does not allow tabs" in cli("init", "--server", "compose.yaml").stderr
    Path("compose.yaml").write_text(text.replace(" ", "\u00a0"), encoding="utf-8")
    assert cli("init", "--server", "compose.yaml").exit_code == 0
    assert pool_of(plan("experiment.yaml")).policy.max_num_seqs == 9


def test_a_log_gets_a_gpu_that_holds_its_pool():
    Path("in").mkdir()
    assert cli("init", "--server", str(CASES / "log-dp/server.log"), "--out", "in/twin.yaml").exit_code == 0
    pool = pool_of(plan("in/twin.yaml"))
    assert (pool.deployment.gpu.name, pool.kv_capacity_tokens) == ("h200-sxm", 366_656)


def test_a_script_keeps_its_side_files():
    Path("ops").mkdir()
    Path("ops/start.sh").write_text("#!/bin/sh\ntrtllm-serve /m --config o.yaml\n")
    Path("ops/o.yaml").write_text("max_batch_size: 7\n")
    assert cli("init", "--server", "ops/start.sh", "--gpu", "l40s", "--model", "qwen3-8b").exit_code == 0
    pool = pool_of(plan("experiment.yaml"))
    assert (pool.deployment.gpu.name, pool.policy.max_batch_size) == ("l40s", 7)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["--server", "server.log"], "no file 'server.log'"),
        (["--server", str(CASES / "log-failed/server.log")], "never started"),
        (["--server", "vllm serve /m"], "that is --model"),
        (["--server", "vllm", "serve"], "in quotes"),
        (["--server", f"vllm serve {LLAMA}", "--gpu", "h101"], "--gpu: unknown GPU"),
        (["--gpu", "l4"], "Add --server"),
    ],
)
def test_a_fault_writes_nothing(arguments, fault):
    result = cli("init", *arguments)
    assert result.exit_code == 2
    assert fault in " ".join(result.output.split())
    assert not Path("experiment.yaml").exists()
