"""From a file's records to documents: offsets are checked, and converted where the mentions prove how they count."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, product, starmap
from operator import itemgetter
from typing import Any, NamedTuple

from ...models.documents import Document, Entity
from ...models.errors import InputError

Spans = tuple[tuple[int, int], ...]
Label = tuple[str, Spans, str | None]  # type, spans, and the mention where the format carries it

ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_MENTION = itemgetter(2)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Record(NamedTuple):
    place: str  # "line 3"
    id: str | None
    text: str
    labels: list[Label]


class BadRecord(ValueError):
    """What is wrong with a record and the mend, for the caller to prefix with the file and the place."""


def whole_number(value: Any) -> int:
    if type(value) is int:
        return value
    if (isinstance(value, float) and value.is_integer()) or (isinstance(value, str) and value.strip().isdecimal()):
        return int(value)
    raise BadRecord(f"the offset {value!r} is not a whole number; correct it")


def type_name(value: Any) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise BadRecord(f"the entity type {value!r} is not a name; correct it")
    return str(value).strip()


@lru_cache(maxsize=1 << 17, typed=True)
def plain_label(start: Any, end: Any, kind: Any) -> Label:
    """Most entities of short texts repeat a type and a place."""
    return type_name(kind), ((whole_number(start), whole_number(end)),), None


class Counting(NamedTuple):
    """How a tool counted offsets. The default is ours."""

    utf16: bool = False
    line_end: int = 0  # the units that a line end counted for, where that differs from the text: 1 or 2
    mark: int = 0  # 1 if a byte-order mark was counted
    end: int = 0  # 1 for inclusive ends; -1 for exclusive ends in a format that declares inclusive ones

    def convert(self, record: Record) -> list[Label]:
        """An offset that falls inside a character becomes -1."""
        if self == OURS or not record.labels:
            return record.labels
        wide = [match.start() for match in ASTRAL.finditer(record.text)] if self.utf16 else []
        if self.line_end == 2:
            wide = sorted(wide + [match.start() for match in re.finditer("(?<!\r)\n", record.text)])
        unseen = [match.start() + 1 for match in re.finditer("\r\n", record.text)] if self.line_end == 1 else []

        def counted(position: int) -> int:
            return self.mark + position + bisect_left(wide, position) - bisect_left(unseen, position + 1)

        def position(offset: int) -> int:
            found = bisect_left(range(len(record.text) + 1), offset, key=counted)
            found += record.text[found - 1 : found + 1] == "\r\n" and self.line_end == 1
            return found if counted(found) == offset else -1

        return [
            (kind, tuple((position(start), position(end + self.end)) for start, end in spans), mention)
            for kind, spans, mention in record.labels
        ]


OURS = Counting()
_COUNTINGS = [
    Counting(utf16, line_end, mark, end)
    for end, mark, line_end, utf16 in product((0, 1, -1), (0, 1), (0, 1, 2), (False, True))
]


def to_documents(records: Sequence[Record], name: str) -> list[Document]:
    """The documents of one file. Its records must all count offsets in one way."""
    counting = _counting([record for record in records if any(map(_MENTION, record.labels))], name)
    stem = name.rpartition("/")[2]
    documents = []
    for record in records:
        if not record.text.isascii() and _SURROGATE.search(record.text):
            raise refusal(name, record, "the text holds half of a surrogate pair, as of a cut emoji; remove it")
        try:
            entities = _entities(counting.convert(record), len(record.text))
        except BadRecord as error:
            mend = "offsets count code points from 0, and the end is exclusive"
            raise refusal(name, record, f"{error}; {mend}") from None
        identity = f"{stem}:{record.place.partition(' ')[2]}" if record.id is None else record.id
        documents.append(Document(identity, record.text, entities))
    return documents


def _entities(labels: list[Label], chars: int) -> tuple[Entity, ...]:
    """Sorted and distinct. Flat keys stand in for the entities, which are slow to compare and to hash."""
    if not labels:
        return ()
    keys, ends, entities = zip(*starmap(_entity, labels), strict=True)
    if max(ends) > chars:
        last = entities[ends.index(max(ends))]
        raise BadRecord(f"{_show(last.type, last.spans)} ends past the text's {chars} characters")
    by_key = dict(zip(keys, entities, strict=True))
    return tuple(map(by_key.__getitem__, sorted(by_key)))


def refusal(name: str, record: Record, problem: str) -> InputError:
    return InputError(f"{name}, {record.place}{'' if record.id is None else f' (id {record.id})'}: {problem}")


def _show(kind: str, spans: Spans) -> str:
    return f"the {kind} entity at {', '.join(f'[{start}, {end}]' for start, end in spans)}"


@lru_cache(maxsize=1 << 17)
def _entity(kind: str, spans: Spans, mention: str | None) -> tuple[tuple[str | int, ...], int, Entity]:
    """A label's key for sorting, its end, and its entity."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if not 0 <= start < end:
            raise BadRecord(f"{_show(kind, spans)} is empty, reversed or outside the text")
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return (kind, *chain.from_iterable(joined)), joined[-1][1], Entity(kind, tuple(joined))


def _agrees(text: str, spans: Spans, mention: str, loosely: bool) -> bool:
    if not all(0 <= start < end <= len(text) for start, end in spans):
        return False
    pieces = [text[start:end] for start, end in spans]
    if loosely:  # tools trim a mention, and flatten or escape its line breaks
        return "".join("".join(pieces).replace("\\n", "").split()) == "".join(mention.replace("\\n", "").split())
    return mention in ("".join(pieces), " ".join(pieces))


def _first_mismatch(records: Sequence[Record], counting: Counting, loosely: bool) -> tuple[int, int] | None:
    for row, record in enumerate(records):
        for index, (_, spans, mention) in enumerate(counting.convert(record)):
            if mention is not None and not _agrees(record.text, spans, mention, loosely):
                return row, index
    return None


def _counting(records: Sequence[Record], name: str) -> Counting:
    """The way of counting under which every mention in the file is found at its offsets."""
    furthest = (0, 0)
    for loosely in (False, True):
        for counting in _COUNTINGS:
            if loosely and (counting.end or counting.mark):  # off by one beside a space, any mention would agree
                continue
            mismatch = _first_mismatch(records, counting, loosely)
            if mismatch is None:
                return counting
            furthest = max(furthest, mismatch)
    record = records[furthest[0]]
    kind, spans, mention = record.labels[furthest[1]]
    found = " ".join(record.text[max(start, 0) : end] for start, end in spans)
    raise refusal(
        name,
        record,
        f"{_show(kind, spans)} is {str(mention)[:60]!r}, but the text there is {found[:60]!r}, and UTF-16 units, "
        "inclusive ends or CRLF shifts do not explain the whole file; correct these offsets",
    )
