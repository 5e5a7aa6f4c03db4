"""Shows that traces of every shape load in time linear in their size.

    python -m benchmarks.load_nested [--requests 1000000]

Each shape is loaded at a tenth of that size and at the whole, in fresh processes. The exit status is 1 if ten
times the requests take over 13 times the CPU time.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from simkit.workloads.build import build_workload
from simkit.workloads.settings import WorkloadSettings

MAX_RATIO = 13
TURNS = 10


def span(n):
    usage = {"gen_ai.usage.input_tokens": 100 + n % 900, "gen_ai.usage.output_tokens": 20}
    return {
        "traceId": f"{n // TURNS:032x}",
        "spanId": f"{n:016x}",
        "startTimeUnixNano": str(1_790_000_000 * 10**9 + n * 12_345_677),
        "attributes": [{"key": key, "value": {"intValue": str(count)}} for key, count in usage.items()],
    }


def spans(start, end):
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span(n) for n in range(start, end)]}]}]}


def otlp_lines(count):
    return (spans(start, start + 100) for start in range(0, count, 100))


def otlp_document(count):
    return [spans(0, count)]


def guidellm(count):
    requests = [
        {"request_start_time": 1.79e9 + n / 81, "prompt_tokens": 100, "output_tokens": 20}
        for n in range(count)
    ]
    return [{"benchmarks": [{"requests": {"successful": requests}}]}]


def aiperf_turns(count):
    for n in range(count):
        timing = {"delay": 8000} if n % TURNS else {"timestamp": n * 12}
        yield {"session_id": f"s{n // TURNS}", "input_length": 100, "output_length": 20, **timing}


def weka(count):
    calls = [
        {"t": 9 * n, "in": 64 * (n + 1), "out": 20, "api_time": 2, "hash_ids": list(range(n + 1))}
        for n in range(TURNS)
    ]
    return ({"id": n, "block_size": 64, "requests": calls} for n in range(count // TURNS))


def write(shape, count, path):
    with path.open("w") as file:
        file.writelines(json.dumps(value) + "\n" for value in shape(count))


def load(path):
    """CPU seconds, the process's peak bytes, and the requests read."""
    import simkit.workloads.traces.reading  # noqa: F401

    start = time.process_time()
    workload = build_workload(WorkloadSettings.parse({"trace": str(path)}), seed=0, folder=Path())
    elapsed_s = time.process_time() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return elapsed_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, len(workload)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000, help="A multiple of 1,000.")
    most = parser.parse_args().requests
    worst = 0
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        path = Path(folder, "trace")
        for shape in (otlp_lines, otlp_document, guidellm, aiperf_turns, weka):
            times_s = []
            for count in (most // 10, most):
                pool.submit(write, shape, count, path).result()
                elapsed_s, peak, num_read = pool.submit(load, path).result()
                assert num_read == count, f"{shape.__name__} was misread"
                times_s.append(elapsed_s)
            worst = max(worst, ratio := times_s[1] / times_s[0])
            figures = f"{times_s[0]:5.2f} s, {times_s[1]:5.1f} s: {ratio:4.1f} times; {peak / 1e9:.1f} GB"
            print(f"{shape.__name__:14} {figures}", flush=True)
    return int(worst > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
