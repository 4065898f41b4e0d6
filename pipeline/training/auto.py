"""The paradigm that suits the data, by general rules."""

from typing import Any

from ..inspection import INCOMPLETE, Inspection
from ..statistics import Statistics
from .spec import TrainSpec

_RARE = 0.01  # a share of the entities too small to choose a head by
_FEW_TYPES = 8  # the most that token scores are measured on; their cost grows with the types
_FEW_ENTITIES = 10_000  # token scores gain with 2,000 and 6,000 to learn from, and not with 29,000
_MANY_TYPES = 64  # a span head's memory grows with them
_CAREFUL = {"perturbation": 0.3}  # which doubles the time of a step
_HIGH_EFFORT = _CAREFUL | {"teachers": 3}
_NESTED_STRETCH = 1.5
_CANDIDATES = 0.35  # a span head offers all that is this likely, and the calibrated score decides


def choose_paradigm(statistics: Statistics) -> tuple[str, str]:
    """A paradigm's name, and the reason."""
    entities = max(statistics.entities, 1)
    gapped = statistics.discontinuous / entities
    nested, alike = statistics.nested / entities, statistics.nested_same_type / entities
    if gapped > _RARE:
        return "w2ner", f"{gapped:.0%} of the entities are discontinuous, and it links their words directly"
    if statistics.same_span / entities > _RARE or statistics.crossing / entities > _RARE:
        return "global-pointer", "entities share or cross each other's spans, and it scores each type apart"
    if alike > _RARE:
        return "boundary-smoothing", f"{alike:.0%} of the entities lie in one of their type, and it scores whole spans"
    if _is_nested(statistics):
        return (
            "crf",
            f"{nested:.0%} of the entities lie in one of another type, and it gives those types their own chains",
        )
    if len(statistics.types) > _MANY_TYPES:
        return "crf", f"the entities are flat, and one chain serves all {len(statistics.types)} types"
    return "boundary-smoothing", "the entities are flat, and it is the most tolerant of uncertain boundaries"


def choose_head(inspection: Inspection) -> tuple[str, dict[str, Any], str]:
    """The paradigm, settings for its head, and the reason."""
    if (coverage := inspection.missing.coverage) < INCOMPLETE:
        reason = f"only about {coverage:.0%} of the entities seem to be labelled, and negative sampling bears that"
        return "biaffine", {"negative_rate": 0.35}, reason
    statistics = inspection.training
    paradigm, reason = choose_paradigm(statistics)
    if paradigm in ("crf", "w2ner"):
        return paradigm, {}, reason
    head: dict[str, Any] = {"threshold": _CANDIDATES}
    small = statistics.entities < _FEW_ENTITIES and len(statistics.types) <= _FEW_TYPES
    if paradigm == "boundary-smoothing" and small and not _is_nested(statistics):
        head["token_scores"] = True
    return paradigm, head, reason


def choose_stretch(statistics: Statistics) -> float:
    """How many times the usual epochs to train for. Data with nested entities gains from more."""
    return _NESTED_STRETCH if _is_nested(statistics) else 1


def _is_nested(statistics: Statistics) -> bool:
    return statistics.nested > _RARE * statistics.entities


def with_effort(spec: TrainSpec) -> TrainSpec:
    """`auto` and high effort turn on the costly methods, unless the spec sets them itself."""
    methods = _HIGH_EFFORT if spec.effort == "high" else _CAREFUL if spec.paradigm == "auto" else {}
    return spec.model_copy(update={name: value for name, value in methods.items() if getattr(spec, name) is None})
