"""A network with its config: texts to spans."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .config import ModelConfig
from .corpus import Corpus, to_chars
from .documents import Document
from .examples import Examples
from .extractor import Extractor
from .network import Network
from .ragged import groups, row_at
from .spans import Spans
from .texts import Texts
from .tokens import Tokens
from .windows import cut, merge

log = logging.getLogger(__name__)

AUTOCAST = {"bf16": torch.bfloat16, "int8": torch.bfloat16, "fp16": torch.float16, "fp8": torch.float16}
_BATCH_TOKENS = {"cpu": 8192, "cuda": 16384}
_THREADS = 3


class Model(Extractor):
    """Runs the network where it is, as it is. `tuning.tune` makes a faster one, and `load` does that by itself."""

    def __init__(self, config: ModelConfig, network: Network, id: str = "unsaved", precision: str = "fp32") -> None:
        self.config, self.network, self.id, self.precision = config, network, id, precision
        self.types, self.tokenizer = config.types, network.tokenizer
        self.batch_tokens: int | None = None  # None suits the device; running out of memory lowers it

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.config, self.network, self.id, self.precision)

    @property
    def device(self) -> torch.device:
        return next(self.network.head.parameters()).device

    @cached_property
    def pool(self) -> ThreadPoolExecutor | None:  # pyright: ignore[reportIncompatibleVariableOverride]
        device = self.device
        return ThreadPoolExecutor(_THREADS, "spanmill", _take_stream, (device,)) if device.type == "cuda" else None

    def changed(self, **fields: Any) -> "Model":
        """The same network under a config with other values, such as its `calibration`."""
        return Model(self.config.model_copy(update=fields), self.network, precision=self.precision)

    def examples(self, documents: Sequence[Document]) -> Examples:
        corpus = Corpus(documents, self.tokenizer, self.types)
        return Examples(self.network, corpus, self.config.window, self.config.overlap)

    def spans(self, texts: Texts) -> Spans:
        tokens = self.tokenizer(texts)
        found = to_chars(self.token_spans(texts, tokens), tokens)
        found = replace(found, scores=self.config.calibration(found.scores))
        return found[found.scores >= self.config.min_score] if self.config.min_score else found

    def token_spans(self, texts: Texts, tokens: Tokens) -> Spans:
        """The entities in tokens, with the head's own scores. Leaves the network in evaluation mode."""
        windows = cut(texts, tokens, self.config.window, self.config.overlap)
        if not len(windows):
            return Spans.of([])
        network, device, lengths = self.network, self.device, windows.lengths
        features, costs = network.annotate(texts, tokens), network.cost(lengths)
        waiting, found, owners = np.argsort(-lengths, kind="stable"), [], []
        with self.running():
            while len(waiting):
                which = waiting[groups(costs[waiting], self.batch_tokens or _BATCH_TOKENS[device.type])[0]]
                starts = windows.starts[which]
                try:
                    batch = network.pack(tokens.ids, starts, lengths[which], device, features)
                    spans = network.head.decode(network.encode(batch))
                except torch.OutOfMemoryError:
                    if len(which) == 1:
                        raise
                    self.batch_tokens = int(costs[which].sum()) // 2
                    log.warning("Out of memory; going on with batches of %d tokens", self.batch_tokens)
                    continue
                row = row_at(batch.windows.offsets, spans.first)
                found.append(spans.shifted(starts[row] - batch.windows.offsets[row]))
                owners.append(which[row])
                waiting = waiting[len(which) :]
        return merge(Spans.join(found), np.concatenate(owners), windows)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Inference at the model's precision.

        On a GPU each thread of the pool has its own stream, so no call may read a tensor that another has made.
        Autocast's cache of weights would be such, since all threads share it.
        """
        if self.network.training:
            self.network.eval()
        device, dtype = self.device, AUTOCAST.get(self.precision)
        casting = torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)
        with torch.no_grad(), casting, _current(device):
            yield


def _take_stream(device: torch.device) -> None:
    """While one thread waits for its own batch, the others' batches keep the device busy."""
    torch.cuda.set_stream(torch.cuda.Stream(device))


def _current(device: torch.device) -> AbstractContextManager[None]:
    if device.type != "cuda":
        return nullcontext()
    torch.cuda.current_stream(device).wait_stream(torch.cuda.default_stream(device))  # which writes the weights
    return torch.cuda.device(device)
