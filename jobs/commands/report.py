"""`spanmill report`."""

from typing import Annotated

import typer

from ..console import JsonOption, emit


def report(
    folder: Annotated[str, typer.Argument(metavar="OUTPUT", help="The output of `train`, `compare` or `extract`.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="The HTML file to write. By default it goes into OUTPUT.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write an HTML report on a model, a comparison or extracted tables."""
    from ...pipeline.reports.pages import write

    kind, path = write(folder, output)
    emit({"kind": kind, "report": path}, as_json, f"Report: {path}")
