"""Labelled documents as training examples: one for each window, tokenised once."""

import numpy as np
import torch

from .batches import Batch, Layout
from .corpus import Corpus
from .documents import Document, Entity
from .heads.base import Targets
from .network import Network
from .ragged import groups, ranges, row_at
from .spans import Spans
from .windows import cut, merge, split


class Examples:
    def __init__(self, network: Network, corpus: Corpus, window: int, overlap: int) -> None:
        self.network, self.corpus = network, corpus
        self.windows = cut(corpus.texts, corpus.tokens, window, overlap)
        self.lengths = self.windows.lengths  # [examples] tokens of text
        self.documents = row_at(corpus.tokens.bounds, self.windows.starts)  # [examples] where each comes from
        self.features = network.annotate(corpus.texts, corpus.tokens)
        pieces, owner = split(corpus.gold, self.windows)
        self._gold = pieces.shifted(-self.windows.starts[owner])
        self._gold_bounds = np.searchsorted(owner, np.arange(len(self) + 1))

    def __len__(self) -> int:
        return len(self.windows)

    def inputs(self, which: np.ndarray, device: torch.device) -> Batch:
        starts = self.windows.starts[which]
        return self.network.pack(self.corpus.tokens.ids, starts, self.lengths[which], device, self.features)

    def batch(self, which: np.ndarray, device: torch.device) -> tuple[Batch, Targets]:
        """The arguments of `Network.forward` for these examples."""
        batch = self.inputs(which, device)
        return batch, self.network.head.targets(self.gold(which, batch.windows), batch.windows)

    def gold(self, which: np.ndarray, layout: Layout) -> Spans:
        """These examples' entities, at their places in the packed batch."""
        counts = self._gold_bounds[which + 1] - self._gold_bounds[which]
        return self._gold[ranges(self._gold_bounds[which], counts)].shifted(np.repeat(layout.offsets[:-1], counts))

    def lost(self) -> list[tuple[Document, Entity]]:
        """The gold entities that do not come back from tokens, windows and targets: no training can find them."""
        head, found, owners = self.network.head, [], [np.zeros(0, np.int64)]
        for group in groups(self.lengths, 4096):
            which = np.arange(group.start, group.stop)
            layout = Layout(self.lengths[which], torch.device("cpu"))
            spans = head.recover(head.targets(self.gold(which, layout), layout), layout)
            row = row_at(layout.offsets, spans.first)
            found.append(spans.shifted(self.windows.starts[which][row] - layout.offsets[row]))
            owners.append(which[row])
        back = set(self.corpus.entities(merge(Spans.join(found), np.concatenate(owners), self.windows)))
        documents = enumerate(self.corpus.documents)
        return [(each, entity) for index, each in documents for entity in each.entities if (index, entity) not in back]
