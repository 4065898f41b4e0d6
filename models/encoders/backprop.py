"""`bert`'s blocks for training on a GPU, forward and backward by hand: about eight launches a layer each way.

What the layers have in common is stacked, so that one product gives a weight's gradient in all of them.
"""

from collections.abc import Mapping, Sequence
from math import prod

import torch
from torch import Tensor

from ..kernels import attention, residual
from ..kernels.attention_gradient import attend_back
from ..kernels.casts import widen
from .bert import PRODUCTS, Block

Shapes = Mapping[str, Sequence[int]]


def _size(shapes: Shapes) -> int:
    return sum(map(prod, shapes.values()))


def _carved(flat: Tensor, shapes: Shapes) -> dict[str, Tensor]:
    parts = flat[: _size(shapes)].split([prod(shape) for shape in shapes.values()])
    return {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


class Stack:
    """The blocks' weights and gradients in half precision, each [layers, ...] under its name in a block."""

    def __init__(self, blocks: Sequence[Block], dtype: torch.dtype) -> None:
        shapes = {name: (len(blocks), *weight.shape) for name, weight in blocks[0].named_parameters()}
        self.blocks, self._parameters = blocks, [block.get_parameter(name) for name in shapes for block in blocks]
        self._sums = self._parameters[0].new_empty(_size(shapes))
        self._latest = torch.empty_like(self._sums, dtype=dtype)
        self.weights, self.gradients = _carved(torch.empty_like(self._latest), shapes), _carved(self._latest, shapes)
        self._halves = [layer for stacked in self.weights.values() for layer in stacked]
        self._grads = [layer for stacked in _carved(self._sums, shapes).values() for layer in stacked]

    def refresh(self) -> None:
        torch._foreach_copy_(self._halves, list[Tensor](self._parameters))

    def deliver(self) -> None:
        """Add `gradients` to the parameters' own, which takes autograd a launch for each."""
        widen(self._latest, self._sums, add=self._parameters[0].grad is not None)
        for parameter, gradient in zip(self._parameters, self._grads, strict=True):
            parameter.grad = gradient

    def shapes(self, tokens: int) -> tuple[Shapes, Shapes]:
        """Of what a pass keeps: in half precision, and in fp32."""
        layers, inner, width = self.weights["up.weight"].shape
        sizes = {name: self.weights[f"{name}.weight"].shape[1:] for name in PRODUCTS}
        half = {f"{name}.inputs": (layers + (name == "qkv"), tokens, size[1]) for name, size in sizes.items()}
        half |= {f"{name}.slopes": (layers, tokens, size[0]) for name, size in sizes.items()}
        half |= {"qkv": (layers, tokens, 3 * width), "spare": (tokens * max(width, inner),)}
        half |= {f"{name}.{part}": (layers, tokens, width) for name in ("mix", "down") for part in ("normal", "given")}
        full = {"stream": (tokens, width), "totals": (layers, tokens, self.blocks[0].heads)}
        return half, full | {f"{name}.scales": (layers, tokens) for name in ("mix", "down")}

    def room(self, tokens: int) -> tuple[Tensor, Tensor]:
        """Memory for a pass over up to so many tokens."""
        half, full = self.shapes(tokens)
        return self._latest.new_empty(_size(half)), self._sums.new_empty(_size(full))


class Pass:
    """Both directions work in place on `stream`, [tokens, width]. The sequences in `bounds` must fill it."""

    def __init__(self, stack: Stack, room: tuple[Tensor, Tensor], tokens: int, sequences: int, longest: int) -> None:
        half, full = map(_carved, room, stack.shapes(tokens))
        self.stack, self.longest, self.kept, self.stream = stack, longest, half | full, full["stream"]
        self.bounds = self.stream.new_zeros(sequences + 1, dtype=torch.int32)
        self.seeds = self.bounds.new_zeros(len(stack.blocks), 3)  # of the dropout masks

    @torch.no_grad()
    def forward(self) -> None:
        kept = self.kept
        self.stack.refresh()
        kept["qkv.inputs"][0].copy_(self.stream)
        for layer, block in enumerate(self.stack.blocks):
            heads = self._product("qkv", layer, kept["qkv"][layer]).unflatten(1, (3, block.heads, -1))
            attention.attend(heads, self.bounds, self.longest, None, self._attention(layer))
            self._join("mix", layer, kept["up.inputs"][layer])
            raw = self._product("up", layer, kept["up.slopes"][layer])  # until its gradient takes its place
            torch.ops.aten.gelu.out(raw, out=kept["down.inputs"][layer])
            self._join("down", layer, kept["qkv.inputs"][layer + 1])

    @torch.no_grad()
    def backward(self) -> None:
        kept, gradients = self.kept, self.stack.gradients
        kept["down.given"][-1].zero_()
        for layer, block in reversed(list(enumerate(self.stack.blocks))):
            raw = kept["up.slopes"][layer]
            torch.ops.aten.gelu_backward.grad_input(self._join_back("down", layer), raw, grad_input=raw)
            self._product_back("up", layer, kept["mix.given"][layer])
            mixed, heads = self._join_back("mix", layer), kept["qkv"][layer].unflatten(1, (3, block.heads, -1))
            attend_back(heads, self.bounds, self.longest, self._attention(layer), mixed, kept["qkv.slopes"][layer])
            self._product_back("qkv", layer, kept["down.given"][layer - 1] if layer else mixed)
        self.stream += self._spare(self.stream)
        for name in PRODUCTS:
            slopes = kept[f"{name}.slopes"]
            torch.bmm(slopes.mT, kept[f"{name}.inputs"][: len(slopes)], out=gradients[f"{name}.weight"])
            torch.sum(slopes, 1, out=gradients[f"{name}.bias"])
        for name in ("mix", "down"):
            given = kept[f"{name}.given"]
            torch.sum(given, 1, out=gradients[f"{name}_norm.bias"])
            torch.sum(given.mul_(kept[f"{name}.normal"]), 1, out=gradients[f"{name}_norm.weight"])

    def _spare(self, like: Tensor) -> Tensor:
        return self.kept["spare"][: like.numel()].view(like.shape)

    def _product(self, name: str, layer: int, out: Tensor) -> Tensor:
        weight, bias = (self.stack.weights[f"{name}.{part}"][layer] for part in ("weight", "bias"))
        return torch.addmm(bias, self.kept[f"{name}.inputs"][layer], weight.T, out=out)

    def _product_back(self, name: str, layer: int, out: Tensor) -> Tensor:
        return torch.mm(self.kept[f"{name}.slopes"][layer], self.stack.weights[f"{name}.weight"][layer], out=out)

    def _join(self, name: str, layer: int, out: Tensor) -> None:
        update, norm = self._product(name, layer, self._spare(out)), getattr(self.stack.blocks[layer], f"{name}_norm")
        residual.join(self.stream, update, norm, self._residual(name, layer), out)

    def _join_back(self, name: str, layer: int) -> Tensor:
        """The gradient of the product's input."""
        given, slopes, inputs = (self.kept[f"{name}.{part}"][layer] for part in ("given", "slopes", "inputs"))
        norm = getattr(self.stack.blocks[layer], f"{name}_norm")
        residual.join_back(self.stream, given, norm, self._residual(name, layer), slopes)
        return self._product_back(name, layer, self._spare(inputs))

    def _attention(self, layer: int) -> attention.Trace:
        out, totals = self.kept["mix.inputs"][layer], self.kept["totals"][layer]
        return attention.Trace(out, totals, self.seeds[layer, 2], self.stack.blocks[layer].dropout.p)

    def _residual(self, name: str, layer: int) -> residual.Trace:
        normal, scales = self.kept[f"{name}.normal"][layer], self.kept[f"{name}.scales"][layer]
        return residual.Trace(normal, scales, self.seeds[layer, int(name == "mix")], self.stack.blocks[layer].dropout.p)
