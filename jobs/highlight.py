"""Entities in the terminal: bracketed in colour in their text, and as a table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .console import inert, table

if TYPE_CHECKING:
    import pyarrow as pa
    from rich.console import RenderableType
    from rich.text import Text

COLOURS = ["cyan", "green", "yellow", "magenta", "blue", "red"]
COLOURS += [f"bright_{colour}" for colour in COLOURS]


def entity_views(texts: Sequence[str], entities: "pa.Table") -> list["RenderableType"]:
    """For `emit`: each text with its entities bracketed in colour, then the table. `doc_id` is a text's position."""
    rows = entities.to_pylist()
    colours = _colours(rows)
    by_text = defaultdict(list)
    for row in rows:
        by_text[row["doc_id"]].append(row)
    lines = [_bracketed(text, by_text[index], colours) for index, text in enumerate(texts)]
    return [*lines, "", entity_table(entities) if rows else "No entities found."]


def entity_table(entities: "pa.Table") -> "RenderableType":
    """Rows of an `entities` table."""
    from rich.text import Text

    rows = entities.to_pylist()
    colours = _colours(rows)
    return table(
        ["doc_id", "type", "text", "chars", "score"],
        [
            (
                row["doc_id"],
                Text(inert(row["type"]), colours[row["type"]]),
                row["text"],
                " ".join(f"{start}:{end}" for start, end in _spans(row)),
                f"{row['score']:.3f}",
            )
            for row in rows
        ],
    )


def _colours(rows: list[dict[str, Any]]) -> dict[str, str]:
    return {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(sorted({row["type"] for row in rows}))}


def _spans(row: dict[str, Any]) -> list[tuple[int, int]]:
    return [(part["start_char"], part["end_char"]) for part in row["fragments"] or [row]]


def _bracketed(text: str, rows: list[dict[str, Any]], colours: dict[str, str]) -> "Text":
    """`[[甲市 place]法院 court]`. The fragments of a discontinuous entity are numbered: `[red item 1/2]`."""
    from rich.text import Text

    pieces = []  # start, end, label, colour
    for row in rows:
        spans = _spans(row)
        for number, (start, end) in enumerate(spans, 1):
            label = inert(row["type"]) + (f" {number}/{len(spans)}" if len(spans) > 1 else "")
            pieces.append((start, end, label, colours[row["type"]]))
    starting = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: -piece[1]):
        starting[piece[0]].append(piece)

    line, position, opened = Text(), 0, []
    for cut in sorted({len(text), *(edge for piece in pieces for edge in piece[:2])}):
        line.append("\n".join(map(inert, text[position:cut].split("\n"))), f"bold {opened[-1][3]}" if opened else "")
        for _, end, label, colour in reversed(opened):
            if end == cut:
                line.append(f" {label}]", colour)
        opened = [piece for piece in opened if piece[1] > cut] + starting[cut]
        for piece in starting[cut]:
            line.append("[", piece[3])
        position = cut
    return line
