"""Auxiliary tasks: more heads on the main task's encoder, a discriminator between tasks, and domain similarity."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .batches import Layout
from .corpus import Corpus
from .documents import WORD
from .errors import InputError
from .examples import Examples
from .heads import crf
from .heads.asking import QuestionsConfig
from .layers.highway import Highways
from .model import Model
from .network import Network
from .parts import Slot

_PRIOR = 1.0  # a token's smoothed count, for a token as common as those that occur once


def auxiliary_task(model: Model, corpus: Corpus) -> Examples:
    """The corpus as examples of a network that shares the model's encoder and layers.

    Its head is a CRF, unless the model asks questions: then every task asks its own. Another set's entities are
    answered by the model's own weights, which warms them for any type. Words keep a head apart.
    """
    main, config = model.network, model.config
    layers = [layer.for_another_task() if isinstance(layer, Highways) else layer for layer in main.stack]
    slot = Slot(
        [main.encoder, *layers][-1].width,
        main.encoder.embedding_width,
        corpus.types,
        model.tokenizer,
        main.encoder.width,
    )
    if isinstance(config.head, QuestionsConfig):
        head = config.head.reopened().model_copy(update={"questions": {}}).fitted(corpus).build(slot)
        if corpus.types != (WORD,):
            for name, module in main.head.named_children():
                setattr(head, name, module)
    else:
        head = crf.Config(dropout=getattr(config.head, "dropout", 0.1)).fitted(corpus).build(slot)
    network = Network(model.tokenizer, main.encoder, layers, head)
    window = min(config.window, network.room)
    if window <= config.overlap:
        raise InputError("an auxiliary task's questions leave the encoder no room for text; shorten its descriptions")
    return Examples(network, corpus, window, config.overlap)


def similarity(examples: Examples, domain: Corpus) -> np.ndarray:
    """For each example, how much likelier its mean token is in the domain than in its own corpus, as a logarithm.

    This is the cross-entropy difference of Moore and Lewis (2010), on unigrams.
    """
    ids, windows = examples.corpus.tokens.ids, examples.windows
    counts = np.stack([np.bincount(each, minlength=domain.tokenizer.size) for each in (domain.tokens.ids, ids)])
    shares = counts / counts.sum(1, keepdims=True) + _PRIOR / counts.sum(1).min()
    walked = np.append(0, np.cumsum(np.log(shares[0] / shares[1])[ids]))
    return (walked[windows.ends] - walked[windows.starts]) / windows.lengths


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return inputs.view_as(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] * -ctx.strength, None


def reverse_gradient(inputs: Tensor, strength: float = 1.0) -> Tensor:
    """The inputs as they are, with their gradient times `-strength` (Ganin and Lempitsky 2015)."""
    result: Any = _Reversal.apply(inputs, strength)
    return result


class Discriminator(nn.Module):
    """Learns to tell a sequence's task from its mean state, while whatever made the states learns to hide it."""

    def __init__(self, width: int, tasks: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, tasks)
        nn.init.zeros_(self.project.weight)
        nn.init.zeros_(self.project.bias)

    def logits(self, states: Tensor, layout: Layout) -> Tensor:
        """[sequences, tasks]. Normalised, so that the states can't win by growing without bound."""
        sums = states.new_zeros(len(layout), states.shape[1], dtype=torch.float32)
        pooled = functional.layer_norm(sums.index_add(0, layout.sequence, states.float()), sums.shape[1:])
        return self.project(pooled.to(self.project.weight.dtype)).float()

    def forward(self, states: Tensor, layout: Layout, task: int, strength: float) -> Tensor:
        """The mean loss over sequences that all belong to `task`."""
        return -self.logits(reverse_gradient(states, strength), layout).log_softmax(1)[:, task].mean()
