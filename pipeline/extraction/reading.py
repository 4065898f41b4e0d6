"""Reading source files: their columns and sizes for planning, and their rows by range in bounded memory."""

import threading
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...models.errors import InputError
from .. import storage
from ..readers.corpora import Corpus, MissingColumn, open_corpus
from ..readers.headers import Wanted, match_columns
from .sources import Source

_BATCH_ROWS = 4096
_BATCH_BYTES = 2 << 20
_UNCOUNTED_BYTES = 64 << 10  # a smaller CSV or text file is never cut, so planning does not count its rows
_CURSORS = 4
_ONE_DOCUMENT = {b"spanmill": b"one document"}


class Columns(NamedTuple):
    """What to read from each file."""

    text: str
    keep: tuple[str, ...]
    encoding: str | None
    id: str | None


class Shape(NamedTuple):
    schema: pa.Schema  # those of the wanted columns that the file has
    blocks: list[tuple[int, int]]  # rows and bytes of text, for each row group or batch


def survey(source: Source, columns: Columns) -> Shape:
    with storage.open_file(source.path) as stream:
        if source.is_parquet:
            file = _Parquet(stream, source, columns)
            return Shape(file.schema, file.blocks)
        corpus = _open_corpus(stream, source, columns)
        if corpus.whole_file or source.size < _UNCOUNTED_BYTES:
            return Shape(corpus.schema, [(1, source.size)])
        return Shape(corpus.schema, [(len(batch), batch[columns.text].nbytes) for batch in corpus.batches])


def is_one_document(schema: pa.Schema) -> bool:
    """Whether a shape or a batch is that of a plain text file."""
    return schema.metadata == _ONE_DOCUMENT


def _open_corpus(stream: IO[bytes], source: Source, columns: Columns) -> Corpus:
    corpus = open_corpus(stream, source.path, columns.text, columns.keep, columns.encoding, columns.id)
    if not corpus.whole_file:
        return corpus
    batches = (batch.replace_schema_metadata(_ONE_DOCUMENT) for batch in corpus.batches)
    return corpus._replace(schema=corpus.schema.with_metadata(_ONE_DOCUMENT), batches=batches)


class _Parquet:
    def __init__(self, stream: IO[bytes], source: Source, columns: Columns) -> None:
        try:
            # Spark's and Hive's timestamps may say 9999-12-31, which would wrap around in nanoseconds.
            self._file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")
        except pa.ArrowException as error:
            raise InputError(f"{source.path}: not a whole Parquet file ({error}); write or upload it again") from None
        schema, metadata = self._file.schema_arrow, self._file.metadata
        self._ranges = _index_ranges(schema, metadata.num_rows)
        schema = pa.schema([*schema, *(pa.field(name, pa.int64()) for name in self._ranges)])
        sought = Wanted(columns.text, columns.keep, columns.id)
        self._names = {name: schema.names[at] for name, at in match_columns(schema.names, sought, source.path).items()}
        if columns.text not in self._names:
            raise MissingColumn(
                f"{source.path}: no column {columns.text!r}; it has {', '.join(schema.names)}; "
                "name the right one with --text-column"
            )
        self.schema = pa.schema([(wanted, schema.field(name).type) for wanted, name in self._names.items()])
        leaves = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
        text = leaves.index(self._names[columns.text]) if self._names[columns.text] in leaves else 0
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        self.blocks = [(group.num_rows, group.column(text).total_uncompressed_size) for group in groups]

    def batches(self, first_group: int) -> Iterator[pa.RecordBatch]:
        names = [name for name in dict.fromkeys(self._names.values()) if name not in self._ranges]
        at = sum(rows for rows, _ in self.blocks[:first_group])
        for group, (rows, size) in list(enumerate(self.blocks))[first_group:]:
            batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES * rows // max(size, 1)))
            for batch in self._file.iter_batches(batch_rows, [group], names, use_threads=False):
                for name, index in self._ranges.items():
                    part = index[at : at + len(batch)]
                    batch = batch.append_column(name, pa.array(np.arange(part.start, part.stop, part.step)))
                at += len(batch)
                yield pa.record_batch({wanted: batch[name] for wanted, name in self._names.items()})


def _index_ranges(schema: pa.Schema, rows: int) -> dict[str, range]:
    """After `set_index("id")`, pandas saves evenly spaced ids as a range in the file's metadata, and no column."""
    ranges = {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and isinstance(index["name"], str) and index["name"] not in schema.names
    }
    return {name: index for name, index in ranges.items() if len(index) == rows}  # a part of a file keeps its metadata


@dataclass
class _Cursor:
    source: Source
    entries: list[int]  # the rows at which reading can begin
    position: int
    batches: Generator[pa.RecordBatch, None, None] | None = None
    unread: pa.RecordBatch | None = None

    def is_near(self, row: int) -> bool:
        """Whether reading on to `row` is no more work than opening the file again."""
        return self.entries[bisect_right(self.entries, row) - 1] <= self.position <= row


class Reader:
    """Reads row ranges, from any thread.

    A row group or a CSV file can only be entered at its start. Ranges come in ascending order, so the reader keeps
    its place in the last few files, and decodes a huge one once however many of its ranges it is given.
    """

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._idle: list[_Cursor] = []
        self._guard = threading.Lock()

    def rows(self, source: Source, start: int, stop: int | None) -> Iterator[pa.RecordBatch]:
        with self._cursor(source, start, keep=stop is not None) as cursor:
            while cursor.batches and (stop is None or cursor.position < stop):
                batch = cursor.unread or next(cursor.batches, None)
                if batch is None:
                    break
                end = len(batch) if stop is None else min(len(batch), stop - cursor.position)
                wanted = batch.slice(0, end).slice(min(end, max(0, start - cursor.position)))
                cursor.position, cursor.unread = cursor.position + end, batch.slice(end)
                if len(wanted):
                    yield wanted
        if storage.version(source.path) != source.version:
            raise InputError(f"{source.path}: it changed while it was being read; the next run takes the new version")

    @contextmanager
    def _cursor(self, source: Source, start: int, keep: bool) -> Iterator[_Cursor]:
        with self._guard:
            near = [cursor for cursor in self._idle if cursor.source == source and cursor.is_near(start)]
            cursor = max(near, key=lambda cursor: cursor.position, default=None)
            self._idle = [other for other in self._idle if other is not cursor]
        cursor = cursor or self._open(source, start)
        yield cursor
        if keep:
            with self._guard:
                self._idle = [*self._idle, cursor][-_CURSORS:]

    def _open(self, source: Source, start: int) -> _Cursor:
        stream = storage.open_file(source.path)
        if not source.is_parquet:
            return _Cursor(source, [0], 0, _closing(stream, _open_corpus(stream, source, self._columns).batches))
        file = _Parquet(stream, source, self._columns)
        entries = [0, *accumulate(rows for rows, _ in file.blocks)]
        group = bisect_right(entries, start) - 1
        return _Cursor(source, entries, entries[group], _closing(stream, file.batches(group)))


def _closing(stream: IO[bytes], batches: Iterator[pa.RecordBatch]) -> Generator[pa.RecordBatch, None, None]:
    with closing(stream):
        yield from batches
