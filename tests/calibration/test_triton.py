"""Triton is either interpreted or compiled for a whole process, so each has a process of its own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton: pip install '.[test-triton]'")


@pytest.mark.parametrize(
    ("cases", "variables"), [("interpreted", {"TRITON_INTERPRET": "1"}), ("compiled", {})]
)
def test_the_triton_kernels(cases, variables, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    path = Path(__file__).with_name("triton_cases") / f"{cases}.py"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path],
        env={**env, **variables, "TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout
