"""More training documents, by swapping mentions for others of their type."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .documents import Document, Entity

_SHARE = 0.5  # of a document's mentions are swapped


class _Mention(NamedTuple):
    """A stretch of text with the entities that lie wholly in it, counted from its start."""

    text: str
    entities: tuple[Entity, ...]


def swap_mentions(documents: Sequence[Document], copies: float, seed: int = 0) -> list[Document]:
    """New documents, `copies` for each that has a mention to swap.

    A mention travels with the entities nested in it, and an entity around it grows or shrinks to fit. One that is
    discontinuous or that another entity crosses stays as it is.
    """
    rng = random.Random(seed)
    places = [_swappable(document) for document in documents]
    stock: dict[str, dict[_Mention, None]] = defaultdict(dict)
    for own in places:
        for entity, mention in own:
            stock[entity.type][mention] = None
    mentions = {kind: list(distinct) for kind, distinct in stock.items()}
    places = [[place for place in own if len(mentions[place[0].type]) > 1] for own in places]
    sources = [index for index, own in enumerate(places) if own]
    rng.shuffle(sources)
    made = []
    for number in range(round(copies * len(sources))):
        index = sources[number % len(sources)]
        swaps, end = [], 0
        chosen = [place for place in places[index] if rng.random() < _SHARE] or [rng.choice(places[index])]
        for entity, mention in chosen:
            if entity.start >= end:
                one, other = rng.sample(mentions[entity.type], 2)
                swaps.append((entity, other if one == mention else one))
                end = entity.end
        made.append(_swapped(documents[index], swaps, f"{documents[index].id}~{number // len(sources) + 1}"))
    return made


def _swappable(document: Document) -> list[tuple[Entity, _Mention]]:
    """The entities that can be cut out, from the left and the outer first, each with what would be cut."""
    edges: dict[int, list[Entity]] = defaultdict(list)  # by the first and last character of each fragment
    for entity in document.entities:
        for start, end in entity.spans:
            edges[start].append(entity)
            edges[end - 1].append(entity)
    found = []
    for entity in sorted(document.entities, key=lambda each: (each.start, -each.end)):
        if entity.discontinuous:
            continue
        start, end = entity.spans[0]
        near = {other for at in range(start, end) for other in edges.get(at, ())}
        inner = {other for other in near if start <= other.start and other.end <= end}
        if all(any(low <= start and end <= high for low, high in other.spans) for other in near - inner):
            found.append((entity, _Mention(document.text[start:end], tuple(sorted(_moved(e, -start) for e in inner)))))
    return found


def _swapped(document: Document, swaps: list[tuple[Entity, _Mention]], id: str) -> Document:
    """`swaps` ascend and do not overlap."""
    pieces, entities, at, shift = [], [], 0, 0
    shifts = [0] * (len(document.text) + 1)  # how far each place outside the swaps moves
    swap_at = [-1] * len(document.text)
    for number, (old, new) in enumerate(swaps):
        pieces += [document.text[at : old.start], new.text]
        entities += [_moved(entity, old.start + shift) for entity in new.entities]
        shifts[at : old.start + 1] = [shift] * (old.start + 1 - at)
        swap_at[old.start : old.end] = [number] * (old.end - old.start)
        at, shift = old.end, shift + len(new.text) - (old.end - old.start)
    shifts[at:] = [shift] * (len(shifts) - at)
    entities += [
        Entity(entity.type, tuple((start + shifts[start], end + shifts[end]) for start, end in entity.spans))
        for entity in document.entities
        if not swap_at[entity.start] == swap_at[entity.end - 1] >= 0
    ]
    ordered = sorted(set(entities), key=lambda each: (each.start, each.end, each))
    return Document(id, "".join(pieces) + document.text[at:], tuple(ordered))


def _moved(entity: Entity, by: int) -> Entity:
    return Entity(entity.type, tuple((start + by, end + by) for start, end in entity.spans))
