"""The manual's examples run as written, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import simkit
from simkit.experiments.cli import app
from tests.experiments.helpers import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These take minutes, a GPU or a server's results. Their own tests run them on small cases.
PARSED_ONLY = ("calibrate", "validate")
# tests/report and tests/search draw the plots, and search at full size.
SMALL_SEARCH = ["--no-plots", "--jobs", "1", "--budget", "0", "--set", "workload.num_requests=250"]
FASTER = {
    "run": ["--no-plots", "--jobs", "1"],
    "capacity": SMALL_SEARCH,
    "tune": SMALL_SEARCH,
    "plan": SMALL_SEARCH,
}


def run_command(line):
    verb, *arguments = shlex.split(line, comments=True)[1:]
    if verb in PARSED_ONLY:
        typer.main.get_command(app).commands[verb].make_context(verb, arguments)
        return ""
    result = cli(verb, *arguments, *FASTER.get(verb, []))
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    text = page.read_text()
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "yaml" and "\npolicies:" in code:
            named = re.search(r"`([\w-]+\.yaml)`:\s*$", text[: block.start()])
            path = Path(named[1] if named else "experiment.yaml")
            path.write_text(code)
            assert simkit.run(path).summary.completed.gt(0).all()
        elif language == "python":
            exec(code, {"__name__": "__main__"})
        elif language == "sh":
            for line in re.findall(r"^simkit .*", code, re.MULTILINE):
                run_command(line)
        elif language == "console":
            for line, shown in re.findall(r"^\$ (simkit .*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
                assert " ".join(shown.split()) in " ".join(run_command(line).split())


def test_the_example_policys_experiment_runs():
    summary = simkit.run(ROOT / "examples/short_prompts_first.yaml").summary.set_index("run")
    assert summary.mean_ttft_ms["mine"] < summary.mean_ttft_ms["built-in"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
