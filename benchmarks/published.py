"""Prints the tables of docs/published-results.md: the paper-* recipes beside the published figures.

python -m benchmarks.published [anyscale] [vllm] [sarathi] [table-4]
"""

import sys

import simkit
from simkit.experiments.config.source import read_source
from simkit.policies.engines.orca import Orca
from simkit.policies.parts import admit, continue_prompts, decode_evicting


class BuddyOrca(Orca):
    """The vLLM paper's baselines, whose allocator hands out only powers of two."""

    rounds_output: bool = False

    def reservation(self, request):
        output = _power_of_two(request.max_tokens) if self.rounds_output else request.max_tokens
        return min(_power_of_two(request.prompt_tokens + output), 2048)


class ChunksAlone(simkit.Policy):
    """Chunking without hybrid batches: a step of prompt chunks and a step of decodes take turns."""

    chunk_size: int = 1024
    _owes_decode: bool = False

    def plan(self, step):
        if not (self._owes_decode and step.num_decoding):
            continue_prompts(step, self.chunk_size)
            admit(step, 128, self.chunk_size)
        self._owes_decode = step.num_chunks > 0
        if not self._owes_decode:
            decode_evicting(step)


def _power_of_two(count):
    return 1 << (count - 1).bit_length()


def print_table(header, rows):
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(row), "|")
    print(flush=True)


def summary(recipe, overrides, command=simkit.run):
    return command(recipe, overrides=overrides, jobs=None).summary.set_index("run")


def anyscale():
    rows = []
    for cap, batch_size, limit in ((32, 16, 8700), (128, 12, 7500), (512, 8, 8100), (1536, 4, 8100)):
        overrides = {
            "workload.output_tokens.max": cap,
            "policy.batch_size": batch_size,
            "policy.max_batch_total_tokens": limit,
            "policy.max_num_batched_tokens": limit,
        }
        tokens = summary("paper-anyscale", overrides).total_token_throughput
        gains = (f"{tokens[name] / tokens.static:.1f}x" for name in ("tgi", "vllm"))
        rows.append([str(cap), *(f"{value:,.0f}" for value in tokens), *gains])
    print_table(["Output cap", "Static", "TGI", "vLLM", "TGI / static", "vLLM / static"], rows)


def vllm():
    buddy = read_source("paper-vllm").settings["policies"]["orca-oracle"] | {"kind": BuddyOrca}
    overrides = {"policies.pow2": buddy | {"rounds_output": True}, "policies.oracle": buddy}
    runs = summary("paper-vllm", overrides)
    rates = summary("paper-vllm", overrides, simkit.capacity).max_rate
    published = {
        "orca-max": ("Orca, Max", "20.4%", "7.00", "2.7-8x"),
        "pow2": ("Orca, Pow2", "26.8%", "9.81", ""),
        "oracle": ("Orca, Oracle", "38.2%", "13.62", "1.7-2.7x"),
        "orca-oracle": ("Oracle with exact ranges", "", "", ""),
        "vllm": ("vLLM", "96.3%", "30.42", ""),
    }
    rows = [
        [
            *(name, f"{runs.kv_efficiency[label]:.1%}", share, f"{runs.mean_batch_size[label]:.2f}", batch),
            *(f"{rates[label]:.3g}", f"{rates.vllm / rates[label]:.1f}x", gain),
        ]
        for label, (name, share, batch, gain) in published.items()
    ]
    print_table(["", "Useful KV", "Paper", "Mean batch", "Paper", "Max req/s", "vLLM's gain", "Paper"], rows)


def sarathi():
    mistral = {"model": "mistral-7b-instruct-v0.2", "hardware.tensor_parallel_size": 1}
    cases = (
        ("Mistral-7B, 0.1 s", mistral, 100, 512, "2.6x", ""),
        ("Yi-34B, 0.2 s", {}, 200, 512, "3.7x", "4.0x"),
        ("Yi-34B, 1 s", {}, 1000, 2048, "1.65x", ""),
    )
    rows = []
    for name, model, bound_ms, chunk_size, over_vllm, over_orca in cases:
        overrides = model | {"slo.p99_itl_ms": bound_ms, "policy.chunk_size": chunk_size}
        rates = summary("paper-sarathi", overrides, simkit.capacity).max_rate
        gains = [
            f"{rates.sarathi / rates.vllm:.1f}x",
            over_vllm,
            f"{rates.sarathi / rates.orca:.1f}x",
            over_orca,
        ]
        rows.append([name, *(f"{rate:.3g}" for rate in rates), *gains])
    print_table(
        ["Bound on p99 gap", "vLLM", "Orca", "Sarathi", "Over vLLM", "Paper", "Over Orca", "Paper"], rows
    )


def table_4():
    arxiv = {
        "policies.chunks-only": {"kind": ChunksAlone},
        "policies.both-512": {"kind": "sarathi", "chunk_size": 512},
    }
    workload = read_source("paper-sarathi").settings["workload"] | {"num_requests": 128}
    sharegpt = arxiv | {"workload": workload, "workload.arrivals.rate": 1, "max_model_len": 8192}
    results = [summary("paper-sarathi-table-4", overrides) for overrides in (sharegpt, arxiv)]
    published = {
        "hybrid-only": ("Hybrid batching only", "0.53 / 0.68", "3.78 / 1.38"),
        "chunks-only": ("Chunking only", "1.04 / 0.17", "5.38 / 0.20"),
        "both": ("Both", "0.76 / 0.14", "3.90 / 0.17"),
        "both-512": ("Both, with a budget of 512", "", ""),
    }
    rows = []
    for label, (name, *papers) in published.items():
        rows.append([name])
        for runs, paper in zip(results, papers, strict=True):
            run = runs.loc[label]
            ttft = f"{run.median_ttft_ms / 1e3:.2f} ± {run.median_ttft_ms_ci95 / 1e3:.2f}"
            rows[-1] += [
                f"{ttft} / {run.p99_itl_ms / 1e3:.2f}{' (overloaded)' * bool(run.overloaded)}",
                paper,
            ]
    print_table(["", "ShareGPT", "Paper", "arXiv", "Paper"], rows)
    _print_steps()


def _print_steps():
    """One request of two tokens takes one step of each kind."""
    lone = {
        "workload": {"requests": [{"arrival_s": 0, "prompt_tokens": 1024, "output_tokens": 2}]},
        "repeats": 1,
    }
    run = summary("paper-sarathi-table-4", lone).loc["both"]
    rows = [
        ["1,024 prompt tokens", f"{run.mean_ttft_ms:.1f}", "217.2"],
        ["One decode", f"{run.mean_tpot_ms:.1f}", "46.8"],
    ]
    print_table(["Step", "Simulated, ms", "Artifact, ms"], rows)


if __name__ == "__main__":
    tables = {"anyscale": anyscale, "vllm": vllm, "sarathi": sarathi, "table-4": table_4}
    if unknown := set(sys.argv[1:]) - set(tables):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(tables)}.")
    for name in sys.argv[1:] or tables:
        tables[name]()
