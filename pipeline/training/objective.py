"""What the training loop minimises, and the order in which it sees the examples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...models.examples import Examples
from ...models.network import Network

_POOL = 8  # batches that are sorted by length together


@dataclass(frozen=True)
class Place:
    """One worker's place in a run."""

    rank: int
    ranks: int
    device: torch.device
    seed: int
    steps: int  # in the whole run


class Step(NamedTuple):
    inputs: tuple[Any, ...]  # of `Objective.forward`, on the device
    weight: float = 1.0  # of its loss. The ranks' gradients are averaged


class Objective(nn.Module, ABC):
    """Every parameter in it that requires a gradient is trained. Only `network` is evaluated and saved."""

    network: Network
    steps: int  # in an epoch

    @abstractmethod
    def inputs(self, first: int, place: Place) -> Iterator[Step]:
        """This rank's share of each step of the run, from step `first` on.

        In one step every rank must use the same parameters, or ZeRO mixes up their gradients.
        """

    @abstractmethod
    def forward(self, *inputs: Any) -> Tensor:
        """The loss in fp32. Runs under autocast, and should not wait for the device."""


def share(examples: Examples, which: np.ndarray, place: Place) -> Step:
    """A rank's part of a batch. One that is left without an example runs another's with no weight, to keep in step."""
    own = which[place.rank :: place.ranks]
    return Step(examples.batch(own if len(own) else which[-1:], place.device), len(own) * place.ranks / len(which))


class Batches:
    """An endless series of batches of about `size` examples, which depends on the seed alone.

    The ranks share each batch, so their number changes the speed of a run and not its arithmetic. Some heads pad a
    batch to its longest text, so texts of roughly one length go together.
    """

    def __init__(self, examples: Examples, size: int) -> None:
        self.examples, self.steps = examples, -(-len(examples) // size)  # in one pass over the examples
        self._pass: tuple[tuple[int, int], list[np.ndarray]] | None = None

    def indices(self, number: int, seed: int) -> np.ndarray:
        """The examples of a batch, the longest first."""
        key = (seed, number // self.steps)
        if self._pass is None or self._pass[0] != key:
            self._pass = key, self._shuffled(np.random.default_rng(key))
        which = self._pass[1][number % self.steps]
        return which[np.argsort(-self.examples.lengths[which], kind="stable")]

    def step(self, number: int, place: Place) -> Step:
        return share(self.examples, self.indices(number, place.seed), place)

    def _shuffled(self, random: np.random.Generator) -> list[np.ndarray]:
        lengths = self.examples.lengths
        pools = np.array_split(random.permutation(len(lengths)), -(-self.steps // _POOL))
        blurred = lengths * random.uniform(0.5, 2, len(lengths))
        batches = np.array_split(np.concatenate([pool[np.argsort(blurred[pool])] for pool in pools]), self.steps)
        return [batches[index] for index in random.permutation(self.steps)]


class Supervised(Objective):
    """One network on its labelled examples."""

    def __init__(self, examples: Examples, batch_size: int) -> None:
        super().__init__()
        self.network, self.batches = examples.network, Batches(examples, batch_size)
        self.steps = self.batches.steps

    def inputs(self, first: int, place: Place) -> Iterator[Step]:
        return (self.batches.step(number, place) for number in count(first))

    def forward(self, *inputs: Any) -> Tensor:
        return self.network(*inputs)
