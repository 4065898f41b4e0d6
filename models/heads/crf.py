"""A linear-chain CRF with constrained transitions, on the chains and tags that the training data needs."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torchcrf import CRF

from ..batches import Layout, upload, wait
from ..corpus import Corpus
from ..parts import Slot
from ..spans import Spans
from . import trellis
from .base import Encoded, Head, HeadConfig, Targets
from .tagging import BEGIN, Scheme, plan

_WEIGHTS = ("start_transitions", "end_transitions", "transitions")


class Config(HeadConfig):
    kind: str = "crf"
    dropout: float = 0.1
    # Chosen from the data. Types are given by their place in the model's `types`.
    chains: tuple[tuple[int, ...], ...] = ()
    nesting: tuple[int, ...] = ()
    gapped: tuple[int, ...] = ()
    twins: bool = False  # one span may have several types

    def fitted(self, corpus: Corpus) -> Self:
        chosen = zip(("chains", "nesting", "gapped", "twins"), plan(corpus.gold, len(corpus.types)), strict=True)
        return self.model_validate(self.model_dump() | dict(chosen))

    def build(self, slot: Slot) -> Head:
        return Crf(self, slot)


class Chains(nn.Module):
    """The CRFs of a tagging scheme. Emissions are [tokens, chains * tags], in any precision."""

    places: Tensor
    forbidden: Tensor
    closes: Tensor

    def __init__(self, scheme: Scheme) -> None:
        super().__init__()
        self.scheme, self.outputs = scheme, scheme.roles.size
        self.crfs = nn.ModuleList(CRF(size) for size in scheme.sizes)
        # [chains, 2 + from, to]: where the scores of starting, ending and each step are among all the parameters.
        first, step, last = scheme.legal()
        legal, real = np.concatenate([first[:, None], last[:, None], step], axis=1), scheme.roles >= 0
        stored = np.pad(real, ((0, 0), (2, 0)), constant_values=True)[:, :, None] & real[:, None, :]
        self.register_buffer("places", torch.from_numpy(np.cumsum(stored) - 1), persistent=False)
        self.register_buffer("forbidden", torch.from_numpy(~legal), persistent=False)
        self.register_buffer("closes", torch.from_numpy(scheme.roles <= BEGIN), persistent=False)

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        return {"tags": upload(self.scheme.write(gold, layout.tokens).T, layout.device)}

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        return _onto_tokens(self.scheme.read(targets["tags"].cpu().numpy().T), layout)

    def forward(self, emissions: Tensor, targets: Targets, layout: Layout) -> Tensor:
        """The negative log-likelihood, summed."""
        return trellis.negative_log_likelihood(*self.potentials(emissions, layout), targets["tags"], layout)

    def decode(self, emissions: Tensor, layout: Layout) -> Spans:
        """Each entity is scored by the probability of all paths that hold its tags and end it there."""
        tags, scores = trellis.decode(*self.potentials(emissions, layout), self.closes, layout)
        wait(layout.device)
        spans = self.scheme.read(tags.cpu().numpy())
        return _onto_tokens(replace(spans, scores=scores.cpu().numpy().take(spans.first)), layout)

    def potentials(self, emissions: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Emissions and transitions as `trellis` takes them."""
        weights = torch.cat([getattr(crf, name).flatten() for crf in self.crfs for name in _WEIGHTS]).float()
        scores = (
            weights.index_select(0, self.places).view_as(self.forbidden).masked_fill(self.forbidden, trellis.FORBIDDEN)
        )
        edges = torch.stack([layout.bounds[:-1], layout.bounds[1:] - 1], 1).flatten()
        ends = scores[:, :2].transpose(0, 1).repeat(len(layout), 1, 1)
        return emissions.float().unflatten(1, self.closes.shape).index_add(0, edges, ends), scores[:, 2:]


def _onto_tokens(spans: Spans, layout: Layout) -> Spans:
    """From the chains laid end to end."""
    beyond = spans.first.max(initial=0) >= layout.tokens
    return spans.shifted(spans.first // layout.tokens * -layout.tokens) if beyond else spans


class Crf(Head):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__()
        self.exclusive = len(config.chains) > 1 and not config.twins
        self.chains = Chains(Scheme(config.chains, config.nesting, config.gapped))
        self.dropout, self.project = nn.Dropout(config.dropout), nn.Linear(slot.width, self.chains.outputs)

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        return self.chains.targets(gold, layout)

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        return self._one_type(self.chains.recover(targets, layout))

    def forward(self, encoded: Encoded, targets: Targets) -> Tensor:
        return self.chains(self.project(self.dropout(encoded.hidden)), targets, encoded.layout) / len(encoded.layout)

    def decode(self, encoded: Encoded) -> Spans:
        with torch.autocast("cpu", enabled=False):  # rounding the emissions to bf16 would change close decisions
            emissions = self.project(encoded.hidden.float() if encoded.hidden.is_cpu else encoded.hidden)
        return self._one_type(self.chains.decode(emissions, encoded.layout))

    def _one_type(self, spans: Spans) -> Spans:
        """Where two chains claim the same span and the data never does, the likelier type stands."""
        if not self.exclusive:
            return spans
        order = np.argsort(-spans.scores, kind="stable")
        return spans[order[np.unique((spans.first << 32 | spans.last)[order], return_index=True)[1]]]
