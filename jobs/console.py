"""What commands print: results on standard output, and logs, warnings and progress on standard error.

Users' text passes through here, so nothing is read as markup, and control characters are shown, not obeyed.
"""

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_reserved: list[TextIO] = []


@contextmanager
def results_only() -> Iterator[None]:
    """Send whatever libraries and child processes print to standard error, keeping standard output for `results`."""
    with ExitStack() as stack:
        stream = sys.stdout
        stream.flush()
        if stream is sys.__stdout__:
            stream = stack.enter_context(open(os.dup(1), "w", encoding=stream.encoding, errors="backslashreplace"))
            stack.callback(os.dup2, stream.fileno(), 1)
            stack.callback(sys.stdout.flush)
            os.dup2(2, 1)
        _reserved.append(stream)
        stack.callback(_reserved.pop)
        with redirect_stdout(sys.stderr):
            yield


def results() -> TextIO:
    """The real standard output."""
    return _reserved[-1] if _reserved else sys.stdout


def inert(text: object) -> str:
    """One line that cannot steer a terminal: control characters appear as their escapes."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def note(message: str) -> None:
    print(inert(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


def complain(message: str) -> None:
    note(f"error: {message}")


def terminal(stderr: bool = False) -> "Console":
    """A Rich console for results, or with `stderr` for progress. A file or a pipe gets unwrapped lines."""
    from rich.console import Console

    stream = sys.stderr if stderr else results()
    width = None if stderr or stream.isatty() or "COLUMNS" in os.environ else 200
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def cell(value: object) -> str:
    """A value as people read it."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".") if abs(value) >= 1e-3 else f"{value:.3g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{inert(key)}: {cell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(cell, value)) + "]"
    return inert(value)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], figures: bool = False) -> "RenderableType":
    """A table to pass to `emit`, with numbers on the right. With `figures`, all columns but the first are numbers."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        numeric = (figures and index > 0) or all(isinstance(row[index], int | float | None) for row in rows)
        result.add_column(Text(inert(column)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(value if isinstance(value, Text) else Text(cell(value)) for value in row))
    return result


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def emit(result: Mapping[str, Any], as_json: bool, *views: "RenderableType") -> None:
    """Print a command's result, once: as JSON, or else the views (lines and tables), or else `key: value` lines."""
    if as_json:
        plain = (results().encoding or "").lower() == "utf-8"
        print(json.dumps(_finite(result), ensure_ascii=not plain, default=str), file=results(), flush=True)
        return
    console = terminal()
    for view in views or [f"{key}: {cell(value)}" for key, value in result.items()]:
        if isinstance(view, str):
            console.print(inert(view), soft_wrap=True)
        else:
            console.print(view)
