"""A Transformers token-classification checkpoint as a model with a `softmax` head."""

from pathlib import Path
from typing import Any

from torch import nn

from .config import ModelConfig
from .encoders import transformer
from .errors import InputError
from .heads import softmax
from .hub import download
from .identity import identify
from .model import Model
from .network import Network
from .tokens import Tokenizer


def read_checkpoint(name: str) -> Model:
    folder = name if Path(name).exists() else str(download(name))
    model_id = identify(folder)
    module = transformer.pretrained_module("AutoModelForTokenClassification", folder)
    classifier = getattr(module, "classifier", None)
    if not isinstance(classifier, nn.Linear):
        raise InputError(f"{name}: {type(module).__name__} has no linear classifier; train on it with --encoder")
    encoder, tokenizer = transformer.Config(name=folder).prepared([])
    tokenizer = Tokenizer(tokenizer.definition, fold=False)
    head = softmax.Config(labels=tuple(label for _, label in sorted(module.config.id2label.items())), by_word=True)
    network = Network.assemble(tokenizer, head.types, encoder.build(), (), head)
    parts: Any = network
    parts.encoder.adopt(module.base_model)
    parts.head.project.load_state_dict(classifier.state_dict(), strict=False)
    if between := getattr(module, "head", None):  # ModernBERT has a per-token transform before its classifier
        parts.head.project = nn.Sequential(between, parts.head.project)
    window = min(network.room, 510)
    config = ModelConfig(
        paradigm="softmax", types=head.types, encoder=encoder, head=head, window=window, overlap=window // 8, fold=False
    )
    return Model(config, network.eval(), model_id)
