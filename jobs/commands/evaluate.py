"""`spanmill evaluate`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...models.errors import InputError
from .. import flags
from ..console import JsonOption, emit, table, warn

if TYPE_CHECKING:
    from rich.console import RenderableType


def evaluate(
    model: flags.Model,
    data: Annotated[str, typer.Option(help="Labelled data: a file or a folder, in any supported format.")],
    precision: flags.Precision = "auto",
    format: flags.Format = None,
    encoding: flags.Encoding = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on labelled data: exact-match F1, by type and kind of entity, and calibration error."""
    began = time.perf_counter()
    from ...pipeline import model_store
    from ...pipeline.readers.labelled import read_labelled

    documents = read_labelled(data, format, encoding)
    types = {entity.type for document in documents for entity in document.entities}
    if not types:
        raise InputError(f"{data}: no record has an entity, so there is nothing to score; check the file's format")
    folder = model_store.fetch(model).folder
    from ... import models
    from ...pipeline import evaluation

    loaded = models.load(folder, precision=precision)
    if unknown := sorted(types.difference(loaded.types)):
        warn(f"the model does not know the types {', '.join(unknown)}, which count as missed")
    result = evaluation.evaluate(loaded, documents)
    if not result["predicted"]:
        warn("the model predicts no entity in these texts")
    result |= {"model": loaded.id, "arithmetic": loaded.precision, "seconds": round(time.perf_counter() - began, 2)}
    summary = f"F1 {100 * result['f1']:.2f} and calibration error {result['ece']:.3f}, on {len(documents):,} documents"
    emit(result, as_json, score_table(result), summary)


def score_table(result: dict[str, Any]) -> "RenderableType":
    kinds = [(f"({kind})", result[kind]) for kind in ("nested", "discontinuous") if result[kind]["gold"]]
    rows = [
        (name, each["gold"], each["predicted"], *(round(100 * each[key], 2) for key in ("precision", "recall", "f1")))
        for name, each in [*result["types"].items(), *kinds, ("(all)", result)]
    ]
    return table(["type", "gold", "predicted", "precision", "recall", "F1"], rows)
