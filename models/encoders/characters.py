"""An encoder without pretraining: embeddings of each token and its bigrams. Context comes from later layers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
import tokenizers
import torch
from pydantic import Field
from torch import Tensor, nn

from ..batches import Batch
from ..corpus import Corpus
from ..documents import Document
from ..tokens import Tokenizer
from .base import Encoder, EncoderConfig, add_extra

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")  # without a [MASK], training hides tokens as [UNK], and so learns that
_MOST_WORDS, _MOST_BIGRAMS = 30_000, 100_000
_BIGRAM_WIDTH = 32
_SCALE = 0.05  # of new embeddings: about BERT's, so that the same features suit both


class Config(EncoderConfig):
    kind: str = "characters"
    width: int = Field(default=128, ge=1)
    cased: bool = False
    dropout: float = Field(default=0.4, ge=0, lt=1)
    bigram_dropout: float = Field(default=0.3, ge=0, lt=1)  # the share of bigrams that training takes for unknown
    # Chosen from the data.
    vocabulary: int = 0
    bigrams: tuple[int, ...] | None = None  # first id * vocabulary + second id, ascending

    def prepared(self, documents: Sequence[Document]) -> tuple[EncoderConfig, Tokenizer]:
        tokenizer = Tokenizer(_definition("\n".join(document.text for document in documents), self.cased))
        return self.model_copy(update={"vocabulary": tokenizer.size}), tokenizer

    def fitted(self, corpus: Corpus) -> Self:
        if self.bigrams is not None:
            return self
        ids = corpus.tokens.ids.astype(np.int64)
        within = ~np.isin(np.arange(1, len(ids)), corpus.tokens.bounds)
        keys, counts = np.unique((ids[:-1] * self.vocabulary + ids[1:])[within], return_counts=True)
        common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), _MOST_BIGRAMS)]
        return self.model_copy(update={"bigrams": tuple(np.sort(keys[common]).tolist())})

    def build(self) -> Encoder:
        return Characters(self)


def _definition(text: str, cased: bool) -> str:
    """A WordPiece tokenizer of the text's characters and its repeated words of letters. Others are spelt out."""
    text = unicodedata.normalize("NFKC", text)
    text = text + "A" if cased else text.lower()  # a vocabulary with an "A" is not folded to lower case
    characters = sorted(each for each in {*text, "a"} if each.isprintable() and not each.isspace())
    letters = [each for each in characters if each.islower() or each.isupper()]
    joining = [f"##{each}" for each in characters if each.isdecimal() or each in letters]
    words = Counter(re.findall(f"[{''.join(letters)}]{{2,100}}", text)).most_common(_MOST_WORDS)
    pieces = [*_SPECIAL, *characters, *joining, *(word for word, count in words if count > 1)]
    numbers = {piece: number for number, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(numbers, unk_token="[UNK]"))
    backend.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=not cased, strip_accents=False)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend.post_processor = tokenizers.processors.BertProcessing(*((key, numbers[key]) for key in ("[SEP]", "[CLS]")))
    backend.add_special_tokens(list(_SPECIAL))
    return backend.to_str()


class Characters(Encoder):
    known: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.longest = config, 512
        self.width = self.embedding_width = config.width
        self.register_buffer("known", torch.tensor([-1, *(config.bigrams or ())]), persistent=False)
        self.words = nn.Embedding(config.vocabulary, config.width)
        self.bigrams = nn.Embedding(len(self.known), _BIGRAM_WIDTH)  # row 0 stands for any other
        for table in (self.words, self.bigrams):
            nn.init.normal_(table.weight, std=_SCALE)
        self.join = nn.Linear(2 * _BIGRAM_WIDTH, config.width, bias=False)
        self.norm, self.dropout = nn.LayerNorm(config.width), nn.Dropout(config.dropout)

    def forward(self, batch: Batch, extra: Tensor | None) -> Tensor:
        ids = batch.ids.long()
        keys = ids * self.config.vocabulary + ids.roll(-1)  # none with a special token is known
        rows = torch.searchsorted(self.known, keys, right=True) - 1
        rows = rows * (self.known[rows] == keys)
        if self.training:
            rows = rows * (torch.rand(len(rows), device=rows.device) >= self.config.bigram_dropout)
        following = self.bigrams(rows)  # [inputs, bigram width]
        embeddings = self.words(ids) + self.join(torch.cat([following.roll(1, 0), following], 1))
        return self.dropout(self.norm(add_extra(embeddings, batch, extra)))
