"""Sample documents for a report. The tables hold no texts, so these are read from the source files again."""

from collections import defaultdict
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from ...models.errors import InputError
from .. import storage
from ..extraction.ledger import Ledger
from ..extraction.lookup import source_texts
from .marks import Drawn, Mark, excerpt

SAMPLES = 6
_FILES = 12  # the newest source files to choose from
_ROWS = 2000  # entities at the start of each


class Sample(NamedTuple):
    id: Any
    source: str
    passage: list[Mark | str]


class _Candidate(NamedTuple):
    id: Any
    source: str
    rows: list[dict[str, Any]]
    traits: set[object]  # its types, and the shapes of its entities


def samples(output: str) -> list[Sample]:
    """Documents that between them show as many types and shapes of entity as possible."""
    ledger = Ledger(output)
    newest = sorted(ledger.records, key=lambda name: (ledger.records[name].seen, name), reverse=True)
    candidates = [each for source in newest[:_FILES] for each in _candidates(ledger, source)]
    chosen: dict[str, list[_Candidate]] = defaultdict(list)
    shown: set[object] = set()
    for _ in range(SAMPLES):
        if not candidates:
            break
        best = max(candidates, key=lambda each: len(each.traits - shown))
        chosen[best.source].append(best)
        shown |= best.traits
        candidates = [each for each in candidates if each.traits != best.traits or _texts(each) != _texts(best)]

    found = []
    for source, group in chosen.items():
        with suppress(InputError, OSError):  # the report is still worth having without the source
            texts = source_texts(output, source, [each.id for each in group])
            found += [_sample(each, texts[each.id]) for each in group if _fits(each, texts.get(each.id, ""))]
    return found


def _candidates(ledger: Ledger, source: str) -> list[_Candidate]:
    rows = defaultdict(list)
    for part in ledger.records[source].parts[:1]:
        with suppress(FileNotFoundError), storage.open_file(ledger.places.final("entities", part.name)) as stream:
            file = pq.ParquetFile(stream)
            for batch in islice(file.iter_batches(_ROWS), 1):
                for row in batch.to_pylist():
                    rows[row["doc_id"]].append(row)
            if file.metadata.num_rows > _ROWS and len(rows) > 1:
                rows.popitem()  # its other entities were not read
    return [_Candidate(identity, source, each, _traits(each)) for identity, each in rows.items()]


def _traits(rows: list[dict[str, Any]]) -> set[object]:
    overlaps = {(one["type"], other["type"]) for one, other in pairwise(rows) if other["start_char"] < one["end_char"]}
    return {*overlaps, *(row["type"] for row in rows), *(len(row["fragments"] or ()) for row in rows)}


def _texts(candidate: _Candidate) -> list[str]:
    return [row["text"] for row in candidate.rows]


def _fits(candidate: _Candidate, text: str) -> bool:
    """Not so where the source gives one id to several texts."""
    return all(
        row["text"].startswith(text[start:end] or "\0")
        for row in candidate.rows
        for start, end in Drawn.from_row(row).spans[:1]
    )


def _sample(candidate: _Candidate, text: str) -> Sample:
    entities = [Drawn.from_row(row) for row in candidate.rows]
    focus = max(entities, key=lambda entity: len(entity.spans)).spans[0][0]
    return Sample(candidate.id, candidate.source, excerpt(text, entities, focus))
