"""Dynamic programs over packed linear chains, in fp32 (Lafferty et al. 2001).

`emissions` are [tokens, chains, tags], with the scores for starting and ending already added at each sequence's
first and last token. `transitions` are [chains, from, to]. A forbidden score is `FORBIDDEN`.

A message holds, for each tag of a token, the log-weight of all paths over the tokens on one side of it, rescaled at
each step. The loops here serve the CPU, one step for all sequences at once; `kernels/trellis.py` serves the GPU.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batches import Layout

FORBIDDEN = -1e30
FLOOR = 1e-30  # the least weight of a message, so that its logarithm is finite


def _steps(layout: Layout) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each position from 1, that token of every sequence that has one, counted from the front and the back."""
    order = np.argsort(-layout.lengths, kind="stable")
    firsts, lasts = layout.offsets[:-1][order], layout.offsets[1:][order] - 1
    alive = np.searchsorted(-layout.lengths[order], -np.arange(1, layout.longest)).tolist()
    return [(firsts[:count] + step, lasts[:count] - step) for step, count in enumerate(alive, 1)]


def messages(emissions: Tensor, transitions: Tensor, layout: Layout) -> Tensor:
    """[2, tokens, chains, tags]: from the left, then from the right."""
    if emissions.is_cuda:
        from ..kernels import trellis

        return trellis.messages(emissions, transitions, layout.bounds, FLOOR)
    # Weights, not their logarithms, in float64: a step is then one matrix product, with range to spare.
    scores = emissions.double().transpose(0, 1)  # [chains, tokens, tags]
    local = (scores - scores.amax(2, keepdim=True)).exp().numpy()
    weights = transitions.double().exp().numpy()
    result = np.ones((2, *local.shape))
    for step in _steps(layout):
        for side, (at, towards, matrix) in enumerate(zip(step, (1, -1), (weights, weights.mT), strict=True)):
            state = result[side][:, at - towards] * local[:, at - towards]
            result[side][:, at] = np.maximum(state / state.sum(2, keepdims=True) @ matrix, FLOOR)
    return torch.from_numpy(result).log().float().transpose(1, 2)


def _best_paths(emissions: Tensor, transitions: Tensor, layout: Layout) -> Tensor:
    """[tokens, chains] the tags of Viterbi's paths."""
    best, into = emissions.numpy().copy(), np.ascontiguousarray(transitions.numpy().mT)  # [chains, to, from]
    steps, chains = [at for at, _ in _steps(layout)], np.arange(len(into))
    matrix = transitions.numpy()
    for at in steps:
        before = best[at - 1]
        best[at] += ((before - before.max(2, keepdims=True))[..., None] + matrix).max(2)
    tags = best.argmax(2)  # right for each sequence's last token
    for at in reversed(steps):
        tags[at - 1] = (best[at - 1] + into[chains, tags[at]]).argmax(2)
    return torch.from_numpy(tags)


class _LogPartition(torch.autograd.Function):
    """The gradient of log Z is the marginals, which the messages give without a second walk along the chains."""

    @staticmethod
    def forward(ctx: Any, emissions: Tensor, transitions: Tensor, layout: Layout) -> Tensor:
        left, right = messages(emissions.detach(), transitions.detach(), layout)
        reached = left + emissions
        ctx.save_for_backward(reached, left, right, transitions, layout.position)
        return reached.logsumexp(2).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        reached, left, right, transitions, position = ctx.saved_tensors
        marginals = (reached + right).softmax(2) * gradients[0]
        # P(i before j) = P(j) * P(i | j), and the message into j is what normalises the latter.
        arrivals = marginals * (-left).exp() * (position > 0)[:, None, None]
        with torch.autocast(left.device.type, enabled=False):
            pairs = torch.einsum("nci,ncj->cij", reached[:-1].softmax(2), arrivals[1:])
        return marginals, pairs * transitions.exp(), None


def negative_log_likelihood(emissions: Tensor, transitions: Tensor, tags: Tensor, layout: Layout) -> Tensor:
    """Of [tokens, chains] tags, summed over sequences and chains."""
    steps = transitions.flatten(1).gather(1, (tags[:-1] * transitions.shape[1] + tags[1:]).T)  # [chains, tokens - 1]
    gold = emissions.gather(2, tags[..., None]).sum() + steps.where(layout.position[1:] > 0, 0).sum()
    partition: Any = _LogPartition.apply(emissions, transitions, layout)
    return partition - gold


def decode(emissions: Tensor, transitions: Tensor, closes: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The tags of Viterbi's paths and their scores, both [chains, tokens].

    A stretch of tags runs up to the next tag among `closes`, a [chains, tags] mask. A token's score is the
    probability of all paths that share the rest of its stretch, and close it at the same place.
    """
    if emissions.is_cuda:
        from ..kernels import trellis

        return trellis.decode(emissions, transitions, closes, layout.bounds, FLOOR)
    tags, (left, right) = _best_paths(emissions, transitions, layout), messages(emissions, transitions, layout)
    chains, picked, onward = torch.arange(len(transitions)), tags[..., None], emissions + right
    marginal = (left + onward).log_softmax(2).gather(2, picked)[..., 0]
    following = (transitions[chains, tags] + onward.roll(-1, 0)).log_softmax(2)  # the next tag, given this one
    last = layout.remaining[:, None] == 0
    closing = last | closes[chains, tags.roll(-1, 0)]
    step, stop = following.gather(2, picked.roll(-1, 0))[..., 0], (following.exp() * closes).sum(2).log()
    terms = stop.where(closing, step).masked_fill(last, 0).clamp(min=-100).double()
    ends = torch.arange(layout.tokens)[:, None].where(closing, layout.tokens).flip(0).cummin(0).values.flip(0)
    walked = terms.cumsum(0)
    return tags.T, (marginal + walked.gather(0, ends) - walked + terms).clamp(max=0).exp().float().T
