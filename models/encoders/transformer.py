"""Any Transformers encoder, by hub name or folder. The BERT family is handed on to `bert`, which is faster."""

import copy
import json
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from ..batches import Batch
from ..documents import Document
from ..errors import InputError
from ..presets import DEFAULT_ENCODER
from ..tokens import Tokenizer
from .base import DTYPES, Encoder, EncoderConfig, add_extra


class Config(EncoderConfig):
    kind: str = "transformer"
    name: str = DEFAULT_ENCODER
    layers: PositiveInt | None = None  # keep only the first layers
    architecture: dict[str, Any] = {}  # noqa: RUF012  # the Transformers config, filled in by `prepared`

    def prepared(self, documents: Sequence[Document]) -> tuple[EncoderConfig, Tokenizer]:
        from . import bert

        architecture = pretrained("AutoConfig", self.name)
        if self.layers:
            architecture.num_hidden_layers = min(self.layers, architecture.num_hidden_layers)
        tokenizer = Tokenizer(pretrained("AutoTokenizer", self.name).backend_tokenizer.to_str())
        plain = self.model_copy(update={"architecture": json.loads(architecture.to_json_string(use_diff=False))})
        return bert.Config.like(self.name, architecture) or plain, tokenizer

    def build(self) -> Encoder:
        return Transformer(self)


def pretrained(loader: str, name: str, **options: Any) -> Any:
    """`transformers.<loader>.from_pretrained`, quiet, failing with one line."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, loader).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name}: can't load it as a Transformers hub name or folder: {cause}") from error


def pretrained_module(loader: str, name: str, **options: Any) -> Any:
    """The library fills missing weights with noise. Here they are an error."""
    module, report = pretrained(loader, name, dtype=torch.float32, output_loading_info=True, **options)
    missing = sorted(key for key in report["missing_keys"] if "pooler" not in key)
    if missing:
        mend = "give a complete checkpoint, or train this encoder with `spanmill train --encoder`"
        raise InputError(f"{name}: {len(missing)} weights are missing, such as {missing[0]}; {mend}")
    return module


class Transformer(Encoder):
    """Runs the library's own module on padded sequences."""

    def __init__(self, config: Config) -> None:
        import transformers

        super().__init__()
        self.name = config.name
        architecture = transformers.AutoConfig.for_model(**config.architecture)
        self.module: Any = transformers.AutoModel.from_config(architecture, dtype=torch.float32)
        if getattr(self.module, "pooler", None) is not None:
            self.module.pooler = None
        self.width, self.embedding_width = architecture.hidden_size, self.module.get_input_embeddings().embedding_dim
        positions = getattr(architecture, "max_position_embeddings", 512)
        self.longest = positions - 2 if positions % 8 == 2 else positions  # RoBERTa's kin reserve two
        self.segmented = getattr(architecture, "type_vocab_size", 0) > 1

    def initialise(self) -> None:
        self.adopt(pretrained_module("AutoModel", self.name))

    def adopt(self, module: Any) -> None:
        weights = module.state_dict()
        self.module.load_state_dict({name: weights[name] for name in self.module.state_dict()})

    def forward(self, batch: Batch, extra: Tensor | None) -> Tensor:
        layout = batch.inputs
        inputs = {"inputs_embeds": add_extra(self.module.get_input_embeddings()(batch.ids), batch, extra)}
        if self.segmented and batch.segments is not None:
            inputs["token_type_ids"] = batch.segments.long()
        padded = {name: layout.pad(values) for name, values in inputs.items()}
        return layout.unpad(self.module(**padded, attention_mask=layout.mask.long()).last_hidden_state)

    def tuned(self, device: torch.device, precision: str) -> Encoder:
        super().tuned(device, precision)
        return self if precision == "fp32" else copy.deepcopy(self).to(DTYPES[precision])
