"""Labelled documents in tokens: what parts are fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .documents import Document, Entity
from .ragged import bounds_of, row_at
from .spans import Spans
from .texts import Texts
from .tokens import Tokenizer, Tokens


class Corpus:
    """`types` default to those of the documents, sorted. Entities of any other type are left out of `gold`."""

    def __init__(
        self,
        documents: Sequence[Document],
        tokenizer: Tokenizer,
        types: Sequence[str] | None = None,
        descriptions: Mapping[str, str] | None = None,
    ) -> None:
        self.documents, self.tokenizer, self.descriptions = documents, tokenizer, dict(descriptions or {})
        self.types = tuple(sorted({e.type for each in documents for e in each.entities}) if types is None else types)
        self.texts = Texts.of([document.text for document in documents])
        self.tokens = tokenizer(self.texts)
        number = {name: index for index, name in enumerate(self.types)}
        labelled = Spans.of(
            (number[entity.type], tuple((origin + start, origin + end) for start, end in entity.spans))
            for document, origin in zip(documents, self.texts.bounds.tolist(), strict=False)
            for entity in document.entities
            if entity.type in number
        )
        self.gold = to_tokens(labelled, self.tokens)  # ordered, in tokens

    def entities(self, spans: Spans) -> Iterator[tuple[int, Entity]]:
        """Token spans as (document index, entity)."""
        spans = to_chars(spans, self.tokens)
        document = row_at(self.texts.bounds, spans.first)
        for index, (kind, fragments) in zip(
            document.tolist(), spans.shifted(-self.texts.bounds[document]), strict=True
        ):
            yield index, Entity(self.types[kind], fragments)


def to_tokens(spans: Spans, tokens: Tokens) -> Spans:
    """Code points to tokens. A boundary inside a token moves outward, and a fragment without tokens is dropped."""
    starts, ends = np.searchsorted(tokens.ends, spans.starts, "right"), np.searchsorted(tokens.starts, spans.ends)
    spans, _ = replace(spans, starts=starts, ends=ends).clipped(
        np.zeros(len(spans), int), np.full(len(spans), len(tokens.ids))
    )
    opens = np.ones(len(spans.starts) + 1, bool)  # false where no token is left in the gap before a fragment
    opens[1:-1] = spans.starts[1:] > spans.ends[:-1]
    opens[spans.bounds] = True
    bounds = bounds_of(opens)[spans.bounds]
    return replace(spans, bounds=bounds, starts=spans.starts[opens[:-1]], ends=spans.ends[opens[1:]]).ordered()


def to_chars(spans: Spans, tokens: Tokens) -> Spans:
    """Tokens to code points, in order. Tokens that share a character can't make the same entity twice."""
    spans = replace(spans, starts=tokens.starts[spans.starts], ends=tokens.ends[spans.ends - 1])
    if (spans.starts >= spans.ends).any():  # a token of white space alone has no width
        spans, _ = spans.clipped(spans.first, spans.last)
    return spans.ordered()
