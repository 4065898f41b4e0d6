"""Each token's word, its place in that word and the word's part of speech, added to the encoder's input."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from ..lexicon import folded
from ..parts import Slot
from ..texts import Texts
from ..tokens import Tokens
from .base import Layer
from .word_list import WordList, WordListConfig, places, word_of_each

# jieba's parts of speech. Rarer ones share the number 0.
_TAGS = "a ad an b c d e eng f i j k l m mq n ng nr nrfg nrt ns nt nz o p q r s t u uj ul v vd vn x y z zg"


class Config(WordListConfig):
    kind: str = "words"
    tags: bool = True  # parts of speech, which make rjieba three times slower

    def build(self, slot: Slot) -> Layer:
        return Words(self, slot)


class Words(Layer):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(slot.width)
        self.config, self.words = config, WordList(config)
        self.numbers = defaultdict(int, {tag: number for number, tag in enumerate(_TAGS.split(), 1)})
        self.roles = nn.Embedding(4 * (1 + len(self.numbers)), config.size)  # by part of speech and place in the word
        nn.init.normal_(self.roles.weight, std=0.02)
        self.fuse = nn.Linear(2 * config.size, slot.embedding_width, bias=False)

    def initialise(self) -> None:
        self.words.read_vectors()

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        if self.config.tags:
            starts, tags = self.config.segmenter.tagged(texts, self.numbers.__getitem__)
        else:
            starts = self.config.segmenter.starts(texts)
            tags = np.zeros_like(starts)
        numbers = 1 + self.words.lexicon.find(folded(texts.points), starts, np.append(starts, len(texts.points))[1:])
        word = word_of_each(tokens, starts, texts)
        return {"word": numbers[word], "role": 4 * tags[word] + places(word)}

    def embed(self, features: dict[str, Tensor]) -> Tensor:
        return self.fuse(torch.cat([self.words(self.words.thinned(features["word"])), self.roles(features["role"])], 1))
