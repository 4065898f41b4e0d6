"""Checks of labelled data, for `inspect` and before training. They report, and never change the data."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, combinations
from typing import Any

import numpy as np

from ..models.documents import WORD, Document
from ..models.lexicon import Lexicon, Matches, leftmost_longest
from ..models.ragged import groups, row_at
from ..models.texts import Texts, is_space, pc, slices
from ..models.tokens import Tokenizer
from .readers.headers import fold
from .statistics import Annotations, Statistics

EXAMPLES = 10
RARE = 10  # a type with fewer mentions is hardly learnt
USUALLY = 4  # a mention labelled this many times as often as not should be labelled everywhere
INCOMPLETE = 0.75  # data with a lower share of its entities labelled
_CHARS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Unknown:
    tokens: int  # of all tokens
    unknown: int
    documents: int  # with an unknown token
    examples: dict[str, int]


@dataclass(frozen=True)
class Repeats:
    records: int  # that repeat an earlier text of their split
    conflicts: int  # texts that have different labels in different records, in any split
    examples: list[list[str]]  # the ids of conflicting records


@dataclass(frozen=True)
class Shared:
    first: str
    second: str
    documents: int  # of the second split whose text is in the first
    share: float


@dataclass(frozen=True)
class Missing:
    count: int
    examples: list[dict[str, Any]]  # text, type, labelled, unlabelled, and an unlabelled occurrence's id and start
    coverage: float = 1.0  # an estimate of the share of the first split's entities that are labelled


@dataclass(frozen=True)
class Inspection:
    statistics: Statistics  # of all splits together
    splits: dict[str, Statistics]
    unknown: Unknown | None
    repeats: Repeats
    shared: list[Shared]
    missing: Missing
    warnings: list[str]

    @property
    def training(self) -> Statistics:
        """Of the first split."""
        return next(iter(self.splits.values()))

    def as_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields.pop("statistics") | fields


def inspect_splits(splits: Mapping[str, Sequence[Document]], tokenizer: Tokenizer | None = None) -> Inspection:
    """Give the training split first. Without a tokenizer, unknown tokens are not counted."""
    everything = Annotations(list(chain.from_iterable(splits.values())))
    statistics = everything.statistics()
    apart = {name: Annotations(each).statistics() if len(splits) > 1 else statistics for name, each in splits.items()}
    texts = {name: Counter(document.text for document in each) for name, each in splits.items()}
    first = len(next(iter(splits.values())))
    repeats, shared, missing = _repeats(everything.documents, texts), _shared(texts), _missing(everything, first)
    unknown = _unknown(everything.texts, tokenizer) if tokenizer else None
    warnings = [
        *_label_warnings(everything, statistics, apart),
        *_text_warnings(repeats, shared, missing, unknown),
    ]
    return Inspection(statistics, apart, unknown, repeats, shared, missing, warnings)


def _repeats(documents: Sequence[Document], texts: Mapping[str, Counter[str]]) -> Repeats:
    by_text: dict[str, list[Document]] = defaultdict(list)
    for document in documents:
        by_text[document.text].append(document)
    conflicts = []
    for first, *others in by_text.values():
        other = next((each for each in others if each.entities != first.entities), None)
        if other:
            conflicts.append([first.id, other.id])
    return Repeats(len(documents) - sum(map(len, texts.values())), len(conflicts), conflicts[:EXAMPLES])


def _shared(texts: Mapping[str, Counter[str]]) -> list[Shared]:
    shared = []
    for first, second in combinations(texts, 2):
        count = sum(texts[second][text] for text in texts[first].keys() & texts[second].keys())
        if count:
            shared.append(Shared(first, second, count, count / texts[second].total()))
    return shared


def _missing(annotations: Annotations, first: int) -> Missing:
    """Occurrences, outside every entity, of mentions that are nearly always labelled.

    The `first` documents are the first split.
    """
    if not annotations.entities or annotations.type_names == [WORD]:
        return Missing(0, [])
    mentions, texts = annotations.mentions, annotations.texts
    codes = mentions.indices.to_numpy()
    counts = np.bincount(codes[annotations.fragments == 1], minlength=len(mentions.dictionary))
    words = np.flatnonzero((counts > 0) & (pc.utf8_length(mentions.dictionary).to_numpy() > 1))
    matches = _unlabelled(annotations, Lexicon(Texts.of(mentions.dictionary.take(words))))
    labelled, unlabelled = counts[words], np.bincount(matches.words, minlength=len(words))
    likely = np.flatnonzero((unlabelled > 0) & (labelled >= USUALLY * unlabelled))
    examples = []
    for at in likely[np.argsort(-labelled[likely] / unlabelled[likely], kind="stable")][:EXAMPLES]:
        start = matches.starts[np.argmax(matches.words == at)]
        row = row_at(texts.bounds, start)
        examples.append(
            {
                "text": mentions.dictionary[words[at]].as_py(),
                "type": annotations.type_names[np.bincount(annotations.types[codes == words[at]]).argmax()],
                "labelled": int(labelled[at]),
                "unlabelled": int(unlabelled[at]),
                "id": annotations.documents[int(row)].id,
                "start": int(start - texts.bounds[row]),
            }
        )
    early = np.bincount(codes[(annotations.fragments == 1) & (annotations.rows < first)], minlength=len(counts))[words]
    occurrences = early + np.bincount(matches.words[matches.starts < texts.bounds[first]], minlength=len(words))
    return Missing(int(unlabelled[likely].sum()), examples, _coverage(early, occurrences))


def _coverage(labelled: np.ndarray, occurrences: np.ndarray) -> float:
    """In complete data, at least a quarter of the frequent mentions are labelled wherever they occur."""
    frequent = (occurrences >= 5) & (labelled > 0)
    return float(np.percentile(labelled[frequent] / occurrences[frequent], 75)) if frequent.sum() >= 20 else 1.0


def _unlabelled(annotations: Annotations, lexicon: Lexicon) -> Matches:
    """The lexicon's matches that touch no entity and cut no Latin word."""
    texts, size = annotations.texts, len(annotations.texts.points) + 1
    depth = np.bincount(annotations.starts, minlength=size) - np.bincount(annotations.ends, minlength=size)
    latin = np.array([chr(point).isalnum() for point in range(0x250)] + [False]).take(texts.points, mode="clip")
    inside_word = np.concatenate([[False], latin[:-1] & latin[1:], [False]])  # [chars + 1]
    inside_word[texts.bounds] = False
    starts = np.flatnonzero((np.cumsum(depth) == 0)[:-1] & ~inside_word[:-1])
    stops = np.sort(np.concatenate([annotations.starts, texts.bounds]))
    matches = lexicon.matches(texts.points, starts, stops[np.searchsorted(stops, starts, "right")])
    return leftmost_longest(matches.pick(np.flatnonzero(~inside_word[matches.ends])))


def _unknown(texts: Texts, tokenizer: Tokenizer) -> Unknown:
    total = documents = 0
    pieces: Counter[str] = Counter()
    for group in groups(np.diff(texts.bounds), _CHARS_AT_ONCE):
        part = Texts.of(texts.strings[group])
        tokens = tokenizer(part)
        at = np.flatnonzero(tokens.ids == tokenizer.unknown)
        total += len(tokens.ids)
        documents += len(np.unique(row_at(tokens.bounds, at)))
        pieces.update(slices(part.points, tokens.starts[at], tokens.ends[at]).to_pylist())
    return Unknown(total, pieces.total(), documents, dict(pieces.most_common(EXAMPLES)))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _label_warnings(annotations: Annotations, statistics: Statistics, splits: Mapping[str, Statistics]) -> list[str]:
    warnings = [f"{name} has no entities" for name, split in splits.items() if not split.entities]
    if rare := [name for name, count in statistics.types.items() if count < RARE]:
        warnings.append(f"types with fewer than {RARE} mentions will hardly be learnt: {_listed(rare)}")
    spellings = defaultdict(list)
    for name in statistics.types:
        spellings[fold(name).rstrip(".。")].append(name)
    if twins := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        warnings.append(f"types spelt in two ways count as two types: {_listed(twins)}")
    for name, split in list(splits.items())[1:]:
        first = next(iter(splits))
        if unseen := [kind for kind in split.types if kind not in splits[first].types]:
            warnings.append(f"types in {name} but not in {first}: {_listed(unseen)}")
    points = annotations.texts.points
    padded = np.flatnonzero(is_space(points[annotations.starts]) | is_space(points[annotations.ends - 1]))
    if len(padded):
        where = annotations.documents[int(annotations.rows[padded[0]])].id
        warnings.append(f"entities that begin or end with white space: {len(padded):,}, as in record {where}")
    return warnings


def _text_warnings(repeats: Repeats, shared: list[Shared], missing: Missing, unknown: Unknown | None) -> list[str]:
    warnings = [
        f"{each.share:.1%} of the records of {each.second} ({each.documents:,}) have a text that is also in "
        f"{each.first}, which inflates scores"
        for each in shared
    ]
    if repeats.records:
        warnings.append(f"records that repeat an earlier text of their split: {repeats.records:,}")
    if repeats.conflicts:
        records = " and ".join(repeats.examples[0])
        warnings.append(f"repeated texts with conflicting labels: {repeats.conflicts:,}, as in records {records}")
    if missing.coverage < INCOMPLETE:
        warnings.append(f"only about {missing.coverage:.0%} of the entities seem to be labelled")
    if missing.count:
        example = missing.examples[0]
        warnings.append(
            f"likely missing labels: {missing.count:,}, such as {example['text']!r} in record {example['id']}, "
            f"which is labelled {example['labelled']:,} times elsewhere"
        )
    if unknown and unknown.unknown > 0.01 * unknown.tokens:
        warnings.append(
            f"the encoder does not know {unknown.unknown / unknown.tokens:.1%} of the tokens, such as "
            f"{_listed(list(unknown.examples)[:5])}; one made for this language would do better"
        )
    return warnings
