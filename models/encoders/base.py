"""The interface of an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from ..batches import Batch
from ..documents import Document
from ..errors import InputError
from ..parts import Part, PartConfig
from ..tokens import Tokenizer

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Encoder(Part, ABC):
    width: int  # of what `forward` returns
    embedding_width: int
    longest: int  # the most inputs in one sequence

    @abstractmethod
    def forward(self, batch: Batch, extra: Tensor | None) -> Tensor:
        """[inputs, width]. `extra`, [len(batch.text), embedding width], joins the embeddings at `batch.text`."""

    def capture(self, dtype: torch.dtype) -> None:
        """Train by fused kernels in this half precision from now on, where the encoder can.

        Its weights must then stay where they are, and hooks on their gradients are not called.
        """

    def tuned(self, device: torch.device, precision: str) -> "Encoder":
        """The fastest form of this encoder for inference, on the device. This one is left fit for training."""
        if precision not in DTYPES:
            raise InputError(f"{precision} needs an encoder of the BERT family; use --precision auto")
        return self.to(device)


class EncoderConfig(PartConfig, ABC):
    @abstractmethod
    def prepared(self, documents: Sequence[Document]) -> tuple["EncoderConfig", Tokenizer]:
        """The complete config of a new encoder, and its tokenizer."""

    @abstractmethod
    def build(self) -> Encoder: ...


def add_extra(embeddings: Tensor, batch: Batch, extra: Tensor | None) -> Tensor:
    return embeddings if extra is None else embeddings.index_add(0, batch.text, extra.to(embeddings.dtype))
