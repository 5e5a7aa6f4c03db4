"""`simkit report`."""

from pathlib import Path
from typing import Annotated

import typer

from simkit.experiments.commands import options


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `simkit run` wrote.")],
    plot_format: options.PlotFormatOption = None,
    chrome_trace: Annotated[
        bool, typer.Option("--chrome-trace", help="Write the steps and requests as a trace for Perfetto.")
    ] = False,
    plot: options.PlotOption = None,
) -> None:
    """Draw the plots and the report again from saved results."""
    from simkit.experiments.explain.selection import select_runs
    from simkit.experiments.explain.wording import printable
    from simkit.experiments.report.build import write_report
    from simkit.experiments.report.chrome_trace import FILE_NAME, write_chrome_trace
    from simkit.experiments.results.folder import check_report, recording_files, reopened

    folder = folder.expanduser()
    formats, also = [suffix.value for suffix in plot_format or ()], options.plot_names(plot)
    with reopened(folder) as results:
        check_report(folder, formats, [FILE_NAME] if chrome_trace else [])
        with recording_files(folder):
            failures = write_report(results, folder, formats, also)
            lines = [f"Report: {folder / 'report.html'}"]
            if chrome_trace:
                labels, note = select_runs(results)
                lines += [f"Trace: {folder / FILE_NAME}", *([f"It holds {note}"] if note else [])]
                lines += write_chrome_trace(results, labels, folder)
    typer.echo("\n".join(map(printable, lines)))
    if failures:
        typer.echo("\n".join(failures), err=True)
        raise typer.Exit(1)
