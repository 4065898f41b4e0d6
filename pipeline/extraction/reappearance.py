"""Finding the documents of outdated files that have reappeared in newer ones, as after a rewrite or a compaction."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .. import storage
from .ledger import Places
from .writing import stage, to_parquet

_BLOCK_ROWS = 8_000_000  # keys of each side that are in memory at once
_FILES_AT_ONCE = 32


class Search:
    """Documents are matched by id, or by text where we made the ids.

    An id replaces every old row that has it. A text replaces one old row each time it occurs, since different
    documents may well have the same text. Rows whose id is null follow the other rows of their part, if all of those
    have reappeared among null ids.
    """

    def __init__(self, places: Places) -> None:
        self.by_text = "texts" in places.tables
        self.table = "texts" if self.by_text else "documents"  # the one that holds the keys
        self.found: dict[str, np.ndarray] = {}  # by part name: [documents], true for those that reappear
        self._places = places

    def run(self, old_parts: list[str], new_files: list[str]) -> None:
        """Search the key files `new_files` for the documents of `old_parts`, the earlier of which are matched first."""
        if not old_parts:
            return
        names = {self._places.final(self.table, name): name for name in old_parts}
        nulls: dict[str, np.ndarray] = {}  # as `found`
        nulls_arrive = False
        for new in self._blocks(new_files):
            nulls_arrive |= any(keys.null_count for keys in new.values())
            tally = _joined(new.values()).drop_null().value_counts()
            values, unused = tally.field("values"), tally.field("counts").to_numpy().copy()
            for old in self._blocks(list(names)):
                nulls |= {names[path]: keys.is_null().to_numpy() for path, keys in old.items() if keys.null_count}
                masks = [self.found.get(names[path], np.zeros(len(keys), bool)) for path, keys in old.items()]
                found = np.concatenate(masks)
                matches = pc.call_function("index_in", [_joined(old.values())], pc.SetLookupOptions(values))
                matches = matches.fill_null(-1).to_numpy()  # [old rows], into `values`
                rows = np.flatnonzero((matches >= 0) & ~found)
                if self.by_text:
                    rows = rows[np.argsort(matches[rows], kind="stable")]
                    ranks = np.arange(len(rows)) - np.searchsorted(matches[rows], matches[rows])
                    rows = rows[ranks < unused[matches[rows]]]
                    unused -= np.bincount(matches[rows], minlength=len(unused))
                found[rows] = True
                for path, mask in zip(old, np.split(found, np.cumsum([len(mask) for mask in masks])), strict=False):
                    self.found[names[path]] = mask
        for name, null in nulls.items():
            if nulls_arrive and self.found[name].any() and self.found[name][~null].all():
                self.found[name][null] = True

    def stage_remainder(self, name: str) -> str:
        """Stage a part without the documents that were found, and return its token."""
        tables = {table: _read(self._places.final(table, name)) for table in self._places.tables}
        gone = pc.SetLookupOptions(comparable(tables["documents"]["doc_id"]).filter(self.found[name]).combine_chunks())
        stale = pc.call_function("is_in", [comparable(tables["entities"]["doc_id"])], gone).to_numpy()
        masks = {table: stale if table == "entities" else self.found[name] for table in tables}
        return stage(self._places, {table: to_parquet(rows.filter(~masks[table])) for table, rows in tables.items()})

    def _blocks(self, paths: list[str]) -> Iterator[dict[str, pa.ChunkedArray]]:
        def keys(path: str) -> pa.ChunkedArray | None:
            try:
                return comparable(_read(path, ["digest" if self.by_text else "doc_id"]).column(0))
            except FileNotFoundError:  # deleted by hand, so it has no rows to match
                return None

        block: dict[str, pa.ChunkedArray] = {}
        rows = 0
        for at in range(0, len(paths), _FILES_AT_ONCE):
            some = paths[at : at + _FILES_AT_ONCE]
            read = {path: got for path, got in zip(some, storage.each(keys, some), strict=True) if got is not None}
            block |= read
            rows += sum(map(len, read.values()))
            if rows >= _BLOCK_ROWS:
                yield block
                block, rows = {}, 0
        if block:
            yield block


def _read(path: str, columns: list[str] | None = None) -> pa.Table:
    with storage.open_file(path) as stream:
        return pq.ParquetFile(stream).read(columns, use_threads=False)


def comparable[Ids: (pa.Array, pa.ChunkedArray)](ids: Ids) -> Ids:
    """Arrow cannot look up values of an extension type, such as UUIDs."""
    return ids.cast(ids.type.storage_type) if isinstance(ids.type, pa.BaseExtensionType) else ids


def _joined(columns: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    columns = list(columns)
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], columns[0].type)
