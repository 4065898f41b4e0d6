"""Windows packed end to end, without padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .ragged import bounds_of, ranges
from .tokens import Tokenizer


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The array on the device, without waiting for the device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def wait(device: torch.device) -> None:
    """Sleep until this thread's work on the device is done. Reading a tensor would spin a core meanwhile."""
    if device.type == "cuda":
        event = torch.cuda.Event(blocking=True)
        event.record()
        event.synchronize()


class Layout:
    """Where the sequences of a packed `[tokens, ...]` tensor lie. None is empty. Tensors are made when first used."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths, self.device = lengths, device  # [sequences], on the host
        self.offsets = bounds_of(lengths)  # [sequences + 1], on the host
        self.tokens, self.longest = int(self.offsets[-1]), int(lengths.max())

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def bounds(self) -> Tensor:
        """`offsets` on the device, as int32."""
        return upload(self.offsets.astype(np.int32), self.device)

    @cached_property
    def sequence(self) -> Tensor:
        """[tokens] the sequence of each token."""
        return torch.searchsorted(self.bounds[1:], self._numbers, right=True)

    @cached_property
    def position(self) -> Tensor:
        """[tokens] each token's place in its sequence."""
        return (self._numbers - self.bounds.index_select(0, self.sequence)).long()

    @cached_property
    def remaining(self) -> Tensor:
        """[tokens] how many tokens follow each in its sequence."""
        return ((self.bounds[1:] - 1).index_select(0, self.sequence) - self._numbers).long()

    @cached_property
    def mask(self) -> Tensor:
        """[sequences, longest] true at real tokens."""
        return upload(np.arange(self.longest) < self.lengths[:, None], self.device)

    @cached_property
    def _slots(self) -> Tensor:
        return self.sequence * self.longest + self.position

    @cached_property
    def _numbers(self) -> Tensor:
        return torch.arange(self.tokens, dtype=torch.int32, device=self.device)

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, ...] to [sequences, longest, ...], filled with zeros."""
        if self.tokens < len(self) * self.longest:
            packed = packed.new_zeros(len(self) * self.longest, *packed.shape[1:]).index_copy_(0, self._slots, packed)
        return packed.unflatten(0, (len(self), self.longest))

    def unpad(self, padded: Tensor) -> Tensor:
        packed = padded.flatten(0, 1)
        return packed if len(packed) == self.tokens else packed.index_select(0, self._slots)


@dataclass(frozen=True)
class Batch:
    """The encoder reads `[CLS] window [SEP]`, or with questions `[CLS] window [SEP] question [SEP]`.

    Every window comes with the first question, then every window with the second, and so on.
    """

    ids: Tensor  # [inputs] all that the encoder reads
    segments: Tensor | None  # [inputs] 1 after the first [SEP]
    inputs: Layout  # of `ids`
    text: Tensor  # [questions * tokens] where the windows' own tokens are among the inputs
    windows: Layout  # of the windows' own tokens
    copies: Layout  # the same, once for each question; without questions it is `windows`
    features: dict[str, Tensor]  # each [questions * tokens, ...], from the parts' `annotate`


def pack(
    tokenizer: Tokenizer,
    ids: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    device: torch.device,
    features: Mapping[str, np.ndarray] | None = None,
    questions: Sequence[np.ndarray] = (),
    question_first: bool = False,
) -> Batch:
    """A batch of the windows `ids[start:start + length]`. Each feature has a row for each of `ids`."""
    opening, closing, count = tokenizer.opening, tokenizer.closing, len(lengths)
    asked = [np.concatenate([question, closing]) for question in questions] or [closing[:0]]
    fronts = [np.concatenate([opening, each]) if question_first else opening for each in asked]
    backs = [closing if question_first else np.concatenate([closing, each]) for each in asked]
    before, after = (np.repeat([len(each) for each in side], count) for side in (fronts, backs))
    windows = Layout(lengths, device)
    copies = Layout(np.tile(lengths, len(asked)), device) if len(asked) > 1 else windows
    inputs = Layout(before + copies.lengths + after, device)
    packed = np.full(inputs.tokens, -1, np.int32)
    firsts, ends = inputs.offsets[:-1].reshape(-1, count, 1), inputs.offsets[1:].reshape(-1, count, 1)
    for index, (front, back) in enumerate(zip(fronts, backs, strict=True)):
        packed[firsts[index] + np.arange(len(front))] = front
        packed[ends[index] + np.arange(-len(back), 0)] = back
    source, text = ranges(np.tile(starts, len(asked)), copies.lengths), np.flatnonzero(packed < 0)
    packed[text] = ids.take(source)
    second = before if question_first else before + copies.lengths + len(closing)  # where the second segment begins
    return Batch(
        upload(packed, device),
        upload((ranges(-second, inputs.lengths) >= 0).astype(np.int32), device) if questions else None,
        inputs,
        upload(text, device),
        windows,
        copies,
        {name: upload(values.take(source, 0), device) for name, values in (features or {}).items()},
    )
