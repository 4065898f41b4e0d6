"""A unit's output files: the model's tables joined to the source's columns, as Parquet in staging."""

import uuid
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...models.schema import DOCUMENTS, ENTITIES, Tables
from .. import storage
from .ledger import Places

_SLICE_BYTES = 64 << 20
_REPETITIVE = ["type", "model", "status", "reason", "source"]


def joined(results: pa.Table, carried: pa.Table) -> Iterator[pa.Table]:
    """Put each row's source id in place of its position, and add the kept columns.

    In slices: a long kept value is repeated for every entity of its document.
    """
    step = max(1, _SLICE_BYTES * len(carried) // max(carried.nbytes, 1))
    for at in range(0, max(len(results), 1), step):
        rows = results.slice(at, step)
        taken = carried.take(rows["doc_id"])
        names = ["doc_id", *rows.column_names[1:], *taken.column_names[1:]]
        yield pa.table([taken["doc_id"], *rows.columns[1:], *taken.columns[1:]], names=names)


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with _writer(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def stage(places: Places, files: Mapping[str, bytes]) -> str:
    """Write one file for each table under a fresh token, which no retry and no other run shares."""
    token = uuid.uuid4().hex
    for table in places.tables:
        storage.write_bytes(places.staged(table, token), files[table])
    return token


class Draft:
    """The files of one unit, compressed in memory until the unit is whole."""

    def __init__(self, places: Places, source: str, carried: pa.Schema) -> None:
        self.counts: Counter[str] = Counter()
        self._places, self._source, self._carried = places, source, carried
        self._sinks = {table: pa.BufferOutputStream() for table in places.tables}
        self._writers: dict[str, pq.ParquetWriter] = {}

    def add(self, tables: Tables, carried: pa.Table, texts: pa.ChunkedArray) -> None:
        """`doc_id` in `tables` is a position in `carried` and `texts`."""
        documents = tables.documents
        sources = pa.repeat(self._source, len(documents))
        documents = documents.add_column(documents.column_names.index("model"), "source", sources)
        for name, results in (("entities", tables.entities), ("documents", documents)):
            for rows in joined(results, carried):
                self._write(name, rows)
        if "texts" in self._sinks:
            self._write("texts", pa.table({"digest": _digests(texts)}))
        self.counts.update(documents=len(documents), entities=len(tables.entities))
        self.counts.update(_tally(documents["status"], "") | _tally(documents["reason"], "reason:"))
        self.counts.update(_tally(tables.entities["type"], "type:"))

    def finish(self) -> str:
        """Stage the files and return their token. A unit without rows gets them too, with the same schema."""
        if not self._writers:
            nothing = Tables(ENTITIES.empty_table(), DOCUMENTS.empty_table())
            self.add(nothing, self._carried.empty_table(), pa.chunked_array([], pa.binary()))
        for writer in self._writers.values():
            writer.close()
        return stage(self._places, {table: sink.getvalue().to_pybytes() for table, sink in self._sinks.items()})

    def _write(self, table: str, rows: pa.Table) -> None:
        if table not in self._writers:
            self._writers[table] = _writer(self._sinks[table], rows.schema)
        self._writers[table].write_table(rows)


def _writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """Dictionaries and statistics are half the cost of writing, so only the columns that gain by them have them."""
    kept = [name for name in schema.names if name not in {*ENTITIES.names, *DOCUMENTS.names, "source", "digest"}]
    return pq.ParquetWriter(sink, schema, use_dictionary=_REPETITIVE + kept, write_statistics=["doc_id", *kept])  # pyright: ignore[reportArgumentType]


def _tally(column: pa.ChunkedArray, prefix: str) -> dict[str, int]:
    return {prefix + item["values"]: item["counts"] for item in column.value_counts().to_pylist() if item["values"]}


def _digests(texts: pa.ChunkedArray) -> np.ndarray:
    from pandas.core.util.hashing import hash_array

    return hash_array(texts.fill_null(b"").to_numpy(), categorize=False)
