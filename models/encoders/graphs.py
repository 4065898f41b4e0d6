"""`backprop`'s passes as CUDA graphs under autograd: one launch each way.

A batch is filled up with dummy sequences to one of a few shapes, and each shape is recorded when it first turns up.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..batches import Layout, upload
from ..ragged import bounds_of
from .backprop import Pass, Stack
from .bert import Block

Launch = Callable[[], None]

_DUMMY = 64  # tokens in a dummy sequence, at most
_HEADROOM = 1.25


class _Recording(NamedTuple):
    run: Pass
    forward: Launch
    backward: Launch


class _Ticket:
    """Alive while a forward pass waits for its backward pass."""


class _Slot:
    """Recordings that share their memory, so that one runs at a time."""

    def __init__(self, stack: Stack, tokens: int) -> None:
        self.stack, self.tokens, self.room, self.record = stack, tokens, stack.room(tokens), recorder()
        self.recordings: dict[tuple[int, int, int], _Recording] = {}
        self.ticket: Callable[[], _Ticket | None] = lambda: None

    def recording(self, bounds: np.ndarray, longest: int) -> _Recording:
        shape = int(bounds[-1]), len(bounds) - 1, longest
        if shape not in self.recordings:
            run = Pass(self.stack, self.room, *shape)
            self.recordings[shape] = _Recording(run, self.record(run.forward), self.record(run.backward))
        run = self.recordings[shape].run
        run.bounds.copy_(upload(bounds.astype(np.int32), run.bounds.device))
        return self.recordings[shape]


class Graphs:
    """The blocks' gradients bypass autograd, so no hook sees them. Their weights must stay where they are."""

    def __init__(self, blocks: Sequence[Block], dtype: torch.dtype) -> None:
        self.stack, self.slots = Stack(blocks, dtype), list[_Slot]()

    def __call__(self, hidden: Tensor, layout: Layout) -> Tensor:
        step = max(2 * _DUMMY, _power_of_two(layout.tokens) // 16)
        dummies = _power_of_two(len(layout) + step // _DUMMY) - len(layout)
        filling = np.clip(-layout.tokens % step - _DUMMY * np.arange(dummies), 0, _DUMMY)
        bounds = bounds_of(np.concatenate([layout.lengths, filling]))
        slot = self._free_slot(int(bounds[-1]))
        result: Any = _Replay.apply(slot, slot.recording(bounds, max(_DUMMY, _power_of_two(layout.longest))), hidden)
        return result

    def _free_slot(self, tokens: int) -> _Slot:
        """A step may call the encoder several times before its backward pass, and each call needs a slot."""
        index = next((index for index, slot in enumerate(self.slots) if not slot.ticket()), len(self.slots))
        if index == len(self.slots) or self.slots[index].tokens < tokens:
            del self.slots[index : index + 1]
            torch.cuda.empty_cache()
            self.slots.insert(index, _Slot(self.stack, int(_HEADROOM * tokens)))
        return self.slots[index]


def recorder() -> Callable[[Launch], Launch]:
    """Turns functions into graphs that share a pool of memory."""
    pool, side = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def record(function: Launch) -> Launch:
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side), torch.autocast("cuda", enabled=False):
            function()  # the libraries can't set themselves up inside a recording
            graph.capture_begin(pool, "thread_local")
            function()
            graph.capture_end()
        main.wait_stream(side)
        return graph.replay

    return record


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _through(replay: Launch, stream: Tensor, values: Tensor) -> Tensor:
    stream[: len(values)] = values
    stream[len(values) :].zero_()
    replay()
    return stream[: len(values)].clone()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, slot: _Slot, recording: _Recording, hidden: Tensor) -> Tensor:
        ctx.recording, ctx.ticket = recording, _Ticket()
        slot.ticket = weakref.ref(ctx.ticket)
        recording.run.seeds.random_()
        return _through(recording.forward, recording.run.stream, hidden)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        recording = ctx.recording
        del ctx.ticket, ctx.recording
        result = _through(recording.backward, recording.run.stream, gradients[0])
        recording.run.stack.deliver()
        return None, None, result
