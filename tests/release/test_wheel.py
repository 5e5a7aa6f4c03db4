"""The package list is kept by hand, so the wheel is held to the source."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ("calibration", "cost_models", "experiments", "policies", "workloads")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, as pip would, on a machine whose C compiler does not work."""
    source = tmp_path_factory.mktemp("source")
    ignore = shutil.ignore_patterns("__pycache__", "*.so")
    for folder in ("simkit", *LAYERS):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=ignore)
    for file in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    env = {**os.environ, "CC": "false", "SIMKIT_COMPILE": ""}
    command = [sys.executable, "-m", "build", "--no-isolation"]
    built = subprocess.run(command, cwd=source, env=env, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    assert "simkit stays interpreted" in built.stdout + built.stderr
    return zipfile.ZipFile(next((source / "dist").glob("*.whl")))


def test_the_wheel_holds_the_source_under_one_name(wheel):
    expected = {
        (Path(folder) / file).relative_to(ROOT).as_posix()
        for folder, _, files in os.walk(ROOT / "simkit", followlinks=True)
        for file in files
        if "__pycache__" not in folder and not file.endswith(".so")
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_runs_beside_a_users_own_policies_py(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    (tmp_path / "policies.py").write_text("raise SystemExit('shadowed')")
    code = "import simkit; print(simkit.__file__, simkit.run('compare').summary.completed.sum())"
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert result.stdout.split() == [str(tmp_path / "site/simkit/__init__.py"), "4000"], result.stderr
