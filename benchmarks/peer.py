"""simkit beside AISimulate, the fastest peer: scripts/compiled -m benchmarks.peer [--peer PATH_TO_AISIMULATE]

Without --peer, it installs AISimulate into .venv-peer. Commands alternate, and each figure is a median.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import pandas as pd
import yaml

from benchmarks.common import (
    AZURE_HOUR,
    CHUNKED_512,
    ROOT,
    on_trace,
    report,
    simkit_command,
    simkit_run,
    timed,
)

PEER = "aisimulate==0.13.0.dev202610270000000085"
SEARCHED_REQUESTS = 2000
FOUR_POLICIES = {
    "static": {"kind": "static", "batch_size": 32},
    "dynamic": {"kind": "dynamic", "max_batch_size": 32, "max_wait_ms": 50},
    "continuous": {"kind": "continuous"},
    "chunked": {"kind": "chunked_prefill", "max_num_batched_tokens": 512},
}


def install_peer():
    folder = ROOT / ".venv-peer"
    if not (folder / "bin" / "aisimulate").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", PEER], check=True)
    return folder / "bin" / "aisimulate"


def peer_config(folder, num_requests):
    """The same requests, model, GPU and limits, in the peer's terms. No two requests share a prefix."""
    trace = pd.read_csv(AZURE_HOUR, parse_dates=["TIMESTAMP"], nrows=num_requests)
    times_ms = (trace.TIMESTAMP - trace.TIMESTAMP.iloc[0]).dt.total_seconds() * 1e3
    path, next_id = folder / f"trace-{len(trace)}.jsonl", 0
    with path.open("w") as file:
        for time_ms, prompt, output in zip(times_ms, trace.ContextTokens, trace.GeneratedTokens, strict=True):
            ids = list(range(next_id, next_id := next_id + -(-prompt // 512)))
            row = {"timestamp": time_ms, "input_length": prompt, "output_length": output, "hash_ids": ids}
            print(json.dumps(row), file=file)
    scheduler = {
        "max_batched_tokens": CHUNKED_512["max_num_batched_tokens"],
        "max_sequences": CHUNKED_512["max_num_seqs"],
    }
    config = {
        "traffic": {
            "source": {"type": "trace", "format": "mooncake", "paths": [str(path)]},
            "load": {"type": "trace_timestamps", "speedup": 1.0},
        },
        "engine": {
            "mode": "aggregated",
            "model": "meta-llama/Meta-Llama-3.1-8B",
            "hardware": "a100_sxm",
            "backend": "vllm",
            "context_length": 16384,
            "workers": {"aggregated": {"scheduler": scheduler}},
        },
    }
    path.with_suffix(".yaml").write_text(yaml.safe_dump(config))
    return path.with_suffix(".yaml")


def peer_run(peer, config):
    """The whole command, and the simulation time that it reports, in seconds."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out"
        result = timed(
            [peer, "predict", "-c", config, "--output-dir", out], {**os.environ, "HF_HUB_OFFLINE": "1"}
        )
        return result, json.loads((out / "prediction.json").read_text())["wall_time_ms"] / 1e3


def the_hour(peer, folder, repeats):
    config, experiment = peer_config(folder, None), on_trace(AZURE_HOUR, CHUNKED_512)
    samples = []
    for _ in range(repeats):
        (theirs, their_wall_s), (ours, summary) = peer_run(peer, config), simkit_run(experiment)
        samples.append(
            (their_wall_s, theirs.seconds, theirs.peak_mb, summary["wall_s"], ours.seconds, ours.peak_mb)
        )
    their_wall_s, their_s, their_mb, wall_s, seconds, peak_mb = map(median, zip(*samples, strict=True))
    print(f"AISimulate: {their_wall_s:.2f} s simulating, {their_s:.2f} s in all, {their_mb:.0f} MB")
    print(f"simkit:     {wall_s:.2f} s simulating, {seconds:.2f} s in all, {peak_mb:.0f} MB")
    report("wall_s / the peer's simulation time", wall_s / their_wall_s, 0.125)
    report("whole command / the peer's", seconds / their_s, 0.25)
    report("peak memory, MB", peak_mb, 250)


def the_searches(peer, folder, repeats):
    config = peer_config(folder, SEARCHED_REQUESTS)
    experiment = on_trace(
        AZURE_HOUR, {}, slo={"p99_ttft_ms": 2000, "p99_max_itl_ms": 100}, policies=FOUR_POLICIES
    )
    experiment["workload"]["num_requests"] = SEARCHED_REQUESTS
    one_command = median(peer_run(peer, config)[0].seconds for _ in range(repeats))
    print(f"AISimulate on the first {SEARCHED_REQUESTS} requests: {one_command:.2f} s a command")
    for verb, at_most in (("capacity", 4), ("tune", 20)):
        report(
            f"simkit {verb}, in such commands",
            simkit_command(verb, experiment).seconds / one_command,
            at_most,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="an installed aisimulate command")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--hour-only", action="store_true")
    arguments = parser.parse_args()
    command = arguments.peer or install_peer()
    with tempfile.TemporaryDirectory() as scratch:
        the_hour(command, Path(scratch), arguments.repeats)
        if not arguments.hour_only:
            the_searches(command, Path(scratch), arguments.repeats)
