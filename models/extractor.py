"""Columns of texts to tables, for anything that finds spans."""

from abc import ABC, abstractmethod
from concurrent.futures import Executor

import numpy as np
import pyarrow as pa

from .documents import Entity
from .ragged import bounds_of, groups, ranges, row_at, rows_of
from .schema import DOCUMENTS, ENTITIES, FRAGMENT, Tables
from .spans import Spans
from .texts import Texts, TextsLike, byte_bounds, is_space, screen, to_strings

_CHUNK_BYTES = 750_000


class Extractor(ABC):
    id: str
    types: tuple[str, ...]
    precision: str
    pool: Executor | None = None  # works on several chunks at once, so that the host and the device overlap

    @abstractmethod
    def spans(self, texts: Texts) -> Spans:
        """The entities in order, in code points, with calibrated scores."""

    def extract(self, texts: TextsLike) -> pa.Table:
        """The `entities` table of these texts. `doc_id` is a text's position."""
        return self.tables(texts).entities

    def entities(self, texts: TextsLike) -> list[dict[Entity, float]]:
        """Each text's entities with their scores, as Python objects."""
        tables = self.tables(texts)
        found: list[dict[Entity, float]] = [{} for _ in range(len(tables.documents))]
        for row in tables.entities.to_pylist():
            spans = tuple((each["start_char"], each["end_char"]) for each in row["fragments"] or [row])
            found[row["doc_id"]][Entity(row["type"], spans)] = row["score"]
        return found

    def tables(self, texts: TextsLike) -> Tables:
        """Both tables. Identical texts are computed once. Any number of threads may call this."""
        screened = screen(texts)
        encoded = screened.strings.dictionary_encode()
        distinct, index = encoded.dictionary, encoded.indices.to_numpy()
        chunks = groups(np.diff(byte_bounds(distinct)), _CHUNK_BYTES) if len(distinct) else []
        run = self.pool.map if self.pool and len(chunks) > 1 else map
        entities = pa.Table.from_batches(run(lambda rows: self._rows(distinct[rows], rows.start), chunks), ENTITIES)
        counts = np.bincount(entities["doc_id"].to_numpy(), minlength=len(distinct))
        if len(distinct) < len(index):
            entities = entities.take(ranges(bounds_of(counts)[index], counts[index]))
            entities = entities.set_column(0, "doc_id", pa.array(rows_of(counts[index])))
        columns = [screened.status, screened.reason, screened.chars, counts[index].astype(np.int32)]
        return Tables(
            entities, pa.table([np.arange(len(index)), *columns, pa.repeat(self.id, len(index))], DOCUMENTS.names)
        )

    def _rows(self, strings: pa.Array, first_id: int) -> pa.RecordBatch:
        texts = Texts.of(strings)
        return entity_rows(self.spans(texts), texts, self.types, self.id, first_id)


def entity_rows(spans: Spans, texts: Texts, types: tuple[str, ...], model: str, first_id: int = 0) -> pa.RecordBatch:
    """Rows of the `entities` table for spans in code points."""
    document = row_at(texts.bounds, spans.first)
    local = spans.shifted(-texts.bounds[document])
    columns = [
        document + first_id,
        pa.array(types, pa.string()).take(spans.types),
        _mentions(spans, texts.points),
        local.first.astype(np.int32),
        local.last.astype(np.int32),
        _fragments(local),
        spans.scores,
        pa.repeat(model, len(spans)),
    ]
    return pa.record_batch(columns, schema=ENTITIES)


def _mentions(spans: Spans, points: np.ndarray) -> pa.Array:
    """Fragments are joined, with a space only where the gap begins and ends with white space."""
    spaced = np.zeros(len(spans.starts), bool)
    if not spans.whole:
        spaced[:-1] = is_space(points.take(spans.ends[:-1], mode="clip")) & is_space(points[spans.starts[1:] - 1])
        spaced[spans.bounds[1:] - 1] = False
    lengths = spans.ends - spans.starts + spaced
    edges, joined = bounds_of(lengths), points[ranges(spans.starts, lengths)]
    joined[edges[1:][spaced] - 1] = ord(" ")
    return to_strings(joined, edges[spans.bounds]).cast(pa.string())


def _fragments(spans: Spans) -> pa.Array:
    if spans.whole:
        return pa.nulls(len(spans), pa.list_(FRAGMENT))
    broken = spans.pieces > 1
    edges = [values[spans.spread(broken)].astype(np.int32) for values in (spans.starts, spans.ends)]
    offsets = bounds_of(spans.pieces * broken).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(edges, fields=FRAGMENT), mask=pa.array(~broken))
