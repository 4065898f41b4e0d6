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
from ..ragged import bounds_of, ranges, rows_of

FORBIDDEN = -1e30
FLOOR = 1e-30  # the least weight of a message, so that its logarithm is finite


def _by_position(layout: Layout) -> tuple[np.ndarray, list[tuple[slice, slice]]]:
    """[2, tokens]: all first tokens, then all second ones, and so on, counted from the front and from the back.

    With it come the steps: where the tokens of a position lie, and where those before them do.
    """
    order = np.argsort(-layout.lengths, kind="stable")
    alive = np.searchsorted(-layout.lengths[order], -np.arange(layout.longest))
    sequence, position, edges = order[ranges(0, alive)], rows_of(alive), bounds_of(alive).tolist()
    tokens = np.stack([layout.offsets[sequence] + position, layout.offsets[sequence + 1] - 1 - position])
    return tokens, [(slice(b, c), slice(a, a + c - b)) for a, b, c in zip(edges, edges[1:], edges[2:], strict=False)]


def messages(emissions: Tensor, transitions: Tensor, layout: Layout) -> Tensor:
    """[2, tokens, chains, tags]: from the left, then from the right."""
    if emissions.is_cuda:
        from ..kernels import trellis

        return trellis.messages(emissions, transitions, layout.bounds, FLOOR)
    # Weights, not their logarithms, in float64: a step is then one matrix product, with range to spare.
    (tokens, steps), weights = _by_position(layout), torch.stack([transitions, transitions.mT]).double().exp().numpy()
    local = (emissions - emissions.amax(2, keepdim=True)).double().exp_().numpy()[tokens].swapaxes(1, 2)
    walked, ones = np.ones(local.shape), np.ones((local.shape[3], 1))  # [2, chains, tokens, tags]
    for at, before in steps:
        state = walked[:, :, before] * local[:, :, before]
        np.maximum(state / (state @ ones) @ weights, FLOOR, out=walked[:, :, at])
    result = emissions.new_empty(2, *emissions.shape)
    result[[[0], [1]], tokens] = torch.from_numpy(walked).float().log_().transpose(1, 2)
    return result


def _traced(reached: Tensor, transitions: Tensor, guess: Tensor, layout: Layout) -> Tensor:
    """[tokens, chains] each token's likeliest tag given the next token's, from a guess that is right for the last.

    The guess is nearly right elsewhere too, so mending all tokens at once takes far fewer rounds than walking back.
    """
    tags, weights, chains = guess.numpy().copy(), reached.numpy(), np.arange(len(transitions))
    into, inner = transitions.mT.contiguous().numpy(), layout.position.numpy() > 0
    following = np.flatnonzero(inner)
    while len(following):
        tokens = following - 1
        chosen = (weights[tokens] + into[chains, tags[following]]).argmax(2)
        following = tokens[(chosen != tags[tokens]).any(1) & inner[tokens]]
        tags[tokens] = chosen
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
    """The tags and their scores, both [chains, tokens].

    From the end back, each token takes its likeliest tag given the next token's, summed over all that may come
    before. That is as accurate as the one likeliest path (Viterbi's), and needs no walk beyond those of the scores.

    A stretch of tags runs up to the next tag among `closes`, a [chains, tags] mask. A token's score is the
    probability of all paths that share the rest of its stretch, and close it at the same place.
    """
    if emissions.is_cuda:
        from ..kernels import trellis

        return trellis.decode(emissions, transitions, closes, layout.bounds, FLOOR)
    left, right = messages(emissions, transitions, layout)
    onward = emissions + right
    marginals = (left + onward).log_softmax(2)
    tags = _traced(left + emissions, transitions, marginals.argmax(2), layout)
    chains, picked = torch.arange(len(transitions)), tags[..., None]
    marginal = marginals.gather(2, picked)[..., 0]
    following = (transitions[chains, tags] + onward.roll(-1, 0)).log_softmax(2)  # the next tag, given this one
    last = layout.remaining[:, None] == 0
    closing = last | closes[chains, tags.roll(-1, 0)]
    step, stop = following.gather(2, picked.roll(-1, 0))[..., 0], (following.exp() * closes).sum(2).log()
    terms = stop.where(closing, step).masked_fill(last, 0).clamp(min=-100).double()
    ends = torch.arange(layout.tokens)[:, None].where(closing, layout.tokens).flip(0).cummin(0).values.flip(0)
    walked = terms.cumsum(0)
    return tags.T, (marginal + walked.gather(0, ends) - walked + terms).clamp(max=0).exp().float().T
