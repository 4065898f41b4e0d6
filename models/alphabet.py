"""What each code point becomes under a WordPiece vocabulary: a table, filled as new code points turn up."""

import threading
import unicodedata
from typing import NamedTuple

import numpy as np
import tokenizers

from .ragged import ranges, rows_of

SPACE, ALONE, LETTER, DIGIT = range(4)  # letters join into words, and so do digits

_LOOKALIKES = str.maketrans("“”„‟‘’‚‛—–―‐‑−•∙", "\"\"\"\"''''------··")
_UNSEEN = -1
_MARK = -1


class Symbols(NamedTuple):
    """Normalised text, a symbol for each of its code points."""

    source: np.ndarray  # [symbols] the code point of the untouched text that each came from
    points: np.ndarray  # [symbols]
    kinds: np.ndarray  # [symbols]
    ids: np.ndarray  # [symbols] its token, were it a word by itself
    marks: np.ndarray  # where the untouched text has a combining mark that was dropped


class Alphabet:
    """With `fold`, characters that the vocabulary lacks become ones that it has. Without, the tokenizer has its way."""

    def __init__(self, backend: tokenizers.Tokenizer, vocabulary: dict[str, int], unknown: int, fold: bool) -> None:
        self._backend, self._vocabulary, self._unknown, self._fold = backend, vocabulary, unknown, fold
        self._lower = "A" not in vocabulary
        self._counts = np.full(0x110000, _UNSEEN, np.int8)  # symbols for each code point
        self._firsts = np.zeros(0x110000, np.int32)  # its first column of `_table`
        self._table = (np.zeros(0, np.uint32), np.zeros(0, np.uint8), np.zeros(0, np.int32))
        self._lock = threading.Lock()

    def normalise(self, points: np.ndarray) -> Symbols:
        points = points.astype(np.intp)
        counts = self._counts[points]
        if counts.min(initial=0) == _UNSEEN:
            self._learn(np.unique(points[counts == _UNSEEN]))
            counts = self._counts[points]
        firsts = self._firsts[points].astype(np.intp)
        marks = np.flatnonzero(firsts == _MARK)
        if counts.max(initial=0) > 1:
            source, columns = rows_of(counts), ranges(firsts, counts)
        else:
            source = np.flatnonzero(counts.view(bool))
            columns = firsts[source]
        normalised, kinds, ids = (column[columns] for column in self._table)
        return Symbols(source, normalised, kinds, ids, marks)

    def _learn(self, points: np.ndarray) -> None:
        with self._lock:
            points = points[self._counts[points] == _UNSEEN]
            characters = [chr(point) for point in points.tolist()]
            forms = [(self._folded if self._fold else self._exact)(character) for character in characters]
            counts = np.array([len(form) for form in forms], np.int64)
            marks = (counts == 0) & np.array([unicodedata.category(each)[0] == "M" for each in characters], bool)
            firsts = np.where(marks & self._fold, _MARK, len(self._table[0]) + np.cumsum(counts) - counts)
            rows = [
                (ord(each), kind, self._vocabulary.get(each, self._unknown)) for form in forms for each, kind in form
            ]
            added = np.array(rows, np.int64).reshape(-1, 3).T
            self._table = tuple(
                np.append(old, new.astype(old.dtype)) for old, new in zip(self._table, added, strict=True)
            )
            self._firsts[points] = firsts
            self._counts[points] = counts  # last: readers take no lock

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
