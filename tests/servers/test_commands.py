"""Launch commands, as people keep them."""

import re
from pathlib import Path

import pytest

import simkit
from tests.servers.helpers import EXPERTS, LLAMA, planned, pool_of, read

PLAIN = {
    "kind": "vllm",
    "model": {"name": LLAMA},
    "max_num_seqs": 64,
    "hardware": {"tensor_parallel_size": 2},
}
FLAGS = "--max-num-seqs 64 -tp 2"
SAME_AS_PLAIN = [
    f"vllm serve {LLAMA} --max_num_seqs=64 --tensor-parallel 2",
    f"$ vllm serve {LLAMA} \\\n  --max-num-seqs 64 \\ \r\n  # --enforce-eager \\\n  -tp 2  # two GPUs",
    f"vllm serve {LLAMA} \\ --max-num-seqs 64 \\ -tp 2",  # as YAML folds it
    f"vllm serve {LLAMA}\n  --max-num-seqs 64\n  -tp 2",
    f"vllm serve {LLAMA} `\n  --max-num-seqs 64 `\n  -tp 2",
    f"vllm\u00a0serve {LLAMA} --max-num-seqs 8 {FLAGS} --api-key 'a b;c' --served-model-name a b",
    f"vllm serve --trust-remote-code {LLAMA} {FLAGS}",
    f"vllm serve {FLAGS} {LLAMA}",
    f"CUDA_VISIBLE_DEVICES=0,1 nohup /opt/bin/vllm serve {LLAMA} {FLAGS} --port $PORT > out.log 2>&1 &",
    f"python3 -m vllm.entrypoints.openai.api_server --model {LLAMA} {FLAGS} 2>&1 | tee log",
    f'#!/bin/bash\nset -e\nM={LLAMA}\nN="${{N:-64}}"\nMORE="-tp 2"\nexec '
    'vllm serve "$M" --max-num-seqs $N $MORE',
    f'ARGS=(\n  --max-num-seqs 64  # seats\n)\nARGS+=(-tp 2)\nvllm serve {LLAMA} "${{ARGS[@]}}"',
    f"sudo docker run --rm --gpus all -e HF_TOKEN=<secret> -p 80:80 vllm/vllm-openai --model {LLAMA} {FLAGS}",
    f"podman run -it --ipc=host --name vllm -v $(pwd):/w vllm/vllm-openai:latest {LLAMA} {FLAGS}",
    f"docker run --entrypoint bash my/image -c 'cd /w && vllm serve {LLAMA} {FLAGS}'",
    f'srun --gres=gpu:2 bash -lc "vllm serve {LLAMA} {FLAGS}"',
    f"cat > c.yaml <<EOF\nmodel: {LLAMA}\nmax-num-seqs: 8\ntensor_parallel_size: 2\nEOF\n"
    "vllm serve --max-num-seqs 64 --config c.yaml",
    f"```bash\nvllm serve {LLAMA} {FLAGS}\n```",
    f"!vllm serve {LLAMA} {FLAGS}",  # in a notebook
    f"docker run -e M={LLAMA} --entrypoint sh my/image -c 'vllm serve $M {FLAGS}'",
    f"x-base: &base\n  image: vllm/vllm-openai\nservices:\n  db: {{image: postgres}}\n  llm:\n    <<: *base\n"
    f"    command: >\n      --model {LLAMA}\n      --max-num-seqs ${{SEATS:-64}} -tp 2\n",
    f"kind: Service\n---\ncontainers:\n- name: llm\n  image: vllm/vllm-openai\n  env:\n"
    f"  - {{name: M, value: {LLAMA}}}\n  - {{name: HF_TOKEN, valueFrom: {{}}}}\n"
    "  args: [--model, $(M), --max-num-seqs, 64, -tp=2]\n",
    f"containers:\n- name: llm\n  image: mine\n  command: [sh, -c]\n  args:\n  - |\n    set -e\n"
    f"    vllm serve {LLAMA} \\\n      {FLAGS}\n",
    f"FROM mine\nENV M={LLAMA} A='b c'\nCMD vllm serve $M \\\n  {FLAGS}\n",
    f'FROM mine\nENTRYPOINT ["vllm", "serve"]\nCMD ["{LLAMA}", "--max-num-seqs", "64", "-tp", "2"]\n',
    ["vllm", "serve", LLAMA, "--max-num-seqs", 64, "-tp", "2"],
]


@pytest.mark.parametrize("command", SAME_AS_PLAIN, ids=range(len(SAME_AS_PLAIN)))
def test_the_form_of_a_command_is_no_matter(command):
    assert read(command) == (PLAIN, "")


VLLM, SGLANG = f"vllm serve {EXPERTS}", f"python -m sglang.launch_server --model {EXPERTS}"
TRTLLM, TGI = f"trtllm-serve serve {EXPERTS}", f"text-generation-launcher --model-id {EXPERTS}"


def sizes(**sizes):
    return {"hardware": {f"{name}_parallel_size": size for name, size in sizes.items()}}


def drafts(method, count, **more):
    return {"speculative": {"method": method, "num_speculative_tokens": count, **more}}


def with_file(text):
    return f"echo '{text}' > /tmp/o.yml; {TRTLLM} --tp_size 4 --config /tmp/o.yml"


MEANINGS = [
    (
        f"{VLLM} --max-model-len 32k --max-num-batched-tokens 2K",
        {"max_model_len": 32000, "max_num_batched_tokens": 2048},
    ),
    (
        f"{VLLM} --max-model-len 25.6k --kv-cache-memory 2G",
        {"max_model_len": 25600, "kv_cache_memory_bytes": 2**31},
    ),
    (f"{VLLM} -tp 2 -dp 2 -ep", sizes(tensor=2, data=2, expert=4)),
    (
        f"{VLLM} -q fp8 --kv-cache-dtype fp8_e5m2",
        {"model": {"name": EXPERTS, "dtype": "fp8", "kv_cache_dtype": "fp8"}},
    ),
    (f"{VLLM} -tp 2 --kv-offloading-size 64", {**sizes(tensor=2), "kv_cache": {"offload_gib": 64}}),
    (f"""{VLLM} -cc '{{"cudagraph_capture_sizes": [1, 64, 8]}}'""", {"max_cudagraph_capture_size": 64}),
    (f"""{VLLM} -sc '{{"method": "qwen3_next_mtp", "num_speculative_tokens": 2}}'""", drafts("mtp", 2)),
    (
        f"{VLLM} --speculative-config.model Qwen/Qwen3-8B --speculative-config.num_speculative_tokens=4",
        drafts("draft_model", 4, model="Qwen/Qwen3-8B"),
    ),
    (f"""{VLLM} -cc '{{"cudagraph_mode": "NONE"}}'""", {"enforce_eager": True}),
    (f"{VLLM} -O0", {"enforce_eager": True}),
    (f"{VLLM} --optimization-level 0 -cc.cudagraph_mode=FULL_AND_PIECEWISE -O 2", {}),
    (f"{VLLM} --speculative-model [ngram] --num-speculative-tokens 5", drafts("ngram", 5)),
    (f"{TGI} --quantize eetq", {"model": {"name": EXPERTS, "dtype": "int8"}}),
    (f"uvx vllm@0.11.0 serve {EXPERTS}", {"version": "0.11.0"}),
    (f"docker run vllm/vllm-openai:v0.10.2-x86_64 --model {EXPERTS}", {"version": "0.10.2"}),
    (
        f"VLLM_USE_V1=0 {VLLM} --enable-chunked-prefill=False --max-model-len 4096 --swap-space 8",
        {"kind": "vllm_v0", "enable_chunked_prefill": False, "max_model_len": 4096, "swap_space": 8},
    ),
    (
        f"{SGLANG} --mem-frac 0.8 --context-len 4Ki --chunked-prefill-size -1",
        {"mem_fraction_static": 0.8, "max_model_len": 4096, "chunked_prefill_size": -1},
    ),
    (
        f"{SGLANG} --tp 2 --dp 4 --load-balance-method total_tokens",
        {**sizes(tensor=2), "fleet": {"replicas": 4, "router": "least_tokens"}},
    ),
    (
        f"{SGLANG} --tp 4 --attn-dp-size 4 --moe-a2a-backend deepep --schedule-conservativeness 2",
        {**sizes(tensor=1, data=4, expert=4), "schedule_conservativeness": 0.6},
    ),
    (
        f"{SGLANG} --speculative-algo EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1",
        drafts("mtp", 2),
    ),
    (
        f"{SGLANG} --tp 2 --enable-hierarchical-cache --hicache-size 100",
        {**sizes(tensor=2, pipeline=1), "kv_cache": {"offload_gib": 186.265}},
    ),
    (
        with_file("{enable_attention_dp: true, moe_expert_parallel_size: 4}"),
        sizes(tensor=1, data=4, expert=4),
    ),
    (
        with_file("speculative_config: {decoding_type: MTP, num_nextn_predict_layers: 3}"),
        sizes(tensor=4, data=1) | drafts("mtp", 3),
    ),
    (
        f"{TRTLLM} --set kv_cache_config.tokens_per_block=64 --set batch_wait_timeout_iters=4",
        {"tokens_per_block": 64, "batch_wait_timeout_iters": 4},
    ),
    (
        f"export NUM_SHARD=2 PREFIX_CACHING=0 MAX_BATCH_SIZE=4; {TGI} --max-batch-size 8 --speculate 2",
        {**sizes(tensor=2), "prefix_caching": False, "max_batch_size": 8, **drafts("ngram", 2)},
    ),
    (
        f"docker run --gpus '\"device=0,1\"' -e MODEL_ID={EXPERTS} hf/text-generation-inference",
        sizes(tensor=2),
    ),
]


@pytest.mark.parametrize(("command", "keys"), MEANINGS, ids=range(len(MEANINGS)))
def test_flags_mean_what_they_do_to_their_engine(command, keys):
    entry, notes = read(command)
    assert entry == {"kind": entry["kind"], "model": {"name": EXPERTS}} | keys
    assert not notes


@pytest.mark.parametrize(
    ("command", "note"),
    [
        (f"{VLLM} --cpu-offload-gb 8 --port 1 --enable-lora", "settings: --cpu-offload-gb, --enable-lora."),
        (f"VLLM_ATTENTION_BACKEND=X VLLM_LOGGING_LEVEL=DEBUG {VLLM}", "settings: VLLM_ATTENTION_BACKEND."),
        (f"{VLLM} --max-num-sequences 4", "settings: --max-num-sequences."),
        (f"{VLLM} --enforce-eager $EXTRA", "does not set ${EXTRA}"),
        (f"{VLLM} -q gguf --kv-cache-dtype turboquant_k8v4", "-q gguf, --kv-cache-dtype turboquant_k8v4."),
        (f"""{VLLM} -sc '{{"method": "medusa", "model": "a/b"}}'""", "-sc.method medusa"),
        (f"""{VLLM} --kv-transfer-config '{{"kv_connector": "NixlConnector"}}'""", "set fleet.prefill"),
        (f"{SGLANG} --schedule-policy dfs-weight", "--schedule-policy dfs-weight"),
        (f"{SGLANG} --speculative-algorithm NEXTN --speculative-eagle-topk 4", "tree of drafts"),
        (f"{SGLANG} --enable-hierarchical-cache", "kv_cache.offload_gib"),
        (f"{TRTLLM} --backend tensorrt", "--backend"),
        (with_file("tensor_parallel_size: 2"), "contradicts --tp_size"),
        (f"{VLLM} -cc.cudagraph_mode=PIECEWISE", "-cc.cudagraph_mode PIECEWISE"),
        (f"{TGI} --sharded true", "all the GPUs"),
        (f"if true; then {VLLM}; fi", "conditions"),
    ],
)
def test_what_is_not_simulated_is_named(command, note):
    assert note in read(command)[1]


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("ollama serve", "starts no server"),
        ("services:\n  a:\n    image: {{ .Values.image }}\n", "a template, render it"),
        ("vllm serve /models/Llama-3.3-70B-Instruct-FP8", "{name: llama-3.3-70b, dtype: fp8}"),
        ("vllm serve /models/Qwen3-8B-quantized.w4a16", "{name: qwen3-8b, dtype: int4}"),
        (f"{VLLM} & {SGLANG}", "starts 2 servers"),
        (f"{VLLM} --port '80", "never closed"),
        (f"{VLLM} -tp $TP", "-tp is ${TP}, which the command does not set"),
        (f"{VLLM} -tp two -ep", "-tp should be a whole number"),
        (f"{VLLM} --max-num-seqs 0", "from the server's --max-num-seqs: policies.p.max_num_seqs: should be"),
        (f"{VLLM} \u2013max-num-seqs 4", "typographic"),
        (f"{VLLM} max-num-seqs 4", "belongs to no flag"),
        (f'{VLLM} -sc {{"method": "mtp"}}', "JSON after -sc is cut short"),
        (f"{VLLM} --config /etc/vllm/none.yaml", "none.yaml, which is not here. Copy it"),
        (f"{SGLANG} --tp 4 --dp 3 --enable-dp-attention", "cannot deal 4 GPUs among 3"),
        ("vllm serve /models/ours", "/models/ours is not here. Set model"),
        ("A=aaaaaaaaaa\n" + "A=$A$A\n" * 40, "a million characters"),
        ({"file": "x"}, "or {log: FILE}"),
    ],
)
def test_a_fault_is_named(command, fault):
    with pytest.raises(simkit.InputError, match=re.escape(fault)):
        read(command)


def test_nothing_is_executed_or_taken_from_the_environment(monkeypatch):
    monkeypatch.setenv("SEATS", "4")
    entry, _ = read(f"touch a; {VLLM} --port $(touch b) --host `touch c` --max-num-seqs ${{SEATS:-8}} > d")
    assert entry["max_num_seqs"] == 8
    assert not list(Path().iterdir())


def test_a_side_file_is_found_through_a_mount():
    Path("conf").mkdir()
    Path("conf/a.yaml").write_text("max-num-seqs: 7\nenable-prefix-caching: false\n")
    entry, _ = read(f"docker run -v $PWD/conf:/etc/c:ro vllm/vllm-openai {LLAMA} --config /etc/c/a.yaml")
    assert (entry["max_num_seqs"], entry["enable_prefix_caching"]) == (7, False)


@pytest.mark.parametrize(
    ("given", "experiment", "name"),
    [
        ("/data/Llama-3.1-8B-Instruct/", {}, "llama-3.1-8b"),
        ("/hub/models--Qwen--Qwen3-8B/snapshots/0a1b", {"model": "qwen3-14b"}, "qwen3-8b"),
        ("/data/ours", {"model": "qwen3-14b"}, "qwen3-14b"),
        ("$MODEL", {"model": "qwen3-14b"}, "qwen3-14b"),
        ("/data/ours --served-model-name Qwen/Qwen3-8B", {}, "qwen3-8b"),
    ],
)
def test_a_model_that_is_not_here_is_told_by_its_name_or_the_experiments(given, experiment, name):
    assert pool_of(planned({"server": f"vllm serve {given}"}, **experiment)).deployment.model.name == name


def test_dtype_leaves_a_quantised_checkpoint_as_it_is():
    pool = pool_of(planned({"server": "vllm serve openai/gpt-oss-20b --dtype bfloat16 -q mxfp4"}))
    assert pool.deployment.model.dtype == "mxfp4"


def test_the_entry_beats_the_server_which_beats_the_experiment():
    server = f"vllm serve {LLAMA} {FLAGS} --block-size 32 --max-model-len 4096 --max-num-batched-tokens 512"
    entry = {"server": server, "max_num_seqs": 8, "kv_cache": {"block_size": 128}}
    hardware = {"gpu": "h100-sxm", "tensor_parallel_size": 4}
    experiment = planned(
        entry, ["policy.watermark=0.1"], model="qwen3-8b", hardware=hardware, max_model_len=99
    )
    pool = pool_of(experiment)
    assert (pool.policy.max_num_seqs, pool.kv_cache.block_size, pool.policy.watermark) == (8, 128, 0.1)
    assert (pool.deployment.model.name, pool.num_gpus, pool.deployment.max_model_len) == (
        "llama-3.1-8b",
        2,
        4096,
    )
    assert "The server sets hardware.tensor_parallel_size to 2, not 4." in experiment.runs[0].notes
    assert "vllm serve" not in str(experiment.resolved)  # it may hold keys

    other = pool_of(planned({"server": server, "kind": "chunked_prefill"}))
    assert (other.policy.max_num_batched_tokens, other.kv_cache.block_size) == (512, 32)


def test_a_servers_options_can_be_swept():
    experiment = planned({"server": f"vllm serve {LLAMA} {FLAGS}"}, sweep={"policy.max_num_seqs": [4, 8]})
    assert [run.settings["policy"]["max_num_seqs"] for run in experiment.runs] == [4, 8]
