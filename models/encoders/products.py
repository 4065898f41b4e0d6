"""Stand-ins for a trained linear layer at lower precision. `peaks` holds the largest size of each input channel."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_FP8_MAX = 448.0


def fp8_scale(values: Tensor) -> float:
    """Leaves room for values twice as large; a floating format loses nothing by it."""
    return _FP8_MAX / 2 / max(float(values.abs().max()), 1e-6)


def to_fp8(values: Tensor, scale: float) -> Tensor:
    return (values.float() * scale).clamp(-_FP8_MAX, _FP8_MAX).to(torch.float8_e4m3fn)


class Product(nn.Module):
    """With `gelu`, the activation is part of the product."""

    def __init__(self, linear: nn.Linear, peaks: Tensor, gelu: bool) -> None:
        super().__init__()
        self.gelu, self.bias = gelu, linear.bias.detach().float()
        self.prepare(linear.weight.detach().float(), peaks)

    def prepare(self, weight: Tensor, peaks: Tensor) -> None:
        self.weight = weight

    def activated(self, outputs: Tensor) -> Tensor:
        return torch.ops.aten.gelu_(outputs) if self.gelu else outputs


class Bf16(Product):
    """On a CPU, with the weights already in the order that oneDNN reads them."""

    def prepare(self, weight: Tensor, peaks: Tensor) -> None:
        reorder: Any = torch.ops.mkldnn._reorder_linear_weight
        self.weight, self.bias = reorder(weight.bfloat16(), 1024), self.bias.bfloat16()

    def forward(self, inputs: Tensor) -> Tensor:
        product: Any = torch.ops.mkldnn._linear_pointwise
        return product(inputs.bfloat16(), self.weight, self.bias, "gelu" if self.gelu else "none", [], "none")


class Fp8(Product):
    """FP8's rounding with ordinary arithmetic: the fused path's reference, and its score on any machine."""

    def prepare(self, weight: Tensor, peaks: Tensor) -> None:
        self.scale, own = fp8_scale(peaks), fp8_scale(weight)
        self.weight = to_fp8(weight, own).float() / own

    def forward(self, inputs: Tensor) -> Tensor:
        return self.activated(
            functional.linear(to_fp8(inputs, self.scale).float() / self.scale, self.weight, self.bias)
        )


class Int8(Product):
    """A scale for each token and each output, after moving the channels' imbalance into the weights (SmoothQuant).

    A token's result does not depend on its batch. On a GPU the same integers are multiplied as floats, for scoring.
    """

    def prepare(self, weight: Tensor, peaks: Tensor) -> None:
        self.smoothing = (weight.abs().amax(0).clamp(min=1e-5) / peaks.clamp(min=1e-2)).sqrt()  # [inputs]
        weight = weight / self.smoothing
        self.steps = weight.abs().amax(1).clamp(min=1e-8) / 127  # [outputs]
        self.weight = (weight / self.steps[:, None]).round().to(torch.int8).T

    def forward(self, inputs: Tensor) -> Tensor:
        smoothed = inputs * self.smoothing
        steps = torch.maximum(smoothed.amax(1, keepdim=True), -smoothed.amin(1, keepdim=True)).clamp_(min=1e-8) / 127
        whole = smoothed.mul_(1 / steps).round_()
        with torch.autocast(inputs.device.type, enabled=False):
            sums = whole @ self.weight.float() if inputs.is_cuda else torch._int_mm(whole.to(torch.int8), self.weight)
        return self.activated(sums.float().mul_(steps).mul_(self.steps).add_(self.bias))
