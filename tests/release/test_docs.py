"""The manual's examples run as written, and its links lead somewhere."""

import re
import runpy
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
# tests/report and tests/search draw the plots, and search at full size.
NO_PLOTS = ["--no-plots", "--jobs", "1"]
FEW_REQUESTS = ["--jobs", "1", "--set", "workload.num_requests=60"]
SMALL_SEARCH = ["--no-plots", "--budget", "0", *FEW_REQUESTS]
AS_WRITTEN = {"run": NO_PLOTS, "validate": ["--no-plots"]}
SHORTENED = {
    "run": ["--no-plots", *FEW_REQUESTS],
    "advise": FEW_REQUESTS,
    "capacity": SMALL_SEARCH,
    "tune": SMALL_SEARCH,
    "plan": [*SMALL_SEARCH, "--target", "5"],
}
# These take minutes, or a GPU. Their own tests run them on small cases.
PARSED_ONLY = ("calibrate", "validate")


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def run_command(line, extra_arguments):
    verb, *arguments = shlex.split(line, comments=True)[1:]
    if verb in PARSED_ONLY and verb not in extra_arguments:
        typer.main.get_command(app).commands[verb].make_context(verb, arguments)
        return ""
    result = cli(verb, *arguments, *extra_arguments.get(verb, []))
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.stdout


def assert_shown(shown, printed):
    """A line of three dots stands for any output. Spacing is ignored."""
    rest = " ".join(printed.split())
    for part in re.split(r"^\.\.\.$", shown, flags=re.MULTILINE):
        words = " ".join(part.split())
        assert words in rest, f"The page shows:\n{part}\nThe command prints:\n{printed}"
        rest = rest[rest.index(words) + len(words) :]


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_examples_run(page, tmp_path, monkeypatch):
    """A block that follows "`NAME`:" is saved as that file.

    A `console` block runs as written, and must print what it shows. An `sh` block runs on fewer requests.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    shutil.copytree(ROOT / "examples", "examples")
    text, names = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        named = re.search(r"`([\w-]+\.(?:yaml|py|csv))`:\s*$", text[: block.start()])
        if named:
            Path(named[1]).write_text(code)
        if language == "yaml" and "\npolicies:" in code:
            path = Path(named[1] if named else "experiment.yaml")
            path.write_text(code)
            if not re.search(rf"^(\$ )?simkit (run|capacity) {path}", text[block.end() :], re.MULTILINE):
                assert simkit.run(path).summary.completed.gt(0).all()
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for line in re.findall(r"^simkit .*", code, re.MULTILINE):
                run_command(line, SHORTENED)
        elif language == "console":
            for line, shown in re.findall(r"^\$ (simkit .*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
                assert_shown(shown, run_command(line, AS_WRITTEN))


def test_the_example_policys_experiment_runs():
    summary = simkit.run(ROOT / "examples/short_prompts_first.yaml").summary.set_index("run")
    assert summary.mean_ttft_ms["mine"] < summary.mean_ttft_ms["built-in"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = index.read_text()
    assert [page.name for page in PAGES[1:] if page != index and f"({page.name})" not in listed] == []


def test_the_generated_pages_are_current_and_repeat_no_heading():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "Run python docs/generate.py."
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert len(headings) == len(set(headings)), name
