"""Self-training: several models vote on texts made from the training texts, and one more learns from their votes."""

from collections.abc import Sequence

import numpy as np
from torch import distributed

from ... import models
from ...models.augmentation import swap_mentions
from ...models.documents import Document
from ...models.ensemble import Ensemble
from ...models.splicing import splice
from ...models.texts import Texts
from .. import model_store

_COPIES = 1.5  # of the training data, by each way of making texts


def voted(folders: Sequence[str], documents: Sequence[Document], seed: int) -> list[Document]:
    """New model-labelled documents: splices of these, and copies of them with their mentions swapped."""
    own = Texts.of([document.text for document in documents])
    texts = splice(own, int(_COPIES * len(own.points)), np.random.default_rng(seed)).strings.to_pylist()
    texts += [document.text for document in swap_mentions(documents, _COPIES, seed)]
    device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
    ensemble = Ensemble([models.load(model_store.fetch(folder).folder, device) for folder in folders])
    return [
        Document("", text, tuple(sorted(found))) for text, found in zip(texts, ensemble.entities(texts), strict=True)
    ]
