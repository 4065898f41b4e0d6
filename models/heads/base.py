"""The interface of a head. Heads know nothing of files, windows or tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..batches import Layout
from ..parts import Part, PartConfig, Slot
from ..spans import Spans

Targets = dict[str, Tensor]


@dataclass(frozen=True)
class Encoded:
    """A batch as a head sees it: the texts' own tokens, packed, without special tokens or questions."""

    hidden: Tensor  # [tokens, width]; with questions [questions * tokens, width], question by question
    layout: Layout  # of the tokens
    copies: Layout  # of `hidden`; without questions it is `layout`
    summary: Tensor  # [len(copies), encoder width] the encoder's state at [CLS]
    features: dict[str, Tensor]
    descriptions: tuple[Tensor, Layout] | None = None  # [their tokens, encoder width], for a head that has some


class Head(Part, ABC):
    """Span positions are half-open and count through the batch's packed tokens.

    `forward` and `decode` run under autocast, and in training the weights themselves may be bf16.
    """

    questions: Sequence[np.ndarray] = ()  # token ids; every window is encoded once beside each
    question_first = False  # the encoder reads the question before the window
    descriptions: Sequence[np.ndarray] = ()  # token ids, encoded apart from the texts, and only once at extraction

    @abstractmethod
    def targets(self, gold: Spans, layout: Layout) -> Targets:
        """What `forward` learns from, on `layout.device`. Gold that the head can't represent is left out."""

    @abstractmethod
    def recover(self, targets: Targets, layout: Layout) -> Spans:
        """What `decode` would return if the network predicted these targets perfectly."""

    @abstractmethod
    def forward(self, encoded: Encoded, targets: Targets) -> Tensor:
        """The loss in fp32: the mean over the batch's sequences. It should not wait for the device."""

    @abstractmethod
    def decode(self, encoded: Encoded) -> Spans:
        """The entities, in any order, scored by their probability. Call `batches.wait` before the first read-back."""


class HeadConfig(PartConfig, ABC):
    @abstractmethod
    def build(self, slot: Slot) -> Head: ...
