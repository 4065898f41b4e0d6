"""A stack of blocks' forward and backward passes as CUDA graphs: two launches a step in place of about a thousand.

A batch is filled up with dummy sequences to one of a few shapes, and each shape is recorded when it first turns up.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._utils import _unflatten_dense_tensors as unflatten

from ..batches import Layout, upload
from ..ragged import bounds_of

MOST_TOKENS = 8192  # past this the GPU, not the launching, sets the pace, and a recording holds gigabytes


@dataclass
class _Recording:
    inputs: Tensor
    bounds: Tensor
    outputs: Tensor
    output_gradient: Tensor
    input_gradient: Tensor
    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph


class _Ticket:
    """Alive while a forward pass waits for its backward pass; the recordings share memory, so one runs at a time."""


class Graphs:
    def __init__(self, blocks: nn.ModuleList) -> None:
        self.blocks, self.weights = blocks, list[Tensor](blocks.parameters())
        self.gradients = self.weights[0].new_empty(sum(weight.numel() for weight in self.weights))
        self.recordings: dict[tuple[Any, ...], _Recording] = {}
        self.halves: dict[torch.dtype, dict[Tensor, Tensor]] = {}
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.ticket: Any = lambda: None

    def suit(self, layout: Layout) -> bool:
        return layout.tokens <= MOST_TOKENS and self.ticket() is None and all(w.requires_grad for w in self.weights)

    def __call__(self, hidden: Tensor, layout: Layout) -> Tensor:
        step = max(256, _power_of_two(layout.tokens) // 8)
        tokens, longest = -(-layout.tokens // step) * step, max(128, _power_of_two(layout.longest))
        lengths = np.zeros(_power_of_two(len(layout) + step // 128), np.int64)
        lengths[: len(layout)] = layout.lengths
        lengths[len(layout) :] = np.clip(tokens - layout.tokens - 128 * np.arange(len(lengths) - len(layout)), 0, 128)
        precision = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
        key = tokens, longest, len(lengths), hidden.dtype, precision, self.weights[0].data_ptr()
        if key not in self.recordings:
            self.recordings[key] = self._record(hidden, lengths, longest, precision)
        recording = self.recordings[key]
        recording.bounds.copy_(upload(bounds_of(lengths).astype(np.int32), hidden.device))
        result: Any = _Replay.apply(self, recording, hidden, *self.weights)
        return result

    def _half_copies(self, precision: torch.dtype | None) -> dict[Tensor, Tensor]:
        """Room for the linear layers' weights, to cast them all in one launch where autocast takes one for each."""
        if precision and precision not in self.halves:
            linear = [w for each in self.blocks.modules() if isinstance(each, nn.Linear) for w in each.parameters()]
            self.halves[precision] = {weight: torch.empty_like(weight, dtype=precision) for weight in linear}
        return self.halves[precision] if precision else {}

    def _record(self, like: Tensor, lengths: np.ndarray, longest: int, precision: torch.dtype | None) -> _Recording:
        layout = Layout(lengths, like.device)
        layout.longest, bounds = longest, layout.bounds
        inputs = like.new_zeros(layout.tokens, like.shape[1])

        half = self._half_copies(precision)
        places = unflatten(self.gradients, self.weights)

        def forward() -> tuple[Tensor, list[Tensor]]:
            # Aliases of the weights, since the weights' own gradient hooks belong to another stream.
            leaves = {weight: half.get(weight, weight).detach() for weight in self.weights}
            with torch.no_grad():
                _copy([(leaves[weight], weight) for weight in half])
            hidden = first = inputs.detach().requires_grad_()
            with torch.autocast("cuda", precision, enabled=precision is not None, cache_enabled=False):
                for block in self.blocks:
                    aliases = {name: leaves[weight].requires_grad_() for name, weight in block.named_parameters()}
                    hidden = torch.func.functional_call(block, aliases, (hidden, layout))
            return hidden, [first, *leaves.values()]

        def backward(outputs: Tensor, leaves: list[Tensor], gradient: Tensor) -> Tensor:
            with torch.autocast("cuda", enabled=False):
                first, *rest = torch.autograd.grad(outputs, leaves, gradient)
                _copy(list(zip(places, rest, strict=True)))
            return first

        graphs = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            outputs, leaves = forward()  # the libraries set themselves up outside a recording
            gradient = torch.zeros_like(outputs)
            backward(outputs, leaves, gradient)
            graphs[0].capture_begin(self.pool, "thread_local")
            outputs, leaves = forward()
            graphs[0].capture_end()
            graphs[1].capture_begin(self.pool, "thread_local")
            input_gradient = backward(outputs, leaves, gradient)
            graphs[1].capture_end()
        torch.cuda.synchronize()
        return _Recording(inputs, bounds, outputs.detach(), gradient, input_gradient, *graphs)


def _copy(pairs: list[tuple[Tensor, Tensor]]) -> None:
    """(to, from) pairs, in one launch for each source type."""
    for dtype in {source.dtype for _, source in pairs}:
        targets, sources = zip(*(pair for pair in pairs if pair[1].dtype == dtype), strict=True)
        torch._foreach_copy_(list(targets), list(sources))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: Graphs, recording: _Recording, hidden: Tensor, *weights: Tensor) -> Tensor:
        ctx.graphs, ctx.recording, ctx.ticket = graphs, recording, _Ticket()
        graphs.ticket = weakref.ref(ctx.ticket)
        recording.inputs[: len(hidden)] = hidden
        recording.forward.replay()
        return recording.outputs[: len(hidden)].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        graphs, recording, tokens = ctx.graphs, ctx.recording, len(gradients[0])
        del ctx.ticket
        recording.output_gradient[:tokens] = gradients[0]
        recording.output_gradient[tokens:] = 0
        recording.backward.replay()
        # Copies, since autograd may keep them as `.grad` while the next replay writes over the originals.
        weights = unflatten(graphs.gradients.clone(), graphs.weights)
        return None, None, recording.input_gradient[:tokens].clone(), *weights
