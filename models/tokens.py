"""Texts to token arrays, with offsets into the untouched text."""

import json
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import tokenizers

from .alphabet import ALONE, SPACE, Alphabet, kinds_of, points_of
from .ragged import bounds_of, ranges
from .texts import Texts, is_space, pc, to_strings


@dataclass(frozen=True)
class Tokens:
    """The tokens of some `Texts`, end to end, without special tokens. Text i has `bounds[i]:bounds[i + 1]`."""

    ids: np.ndarray  # [tokens] int32
    starts: np.ndarray  # [tokens] into `Texts.points`
    ends: np.ndarray  # [tokens]
    continues: np.ndarray  # [tokens] bool: a later piece of a word
    bounds: np.ndarray  # [texts + 1]


class Tokenizer:
    """A `tokenizers` tokenizer, given as its JSON, run over whole columns.

    With `fold`, case, width and quotes are folded where the vocabulary needs it, and words are also cut between
    letters and digits. Without it the ids are the library's own, which a checkpoint trained elsewhere expects.
    Either way, a literal `[SEP]` is ordinary text.
    """

    def __init__(self, definition: str, fold: bool = True) -> None:
        self.definition, self.fold = definition, fold
        self._backend = backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        sample = backend.encode("a")
        special = sample.special_tokens_mask
        self.opening = np.array(sample.ids[: special.index(0)], np.int32)  # [CLS]
        self.closing = np.array(sample.ids[len(special) - special[::-1].index(0) :], np.int32)  # [SEP]
        self.size: int = backend.get_vocab_size()
        parts = json.loads(definition)
        model = parts["model"]
        self.unknown: int | None = model.get("unk_id", backend.token_to_id(model.get("unk_token") or ""))
        self._pieces = _WordPieces(backend, fold) if _is_bert(parts) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.definition, self.fold)

    def __call__(self, texts: Texts) -> Tokens:
        return self._pieces(texts) if self._pieces else self._by_library(texts)

    def ids(self, text: str) -> np.ndarray:
        return self(Texts.of([text])).ids

    def _by_library(self, texts: Texts) -> Tokens:
        encodings = self._backend.encode_batch(texts.strings.to_pylist(), add_special_tokens=False)
        counts = np.fromiter(map(len, encodings), np.int64, len(encodings))
        ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32)
        offsets = np.fromiter(chain.from_iterable(chain.from_iterable(each.offsets for each in encodings)), np.int64)
        origin = np.repeat(texts.bounds[:-1], counts)
        starts, ends = offsets[0::2] + origin, offsets[1::2] + origin
        space = is_space(texts.points)
        starts += space.take(starts, mode="clip") & (starts < ends)
        continues = (starts > origin) & ~space[starts - 1]
        if not self.fold:
            return Tokens(ids, starts, ends, continues, bounds_of(counts))
        solid = (starts < ends) & ~space[ends - 1]
        return Tokens(ids[solid], starts[solid], ends[solid], continues[solid], bounds_of(solid)[bounds_of(counts)])


def _is_bert(parts: dict[str, Any]) -> bool:
    """Whether each character is normalised alone and each word is split alone, which the array path relies on."""
    kinds = [(parts[name] or {}).get("type") for name in ("normalizer", "pre_tokenizer")]
    return (
        kinds == ["BertNormalizer", "BertPreTokenizer"]
        and parts["model"].get("continuing_subword_prefix") == "##"
        and all(token["special"] for token in parts["added_tokens"])
    )


class _WordPieces:
    """Looks words of one character up in a table, and asks the library about the distinct longer ones only."""

    def __init__(self, backend: tokenizers.Tokenizer, fold: bool) -> None:
        vocabulary = backend.get_vocab()
        model: Any = backend.model
        self._fold, self._unknown, self._longest = fold, vocabulary[model.unk_token], model.max_input_chars_per_word
        self._alphabet = Alphabet(backend, vocabulary, self._unknown, fold)
        self._splitter = tokenizers.Tokenizer(model)
        self._splitter.pre_tokenizer = tokenizers.pre_tokenizers.CharDelimiterSplit(" ")
        ids = np.array(list(vocabulary.values()))
        self._continues = np.zeros(ids.max() + 1, bool)
        self._continues[ids] = [piece.startswith("##") for piece in vocabulary]
        self._lengths = np.zeros(ids.max() + 1, np.int64)
        self._lengths[ids] = [len(piece.removeprefix("##")) for piece in vocabulary]

    def __call__(self, texts: Texts) -> Tokens:
        codes, source, marks = self._alphabet.normalise(texts.points)
        edges = texts.bounds if source is None else np.searchsorted(source, texts.bounds)
        kinds = kinds_of(codes)
        cut = np.ones(len(kinds) + 1, bool)  # before each symbol, and at the end
        cut[1:-1] = (kinds[1:] != kinds[:-1]) | (kinds[1:] <= ALONE)
        cut[edges] = True
        starts, lengths = self._long_words(cut)
        if len(starts):
            words = to_strings(points_of(codes.take(ranges(starts, lengths))), bounds_of(lengths))
            counts, pieces, offsets = self._split(words)
            places = np.repeat(starts, counts) + offsets
            cut[places], codes[places] = True, pieces << 32
        solid = kinds != SPACE
        starts, ends = np.flatnonzero(cut[:-1] & solid), np.flatnonzero(cut[1:] & solid)
        ids, bounds = codes.take(starts) >> 32, np.searchsorted(starts, edges)
        if source is not None:
            starts, ends = source.take(starts), source.take(ends)
        ends += 1
        _cover_marks(ends, marks, texts.bounds)
        return Tokens(ids.astype(np.int32), starts, ends, self._continues.take(ids), bounds)

    def _long_words(self, cut: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The starts and lengths of the words that have several symbols."""
        changes = np.flatnonzero(cut[:-1] != cut[1:])
        starts, lengths = changes[0::2], changes[1::2] + 1 - changes[0::2]
        if not self._fold or lengths.max(initial=0) <= self._longest:
            return starts, lengths
        parts = -(-lengths // self._longest)  # the library would make the whole word one [UNK]
        offsets = ranges(0, parts) * self._longest
        return np.repeat(starts, parts) + offsets, np.minimum(np.repeat(lengths, parts) - offsets, self._longest)

    def _split(self, words: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each word's number of pieces, then each piece's id and offset in its word."""
        encoded = words.dictionary_encode()
        distinct, index = encoded.dictionary, encoded.indices.to_numpy()
        line = pc.binary_join(
            pa.LargeListArray.from_arrays([0, len(distinct)], distinct), pa.scalar(" ", distinct.type)
        )
        ids = np.array(self._splitter.encode_batch_fast(line.to_pylist())[0].ids, np.int64)
        firsts = np.flatnonzero(~self._continues[ids])
        counts, offsets = np.diff(firsts, append=len(ids)), bounds_of(self._lengths[ids])[:-1]
        offsets -= np.repeat(offsets[firsts], counts)
        picks = ranges(firsts[index], counts[index])
        return counts[index], ids[picks], offsets[picks]


def _cover_marks(ends: np.ndarray, marks: np.ndarray, text_bounds: np.ndarray) -> None:
    """A dropped accent or variation selector still belongs to the token before it."""
    if not len(marks) or not len(ends):
        return
    marks = marks[~np.isin(marks, text_bounds)]
    firsts, lasts = marks[np.diff(marks, prepend=-2) > 1], marks[np.diff(marks, append=-1) != 1]
    token = np.searchsorted(ends, firsts, "right") - 1
    touching = (token >= 0) & (ends[token] == firsts)
    ends[token[touching]] = lasts[touching] + 1
