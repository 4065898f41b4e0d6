"""Reading comprehension: the encoder reads the text once with each type's question (Li et al. 2020)."""

from torch import Tensor, nn

from ..parts import Slot
from .base import Encoded, Head
from .pointers import PRIOR, Pointers, PointersConfig


class Config(PointersConfig):
    kind: str = "mrc"
    question_first: bool = False  # before the text

    def build(self, slot: Slot) -> Head:
        return Mrc(self, slot)


class Mrc(Pointers):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot, slot.width)
        self.questions, self.question_first = self.asked, config.question_first
        self.project = nn.Linear(slot.width, 2)
        nn.init.constant_(self.project.bias, PRIOR)

    def read(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        states = self.dropout(encoded.hidden)  # [classes * tokens, width]
        return states, self.project(states).float().T.contiguous()
