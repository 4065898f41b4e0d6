"""Entities in the terminal: bracketed in colour in their text, and as a table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..pipeline.reports.marks import Drawn, Mark, marked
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
        by_text[row["doc_id"]].append(Drawn.from_row(row))
    lines = [_bracketed(marked(text, by_text[index]), colours) for index, text in enumerate(texts)]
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
                " ".join(f"{start}:{end}" for start, end in Drawn.from_row(row).spans),
                f"{row['score']:.3f}",
            )
            for row in rows
        ],
    )


def _colours(rows: list[dict[str, Any]]) -> dict[str, str]:
    return {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(sorted({row["type"] for row in rows}))}


def _bracketed(nodes: list[Mark | str], colours: dict[str, str], style: str = "") -> "Text":
    """`[[甲市 place]法院 court]`. The fragments of a discontinuous entity are numbered: `[red item 1/2]`."""
    from rich.text import Text

    line = Text()
    for node in nodes:
        if isinstance(node, str):
            line.append("\n".join(map(inert, node.split("\n"))), style)
            continue
        colour = colours[node.entity.type]
        line.append("[…" if node.resumed else "[", colour)
        line.append(_bracketed(node.children, colours, f"bold {colour}"))
        line.append("…]" if node.interrupted else f" {inert(node.label)}]", colour)
    return line
