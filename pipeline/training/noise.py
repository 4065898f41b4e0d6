"""Noise on the encoder's input, which a model must learn to see through."""

import json
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ...models.batches import Batch
from ...models.network import Network
from ...models.tokens import Tokenizer


def _mask_id(tokenizer: Tokenizer) -> int:
    """The token that hid others in pretraining, or else the unknown one."""
    added = json.loads(tokenizer.definition)["added_tokens"]
    return next((each["id"] for each in added if each["content"][1:-1].lower() == "mask"), tokenizer.unknown or 0)


class Noise:
    """Hides tokens at random, and perturbs embeddings adversarially (FGM: Miyato et al. 2017).

    A perturbed step runs twice. The first pass finds the direction in which each sequence's embeddings raise the loss
    fastest, and the second moves them that way.
    """

    def __init__(self, network: Network, masking: float, perturbation: float) -> None:
        self.masking, self.perturbation, self.width = masking, perturbation, network.encoder.embedding_width
        self.mask = _mask_id(network.tokenizer) if masking else 0
        self.count = 2 if perturbation else 1  # of passes in a step
        self._probes: list[tuple[Batch, Tensor]] = []  # of each call of the encoder in the first pass
        self._attacking = False
        if masking or perturbation:
            network.encoder.register_forward_pre_hook(lambda _, inputs: self._disturb(*inputs))

    def passes(self) -> Iterator[None]:
        """Run the forward and the backward once for each item."""
        for number in range(self.count):
            self._attacking = number > 0
            yield

    def _disturb(self, batch: Batch, extra: Tensor | None) -> tuple[Batch, Tensor | None]:
        if self._attacking:
            batch, probe = self._probes.pop(0)
            change = self._steepest(batch, probe.grad) if probe.grad is not None else probe.detach()
        else:
            batch = self._masked(batch) if self.masking else batch
            if not self.perturbation:
                return batch, extra
            change = torch.zeros(len(batch.text), self.width, device=batch.text.device, requires_grad=True)
            self._probes.append((batch, change))
        return batch, change if extra is None else extra + change

    def _masked(self, batch: Batch) -> Batch:
        hidden = torch.rand(len(batch.text), device=batch.text.device) < self.masking
        ids = batch.ids.index_select(0, batch.text).masked_fill(hidden, self.mask)
        return replace(batch, ids=batch.ids.index_copy(0, batch.text, ids))

    def _steepest(self, batch: Batch, gradient: Tensor) -> Tensor:
        """[tokens, width], with the chosen norm over each sequence."""
        sequence = batch.copies.sequence
        squares = gradient.new_zeros(len(batch.copies)).index_add_(0, sequence, gradient.square().sum(1))
        scale = self.perturbation * (squares + 1e-24).rsqrt()
        return (gradient * scale.index_select(0, sequence)[:, None]).nan_to_num_(0.0, 0.0, 0.0)
