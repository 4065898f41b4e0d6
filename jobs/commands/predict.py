"""`spanmill predict`."""

import sys
from typing import Annotated

import typer

from ...models.errors import InputError
from .. import flags
from ..console import JsonOption, emit

_FEW_CHARS = 2000  # a CPU is done with these before a GPU has started


def predict(
    model: flags.Model,
    texts: Annotated[
        list[str] | None, typer.Argument(metavar="TEXT...", help="Default: the lines of standard input.")
    ] = None,
    precision: flags.Precision = "auto",
    rules: flags.Rules = None,
    as_json: JsonOption = False,
) -> None:
    """Show the entities of a few texts. Starts no Ray."""
    texts = texts or _piped()
    from ...models import load
    from ...pipeline.model_store import fetch
    from ...pipeline.rules import read_rules
    from ..highlight import entity_views

    applied = read_rules(rules or [])
    device = "cpu" if precision == "auto" and sum(map(len, texts)) < _FEW_CHARS else None
    loaded = load(fetch(model).folder, device, precision)
    entities, documents = (applied.around(loaded) if applied else loaded).tables(texts)
    for index, reason in enumerate(documents["reason"].to_pylist()):
        if reason:
            raise InputError(f"text {index + 1}: {reason}; give UTF-8 texts within the limit")
    views = [] if as_json else entity_views(texts, entities)
    emit({"model": loaded.id, "entities": entities.to_pylist()}, as_json, *views)


def _piped() -> list[str]:
    data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
    if not data:
        raise InputError("no text was given; add it as an argument, or pipe lines in")
    return [line.decode("utf-8-sig", "surrogateescape") for line in data.splitlines()]
