"""This tree's speed beside another commit's: scripts/compiled -m benchmarks.release [COMMIT]"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import AZURE_HOUR, CHUNKED_512, ROOT, on_trace, report
from simkit.core.compiling import IS_COMPILED

RELEASE = "f07d953"
REPEATS = 9
TARGETS = {"interpreted": 1.2, "compiled": 0.5}
TIMER = """
import simkit, sys
for line in sys.stdin:
    print(simkit.run(eval(line)).runs["p"].summary["wall_s"], flush=True)
"""


def install(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    site = Path(folder) / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", site, folder], check=True)
    return site


def timer(site):
    """A process that answers each experiment with its `wall_s`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.Popen([sys.executable, "-c", TIMER], cwd=site, env=env, **pipes)


def wall_s(process, experiment):
    print(experiment, file=process.stdin, flush=True)
    return float(process.stdout.readline())


if __name__ == "__main__":
    commit = sys.argv[1] if len(sys.argv) > 1 else RELEASE
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        plain = Path(folder) / "interpreted"
        sites = {commit: install(commit, folder), "interpreted": plain}
        sites |= {"compiled": ROOT} if IS_COMPILED else {}
        shutil.copytree(ROOT / "simkit", plain / "simkit", ignore=shutil.ignore_patterns("*.so"))
        timers = [stack.enter_context(timer(site)) for site in sites.values()]
        for kind in ("chunked_prefill", "vllm"):
            hour = on_trace(AZURE_HOUR, {**CHUNKED_512, "kind": kind})
            turns = [[wall_s(process, hour) for process in timers] for _ in range(REPEATS)]
            theirs, *ours = map(min, zip(*turns, strict=True))
            for name, seconds in zip(list(sites)[1:], ours, strict=True):
                label = f"Azure hour, {kind}, {name}: {seconds:.2f} s / {theirs:.2f} s at {commit}"
                report(label, seconds / theirs, TARGETS[name])
