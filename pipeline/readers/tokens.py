"""Token lists to texts, and tag sequences to spans."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from ...models.documents import WORD
from .offsets import BadRecord, Label, plain_label

# Scripts written without spaces, their punctuation, and white space itself.
UNSPACED = re.compile("[\\s\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U0003ffff]")
_TAG = re.compile(r"([BIMESLU])(?:[-_](.+))?|(.+)-([BIMESLU])", re.IGNORECASE)


@lru_cache(maxsize=4096)
def parse_tag(tag: str) -> tuple[str, str] | None:
    """The role (O, B, I, E or S) and the type of a BIO, BIOES, BMES or BILOU tag, or None if it is no tag."""
    if tag in ("O", "o"):
        return "O", ""
    match = _TAG.fullmatch(tag)
    if not match:
        return None
    role = (match[1] or match[4]).upper()
    return {"M": "I", "L": "E", "U": "S"}.get(role, role), match[2] or match[3] or ""


def tag_runs(tags: Sequence[str], untyped: str = WORD) -> list[tuple[str, int, int]]:
    """Type, first token and last token of each entity.

    As in conlleval, an inside or end tag that continues nothing opens an entity, and an entity needs no end tag.
    """
    runs: list[tuple[str, int, int]] = []
    current, first = None, 0
    for index, parsed in enumerate(map(parse_tag, [*tags, "O"])):
        if parsed is None:
            raise BadRecord(f"{tags[index]!r} is not a BIO, BIOES or BMES tag; write O, or a tag such as B-brand")
        role, kind = parsed
        if kind != current or role not in "IE":
            if current is not None:
                runs.append((current or untyped, first, index - 1))
            current, first = None if role == "O" else kind, index
        if role in "ES":
            runs.append((kind or untyped, first, index))
            current = None
    return runs


class Tokens:
    """A text and where its tokens lie.

    Without a text to find them in, tokens are joined with spaces, except in Chinese text and in a text that was cut
    into single characters.
    """

    def __init__(self, tokens: Sequence[str], text: str | None = None) -> None:
        if not all(tokens):
            raise BadRecord("a token is empty; remove it with its tag")
        if text is not None:
            self.text, self.starts = text, _found(tokens, text)
        elif len(joined := "".join(tokens)) == len(tokens):
            self.text, self.starts = joined, range(len(tokens))
        else:
            spaced = _spaced(tokens)
            self.text, self.starts = "".join(spaced), [0, *accumulate(map(len, spaced))]
        self._tokens = tokens

    def labels(self, runs: Iterable[tuple[str, int, int]]) -> list[Label]:
        starts, tokens = self.starts, self._tokens
        return [plain_label(starts[first], starts[last] + len(tokens[last]), kind) for kind, first, last in runs]

    def span(self, first: int, last: int) -> tuple[int, int]:
        if not 0 <= first <= last < len(self._tokens):
            raise BadRecord(f"tokens {first} to {last} are not among the {len(self._tokens)} tokens; count from 0")
        return self.starts[first], self.starts[last] + len(self._tokens[last])

    def words(self) -> list[Label]:
        return self.labels((WORD, index, index) for index, token in enumerate(self._tokens) if not token.isspace())


def _spaced(tokens: Sequence[str]) -> list[str]:
    """Each token with the space that follows it, if one does."""
    chinese = 10 * len(UNSPACED.findall("".join(token.strip()[:1] for token in tokens))) > len(tokens)

    def apart(left: str, right: str) -> bool:
        if chinese:  # only Latin words and numbers would run together
            edges = left[-1] + right[0]
            return edges.isalnum() and not UNSPACED.search(edges) and len(left) + len(right) > 2
        return not (left[-1].isspace() or right[0].isspace())

    return [left + " " * apart(left, right) for left, right in pairwise(tokens)] + [tokens[-1]]


def _found(tokens: Sequence[str], text: str) -> list[int]:
    starts, position = [], 0
    for token in tokens:
        start = text.find(token, position)
        if start < 0:
            raise BadRecord(f"the token {token!r} is not in the text after character {position}; make the two agree")
        starts.append(start)
        position = start + len(token)
    return starts
