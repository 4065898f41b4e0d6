"""W2NER's convolutional grid of token pairs, on a band that reaches both ways.

Cell [token, column] pairs a token with the one `column - (width - 1)` places after it. Cells outside the token's own
sequence are zero before every convolution, so nothing depends on the rest of the batch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..ragged import groups
from .band import Band, aligned, at_ends, rows_at_once

DILATIONS = (1, 2, 3)
_BUCKETS, _EMBEDDING = 20, 20


class Grid(nn.Module):
    buckets: Tensor

    def __init__(self, size: int, channels: int, outputs: int, width: int, relative: bool, dropout: float) -> None:
        super().__init__()
        self.outputs, self.dropout = outputs, nn.Dropout(dropout)
        self.condition = nn.Linear(size, 2 * size)  # the layer norm's gain and bias, from the row's token
        nn.init.zeros_(self.condition.weight)
        nn.init.zeros_(self.condition.bias)
        self.reduce = nn.Linear(size, channels)
        self.regions = nn.Parameter(torch.randn(2, _EMBEDDING))  # the lower triangle, the upper
        self.distances = nn.Parameter(torch.randn(_BUCKETS, _EMBEDDING)) if relative else None
        self.reduce_places = nn.Linear(_EMBEDDING * (1 + relative), channels, bias=False)
        self.kernels = nn.Parameter(torch.randn(len(DILATIONS), channels, 3, 3) / 3)
        self.biases = nn.Parameter(torch.zeros(len(DILATIONS), channels))
        self.mix, self.classify = nn.Linear(len(DILATIONS) * channels, 128), nn.Linear(128, aligned(outputs))
        distances = range(1 - width, width)
        buckets = [min(abs(each).bit_length(), 9) + _BUCKETS // 2 * (each < 0) for each in distances]
        self.register_buffer("buckets", torch.tensor(buckets), persistent=False)

    def forward(self, states: Tensor, band: Band) -> Tensor:
        """[tokens, 2 * width - 1, outputs]"""
        layout, behind = band.layout, band.width - 1
        distances = torch.arange(-behind, band.width, device=states.device)
        valid = (distances >= -layout.position[:, None]) & (distances <= layout.remaining[:, None])
        gain, bias = self.condition(states).chunk(2, 1)
        gain, bias = self.dropout(gain + 1), self.dropout(bias)
        normal = functional.layer_norm(states, states.shape[1:]).to(gain.dtype)
        normal = functional.pad(normal, (0, 0, behind, behind))
        places, logits = self._places(distances), []
        for group in groups(layout.lengths, rows_at_once(band.tokens, len(distances) * gain.shape[1], gain)):
            rows = slice(int(layout.offsets[group.start]), int(layout.offsets[group.stop]))
            tokens = rows.stop - rows.start
            # The reduction is linear, so the norm's bias and the concatenated embeddings take it apart from the pairs.
            pairs = gain[rows, None] * at_ends(normal[rows.start :], tokens, len(distances))
            cells = self.reduce(pairs) + (self.reduce(bias[rows])[:, None] + places)
            # Empty rows part the sequences, as many as a convolution reaches over.
            spaced = torch.arange(tokens, device=states.device) + (layout.sequence[rows] - group.start) * DILATIONS[-1]
            height = tokens + (group.stop - group.start - 1) * DILATIONS[-1]
            cells = self.convolve(functional.gelu(cells), valid[rows], spaced, height)
            logits.append(self.classify(functional.gelu(self.mix(self.dropout(cells)))))
        return torch.cat(logits)[..., : self.outputs]

    def _places(self, distances: Tensor) -> Tensor:
        """[columns, channels]"""
        embeddings, unused = self.regions[(distances > 0).long()], (len(self.buckets) - len(distances)) // 2
        if self.distances is not None:
            embeddings = torch.cat([embeddings, self.distances[self.buckets[unused : unused + len(distances)]]], 1)
        return self.reduce_places(embeddings)

    def convolve(self, cells: Tensor, valid: Tensor, spaced: Tensor, height: int) -> Tensor:
        """[tokens, columns, channels] to the concatenated outputs of the depthwise convolutions, one after another."""
        _, columns, channels = cells.shape
        mask = valid.new_zeros(height, columns).index_copy_(0, spaced, valid)
        image = cells.new_zeros(height, columns, channels).index_copy_(0, spaced, cells).permute(2, 0, 1).contiguous()
        # A step down the square grid is a step down and to the left in the band, which shears a 3 × 3 kernel to 3 × 5.
        sheared = torch.stack([functional.pad(self.kernels[:, :, row], (2 - row, row)) for row in range(3)], 2)
        images = []
        for kernel, bias, step in zip(sheared[:, :, None], self.biases, DILATIONS, strict=True):
            image = functional.conv2d(image * mask, kernel, bias, 1, (step, 2 * step), step, channels)
            images.append(image := functional.gelu(image))
        return torch.cat(images).permute(1, 2, 0).contiguous().index_select(0, spaced)
