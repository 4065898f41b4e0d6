"""What an actor does with a task: read its units, call the model on all their texts at once, and stage the results."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...models.errors import InputError
from ...models.schema import Tables
from .. import storage
from .engine import Extractor
from .layout import Layout
from .ledger import Part, Places, Staged
from .plan import explain
from .reading import Reader
from .units import Unit
from .writing import Draft


class Assignment(NamedTuple):
    """What is the same for every task of a run."""

    output: str
    layout: Layout
    recipe: str
    call_bytes: int
    lock: str  # a folder that every actor must be able to see


@dataclass
class Outcome:
    """A unit that is in neither `staged` nor `failures` was lost with its actor, and may be tried again."""

    staged: list[Staged] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by source: it cannot be read
    suspects: dict[str, str] = field(default_factory=dict)  # by source: it was in a call on which the model raised
    fatal: InputError | OSError | None = None  # no other task would fare better
    milliseconds: Counter[str] = field(default_factory=Counter)  # by stage
    notes: list[str] = field(default_factory=list)

    @property
    def counts(self) -> Counter[str]:
        return sum((Counter(unit.counts) for unit in self.staged), Counter())

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.milliseconds[stage] += round(1000 * (time.perf_counter() - began))


@dataclass
class _Progress:
    unit: Unit
    draft: Draft
    rows: Iterator[pa.RecordBatch] | None  # None once all are read
    position: int
    texts: list[pa.Array] = field(default_factory=list)  # read, and not yet given to the model
    carried: list[pa.RecordBatch] = field(default_factory=list)


class Worker:
    """Safe to call from several threads."""

    def __init__(self, assignment: Assignment, extractor: Extractor) -> None:
        self._assignment, self._layout, self._extractor = assignment, assignment.layout, extractor
        self._places = Places.of(assignment.output, assignment.layout)
        self._reader = Reader(assignment.layout.columns)

    def __call__(self, units: list[Unit]) -> Outcome:
        outcome = Outcome()
        work = [
            _Progress(
                unit,
                Draft(self._places, unit.source.name, self._layout.carried),
                self._reader.rows(unit.source, unit.start, unit.stop),
                unit.start,
            )
            for unit in units
        ]
        # One round, unless the texts are far larger than their file said.
        while any(item.rows for item in work):
            with outcome.timing("read"):
                self._read(work, outcome)
            work = [item for item in work if item.unit.source.name not in outcome.failures]
            try:
                self._extract([item for item in work if item.texts], outcome)
            except Exception as error:
                outcome.suspects = {item.unit.source.name: explain(error, item.unit.source) for item in work}
                return outcome
        try:
            with outcome.timing("write"):
                outcome.staged = storage.each(self._stage, work)
        except OSError as error:
            outcome.fatal = OSError(f"{self._assignment.output}: cannot write to it: {error}")
        return outcome

    def _read(self, work: list[_Progress], outcome: Outcome) -> None:
        unread = [item for item in work if item.rows]
        files = [list(items) for _, items in groupby(unread, key=lambda item: item.unit.source)]
        spare = 2 * self._assignment.call_bytes // len(files)

        def read(items: list[_Progress]) -> None:
            source = items[0].unit.source
            allowance = spare + min(2 * self._assignment.call_bytes, sum(item.unit.size for item in items))
            try:
                for item in items:
                    while item.rows and allowance > 0:
                        if (rows := next(item.rows, None)) is None:
                            item.rows = None
                            break
                        item.texts.append(rows[self._layout.text_column].cast(pa.binary()))
                        item.carried.append(self._layout.carry(rows, source, item.position))
                        item.position += len(rows)
                        allowance -= item.texts[-1].nbytes + item.carried[-1].nbytes // 8
            except Exception as error:  # whatever a damaged file makes a reader raise, the file fails alone
                outcome.failures[source.name] = explain(error, source)

        storage.each(read, files, threads=storage.is_remote(self._layout.input))

    def _extract(self, work: list[_Progress], outcome: Outcome) -> None:
        if not work:
            return
        with outcome.timing("model"):
            entities, documents = self._extractor(pa.chunked_array([part for item in work for part in item.texts]))
        with outcome.timing("write"):
            firsts = np.cumsum([0, *(sum(map(len, item.texts)) for item in work)])  # [units + 1], in documents
            owners = entities["doc_id"].to_numpy()
            bounds = np.searchsorted(owners, firsts)  # [units + 1], in entities
            for index, item in enumerate(work):
                (first, last), (low, high) = firsts[index : index + 2], bounds[index : index + 2]
                own = Tables(
                    entities.slice(low, high - low).set_column(0, "doc_id", pa.array(owners[low:high] - first)),
                    documents.slice(first, last - first).set_column(0, "doc_id", pa.array(np.arange(last - first))),
                )
                item.draft.add(own, pa.Table.from_batches(item.carried), pa.chunked_array(item.texts))
                item.texts, item.carried = [], []

    def _stage(self, item: _Progress) -> Staged:
        source, start, stop, _ = item.unit
        part = Part(self._layout.part_name(source.name, start, stop, source.version), start, stop)
        token = item.draft.finish()
        return Staged(token, source.name, source.version, self._assignment.recipe, part, dict(item.draft.counts))
