"""A text and its entities as a tree, for drawing nested, crossing and discontinuous entities in the text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from string import ascii_lowercase
from typing import Any, NamedTuple

MAX_DEPTH = 8  # entities nested deeper are not drawn
EXCERPT_CHARS = 400


class Drawn(NamedTuple):
    type: str
    spans: Sequence[tuple[int, int]]
    score: float | None = None
    wrong: bool = False

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Drawn":
        """From a row of an `entities` table."""
        return cls(
            row["type"], [(part["start_char"], part["end_char"]) for part in row["fragments"] or [row]], row["score"]
        )


@dataclass
class Mark:
    """A fragment of an entity, or the part of one that lies on one side of another entity's edge."""

    entity: Drawn
    fragment: int  # from 1
    end: int
    letter: str  # tells apart the discontinuous entities of a text that has several
    resumed: bool = False  # it began in an earlier mark
    interrupted: bool = False  # it goes on in a later mark
    children: "list[Mark | str]" = field(default_factory=list)

    @property
    def label(self) -> str:
        count = len(self.entity.spans)
        return self.entity.type + (f" {self.letter}{self.fragment}/{count}" if count > 1 else "")

    @property
    def height(self) -> int:
        return max((child.height + 1 for child in self.children if isinstance(child, Mark)), default=0)


def marked(text: str, entities: Iterable[Drawn], start: int = 0, end: int | None = None) -> list[Mark | str]:
    """`text[start:end]` as strings and marks, which hold strings and marks."""
    end = len(text) if end is None else min(end, len(text))
    starting: dict[int, list[Mark]] = defaultdict(list)
    entities = list(entities)
    several = sum(len(entity.spans) > 1 for entity in entities) > 1
    letters = cycle(f"{letter}:" * several for letter in ascii_lowercase)
    for entity in entities:
        letter = next(letters) if len(entity.spans) > 1 else ""
        for number, (first, last) in enumerate(entity.spans, 1):
            if first < end and last > start:
                starting[max(first, start)].append(
                    Mark(entity, number, min(last, end), letter, first < start, last > end)
                )

    root: list[Mark | str] = []
    opened: list[Mark] = []
    position = start
    for cut in sorted({end, *starting, *(mark.end for marks in starting.values() for mark in marks)}):
        if cut > position:
            (opened[-1].children if opened else root).append(text[position:cut])
        position, opening = cut, starting.get(cut, [])
        while any(mark.end == cut for mark in opened):
            mark = opened.pop()
            if mark.end > cut:
                opening.append(Mark(mark.entity, mark.fragment, mark.end, mark.letter, True, mark.interrupted))
                mark.interrupted = True
        for mark in sorted(opening, key=lambda mark: -mark.end)[: MAX_DEPTH - len(opened)]:
            (opened[-1].children if opened else root).append(mark)
            opened.append(mark)
    return root


def excerpt(text: str, entities: Iterable[Drawn], focus: int = 0) -> list[Mark | str]:
    """A short text whole, and of a long one the part that begins a little before `focus`."""
    start = max(0, min(focus - EXCERPT_CHARS // 8, len(text) - EXCERPT_CHARS))
    end = start + EXCERPT_CHARS
    return ["…" * (start > 0), *marked(text, entities, start, end), "…" * (end < len(text))]
