"""The CPU time of `simkit run compare` beside another commit's: python -m benchmarks.command

It times the simkit that this Python has installed. Commands alternate, and each figure is a median.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import report, timed
from benchmarks.release import RELEASE, install

# As in a user's shell: bytecode is kept, and each version chooses its own threads.
UNSET = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_NUM_THREADS")


def compare(site=None, *flags):
    """CPU seconds, and the names of the plots that were drawn."""
    env = {name: value for name, value in os.environ.items() if name not in UNSET}
    env |= {"PYTHONPATH": str(site)} if site else {}
    with tempfile.TemporaryDirectory() as folder:
        result = timed([sys.executable, "-m", "simkit", "run", "compare", *flags], env, folder)
        return result.cpu_s, sorted(path.stem for path in Path(folder).glob("results/compare/plots/*.png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=RELEASE)
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        old = install(arguments.commit, scratch)
        # These also fill the caches of bytecode and fonts.
        (_, their_plots), (_, our_plots) = compare(old), compare()
        commands = [(old,), (None,), (None, "--set", f"report.plots=[{', '.join(their_plots)}]")]
        turns = [[compare(*command)[0] for command in commands] for _ in range(arguments.repeats)]
    theirs, ours, alike = map(median, zip(*turns, strict=True))
    print(f"{arguments.commit}: {theirs:.2f} s, with {len(their_plots)} plots")
    print(f"Installed: {ours:.2f} s, with {len(our_plots)} plots")
    print(f"Installed: {alike:.2f} s, with the plots of {arguments.commit}: {alike / theirs:.2f} of its time")
    report(f"CPU time of simkit run compare / that at {arguments.commit}", ours / theirs, 0.5)
