"""Word segmentation by rjieba, over whole columns."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter

import numpy as np
import rjieba

from .documents import WORD, Document, Entity
from .ragged import bounds_of, groups, row_at
from .texts import Texts, is_space

# rjieba frees the interpreter lock while it cuts, and holds it while it lists the words: under 1 ms for this many.
_PIECE_CHARS = 16_000
_APART = "\0"  # always a word by itself, so one text can't change how the next is cut


class Segmenter:
    """`dictionary` holds lines of a jieba user dictionary: a word, then optionally its frequency and part of speech."""

    def __init__(self, dictionary: Sequence[str] = ()) -> None:
        self.dictionary = tuple(dictionary)

    def starts(self, texts: Texts) -> np.ndarray:
        """Where each word starts in `texts.points`. It ends where the next starts; white space makes words too."""
        cut = _jieba(self.dictionary).cut
        return _starts(texts, [_lengths(cut(piece)) for piece in _pieces(texts)])[0]

    def tagged(self, texts: Texts, number: Callable[[str], int]) -> tuple[np.ndarray, np.ndarray]:
        """`starts`, and the `number` of each word's part of speech."""
        tag, lengths, numbers = _jieba(self.dictionary).tag, [], [np.zeros(0, np.int64)]
        for pairs in map(tag, _pieces(texts)):
            lengths.append(_lengths(list(map(itemgetter(0), pairs))))
            numbers.append(np.fromiter(map(number, map(itemgetter(1), pairs)), np.int64, len(pairs)))
        starts, real = _starts(texts, lengths)
        return starts, np.concatenate(numbers)[real]


def segmented(documents: Sequence[Document], dictionary: Sequence[str] = ()) -> list[Document]:
    """The same texts, labelled with their words as entities of the type `WORD`. White space is no word."""
    texts = Texts.of([document.text for document in documents])
    starts = Segmenter(dictionary).starts(texts)
    spans = np.stack([starts, np.append(starts, len(texts.points))[1:]], axis=1)[~is_space(texts.points[starts])]
    bounds = np.searchsorted(spans[:, 0], texts.bounds).tolist()
    local = (spans - texts.bounds[row_at(texts.bounds, spans[:, :1])]).tolist()
    words = [Entity(WORD, ((start, end),)) for start, end in local]
    return [
        Document(document.id, document.text, tuple(words[low:high]))
        for document, low, high in zip(documents, bounds, bounds[1:], strict=False)
    ]


@lru_cache(maxsize=4)
def _jieba(dictionary: tuple[str, ...]) -> rjieba.Jieba:
    if not dictionary:
        return rjieba._DEFAULT_JIEBA
    jieba = rjieba.Jieba()
    for word, *rest in filter(None, map(str.split, dictionary)):
        frequency = next((min(int(each), 1 << 40) for each in rest if each.isdecimal()), None)
        jieba.add_word(word, frequency, next((each for each in rest if not each.isdecimal()), "nz"))
    return jieba


def _pieces(texts: Texts) -> Iterator[str]:
    """Groups of whole texts, each text followed by `_APART`."""
    points = np.insert(texts.points, texts.bounds[1:], ord(_APART))
    bounds = texts.bounds + np.arange(len(texts.bounds))
    for rows in groups(np.diff(bounds), _PIECE_CHARS):
        yield str(points[bounds[rows.start] : bounds[rows.stop]].data, "utf-32-le")


def _lengths(words: list[str]) -> np.ndarray:
    return np.fromiter(map(len, words), np.int64, len(words))


def _starts(texts: Texts, lengths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Word starts from the words' lengths in `_pieces`, and the mask of the words that are no separator."""
    joined = np.concatenate([np.zeros(0, np.int64), *lengths])
    real = np.ones(len(joined), bool)
    real[np.searchsorted(bounds_of(joined), texts.bounds[1:] + np.arange(len(texts)))] = False
    return bounds_of(joined[real])[:-1], real
