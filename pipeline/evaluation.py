"""Exact-match scores: an entity is right only if its type and all its boundaries are."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..models.documents import Document, Entity
from ..models.extractor import Extractor

Found = Sequence[dict[Entity, float]]  # each document's predicted entities, with their scores

_BINS = 10
_WORST = 20
_TIMED_SECONDS, _TIMED_CHARS = 1.0, {"cpu": 10_000, "cuda": 2_000_000}


def evaluate(extractor: Extractor, documents: Sequence[Document]) -> dict[str, Any]:
    """Gold that the model can't represent, such as a type that it lacks, counts as missed."""
    return assess(documents, predict(extractor, documents))


def predict(extractor: Extractor, documents: Sequence[Document]) -> Found:
    return extractor.entities([document.text for document in documents])


def documents_per_second(extractor: Extractor, texts: Sequence[str]) -> float:
    """Once warmed up. Identical texts are computed once, so each copy ends in white space of its own."""
    chars = _TIMED_CHARS.get(getattr(getattr(extractor, "device", None), "type", ""), _TIMED_CHARS["cpu"])
    count = max(1, chars * len(texts) // max(sum(map(len, texts)), 1))
    batch = [
        texts[index % len(texts)] + f"{index // len(texts):b}".translate({48: " ", 49: "\t"}) for index in range(count)
    ]
    extractor.tables(batch)
    began, done = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < _TIMED_SECONDS:
        extractor.tables(batch)
        done += count
    return done / seconds


def assess(documents: Sequence[Document], found: Found) -> dict[str, Any]:
    """Micro scores, then those of each type and kind of entity, the calibration, and the worst documents."""
    counts = tally(documents, found)
    calibration = _calibration(*outcomes(documents, found))
    error = sum(abs(each["score"] - each["accuracy"]) * each["count"] for each in calibration)
    overall = scores(*counts.sum(0))
    return overall | {
        "ece": error / max(overall["predicted"], 1),
        "documents": len(documents),
        "types": _by_type(documents, found),
        "nested": _subset(documents, found, _nested),
        "discontinuous": _subset(documents, found, lambda entities: {e for e in entities if e.discontinuous}),
        "confusion": _confusion(documents, found),
        "calibration": calibration,
        "errors": _worst(documents, found, counts),
    }


def tally(documents: Sequence[Document], found: Found) -> np.ndarray:
    """[documents, 3] the numbers of right, gold and predicted entities."""
    pairs = zip((set(document.entities) for document in documents), found, strict=True)
    rows = [(len(gold.intersection(predicted)), len(gold), len(predicted)) for gold, predicted in pairs]
    return np.array(rows, np.int64).reshape(-1, 3)


def scores(right: int, gold: int, predicted: int) -> dict[str, Any]:
    right, gold, predicted = int(right), int(gold), int(predicted)
    return {
        "f1": 2 * right / max(gold + predicted, 1),
        "precision": right / max(predicted, 1),
        "recall": right / max(gold, 1),
        "gold": gold,
        "predicted": predicted,
    }


def outcomes(documents: Sequence[Document], found: Found) -> tuple[np.ndarray, np.ndarray]:
    """Each predicted entity's score, and whether it is right."""
    pairs = zip((set(document.entities) for document in documents), found, strict=True)
    rows = [(score, entity in gold) for gold, predicted in pairs for entity, score in predicted.items()]
    confidence, right = np.array(rows, np.float64).reshape(-1, 2).T
    return confidence, right


def _calibration(confidence: np.ndarray, right: np.ndarray) -> list[dict[str, Any]]:
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    members = (bins == each for each in np.unique(bins))
    return [
        {"score": float(confidence[m].mean()), "accuracy": float(right[m].mean()), "count": int(m.sum())}
        for m in members
    ]


def _by_type(documents: Sequence[Document], found: Found) -> dict[str, dict[str, Any]]:
    right, gold, predicted = Counter[str](), Counter[str](), Counter[str]()
    for document, entities in zip(documents, found, strict=True):
        labelled = set(document.entities)
        right.update(entity.type for entity in labelled.intersection(entities))
        gold.update(entity.type for entity in labelled)
        predicted.update(entity.type for entity in entities)
    names = sorted(gold.keys() | predicted.keys(), key=lambda name: (-gold[name], name))
    return {name: scores(right[name], gold[name], predicted[name]) for name in names}


def _nested(entities: Iterable[Entity]) -> set[Entity]:
    """Those whose characters are all among those of a larger entity."""
    inner, reaching = set(), list[Entity]()
    for entity in sorted(entities, key=lambda each: (each.start, -each.end, -_size(each))):
        reaching = [outer for outer in reaching if outer.end > entity.start]
        if any(
            _size(outer) > _size(entity)
            and all(any(a <= c and d <= b for a, b in outer.spans) for c, d in entity.spans)
            for outer in reaching
        ):
            inner.add(entity)
        reaching.append(entity)
    return inner


def _size(entity: Entity) -> int:
    return sum(end - start for start, end in entity.spans)


def _subset(documents: Sequence[Document], found: Found, pick: Callable[[set[Entity]], set[Entity]]) -> dict[str, Any]:
    """A right entity is of the kind that it is in the gold, and a wrong one of the kind that it is as predicted."""
    right = gold = wrong = 0
    for document, entities in zip(documents, found, strict=True):
        labelled = set(document.entities)
        picked = pick(labelled)
        right, gold = right + len(picked.intersection(entities)), gold + len(picked)
        wrong += len(pick(set(entities)) - labelled)
    return scores(right, gold, right + wrong)


def _confusion(documents: Sequence[Document], found: Found) -> list[dict[str, Any]]:
    """Types are paired where they have the same spans. None stands for no entity with those spans."""
    pairs = Counter[tuple[str | None, str | None]]()
    for document, entities in zip(documents, found, strict=True):
        labelled, missed = set(document.entities), defaultdict(list)
        for entity in sorted(labelled.difference(entities)):
            missed[entity.spans].append(entity.type)
        for entity in entities:
            others = missed[entity.spans]
            pairs[entity.type if entity in labelled else others.pop() if others else None, entity.type] += 1
        pairs.update((name, None) for names in missed.values() for name in names)
    return [{"gold": gold, "predicted": predicted, "count": count} for (gold, predicted), count in pairs.most_common()]


def _worst(documents: Sequence[Document], found: Found, counts: np.ndarray) -> list[dict[str, Any]]:
    def plain(entity: Entity) -> dict[str, Any]:
        return {"type": entity.type, "spans": [list(span) for span in entity.spans]}

    mistakes = counts @ np.array([-2, 1, 1])
    return [
        {
            "id": documents[index].id,
            "text": documents[index].text,
            "gold": [plain(entity) for entity in documents[index].entities],
            "predicted": [plain(entity) | {"score": score} for entity, score in found[index].items()],
        }
        for index in np.argsort(-mistakes, kind="stable")[:_WORST].tolist()
        if mistakes[index]
    ]
