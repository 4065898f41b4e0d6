"""The words of a question about a type, in the language of the training texts."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..corpus import Corpus
from ..documents import WORD

_EXAMPLE_TOKENS = 9  # for all of a question's examples, with their separators
_LEAST_TEXTS = 5  # a rarer mention may identify someone, and a question is saved in the model
_NUMBER = re.compile(r"\d{5}")


@dataclass(frozen=True)
class Language:
    template: str
    gap: str  # goes before a type's question, to ask for the holes in its entities
    colon: str
    comma: str
    space: str
    tags: Mapping[str, str] = field(repr=False)  # the customary abbreviations

    def spelled_out(self, name: str) -> str:
        parts = re.split(r"[-._ ]", name.lower())
        return self.space.join(self.tags[part] for part in parts) if set(parts) <= set(self.tags) else name


_TAGS = {
    "per": ("人物", "person"),
    "org": ("机构", "organization"),
    "loc": ("地点", "location"),
    "gpe": ("国家城市", "country or city"),
    "misc": ("其他", "other"),
    "nam": ("名称", "name"),
    "nom": ("泛称", "noun"),
    WORD: ("词语", "word"),
}
CHINESE = Language("请找出文中的{name}", "间隔：", "：", "、", "", {tag: words[0] for tag, words in _TAGS.items()})
ENGLISH = Language("Find each {name}", "Gap in ", ": ", ", ", " ", {tag: words[1] for tag, words in _TAGS.items()})


def language_of(corpus: Corpus) -> Language:
    points = corpus.texts.points
    return CHINESE if ((points >= 0x4E00) & (points <= 0x9FFF)).sum() > 0.15 * len(points) else ENGLISH


def common_mentions(corpus: Corpus, most: int) -> dict[str, list[str]]:
    """For each type, the mentions that the most texts have, as far as they fit in a short question."""
    seen = {
        (entity.type, document.text[entity.start : entity.end], document.text)
        for document in corpus.documents
        for entity in document.entities
        if not entity.discontinuous
    }
    counts = Counter((kind, mention) for kind, mention, _ in seen)
    chosen, spent = defaultdict(list), Counter()
    for (kind, mention), count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if count < _LEAST_TEXTS:
            break
        if len(chosen[kind]) < most and spent[kind] < _EXAMPLE_TOKENS - 1 and not _NUMBER.search(mention):
            cost = len(corpus.tokenizer.ids(mention)) + 1
            if spent[kind] + cost <= _EXAMPLE_TOKENS:
                chosen[kind].append(mention)
                spent[kind] += cost
    return chosen
