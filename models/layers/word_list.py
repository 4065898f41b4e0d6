"""What the layers that know of words share: the user's dictionary, and a list of words with their embeddings."""

from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..batches import Layout
from ..corpus import Corpus
from ..errors import InputError
from ..lexicon import Lexicon, folded, folded_word
from ..ragged import rows_of
from ..segmentation import Segmenter
from ..texts import Texts, is_space, pc, slices
from ..tokens import Tokens
from .base import LayerConfig
from .vectors import read_entries, read_vector

_MOST_LEARNT = 200_000


class SegmentingConfig(LayerConfig):
    dictionary: tuple[str, ...] = ()  # the lines of a jieba user dictionary

    @property
    def segmenter(self) -> Segmenter:
        return Segmenter(self.dictionary)


def places(words: np.ndarray) -> np.ndarray:
    """Given each token's word: 1 where it begins the word, 2 where it ends it, 3 for both and 0 for neither."""
    edge = np.ones(len(words) + 1, np.uint8)
    edge[1:-1] = words[1:] != words[:-1]
    return edge[:-1] + 2 * edge[1:]


def word_of_each(tokens: Tokens, starts: np.ndarray, texts: Texts) -> np.ndarray:
    """[tokens] the word that each token begins in."""
    return rows_of(np.diff(starts, append=len(texts.points)))[tokens.starts]


class WordListConfig(SegmentingConfig):
    size: int = Field(default=64, ge=1)  # of a word's embedding
    min_count: int = Field(default=2, ge=1)  # a word of the training texts that is rarer is not learnt
    word_dropout: float = Field(default=0.2, ge=0, lt=1)  # the share of words that training hides
    vectors: str | None = None  # a word2vec or GloVe text file
    most_vectors: int = Field(default=100_000, ge=0)  # read from its top, besides those of the learnt words
    # Chosen from the data. Case and width are folded.
    words: tuple[str, ...] | None = None
    learnt: int = 0  # the first so many `words` have embeddings of their own
    vector_size: int = 0

    def fitted(self, corpus: Corpus) -> Self:
        if self.words is not None:
            return self
        points, starts = folded(corpus.texts.points), self.segmenter.starts(corpus.texts)
        solid = ~is_space(points[starts])
        counts = pc.value_counts(slices(points, starts[solid], np.append(starts[1:], len(points))[solid]))
        common = counts.filter(pc.greater_equal(counts.field("counts"), self.min_count))
        words = common.sort("descending", by="counts").field("values")[:_MOST_LEARNT].to_pylist()
        learnt = list(dict.fromkeys(words + [folded_word(line.split()[0]) for line in self.dictionary if line.strip()]))
        pretrained, size = [], 0
        if self.vectors:
            for number, word, numbers in read_entries(self.vectors):
                pretrained.append(word)
                size = size or len(read_vector(numbers, 0, self.vectors, number))
                if len(pretrained) >= self.most_vectors:
                    break
            if not size:
                raise InputError(f"{self.vectors}: holds no vector; give a word2vec or GloVe text file")
        words = tuple(dict.fromkeys(learnt + pretrained[: self.most_vectors]))
        return self.model_copy(update={"words": words, "learnt": len(learnt), "vector_size": size})


class WordList(nn.Module):
    """Embeds words by their number: 1 + their place in the list, or 0 for no word of it.

    Pretrained vectors stay fixed, so that the words which training never saw remain comparable with those it did.
    """

    vectors: Tensor

    def __init__(self, config: WordListConfig) -> None:
        super().__init__()
        self.config, words = config, config.words or ()
        self.lexicon = Lexicon(Texts.of(words))
        self.table = nn.Embedding(1 + config.learnt, config.size)
        nn.init.normal_(self.table.weight, std=0.02)
        if config.vector_size:
            self.register_buffer("vectors", torch.zeros(1 + len(words), config.vector_size))
            self.project = nn.Linear(config.vector_size, config.size, bias=False)

    def read_vectors(self) -> None:
        path, size = self.config.vectors, self.config.vector_size
        if not path or not size:
            return
        missing = {word: row for row, word in enumerate(self.config.words or (), 1)}
        for number, word, numbers in read_entries(path):
            if row := missing.pop(word, 0):
                vector = torch.from_numpy(read_vector(numbers, size, path, number))
                self.vectors[row] = 0.02 * size**0.5 * nn.functional.normalize(vector, dim=0)
            if not missing:
                break

    def forward(self, words: Tensor) -> Tensor:
        """[...] numbers to [..., size]."""
        learnt = self.table(words * (words <= self.config.learnt))
        return learnt + self.project(self.vectors[words].to(learnt.dtype)) if self.config.vector_size else learnt

    def thinned(self, words: Tensor) -> Tensor:
        """In training, some words become unknown ones, as many will be in new texts."""
        if not self.training:
            return words
        return words * (torch.rand(words.shape, device=words.device) >= self.config.word_dropout)

    def within(self, matches: Tensor, layout: Layout) -> Tensor:
        """A batch's `matches`, thinned, without the words that run past the end of their window."""
        reach = torch.arange(1, matches.shape[1] + 1, device=matches.device)
        return self.thinned(matches) * (reach <= layout.remaining[:, None])

    def matches(self, texts: Texts, tokens: Tokens, longest: int) -> np.ndarray:
        """[tokens, longest - 1] the number of the word of 2, 3, ... tokens that begins at each token."""
        reach = np.minimum(np.arange(len(tokens.ids)) + longest, np.repeat(tokens.bounds[1:], np.diff(tokens.bounds)))
        found = self.lexicon.matches(folded(texts.points), tokens.starts, tokens.ends[reach - 1])
        first = np.searchsorted(tokens.starts, found.starts)
        last = np.searchsorted(tokens.ends, found.ends)
        whole = (tokens.ends[last] == found.ends) & (last > first) & (last - first < longest)
        words = np.zeros((len(tokens.ids), longest - 1), np.int32)
        words[first[whole], (last - first - 1)[whole]] = found.words[whole] + 1
        return words
