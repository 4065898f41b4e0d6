"""What each code point becomes under a WordPiece vocabulary: a table, filled as new code points turn up."""

import threading
import unicodedata
from typing import NamedTuple

import numpy as np
import tokenizers

from .ragged import bounds_of, ranges

# A symbol is one int64: the id that it has as a word by itself << 32 | its code point << 8 | its kind.
# The first four kinds are code points that are not one symbol. Letters join into words, and so do digits.
_UNSEEN, _DROPPED, _MARK, _SEVERAL, SPACE, ALONE, LETTER, DIGIT = range(8)

_LOOKALIKES = str.maketrans("“”„‟‘’‚‛—–―‐‑−•∙", "\"\"\"\"''''------··")


class Symbols(NamedTuple):
    """Normalised text."""

    codes: np.ndarray  # [symbols]
    source: np.ndarray | None  # [symbols] where each stands in the untouched text; None if nothing has moved
    marks: np.ndarray  # where the untouched text has a combining mark that was dropped


def kinds_of(codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.uint8)


def points_of(codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.uint32) >> 8


class Alphabet:
    """With `fold`, characters that the vocabulary lacks become ones that it has. Without, the tokenizer has its way."""

    def __init__(self, backend: tokenizers.Tokenizer, vocabulary: dict[str, int], unknown: int, fold: bool) -> None:
        self._backend, self._vocabulary, self._unknown, self._fold = backend, vocabulary, unknown, fold
        self._lower = "A" not in vocabulary
        self._codes = np.zeros(0x110000, np.int64)  # of each code point
        self._forms = np.zeros(0, np.int64)  # a code of the kind _SEVERAL holds its place and length here
        self._lock = threading.Lock()

    def normalise(self, points: np.ndarray) -> Symbols:
        codes = self._codes.take(points)
        odd = np.flatnonzero(kinds_of(codes) < SPACE)
        if not len(odd):
            return Symbols(codes, None, odd)
        if len(unseen := odd[codes[odd] == _UNSEEN]):
            self._learn(np.unique(points[unseen]))
            return self.normalise(points)
        # The stretches between the odd code points are copied whole, and each odd one as often as it has symbols.
        counts, edges = points_of(codes[odd]).astype(np.int64), np.stack([odd, odd + 1], 1).ravel()
        lengths = np.diff(edges, prepend=0, append=len(points))
        lengths[1::2] = counts
        source, several = ranges(np.append(0, edges), lengths), ranges(bounds_of(lengths)[1:-1:2], counts)
        source[several] = np.repeat(odd, counts)
        symbols = codes.take(source)
        symbols[several] = self._forms[ranges(codes[odd] >> 32, counts)]
        return Symbols(symbols, source, odd[codes[odd] == _MARK])

    def _learn(self, points: np.ndarray) -> None:
        with self._lock:
            for point in points[self._codes[points] == _UNSEEN].tolist():
                form = (self._folded if self._fold else self._exact)(chr(point))
                codes = [self._vocabulary.get(each, self._unknown) << 32 | ord(each) << 8 | kind for each, kind in form]
                if len(codes) > 1:
                    self._forms = np.append(self._forms, codes)  # first: readers take no lock
                    codes = [len(self._forms) - len(codes) << 32 | len(codes) << 8 | _SEVERAL]
                dropped = _MARK if self._fold and unicodedata.category(chr(point))[0] == "M" else _DROPPED
                self._codes[point] = codes[0] if codes else dropped

    def _exact(self, character: str) -> list[tuple[str, int]]:
        form = self._backend.normalizer.normalize_str(character)
        padded = len(form) > 2 and form[0] == form[-1] == " "  # how the normaliser sets a Chinese character apart
        return [(each, ALONE if padded else self._kind(each)) for each in (form[1:-1] if padded else form)]

    def _kind(self, character: str) -> int:
        words = self._backend.pre_tokenizer.pre_tokenize_str(f"a{character}a")
        return {1: LETTER, 2: SPACE}.get(len(words), ALONE)

    def _folded(self, character: str) -> list[tuple[str, int]]:
        if character.isspace():
            return [(" ", SPACE)]
        category = unicodedata.category(character)
        if category in ("Cc", "Cf", "Co") or character == "\ufffd":
            return []
        narrow = unicodedata.normalize("NFKC", character)
        wide = unicodedata.east_asian_width(character) == "F" and character.isalnum()
        bare = "".join(
            each for each in unicodedata.normalize("NFKD", character) if unicodedata.category(each)[0] != "M"
        )
        for form in (narrow if wide else character, narrow, character.translate(_LOOKALIKES), bare):
            form = form.lower() if self._lower else form
            if (form or category[0] == "M") and all(each in self._vocabulary for each in form):
                return [(each, self._folded_kind(each)) for each in form]
        return [(character, ALONE)]

    def _folded_kind(self, character: str) -> int:
        joins = character.isalnum() and f"##{character}" in self._vocabulary
        if not joins or self._backend.normalizer.normalize_str(character).startswith(" "):
            return ALONE
        return DIGIT if character.isdigit() else LETTER
