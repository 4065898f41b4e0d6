"""brat standoff: each `NAME.ann` labels the `NAME.txt` beside it."""

import re

from ...models.errors import InputError
from .columns import lines_of
from .offsets import Label, Record

_TEXT_BOUND = re.compile(r"T\w*\s+(\S+)\s+(\d+ \d+(?:; ?\d+ \d+)*)(?:[\t ](.*))?")
_OTHER = re.compile(r"[REAMN#*]\w*\s")  # relations, events, attributes, normalisations and notes


def read_brat(annotations: str, text: str, name: str, identity: str) -> Record:
    labels: list[Label] = []
    for number, line in enumerate(lines_of(annotations), 1):
        if match := _TEXT_BOUND.fullmatch(line.lstrip()):
            spans = tuple((int(start), int(end)) for start, end in map(str.split, match[2].split(";")))
            labels.append((match[1], spans, match[3] or None))
        elif line.strip() and not _OTHER.match(line.lstrip()):
            raise InputError(f"{name}, line {number}: {line[:60]!r} is not a brat annotation; mend or remove it")
    return Record("its text", identity, text, labels)
