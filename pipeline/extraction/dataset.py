"""Extraction as one step of a Ray Data pipeline of your own."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from ...models.errors import InputError
from ...models.settings import Precision
from .. import cluster
from .engine import Engine, ModelEngine
from .fleet import Fleet, choose_fleet
from .layout import free_name, plain
from .spec import ModelSpec
from .writing import joined

if TYPE_CHECKING:
    from ray.data import Dataset


def extract_entities(
    texts: "Dataset",
    model: str | Path,
    *,
    id_column: str = "id",
    text_column: str = "text",
    keep: str | Sequence[str] = (),
    precision: Precision = "auto",
    gpus: int | str | None = None,
    batch_size: int | None = None,
) -> "Dataset":
    """A lazy Dataset with the columns of the `entities` table. `gpus` is a number or "MIN:MAX", as for `extract`.

    `batch_size` is the rows of one call to the model. The default suits titles, and works for long documents too.
    """
    spec = ModelSpec.model_validate({"model": str(model), "precision": precision, "gpus": gpus})
    names, keep = texts.columns() or [], [keep] if isinstance(keep, str) else keep
    if missing := [name for name in (id_column, text_column, *keep) if names and name not in names]:
        raise InputError(f"the Dataset has no column {missing[0]!r}; it has {', '.join(names)}")
    engine = ModelEngine.of(spec)
    fleet = choose_fleet(spec, engine)
    arguments = (engine if cluster.is_embedded() else engine.portable(), fleet, text_column, [id_column, *keep])
    rows = batch_size or (32_768 if fleet.per_gpu else 1024)
    # Actors that reserved every CPU would starve the steps before and after them.
    return fleet.map(texts, Entities, arguments, batch_size=rows, num_cpus=0)


class Entities:
    def __init__(self, engine: Engine, fleet: Fleet, text_column: str, carried: list[str]) -> None:
        self._extractor = engine.load(gpu=bool(fleet.per_gpu), threads=fleet.threads)
        self._text_column, self._carried, self._call_bytes = text_column, carried, fleet.call_bytes

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        names = ["doc_id", *map(free_name, self._carried[1:])]
        step = max(1, 2 * self._call_bytes * len(batch) // max(batch[self._text_column].nbytes, 1))
        for at in range(0, len(batch), step):
            rows = batch.slice(at, step)
            carried = pa.table([rows[name].cast(plain(rows[name].type)) for name in self._carried], names=names)
            yield from joined(self._extractor(rows[self._text_column]).entities, carried)
