"""The BERT family on packed tokens: the Transformers module's arithmetic and weights, without its padding."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Batch, Layout
from ..documents import Document
from ..ragged import groups
from ..tokens import Tokenizer
from . import products
from .base import DTYPES, Encoder, EncoderConfig, add_extra
from .dropout import Dropout, drop
from .transformer import Config as TransformerConfig
from .transformer import pretrained_module

PRODUCTS = ("qkv", "mix", "up", "down")

_MOST_RUNS = 8
_PADDED_TOKENS = 512  # a CPU pads so many to one length, which wastes little and keeps their scores in its cache
_CACHED_TOKENS = 1024  # a CPU is fastest on so many at a time, though heads want larger batches
_FIRST_POSITION = {"bert": 0, "electra": 0, "roberta": 2, "xlm-roberta": 2, "camembert": 2}
_EMBEDDING_NAMES = {
    "words": "word_embeddings",
    "positions": "position_embeddings",
    "segments": "token_type_embeddings",
    "norm": "LayerNorm",
}
_BLOCK_NAMES = {
    "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "mix": ("attention.output.dense",),
    "mix_norm": ("attention.output.LayerNorm",),
    "up": ("intermediate.dense",),
    "down": ("output.dense",),
    "down_norm": ("output.LayerNorm",),
}


class Config(EncoderConfig):
    kind: str = "bert"
    name: str  # the pretrained encoder that it starts from
    vocabulary: int
    width: int
    layers: int
    heads: int
    inner_width: int
    positions: int
    first_position: int = 0
    segments: int = 2
    epsilon: float = 1e-12
    dropout: float = 0.1

    @classmethod
    def like(cls, name: str, architecture: Any) -> Self | None:
        """The equal of a Transformers config, if that is of the family."""
        if (
            architecture.model_type not in _FIRST_POSITION
            or architecture.hidden_act != "gelu"
            or getattr(architecture, "is_decoder", False)
            or getattr(architecture, "position_embedding_type", "absolute") != "absolute"
            or getattr(architecture, "embedding_size", architecture.hidden_size) != architecture.hidden_size
        ):
            return None
        return cls(
            name=name,
            vocabulary=architecture.vocab_size,
            width=architecture.hidden_size,
            layers=architecture.num_hidden_layers,
            heads=architecture.num_attention_heads,
            inner_width=architecture.intermediate_size,
            positions=architecture.max_position_embeddings,
            first_position=_FIRST_POSITION[architecture.model_type],
            segments=architecture.type_vocab_size,
            epsilon=architecture.layer_norm_eps,
            dropout=architecture.hidden_dropout_prob,
        )

    def prepared(self, documents: Sequence[Document]) -> tuple[EncoderConfig, Tokenizer]:
        return self, TransformerConfig(name=self.name).prepared(documents)[1]

    def build(self) -> Encoder:
        return Bert(self)


def attend(qkv: Tensor, layout: Layout, dropout: float = 0.0) -> Tensor:
    """Attention within each sequence: [tokens, 3, heads, size] to [tokens, heads * size]."""
    if qkv.element_size() == 2 and _has_flash(qkv.device, qkv.shape[-1]):
        bounds, longest = layout.bounds, layout.longest
        flash: Any = torch.ops.aten._flash_attention_forward
        return flash(*qkv.unbind(1), bounds, bounds, longest, longest, dropout, False, False)[0].flatten(1)
    # Sorted by length, a batch is often a few runs of equal sequences, and those need neither padding nor a mask.
    parts = np.split(layout.lengths, np.flatnonzero(np.diff(layout.lengths)) + 1)
    if len(parts) > _MOST_RUNS:
        parts = [layout.lengths[rows] for rows in groups(layout.lengths, _PADDED_TOKENS if qkv.is_cpu else len(qkv))]
    layouts = [Layout(lengths, layout.device) for lengths in parts] if len(parts) > 1 else [layout]
    pieces = zip(qkv.split([each.tokens for each in layouts]), layouts, strict=True)
    return torch.cat([each.unpad(_attend_padded(piece, each, dropout)) for piece, each in pieces])


def _attend_padded(qkv: Tensor, layout: Layout, dropout: float) -> Tensor:
    query, key, value = layout.pad(qkv).permute(2, 0, 3, 1, 4)  # each [sequences, heads, length, size]
    mask = layout.mask[:, None, None] if layout.tokens < len(layout) * layout.longest else None
    if dropout and qkv.is_cpu:  # the library's own arithmetic, with the cheaper dropout
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        scores = scores if mask is None else scores + torch.where(mask, 0.0, -torch.inf).to(scores.dtype)
        return (drop(scores.softmax(-1), dropout) @ value).transpose(1, 2).flatten(2)
    if qkv.is_cpu:  # faster there than half precision
        query, key, value = query.float(), key.float(), value.float()
    with torch.autocast(qkv.device.type, enabled=False):
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2).flatten(2)


def _has_flash(device: torch.device, head_size: int) -> bool:
    return device.type == "cuda" and head_size % 8 == 0 and torch.cuda.get_device_properties(device).major >= 8


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, Dropout(config.dropout)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.mix = nn.Linear(config.width, config.width)
        self.mix_norm = nn.LayerNorm(config.width, config.epsilon)
        self.up = nn.Linear(config.width, config.inner_width)
        self.down = nn.Linear(config.inner_width, config.width)
        self.down_norm = nn.LayerNorm(config.width, config.epsilon)
        self.activation: nn.Module = nn.GELU()
        for name in PRODUCTS:
            self.register_buffer(f"{name}_peaks", torch.zeros(getattr(self, name).in_features))

    def peaks(self, product: str) -> Tensor:
        """The largest size of each of a product's input channels in calibration."""
        return self.get_buffer(f"{product}_peaks")

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        qkv = self.qkv(hidden).unflatten(1, (3, self.heads, -1))
        mixed = attend(qkv, layout, self.dropout.p if self.training else 0.0)
        hidden = self.mix_norm(hidden + self.dropout(self.mix(mixed)))
        return self.down_norm(hidden + self.dropout(self.down(self.activation(self.up(hidden)))))


class Bert(Encoder):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.width = self.embedding_width = config.width
        self.longest = config.positions - config.first_position
        self.words, self.positions, self.segments = (
            nn.Embedding.from_pretrained(torch.empty(rows, config.width), freeze=False)
            for rows in (config.vocabulary, config.positions, config.segments)
        )
        self.norm, self.dropout = nn.LayerNorm(config.width, config.epsilon), Dropout(config.dropout)
        with torch.device("meta"):  # weights always come from elsewhere, and drawing random ones takes seconds
            blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.blocks = blocks.to_empty(device=self.words.weight.device)
        for peaks in self.blocks.buffers():
            peaks.zero_()
        self._graphs: Callable[[Tensor, Layout], Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_graphs": None}

    @property
    def stack(self) -> list[Block]:
        return [block for block in self.blocks if isinstance(block, Block)]

    def initialise(self) -> None:
        self.adopt(pretrained_module("AutoModel", self.config.name))

    def adopt(self, module: Any) -> None:
        """Take the weights of a Transformers module."""
        theirs, ours = module.state_dict(), {}
        for key, _ in self.named_parameters():
            *place, part, leaf = key.split(".")
            if place:
                ours[key] = torch.cat(
                    [theirs[f"encoder.layer.{place[1]}.{name}.{leaf}"] for name in _BLOCK_NAMES[part]]
                )
            else:
                ours[key] = theirs[f"embeddings.{_EMBEDDING_NAMES[part]}.{leaf}"]
        self.load_state_dict(self.state_dict() | ours)

    def embed(self, batch: Batch, extra: Tensor | None) -> Tensor:
        segments = batch.segments if batch.segments is not None and self.config.segments > 1 else batch.ids.new_zeros(1)
        places = self.positions(batch.inputs.position + self.config.first_position) + self.segments(segments)
        return self.dropout(self.norm(add_extra(self.words(batch.ids) + places, batch, extra)))

    def forward(self, batch: Batch, extra: Tensor | None) -> Tensor:
        hidden, layout = self.embed(batch, extra), batch.inputs
        if self._graphs and self.training and torch.is_grad_enabled():
            return self._graphs(hidden, layout)
        if hidden.is_cuda or torch.is_grad_enabled():
            return self._through(hidden, layout)
        for rows in groups(layout.lengths, _CACHED_TOKENS):  # in place, or the results would fragment the heap
            part = hidden[layout.offsets[rows.start] : layout.offsets[rows.stop]]
            part.copy_(self._through(part, Layout(layout.lengths[rows], layout.device)))
        return hidden

    def _through(self, hidden: Tensor, layout: Layout) -> Tensor:
        for block in self.blocks:
            hidden = block(hidden, layout)
        return hidden

    @property
    def has_kernels(self) -> bool:
        """Whether our kernels serve its device and its size of head."""
        size = self.width // self.config.heads
        return _has_flash(self.words.weight.device, size) and size in (16, 32, 64, 128)

    def capture(self, dtype: torch.dtype) -> None:
        if self.blocks and self.has_kernels:
            from .graphs import Graphs

            self._graphs = Graphs(self.stack, dtype)

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Sets the blocks' `peaks` from whatever runs meanwhile, on any thread."""
        seen: dict[nn.Module, list[Tensor]] = {getattr(block, name): [] for block in self.stack for name in PRODUCTS}
        hooks = [
            each.register_forward_pre_hook(lambda m, inputs: seen[m].append(inputs[0].abs().amax(0))) for each in seen
        ]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()
        for block in self.stack:
            for name in PRODUCTS:
                if peaks := seen[getattr(block, name)]:
                    block.peaks(name).copy_(torch.stack(peaks).amax(0))

    def lowered(self, precision: str) -> "Bert":
        """A copy for inference whose products are in bf16, int8 or simulated FP8. It shares the other weights."""
        kind = {"bf16": products.Bf16, "int8": products.Int8, "fp8": products.Fp8}[precision]
        lowered = copy.deepcopy(self, {id(weight): weight for weight in self.parameters()})
        for block in lowered.stack:
            block.activation = nn.Identity()
            for name in PRODUCTS:
                setattr(block, name, kind(getattr(block, name), block.peaks(name).float(), gelu=name == "up"))
        return lowered.eval()

    def tuned(self, device: torch.device, precision: str) -> Encoder:
        self.to(device)
        if precision != "fp32" and self.has_kernels:
            from .fused import Fused

            return Fused(self, DTYPES.get(precision, torch.float16), fp8=precision == "fp8")
        native_bf16 = precision == "bf16" and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return self.lowered(precision) if native_bf16 or precision not in DTYPES else self
