"""The page, the command that rebuilds it, and the trace for Perfetto."""

import json
from html.parser import HTMLParser

import pytest
import typer

import simkit
from simkit.experiments.commands.options import PlotFormat
from simkit.experiments.commands.report import report
from simkit.experiments.plots.catalog import PLOTS, Plot
from simkit.experiments.report import chrome_trace
from simkit.experiments.report.build import write_report


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def ids(self, tag):
        return [attributes["id"] for name, attributes in self.tags if name == tag]


@pytest.fixture
def saved(simulate, straggler, tmp_path):
    """A results folder with no report yet. Only one plot is drawn, for speed."""
    policies = {"static": {"kind": "static", "batch_size": 4}}
    simulate(straggler, policies, out=tmp_path / "results", report={"plots": ["gpu-time"]})
    return tmp_path / "results"


def test_the_page_holds_findings_and_every_plot(odd_labels):
    page = Page(odd_labels)
    sections = page.ids("section")
    assert (sections[:2], sections[-1]) == (["runs", "findings"], "settings")
    assert "held up by the 6,000-token prompt of request 8" in page.text
    assert len(page.ids("figure")) == 12
    assert sorted(page.ids("figure")) == sorted(file.stem for file in (odd_labels / "plots").iterdir())
    links = [
        value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")
    ]
    assert all(link.startswith(("data:", "#")) for link in links)


def test_labels_stay_text_and_write_nothing_outside(odd_labels):
    page = Page(odd_labels)
    assert not {"script", "i"} & {tag for tag, _ in page.tags}
    for label in ("<script>alert(1)</script>", "$x_$", "=1+1", "../up", "<i>name</i>"):
        assert label in page.text
    assert "\x1b" not in page.text
    assert list(odd_labels.parent.iterdir()) == [odd_labels]


def test_a_run_with_every_request_rejected_still_has_a_page(simulate, straggler, tmp_path):
    assert write_report(simulate(straggler, {"p": {"kind": "continuous"}}, max_model_len=10), tmp_path) == []
    assert "4 of 4 requests, left out" in Page(tmp_path).text


def test_a_failed_plot_loses_no_other_and_fails_the_command(saved, monkeypatch, capsys):
    monkeypatch.setitem(PLOTS, "timeline", Plot("Efficiency", lambda view: 1 / 0))
    with pytest.raises(typer.Exit) as stop:
        report(saved, plot=["timeline"])
    assert stop.value.exit_code == 1
    assert "plot timeline failed: ZeroDivisionError" in capsys.readouterr().err
    assert Page(saved).ids("figure") == ["gpu-time"]
    assert "This report is incomplete" in Page(saved).text


def test_a_damaged_table_is_bad_input_and_keeps_the_earlier_report(saved):
    report(saved)
    before = (saved / "report.html").read_bytes()
    (saved / "runs" / "static" / "requests.csv").write_text("id\n")
    with pytest.raises(simkit.InputError, match=r"requests\.csv"):
        report(saved)
    assert (saved / "report.html").read_bytes() == before


def test_other_formats_come_beside_the_png_and_repeat_exactly(saved):
    report(saved, [PlotFormat.SVG, PlotFormat.PDF])
    files = {file.name: file.read_bytes() for file in (saved / "plots").glob("gpu-time.*")}
    assert sorted(files) == ["gpu-time.pdf", "gpu-time.png", "gpu-time.svg"]
    report(saved, [PlotFormat.SVG, PlotFormat.PDF])
    assert all((saved / "plots" / name).read_bytes() == content for name, content in files.items())


def test_the_trace_has_each_phase_and_step_in_microseconds(saved):
    report(saved, chrome_trace=True)
    events = json.loads((saved / chrome_trace.FILE_NAME).read_text())["traceEvents"]

    def slices(track):
        [tid] = [event["tid"] for event in events if event["ph"] == "M" and event["args"]["name"] == track]
        return [
            (one["name"], one["ts"], one["dur"]) for one in events if one["ph"] == "X" and one["tid"] == tid
        ]

    assert slices("request 0") == [
        ("prefill", 0, 100_000),
        ("decode", 100_000, 980_000),
        ("held", 1_080_000, 9_000_000),
    ]
    assert sum(duration for _, _, duration in slices("replica 0")) == 10_080_000


def test_a_trace_that_is_cut_says_so(saved, monkeypatch, capsys):
    monkeypatch.setattr(chrome_trace, "MAX_ROWS", 8)
    report(saved, chrome_trace=True)
    assert "static: the trace holds what starts in the first 0.1 s" in capsys.readouterr().out
    assert '"held"' not in (saved / chrome_trace.FILE_NAME).read_text()
