"""The two tables that a model returns. `doc_id` is a text's position here; the pipeline puts the source's id in."""

from typing import NamedTuple

import pyarrow as pa

MAX_CHARS = 5_000_000

FRAGMENT = pa.struct([("start_char", pa.int32()), ("end_char", pa.int32())])
ENTITIES = pa.schema(
    [
        ("doc_id", pa.int64()),
        ("type", pa.string()),
        ("text", pa.string()),
        ("start_char", pa.int32()),
        ("end_char", pa.int32()),
        ("fragments", pa.list_(FRAGMENT)),
        ("score", pa.float32()),
        ("model", pa.string()),
    ]
)
DOCUMENTS = pa.schema(
    [
        ("doc_id", pa.int64()),
        ("status", pa.string()),
        ("reason", pa.string()),
        ("chars", pa.int32()),
        ("entities", pa.int32()),
        ("model", pa.string()),
    ]
)


class Tables(NamedTuple):
    entities: pa.Table  # ordered by document, start and end
    documents: pa.Table  # one row for every text, in order
