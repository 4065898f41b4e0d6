"""`bert` for inference on a GPU: seven launches a layer, in fp16, bf16 or FP8."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..batches import Batch
from ..kernels.attention import attend
from ..kernels.feedforward import gelu_product
from ..kernels.norm import add_norm, embed_norm
from .base import Encoder
from .bert import PRODUCTS, Bert
from .products import fp8_scale, to_fp8


class _Product:
    """A linear layer. With the calibrated `peaks` of its input it takes that input in FP8, times `scale`."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, peaks: Tensor | None) -> None:
        weight, self.bias = linear.weight.detach(), linear.bias.detach().to(dtype)
        self.scale: float | None = None
        if peaks is None:
            self.weight = weight.to(dtype)
            return
        self.scale, own = fp8_scale(peaks), fp8_scale(weight)
        self.weight, self.unscale = to_fp8(weight, own), 1 / (self.scale * own)
        self.unscales = [torch.tensor(1 / scale, device=weight.device) for scale in (self.scale, own)]

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.scale is None:
            return torch.addmm(self.bias, inputs, self.weight.T)
        product: Any = torch._scaled_mm
        return product(inputs, self.weight.T, *self.unscales, self.bias, out_dtype=self.bias.dtype, use_fast_accum=True)

    def add_norm(
        self, inputs: Tensor, residual: Tensor, norm: nn.LayerNorm, scale: float | None
    ) -> tuple[Tensor, Tensor]:
        """`norm` of the product plus `residual`, which a half-precision product can add for free."""
        if self.scale is None:
            return add_norm(residual.addmm_(inputs, self.weight.T), self.bias, norm, scale)
        return add_norm(self(inputs), residual, norm, scale)

    def gelu(self, inputs: Tensor, scale: float | None) -> Tensor:
        if scale is None:
            return torch._addmm_activation(self.bias, inputs, self.weight.T, use_gelu=True)
        return gelu_product(inputs, self.weight, self.bias, self.unscale, scale)


class Fused(Encoder):
    def __init__(self, plain: Bert, dtype: torch.dtype, fp8: bool) -> None:
        super().__init__()
        self.width, self.embedding_width, self.longest = plain.width, plain.embedding_width, plain.longest
        self.config, self.words = plain.config, plain.words.weight.detach().to(dtype)
        places = plain.segments.weight[:2, None] + plain.positions.weight[plain.config.first_position :]
        self.places = places.detach().flatten(0, 1).to(dtype)  # [segments * longest, width]
        self.norm = copy.deepcopy(plain.norm)
        self.blocks = [
            (
                *(_Product(getattr(block, name), dtype, block.peaks(name) if fp8 else None) for name in PRODUCTS),
                copy.deepcopy(block.mix_norm),
                copy.deepcopy(block.down_norm),
            )
            for block in plain.stack
        ]

    def forward(self, batch: Batch, extra: Tensor | None) -> Tensor:
        layout, blocks = batch.inputs, list[Any](self.blocks)
        places, extra_rows = layout.position, torch.full_like(layout.position, -1)
        if batch.segments is not None and self.config.segments > 1:
            places = places + batch.segments * self.longest
        if extra is not None:
            extra_rows.index_copy_(0, batch.text, torch.arange(len(extra), device=extra.device))
        added = self.words if extra is None else extra.contiguous()
        lookups = [(self.words, batch.ids), (self.places, places), (added, extra_rows)]
        scales = [block[0].scale for block in blocks] + [None]
        with torch.autocast(layout.device.type, enabled=False):
            hidden, inputs = embed_norm(lookups, self.norm, scales[0])
            for (qkv, mix, up, down, mix_norm, down_norm), scale in zip(blocks, scales[1:], strict=True):
                heads = qkv(inputs).view(len(inputs), 3, self.config.heads, -1)
                mixed = attend(heads, layout.bounds, layout.longest, mix.scale)
                hidden, inputs = mix.add_norm(mixed, hidden, mix_norm, up.scale)
                hidden, inputs = down.add_norm(up.gelu(inputs, down.scale), hidden, down_norm, scale)
        return hidden
