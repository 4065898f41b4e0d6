"""From an output's rows back to the source's texts, for reports."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from .ledger import Ledger
from .reading import Reader
from .reappearance import comparable
from .sources import Source


def source_texts(output: str, source: str, doc_ids: Sequence[Any]) -> dict[Any, str]:
    """The texts of some documents of one source file, by id. Empty if the file has changed or gone since."""
    ledger = Ledger(output)
    layout, record = ledger.layout, ledger.records.get(source)
    if not layout or not record:
        return {}
    path = storage.join(layout.input, source)
    path = path if storage.exists(path) else layout.input  # an input may be a single file
    if not storage.exists(path) or (path == layout.input and storage.names(path) != [""]):
        return {}
    if storage.version(path) != record.version:
        return {}
    file, position, texts = Source(source, path, 0, record.version), 0, {}
    wanted = pc.SetLookupOptions(comparable(pa.array(set(doc_ids), layout.carried.field("doc_id").type)))
    for rows in Reader(layout.columns).rows(file, 0, None):
        ids = layout.carry(rows, file, position)["doc_id"]
        mask = pc.call_function("is_in", [comparable(ids)], wanted)
        found = rows[layout.text_column].cast(pa.binary()).filter(mask).fill_null(b"").to_pylist()
        texts |= {
            id: text.decode(errors="replace") for id, text in zip(ids.filter(mask).to_pylist(), found, strict=True)
        }
        position += len(rows)
        if len(texts) >= len(set(doc_ids)):
            break
    return texts
