"""LEAR: the text and the types' descriptions are encoded apart and fused in the head (Yang et al. 2021).

The paper gives each type its own start and end classifier. Here a type's classifier is computed from its description,
so that no parameter belongs to a type.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Layout
from ..parts import Slot
from .band import aligned
from .base import Encoded, Head
from .pointers import PRIOR, Pointers, PointersConfig


class Config(PointersConfig):
    kind: str = "lear"
    size: PositiveInt = 256  # of a token's state under one type

    def build(self, slot: Slot) -> Head:
        return Lear(self, slot)


class Lear(Pointers):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot, config.size)
        self.descriptions = self.asked
        self.text, self.label = nn.Linear(slot.width, config.size), nn.Linear(slot.encoder_width, config.size)
        self.fuse = nn.Linear(config.size, config.size, bias=False)
        self.classifiers = Classifiers(slot.encoder_width, config.size)

    def read(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        assert encoded.descriptions is not None
        described, layout = encoded.descriptions
        tokens, extra = self.text(self.dropout(encoded.hidden)), aligned(layout.longest) - layout.longest
        keys = functional.pad(layout.pad(self.label(described)), (0, 0, 0, extra))  # [classes, longest, size]
        padding = functional.pad(~layout.mask, (0, extra), value=True) * -3e4
        scores = functional.linear(tokens, keys.flatten(0, 1), padding.flatten().to(keys.dtype))
        attention = scores.unflatten(1, padding.shape).softmax(2, dtype=scores.dtype).transpose(0, 1)
        # fuse(token + attention @ keys) is linear, so it is applied to the tokens and the few keys, not to every pair.
        states = torch.baddbmm(self.fuse(tokens), attention, self.fuse(keys)).tanh_()  # [classes, tokens, size]
        return states.flatten(0, 1), self.classifiers(states, described, layout)


class Classifiers(nn.Module):
    """Each type's start and end classifier, from how its mean description differs from the other types'."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.derive, self.bias = nn.Linear(width, 2 * size), nn.Parameter(torch.full((2, 1), PRIOR))

    def forward(self, states: Tensor, described: Tensor, layout: Layout) -> Tensor:
        """[2, classes * tokens] logits in fp32."""
        means = layout.pad(described.float()).sum(1) / layout.bounds.diff()[:, None]  # [classes, width]
        # Adam moves all of a row's weights at once. At this scale a classifier learns about as fast as a free one.
        identities = functional.layer_norm(means - means.mean(0), means.shape[1:]) * (4 / means.shape[1])
        weights = self.derive(identities).unflatten(1, (2, -1))  # [classes, 2, size]
        return torch.bmm(states, weights.transpose(1, 2)).flatten(0, 1).T.float().contiguous() + self.bias
