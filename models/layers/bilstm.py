"""A bidirectional LSTM over each window."""

import warnings

import torch
from pydantic import Field
from torch import Tensor, nn

from ..batches import Layout
from ..parts import Slot
from .base import Layer, LayerConfig

# cuDNN would like the weights moved into a buffer of its own, which would cut them off from ZeRO's. Copying is cheap.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


class Config(LayerConfig):
    kind: str = "bilstm"
    size: int = Field(default=128, ge=1)  # of each direction
    dropout: float = Field(default=0.2, ge=0, lt=1)

    def build(self, slot: Slot) -> Layer:
        return BiLstm(self, slot)


def mirror(layout: Layout) -> Tensor:
    """[tokens] the index that reverses each sequence."""
    return torch.arange(layout.tokens, device=layout.device) + layout.remaining - layout.position


class BiLstm(Layer):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(2 * config.size)
        self.dropout = nn.Dropout(config.dropout)
        self.ahead, self.back = _Direction(slot.width, config.size), _Direction(slot.width, config.size)

    def forward(self, hidden: Tensor, layout: Layout, features: dict[str, Tensor]) -> Tensor:
        reverse = mirror(layout)
        back = self.back(hidden.index_select(0, reverse), layout).index_select(0, reverse)
        return self.dropout(torch.cat([self.ahead(hidden, layout), back], 1).to(hidden.dtype))


class _Direction(nn.Module):
    """Padding comes after a sequence, so no state sees it. Runs in fp32, as rounding would add up along the steps."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.of_input = nn.Parameter(nn.init.xavier_uniform_(torch.empty(4 * size, width)))
        self.of_state = nn.Parameter(torch.empty(4 * size, size).uniform_(-(size**-0.5), size**-0.5))
        self.bias = nn.Parameter(torch.zeros(4 * size))  # input, forget, cell and output

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            steps = layout.pad(hidden).transpose(0, 1).float().contiguous()  # [longest, sequences, width]
            start, bias = steps.new_zeros(1, len(layout), self.size), self.bias.float()
            weights = [self.of_input.float(), self.of_state.float(), bias, torch.zeros_like(bias)]
            # cuDNN has a backward pass only for its training mode.
            states = torch.lstm(steps, (start, start), weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)[0]
        return layout.unpad(states.transpose(0, 1))
