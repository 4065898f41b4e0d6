"""The `spanmill` command. Exit 0 is success, 2 is bad input or usage, and 1 is any other failure."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import typer

from ..models.errors import InputError
from ..pipeline.cpu_settings import SPINNING
from .commands.compare import compare
from .commands.demo import demo
from .commands.distill import distill
from .commands.evaluate import evaluate
from .commands.extract import extract
from .commands.inspect import inspect
from .commands.predict import predict
from .commands.query import query
from .commands.report import report
from .commands.train import train
from .console import complain, results_only

COMMANDS = [demo, inspect, train, evaluate, compare, distill, predict, extract, query, report]


def _framed(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            with results_only():
                command(**options)
        except BrokenPipeError:  # as in `| head`; Typer ends quietly
            raise
        except (InputError, OSError) as error:
            # Ray re-raises a worker's error with a traceback for its message, and keeps the original as `cause`.
            complain(str(getattr(error, "cause", error)))
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None

    return run


app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def _spanmill() -> None:
    """Train named-entity models, and turn corpora into entity tables. Start with `spanmill demo`."""


for _command in COMMANDS:
    app.command()(_framed(_command))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, by default the process's own. Always ends in `SystemExit` or an unexpected error."""
    os.environ.update(SPINNING)
    app(arguments, prog_name="spanmill")
