"""One label for each token, grouped into entities as the Transformers pipeline's `first` strategy groups them.

An `I-` label after `O`, or after another type, opens an entity. BIOES, BMES and BILOU labels are read as the BIO
labels that they stand for, and a label with no prefix as `I-`. An entity's score is the mean of its words'.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Layout, upload, wait
from ..corpus import Corpus
from ..parts import Slot
from ..spans import Spans
from ..texts import Texts
from ..tokens import Tokens
from .base import Encoded, Head, HeadConfig, Targets
from .tagging import Scheme


class Config(HeadConfig):
    kind: str = "softmax"
    labels: tuple[str, ...] = ()
    by_word: bool = False  # a word takes the label of its first piece
    dropout: float = 0.1

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_parse(label)[1] for label in self.labels if label != "O"))

    def fitted(self, corpus: Corpus) -> Self:
        return self.model_copy(update={"labels": ("O", *(f"{role}-{name}" for name in corpus.types for role in "BI"))})

    def build(self, slot: Slot) -> Head:
        return Softmax(self, slot)


def _parse(label: str) -> tuple[str, str]:
    return (label[0], label[2:]) if label[1:2] == "-" and label[0] in "BIESMLU" else ("I", label)


class Softmax(Head):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__()
        self.by_word, self.dropout = config.by_word, nn.Dropout(config.dropout)
        self.project = nn.Linear(slot.width, len(config.labels))
        nn.init.zeros_(self.project.bias)
        parsed = [_parse(label) for label in config.labels]
        self._types = np.array([-1 if label == "O" else slot.types.index(_parse(label)[1]) for label in config.labels])
        self._opens = np.array([role in "BSU" for role, _ in parsed])
        self._closes = np.array([role in "ELSU" for role, _ in parsed])
        self._scheme = Scheme([range(len(slot.types))])  # numbers its tags as `fitted` numbers the labels

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        return {"continues": tokens.continues} if self.by_word else {}

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        return {"labels": upload(self._scheme.write(gold, layout.tokens)[0], layout.device)}

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        labels = targets["labels"].cpu().numpy()
        return self._group(labels, np.ones(len(labels), np.float32), np.zeros(len(labels), bool), layout)

    def forward(self, encoded: Encoded, targets: Targets) -> Tensor:
        logits = self.project(self.dropout(encoded.hidden)).float()  # [tokens, labels]
        return functional.cross_entropy(logits, targets["labels"], reduction="sum") / len(encoded.layout)

    def decode(self, encoded: Encoded) -> Spans:
        scores, labels = self.project(encoded.hidden).float().softmax(1).max(1)
        continues = encoded.features["continues"] if self.by_word else torch.zeros(len(labels), dtype=torch.bool)
        wait(labels.device)
        return self._group(labels.cpu().numpy(), scores.cpu().numpy(), continues.cpu().numpy(), encoded.layout)

    def _group(self, labels: np.ndarray, scores: np.ndarray, continues: np.ndarray, layout: Layout) -> Spans:
        begins = np.zeros(layout.tokens, bool)
        begins[layout.offsets[:-1]] = True
        words = np.flatnonzero(begins | ~continues)
        labels = labels[words]
        types = self._types[labels]
        opens = begins[words] | self._opens[labels]
        opens[1:] |= (types[1:] != types[:-1]) | self._closes[labels[:-1]]
        firsts = np.flatnonzero(opens)
        means = np.add.reduceat(scores[words], firsts) / np.diff(firsts, append=len(words))
        starts = words[firsts]
        groups = Spans.contiguous(types[firsts], starts, np.append(starts[1:], layout.tokens), means.astype(np.float32))
        return groups[groups.types >= 0]
