"""Text files of word2vec or GloVe vectors, which may be too large to read whole."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..lexicon import folded_word


def read_entries(path: str) -> Iterator[tuple[int, str, str]]:
    """Each vector's line number, word and numbers. word2vec's first line, which gives the counts, is passed over."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", newline="\n") as lines:
            for number, line in enumerate(lines, 1):
                word, _, numbers = line.rstrip().replace("\t", " ").partition(" ")
                if word and not (number == 1 and word.isdecimal() and numbers.isdecimal()):
                    yield number, folded_word(word), numbers
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a local file that every training worker can read") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; unpack it, or save it as UTF-8 text") from None


def read_vector(numbers: str, size: int, path: str, line: int) -> np.ndarray:
    """Of any length where `size` is 0."""
    try:
        vector = np.array(numbers.split(), np.float32)
    except ValueError:
        vector = np.zeros(0, np.float32)
    if not len(vector) or len(vector) != (size or len(vector)) or not np.isfinite(vector).all():
        raise InputError(f"{path}, line {line}: not a word and {size or 'its'} numbers; mend or remove the line")
    return vector
