"""Dictionaries and regular expressions that add, veto or retype entities after a model has run. Needs no torch."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from .errors import InputError
from .extractor import Extractor, entity_rows
from .matchers import Dictionary, Expression, Matcher
from .spans import Spans
from .texts import Texts, pc, screen

COLUMNS = ("text", "type", "action", "match")
MAX_ENTRY_CHARS = 1000

_CHOICES = {"action": ("add", "veto", "retype"), "match": ("exact", "folded", "regex")}  # the first is the default
_KEPT, _RETYPED, _ADDED = range(3)


class Rules:
    """`tables` are named for messages. Each has a rule a row, in the column `text` and any of the other `COLUMNS`."""

    def __init__(self, tables: Mapping[str, pa.Table]) -> None:
        self.table = pa.concat_tables([_checked(table, name) for name, table in tables.items()]).combine_chunks()

    @cached_property
    def digest(self) -> str:
        """Of the rules themselves, whatever files they came in."""
        digest = hashlib.sha256()
        for column in self.table.columns:
            texts = Texts.of(column.combine_chunks())
            digest.update(texts.bounds.data)
            digest.update(texts.points.data)
        return digest.hexdigest()[:16]

    def around(self, model: Extractor) -> "Ruled":
        return Ruled(model, self)

    def matchers(self, action: str) -> list[Matcher]:
        matchers: list[Matcher] = []
        for match in _CHOICES["match"]:
            chosen = pc.and_(pc.equal(self.table["action"], action), pc.equal(self.table["match"], match))
            rules, texts = np.flatnonzero(chosen.to_numpy()), self.table["text"].filter(chosen).combine_chunks()
            if match == "regex":
                matchers += map(Expression, texts.to_pylist(), rules.tolist())
            elif len(rules):
                matchers.append(Dictionary(texts, rules, fold=match == "folded"))
        return matchers


class Ruled(Extractor):
    """A model's entities are retyped, then the rules' own are added, then any of them may be vetoed."""

    def __init__(self, model: Extractor, rules: Rules) -> None:
        self.model, self.id, self.precision, self.pool = model, model.id, model.precision, model.pool
        names = rules.table["type"].combine_chunks()
        self.types = tuple(dict.fromkeys([*model.types, *filter(None, names.unique().to_pylist())]))
        self._types = pc.index_in(names, pa.array(self.types, names.type)).fill_null(-1).to_numpy()  # [rules]
        self._retype, self._add, self._veto = map(rules.matchers, ("retype", "add", "veto"))
        self._marks = pa.array([self.id, f"{self.id}+rules:{rules.digest}", f"rules:{rules.digest}"])

    def spans(self, texts: Texts) -> Spans:
        return self._applied(texts)[0]

    def _rows(self, strings: pa.Array, first_id: int) -> pa.RecordBatch:
        texts = Texts.of(strings)
        spans, origins = self._applied(texts)
        rows = entity_rows(spans, texts, self.types, self.id, first_id)
        return rows.set_column(rows.schema.get_field_index("model"), "model", self._marks.take(origins))

    def _applied(self, texts: Texts) -> tuple[Spans, np.ndarray]:
        """The entities in order, and where each came from."""
        own = self.model.spans(texts)
        first = np.full(len(own), len(self._types))  # the earliest rule that retypes each
        np.minimum.at(first, *self._equal(self._retype, own, texts))
        types = np.where(first < len(self._types), self._types.take(first, mode="clip"), own.types)
        parts = [replace(own, types=types)]
        for starts, ends, rules in (matcher.search(texts) for matcher in self._add):
            parts.append(Spans.contiguous(self._types[rules], starts, ends, np.ones(len(rules), np.float32)))
        spans = Spans.join(parts)
        origins = np.full(len(spans), _ADDED)
        origins[: len(own)] = np.where(types == own.types, _KEPT, _RETYPED)
        # Of equal entities `ordered` keeps the best scored, which here is the earliest: the model's own.
        order = -replace(spans, scores=-np.arange(len(spans))).ordered().scores
        spans, origins = spans[order], origins[order]
        if not self._veto:
            return spans, origins
        entities, rules = self._equal(self._veto, spans, texts)
        kept = np.ones(len(spans), bool)
        kept[entities[(self._types[rules] < 0) | (self._types[rules] == spans.types[entities])]] = False
        return spans[kept], origins[kept]

    def _equal(self, matchers: list[Matcher], spans: Spans, texts: Texts) -> np.ndarray:
        """[2, pairs] the entities whose text a rule matches whole, and those rules."""
        if not matchers:
            return np.zeros((2, 0), np.int64)
        mentions = Texts.of(entity_rows(spans, texts, self.types, self.id)["text"])
        return np.concatenate([matcher.equal(mentions) for matcher in matchers], axis=1)


def _checked(table: pa.Table, name: str) -> pa.Table:
    """All `COLUMNS`, with defaults filled in and no null. A veto without a type has the type ""."""
    if "text" not in table.column_names:
        raise InputError(f"{name}: no column 'text'; rules have the columns {', '.join(COLUMNS)}")
    if not len(table):
        raise InputError(f"{name}: holds no rule; add some, or leave the file out")

    def refuse(wrong: pa.Array, problem: str) -> None:
        if (row := pc.index(wrong, True).as_py()) >= 0:
            raise InputError(f"{name}, rule {row + 1} ({columns['text'][row].as_py()[:30]!r}): {problem}")

    columns: dict[str, pa.Array] = {}
    for column in COLUMNS:
        try:
            cells = screen(table[column] if column in table.column_names else pa.nulls(len(table)))
        except InputError:
            raise InputError(f"{name}: the column {column!r} is {table[column].type}; store it as text") from None
        columns[column] = pc.utf8_trim_whitespace(cells.strings)
        refuse(pc.equal(cells.status, "rejected"), f"its {column} can't be decoded; save the file as UTF-8")
    for column, choices in _CHOICES.items():
        given = pc.utf8_lower(columns[column])
        columns[column] = pc.if_else(pc.equal(given, ""), pa.scalar(choices[0], given.type), given)
        unknown = pc.invert(pc.is_in(columns[column], pa.array(choices, given.type)))
        refuse(unknown, f"unknown {column}; choose from {', '.join(choices)}")
    refuse(pc.equal(columns["text"], ""), "the text is empty; fill it in or remove the row")
    untyped = pc.and_(pc.equal(columns["type"], ""), pc.not_equal(columns["action"], "veto"))
    refuse(untyped, "no type; give one in the column `type`")
    regex = pc.equal(columns["match"], "regex")
    long = pc.and_not(pc.greater(pc.utf8_length(columns["text"]), MAX_ENTRY_CHARS), regex)
    refuse(long, f"longer than {MAX_ENTRY_CHARS:,} characters; write one entry a row")
    for row in np.flatnonzero(regex.to_numpy(zero_copy_only=False)).tolist():
        _check_expression(columns["text"][row].as_py(), f"{name}, rule {row + 1}")
    return pa.table(columns)


def _check_expression(pattern: str, place: str) -> None:
    expression, sample = Expression(pattern, 0), Texts.of(["a"])
    try:
        expression.search(sample)
        expression.equal(sample)
    except pa.ArrowInvalid as error:
        mend = (
            "beside (?P<mention>...), write other groups as (?:...)"
            if "unnamed" in str(error)
            else r"use RE2's syntax, with \b or (?P<mention>...) in place of a lookaround, and \x{4e00} for \u4e00"
        )
        raise InputError(f"{place} ({pattern[:30]!r}): {error}; {mend}") from None
