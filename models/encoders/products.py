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

    A token's result does not depend on its batch. Without VNNI, where oneDNN's sums could saturate, and on a GPU,
    the same integers are multiplied as floats.
    """

    def prepare(self, weight: Tensor, peaks: Tensor) -> None:
        self.smoothing = (weight.abs().amax(0).clamp(min=1e-5) / peaks.clamp(min=1e-2)).sqrt()  # [inputs]
        weight = weight / self.smoothing
        self.steps = weight.abs().amax(1).clamp(min=1e-8) / 127  # [outputs]
        self.weight = (weight / self.steps[:, None]).round().to(torch.int8)
        self.native = weight.is_cpu and torch.cpu._is_vnni_supported()
        if self.native:
            pack: Any = torch.ops.onednn.qlinear_prepack
            self.weight, self.zeros = (
                pack(self.weight, [1024, weight.shape[1]]),
                self.steps.new_zeros(len(weight)).long(),
            )

    def forward(self, inputs: Tensor) -> Tensor:
        smoothed = inputs.float() * self.smoothing
        steps = torch.maximum(smoothed.amax(1, keepdim=True), -smoothed.amin(1, keepdim=True)).clamp_(min=1e-8) / 127
        with torch.autocast(inputs.device.type, enabled=False):
            sums = self._multiply(smoothed.mul_(1 / steps).round_())
        return self.activated(sums.mul_(steps).add_(self.bias))

    def _multiply(self, whole: Tensor) -> Tensor:
        if not self.native:
            return functional.linear(whole, self.weight.float()).mul_(self.steps)
        # oneDNN is fast only on unsigned inputs, and torch only at casting to signed ones.
        unsigned = whole.to(torch.int8).view(torch.uint8).bitwise_xor_(128)
        product: Any = torch.ops.onednn.qlinear_pointwise
        return product(
            unsigned, 1.0, 128, self.weight, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
