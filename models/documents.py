"""The one document type and the one entity type of the whole program."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, order=True)
class Entity:
    """A type and its half-open spans, in code points of the untouched text. Spans ascend and do not touch."""

    type: str
    spans: tuple[tuple[int, int], ...]

    @property
    def start(self) -> int:
        return self.spans[0][0]

    @property
    def end(self) -> int:
        return self.spans[-1][1]

    @property
    def discontinuous(self) -> bool:
        return len(self.spans) > 1


@dataclass(frozen=True, slots=True)
class Document:
    """A labelled text. In word-segmentation data each word is an entity of the type `WORD`."""

    id: str
    text: str
    entities: tuple[Entity, ...] = ()


WORD = "word"
