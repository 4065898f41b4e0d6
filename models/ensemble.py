"""Several models as one. Needs no torch, so that an ensemble can be identified without loading it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from .errors import InputError
from .extractor import Extractor
from .identity import ENSEMBLE, identify
from .ragged import overlapping, rows_of
from .settings import Settings
from .spans import Spans
from .texts import Texts

Subfolder = Annotated[str, Field(pattern=r"^[^._/\\][^/\\]*$")]
_FORMS = '{"vote": ["a", "b", "c"]} or {"spans": "a", "types": "b"}, with the names of models\' folders beside it'


class Config(Settings):
    """`ensemble.json`. The members are folders beside it."""

    vote: tuple[Subfolder, ...] = Field(default=(), max_length=63)
    spans: Subfolder | None = None
    types: Subfolder | None = None

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if len(self.members) < 2 or (self.vote and (self.spans or self.types)):
            raise ValueError("it needs one method and two members or more")
        return self

    @property
    def members(self) -> tuple[str, ...]:
        return self.vote or tuple(name for name in (self.spans, self.types) if name)


class Ensemble(Extractor):
    """Its members vote; or with `retyping`, the first gives the spans and the second their types."""

    def __init__(self, members: Sequence[Any], retyping: bool = False, id: str = "unsaved") -> None:
        self.members, self.retyping, self.id = list(members), retyping, id
        self.types = tuple(sorted({name for member in members for name in member.types}))
        self.precision, self.pool, self.device = members[0].precision, members[0].pool, members[0].device

    def spans(self, texts: Texts) -> Spans:
        found = []
        for member in self.members:
            spans, ours = member.spans(texts), np.array([self.types.index(name) for name in member.types])
            found.append(replace(spans, types=ours[spans.types]))
        return retype(*found) if self.retyping else vote(found)


def read_config(folder: Path) -> Config:
    file = folder / ENSEMBLE
    try:
        config = Config.model_validate_json(file.read_bytes().decode("utf-8-sig", "replace"))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{': '.join(map(str, [file, *problem['loc'], problem['msg']]))}; write {_FORMS}") from error
    for name in config.members:
        if not (folder / name).is_dir():
            raise InputError(f"{file}: there is no folder {name!r} beside it; copy that model there")
    return config


def identify_ensemble(folder: Path) -> str:
    config = read_config(folder)
    members = [identify(folder / name) for name in config.members]
    return hashlib.sha256(repr((bool(config.vote), members)).encode()).hexdigest()[:16]


def read_ensemble(folder: Path, load: Callable[[Path], Extractor]) -> Ensemble:
    config = read_config(folder)
    return Ensemble([load(folder / name) for name in config.members], not config.vote, identify_ensemble(folder))


def vote(ballots: Sequence[Spans]) -> Spans:
    """The entities that at least half of the members found, scored by the mean over all members.

    Overlapping entities that no member found together are rival readings, and the one with the higher score stands.
    """
    cast = Spans.join(ballots)
    if not len(cast):
        return cast
    voters = 1 << rows_of(np.array([len(ballot) for ballot in ballots]))
    keys = cast.sort_keys()
    order = np.lexsort(keys)
    firsts = np.flatnonzero(np.append(True, np.diff(keys[:, order]).any(0)))
    voters, scores = np.bitwise_or.reduceat(voters[order], firsts), np.add.reduceat(cast.scores[order], firsts)
    kept = 2 * np.bitwise_count(voters) >= len(ballots)
    found, voters = replace(cast[order[firsts]], scores=scores / len(ballots))[kept], voters[kept]
    one, other = overlapping(found.first, found.last)
    losers = np.where(found.scores[one] < found.scores[other], one, other)[voters[one] & voters[other] == 0]
    return found[np.delete(np.arange(len(found)), losers)]


def retype(spans: Spans, typed: Spans) -> Spans:
    """`spans`, each with the type of its partner in `typed` and the lower of their scores if that type is another.

    Partners overlap by more than half of their union, and neither overlaps a third entity better.
    """
    both = Spans.join([spans, typed])
    order = np.argsort(both.first, kind="stable")
    one, other = np.sort(order[np.stack(overlapping(both.first[order], both.last[order]))], axis=0)
    starts, ends = np.sort(both.first[[one, other]], axis=0), np.sort(both.last[[one, other]], axis=0)
    shares = (ends[0] - starts[1]) / (ends[1] - starts[0])
    differ = both.types[one] != both.types[other]
    ranked = np.lexsort((differ, -shares))
    ranked = ranked[((one < len(spans)) & (other >= len(spans)) & (shares > 0.5))[ranked]]
    best = [ranked[np.unique(side[ranked], return_index=True)[1]] for side in (one, other)]
    pairs = np.intersect1d(best[0], best[1])
    one, other = one[pairs[differ[pairs]]], other[pairs[differ[pairs]]]
    types, scores = spans.types.copy(), spans.scores.copy()
    types[one], scores[one] = both.types[other], np.minimum(scores[one], both.scores[other])
    return replace(spans, types=types, scores=scores).ordered()
