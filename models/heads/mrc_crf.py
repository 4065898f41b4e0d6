"""Reading comprehension with one BIO chain that answers every type's question."""

import numpy as np
import torch
from torch import Tensor, nn

from ..batches import Layout, upload
from ..parts import Slot
from ..spans import Spans
from .asking import Asking, QuestionsConfig
from .base import Encoded, Head, Targets
from .crf import Chains
from .decoder import Found
from .tagging import OUT, Scheme


class Config(QuestionsConfig):
    kind: str = "mrc_crf"
    question_first: bool = False  # before the text

    def build(self, slot: Slot) -> Head:
        return MrcCrf(self, slot)


class MrcCrf(Asking):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot)
        self.questions, self.question_first = self.asked, config.question_first
        self.chains = Chains(Scheme([[0]]))
        self.dropout, self.project = nn.Dropout(config.dropout), nn.Linear(slot.width, self.chains.outputs)
        with torch.no_grad():
            self.project.bias[OUT] = 4.0  # few tokens answer any one question

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        spans = self.decoder.gaps.encode(gold)
        spans = spans.shifted(spans.types * layout.tokens)
        answers = Spans.contiguous(np.zeros_like(spans.types), spans.starts, spans.ends, spans.scores)
        return self.chains.targets(answers, self._copies(layout))

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        return self._typed(self.chains.recover(targets, self._copies(layout)), layout)

    def forward(self, encoded: Encoded, targets: Targets) -> Tensor:
        return self.chains(self.project(self.dropout(encoded.hidden)), targets, encoded.copies) / len(encoded.layout)

    def decode(self, encoded: Encoded) -> Spans:
        return self._typed(self.chains.decode(self.project(encoded.hidden), encoded.copies), encoded.layout)

    def _copies(self, layout: Layout) -> Layout:
        return Layout(np.tile(layout.lengths, len(self.questions)), layout.device)

    def _typed(self, answers: Spans, layout: Layout) -> Spans:
        """An answer's place says which question it answers."""
        table = np.stack([*np.divmod(answers.starts, layout.tokens), answers.ends - answers.starts - 1])
        classes, starts, offsets = upload(table, layout.device)
        return self.entities(Found(classes, starts, offsets, upload(answers.scores, layout.device)))
