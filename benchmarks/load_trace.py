"""Loads a large Azure-format trace beside `pandas.read_csv` with date parsing.

    python -m benchmarks.load_trace [--rows 5000000] [--year 2023|2024] [--repeats 3]

Each load runs in a fresh process, turn about, and the best time of each is kept. The exit status is 1 if
simkit takes over 3 times pandas' time, or over 1.5 GB for five million rows.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from simkit.workloads.build import build_workload
from simkit.workloads.settings import WorkloadSettings

MAX_RATIO = 3
MAX_BYTES_PER_ROW = 1.5e9 / 5e6
CHUNK_ROWS = 250_000


def write_trace(path: Path, num_rows: int, year: int) -> int:
    """A trace spelled as that year's files are. Returns its total of prompt tokens."""
    rng = np.random.default_rng(0)
    now, total = np.datetime64("2024-05-12T00:00:00", "us"), 0
    with path.open("w", newline="\r\n" if year == 2023 else "\n") as file:
        file.write("TIMESTAMP,ContextTokens,GeneratedTokens\n")
        for start in range(0, num_rows, CHUNK_ROWS):
            count = min(CHUNK_ROWS, num_rows - start)
            times = now + np.cumsum(rng.exponential(22_000, count)).astype("timedelta64[us]")
            prompts, outputs = (1 + rng.lognormal(mean, 1, count).astype(int) for mean in (7, 4.5))
            for stamp, prompt, output in zip(*(c.tolist() for c in (times, prompts, outputs)), strict=True):
                text = f"{stamp.isoformat(' ', 'microseconds')}0" if year == 2023 else f"{stamp}+00:00"
                file.write(f"{text},{prompt},{output}\n")
            now, total = times[-1], total + int(prompts.sum())
    return total


def with_pandas(path: Path) -> int:
    frame = pd.read_csv(path, parse_dates=["TIMESTAMP"], date_format="ISO8601")
    assert frame["TIMESTAMP"].dtype.kind == "M"
    return int(frame["ContextTokens"].sum())


def with_simkit(path: Path) -> int:
    workload = build_workload(WorkloadSettings.parse({"trace": str(path)}), seed=0, folder=Path())
    return int(workload.prompt_tokens.sum())


def measure(load: Callable[[Path], int], path: Path) -> tuple[float, int, int]:
    """Seconds, the process's peak bytes, and the total that it read."""
    start = time.perf_counter()
    total = load(path)
    elapsed_s = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return elapsed_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--year", type=int, choices=(2023, 2024), default=2023)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    times_s: dict[Callable[[Path], int], list[float]] = {with_pandas: [], with_simkit: []}
    peak_bytes = dict.fromkeys(times_s, 0)
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.csv"
        expected = write_trace(path, args.rows, args.year)
        print(f"{args.rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB, spelled as in {args.year}")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            for load in [*times_s] * args.repeats:
                elapsed_s, peak, total = pool.submit(measure, load, path).result()
                assert total == expected, f"{load.__name__} misread the file"
                times_s[load].append(elapsed_s)
                peak_bytes[load] = max(peak_bytes[load], peak)

    for load, each in times_s.items():
        print(f"{load.__name__:12} {min(each):6.2f} s {peak_bytes[load] / 1e6:6,.0f} MB")
    ratio = min(times_s[with_simkit]) / min(times_s[with_pandas])
    max_bytes = MAX_BYTES_PER_ROW * max(args.rows, 5_000_000)
    print(f"ratio {ratio:.2f} (at most {MAX_RATIO}); memory at most {max_bytes / 1e6:,.0f} MB")
    return int(ratio > MAX_RATIO or peak_bytes[with_simkit] > max_bytes)


if __name__ == "__main__":
    sys.exit(main())
