"""A linear-chain CRF with constrained transitions, on the chains and tags that the training data needs."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchcrf import CRF

from ..batches import Layout, upload, wait
from ..corpus import Corpus
from ..parts import Slot
from ..spans import Spans
from . import trellis
from .base import Encoded, Head, HeadConfig, Targets
from .tagging import BEGIN, Scheme, plan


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

    illegal_first: Tensor
    illegal_step: Tensor
    illegal_last: Tensor
    closes: Tensor

    def __init__(self, scheme: Scheme) -> None:
        super().__init__()
        self.scheme, self.outputs = scheme, scheme.roles.size
        self.crfs = nn.ModuleList(CRF(size) for size in scheme.sizes)
        for name, legal in zip(("illegal_first", "illegal_step", "illegal_last"), scheme.legal(), strict=True):
            self.register_buffer(name, torch.from_numpy(~legal), persistent=False)
        self.register_buffer("closes", torch.from_numpy(scheme.roles <= BEGIN), persistent=False)

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        return {"tags": upload(self.scheme.write(gold, layout.tokens).T, layout.device)}

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        return _onto_tokens(self.scheme.read(targets["tags"].cpu().numpy().T), layout)

    def forward(self, emissions: Tensor, targets: Targets, layout: Layout) -> Tensor:
        """The negative log-likelihood, summed."""
        return trellis.negative_log_likelihood(*self.potentials(emissions, layout), targets["tags"], layout)

    def decode(self, emissions: Tensor, layout: Layout) -> Spans:
        """Viterbi's entities, each scored by the probability of all paths that hold its tags and end it there."""
        emissions, transitions = self.potentials(emissions, layout)
        tags = trellis.best_paths(emissions, transitions, layout)
        terms = trellis.path_terms(emissions, transitions, tags, self.closes, layout).transpose(1, 2).flatten(1)
        wait(layout.device)
        spans, (opening, step, stop) = self.scheme.read(tags.cpu().numpy().T), terms.cpu().numpy()
        walked, first, last = np.cumsum(step, dtype=np.float64), spans.first, spans.last - 1
        scores = np.exp(np.minimum(opening[first] + walked[last] - walked[first] + stop[last], 0))
        return _onto_tokens(replace(spans, scores=scores.astype(np.float32)), layout)

    def potentials(self, emissions: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Emissions and transitions as `trellis` takes them."""
        first = self._stacked("start_transitions", self.illegal_first).where(layout.position[:, None, None] == 0, 0)
        last = self._stacked("end_transitions", self.illegal_last).where(layout.remaining[:, None, None] == 0, 0)
        return emissions.view_as(first) + first + last, self._stacked("transitions", self.illegal_step)

    def _stacked(self, name: str, illegal: Tensor) -> Tensor:
        own = [getattr(crf, name) for crf in self.crfs]
        padded = [functional.pad(each, (0, illegal.shape[1] - len(each)) * each.dim()) for each in own]
        return torch.stack(padded).float().masked_fill(illegal, trellis.FORBIDDEN)


def _onto_tokens(spans: Spans, layout: Layout) -> Spans:
    return spans.shifted(spans.first // layout.tokens * -layout.tokens)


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
        return self._one_type(self.chains.decode(self.project(encoded.hidden), encoded.layout))

    def _one_type(self, spans: Spans) -> Spans:
        """Where two chains claim the same span and the data never does, the likelier type stands."""
        if not self.exclusive:
            return spans
        order = np.argsort(-spans.scores, kind="stable")
        return spans[order[np.unique((spans.first << 32 | spans.last)[order], return_index=True)[1]]]
