"""`spanmill extract`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..console import JsonOption, complain, emit, note, table, terminal, warn
from ..flags import MODEL_HELP, Rules, option
from ..specs import SpecArgument, load_spec

if TYPE_CHECKING:
    from ...pipeline.extraction.run import Progress
    from ...pipeline.extraction.summary import Summary

_LOG_SECONDS = 30
_FAILURES_SHOWN = 20


def extract(
    spec: SpecArgument = None,
    model: Annotated[str | None, option(MODEL_HELP)] = None,
    input: Annotated[str | None, option("A file or folder of Parquet, CSV, TSV, JSON Lines, xlsx or text.")] = None,
    output: Annotated[str | None, option("The folder for the entities and documents tables.")] = None,
    id_column: Annotated[str | None, option("Default: id, or ids made from file and row if there is none.")] = None,
    text_column: Annotated[str | None, option("Default: text.")] = None,
    keep: Annotated[list[str] | None, option("A column to copy into both tables. Repeat, or use commas.")] = None,
    precision: Annotated[str | None, option("auto (the default), fp32, bf16, fp16, fp8 or int8.")] = None,
    gpus: Annotated[str | None, option("Wait for MIN GPUs and use up to MAX. 0 uses CPUs.", metavar="MIN:MAX")] = None,
    actors_per_gpu: Annotated[int | None, option("Default: 2, or up to 6 for a small model.")] = None,
    wait: Annotated[float | None, option("Seconds to wait for GPUs or CPUs. Default: 900.")] = None,
    revision: Annotated[str | None, option("A hub model's revision. Default: the one first used.")] = None,
    rules: Rules = None,
    encoding: Annotated[str | None, option("The encoding of CSV and text files. Default: detected.")] = None,
    partition: Annotated[list[str] | None, option("Only these folders, as in 'dt=2026-12-*'. Repeatable.")] = None,
    only_new: Annotated[bool | None, option("Leave the rows of an earlier model or option as they are.")] = None,
    prune: Annotated[bool | None, option("Delete the rows of source files that are gone.")] = None,
    expect_new: Annotated[bool | None, option("Exit 1 if no new or changed file has a document.")] = None,
    dry_run: Annotated[bool | None, option("Print the plan and change nothing.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Extract a corpus into the entities and documents tables. A rerun does only what is new or changed."""
    flags = {name: value for name, value in locals().items() if name not in ("spec", "as_json")}
    from ...pipeline.extraction import run
    from ...pipeline.extraction.spec import ExtractSpec

    settings = load_spec(ExtractSpec, spec, **flags)
    with extraction_progress() as progress:
        summary = run.extract(settings, progress)
    emit(summary.as_dict(), as_json, *_views(summary))
    for warning in summary.warnings:
        warn(warning)
    for problem in (*list(summary.failures.values())[:_FAILURES_SHOWN], *summary.problems):
        complain(problem)
    if summary.problems:
        raise typer.Exit(1)


@contextmanager
def extraction_progress() -> Iterator[Callable[["Progress"], None]]:
    """A bar on a terminal. A log gets a line every half minute, whether or not anything has finished."""
    from rich import progress as bars

    console, logged = terminal(stderr=True), time.monotonic()
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TaskProgressColumn()
    bar = bars.Progress(*columns, bars.TimeElapsedColumn(), console=console, transient=True)
    task = bar.add_task("", total=1)

    def show(now: "Progress") -> None:
        nonlocal logged
        line = f"{now.files_done:,} of {now.files:,} files, {now.documents:,} documents"
        if console.is_terminal:
            bar.update(task, description=line, completed=now.share)
            bar.start()
        elif time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            note(f"{now.share:.0%}: {line}")

    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()


def _views(summary: "Summary") -> list[Any]:
    if summary.plan is not None:
        rows = [(action, name) for action, names in summary.plan.items() for name in names]
        counts = ", ".join(f"{len(names):,} {action}" for action, names in summary.plan.items())
        lines = [f"{action:8} {name}" for action, name in rows]
        return [*lines, f"Source files: {counts}, {summary.files_skipped:,} up to date. Nothing was changed."]
    files = {
        "done": summary.files_done,
        "skipped": summary.files_skipped,
        "failed": summary.files_failed,
        "gone and retained": summary.files_retained or None,
        "pruned": summary.files_pruned or None,
    }
    views: list[Any] = [
        f"{summary.entities:,} entities from {summary.documents:,} documents ({summary.empty:,} empty, "
        f"{summary.rejected:,} rejected) in {summary.seconds:,.1f} s, under {summary.output}",
        "Source files: " + ", ".join(f"{count:,} {name}" for name, count in files.items() if count is not None),
        *(f"failed: {name}" for name in list(summary.failures)[:_FAILURES_SHOWN]),
    ]
    return views + ([table(["type", "entities"], summary.entities_per_type.items())] if summary.entities else [])
