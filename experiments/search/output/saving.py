"""Puts a search's files in a results folder, beside whatever `run` or the other search left there."""

from pathlib import Path

from simkit.core.files import replacing, write_text
from simkit.core.version import SIGNATURE
from simkit.experiments.config.yaml_text import format_yaml
from simkit.experiments.overwriting import is_signed, refuse_others
from simkit.experiments.results.tables import format_rows
from simkit.experiments.search.output.findings import Findings


def check_files(kind: type[Findings], folder: Path) -> None:
    """Tables cannot be signed, so they go by the experiment that is saved before them."""
    for stem in (kind.name, f"{kind.name}-unfinished"):
        summary, experiment = folder / f"{stem}.csv", folder / f"{stem}-experiment.yaml"
        files = [experiment, summary, plot_of(summary), *(folder / f"{stem}-{end}" for end in kind.endings)]
        if is_signed(experiment):
            refuse_others(file for file in files if file.suffix != ".csv")
        elif not (experiment.exists() and _is_summary(summary)):  # as simkit 0.1.0 left them
            refuse_others(files)


def _is_summary(path: Path) -> bool:
    return path.is_file() and b"run,policy,kind," in path.read_bytes()[:32]


def save(findings: Findings, folder: Path) -> Path:
    """Returns the summary's path. Findings with a failed run displace no earlier ones."""
    is_lesser = findings.errors and (folder / f"{findings.name}.csv").exists()
    stem = f"{findings.name}-unfinished" if is_lesser else findings.name
    summary = folder / f"{stem}.csv"
    files = {"experiment.yaml": format_yaml(findings.experiment.resolved), **findings.files()}
    rows = format_rows(findings.rows)
    plot_of(summary).unlink(missing_ok=True)
    for ending, text in files.items():
        if text is None:
            (folder / f"{stem}-{ending}").unlink(missing_ok=True)
        else:
            signature = f"# {SIGNATURE}\n" if ending.endswith(".yaml") else ""
            write_text(folder / f"{stem}-{ending}", signature + text)
    write_text(summary, rows)
    return summary


def draw(findings: Findings, summary: Path) -> list[str]:
    """Add the plot. Returns a message if that fails."""
    plot = plot_of(summary)
    try:
        from simkit.experiments.plots.style import styled

        with styled():
            chart = findings.chart()
            chart.finish()
            image = chart.render("png")
        plot.parent.mkdir(exist_ok=True)
        with replacing(plot) as draft:
            draft.write_bytes(image)
    except Exception as error:  # The tables are saved, and the caller still has them to show.
        return [f"the plot failed: {type(error).__name__}: {error}"]
    return []


def plot_of(summary: Path) -> Path:
    return summary.parent / "plots" / f"{summary.stem}.png"
