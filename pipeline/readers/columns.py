"""Labelled plain text: CoNLL columns, CoNLL-U, and words separated by spaces."""

import re
from collections.abc import Iterator
from itertools import compress, count, islice
from operator import not_

from ...models.documents import WORD
from ...models.errors import InputError
from .offsets import BadRecord, Record
from .tokens import UNSPACED, Tokens, parse_tag, tag_runs

_CONLLU = re.compile(r"\d+(?:\t[^\t]*){9}")
_POSITIONED = re.compile(r"(.+?)\d+")
_SURROGATE = re.compile("[\ud800-\udfff]")


def lines_of(text: str) -> list[str]:
    for line_end in ("\r\r\n", "\r\n", "\r", "\n\ufeff"):  # the last is where two files were joined
        text = text.replace(line_end, "\n")
    return text.removesuffix("\x1a").split("\n")


def recognise(lines: list[str]) -> str | None:
    sample = list(islice((line for line in lines if line.strip() and not line.startswith("#")), 500))
    if not sample:
        return None
    rows = [line.split() for line in sample]
    if _CONLLU.fullmatch(sample[0]) and not all(parse_tag(row[-1]) for row in rows):
        return "conllu"
    if 2 * sum(any(map(parse_tag, row)) and len(row) < 12 for row in rows) > len(rows):
        return "conll"
    words = [word for row in rows for word in row]
    chinese = [word for word in words if UNSPACED.match(word)]
    # Chinese words average under two characters; the space-separated phrases of product titles are much longer.
    if len(words) >= 3 * len(rows) and 2 * len(chinese) > len(words) and len("".join(chinese)) < 2.3 * len(chinese):
        return "words"
    return None


def read_words(lines: list[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if words := line.split():
            tokens = Tokens(words, "".join(words))
            yield Record(f"line {number}", None, tokens.text, tokens.words())


def read_conllu(lines: list[str], name: str) -> Iterator[Record]:
    for first, block in _blocks(lines):
        notes = {key.strip("# "): value.strip() for key, _, value in (line.partition("=") for line in block)}
        words, pieces, covered = [], [], 0
        for number, line in enumerate(block, first):
            fields = line.split("\t")
            if line.startswith("#") or "." in fields[0]:  # an empty node is not in the text
                continue
            if len(fields) < 10 or not re.fullmatch(r"\d+(-\d+)?", fields[0]) or not fields[1]:
                raise InputError(f"{name}, line {number}: a CoNLL-U line has ten fields separated by tabs; mend it")
            last = int(fields[0].rpartition("-")[2])
            if last > covered:  # a range such as 3-4 stands for the words after it
                words.append(fields[1])
                pieces.append(fields[1] + " " * ("SpaceAfter=No" not in fields[9]))
                covered = last
        if words:
            chinese = any(UNSPACED.match(word) for word in words)  # as in other segmented Chinese, no spaces
            tokens = Tokens(words, "".join(words if chinese else pieces).removesuffix(" "))
            yield Record(f"line {first}", notes.get("sent_id"), tokens.text, tokens.words())


def read_conll(lines: list[str], name: str) -> Iterator[Record]:
    """A token and a tag a line, among any other columns, with a blank line between records."""
    fields = {line: _fields(line) for line in set(lines)}  # few lines are distinct
    rows = [row for row in fields.values() if row]
    sample = list(islice(filter(None, map(fields.get, lines)), 500))
    if not sample:
        return
    width = max({len(row) for row in sample}, key=[len(row) for row in sample].count)
    tag_at, token_at = _tag_and_token_columns([row for row in sample if len(row) == width])

    # Weibo follows each character with its position in the word.
    cells = [row[token_at] for row in (sample[0], *rows) if len(row) == width]
    positioned = cells[0].endswith("0") and all(map(_POSITIONED.fullmatch, cells))
    parsed = {}
    for line, row in fields.items():
        if row and len(row) == width - 1 and token_at == 0 and (line[0] in " \t" or parse_tag(line)):
            row = [" ", *row]
        if len(row) == width > 1 and parse_tag(row[tag_at]):
            match = positioned and _POSITIONED.fullmatch(row[token_at])
            parsed[line] = (match[1] if match else row[token_at], row[tag_at])
    if wrong := {line for line, row in fields.items() if row and line not in parsed}:
        number, line = next(pair for pair in enumerate(lines, 1) if pair[1] in wrong)
        raise InputError(
            f"{name}, line {number}: {line[:60]!r} is not a token and a BIO, BIOES or BMES tag in "
            f"{max(width, 2)} columns; mend it, or name another format with --format"
        )

    untyped = "entity" if any(tag in ("O", "o") for _, tag in parsed.values()) else WORD
    for first, block in _blocks(lines):
        pairs = list(filter(None, map(parsed.get, block)))
        if not pairs:
            continue
        words, tags = zip(*pairs, strict=True)
        if _SURROGATE.search("".join(words)):
            words, tags = _rejoined(words, tags)
        try:
            tokens = Tokens(words)
            labels = tokens.labels(tag_runs(tags, untyped))
        except BadRecord as error:
            raise InputError(f"{name}, line {first}: {error}") from None
        yield Record(f"line {first}", None, tokens.text, labels)


def _blocks(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The runs of lines between blank ones, each with its first line's number."""
    start = 0
    for blank in [*compress(count(), map(not_, map(str.strip, lines))), len(lines)]:
        if blank > start:
            yield start + 1, lines[start:blank]
        start = blank + 1


def _fields(line: str) -> list[str]:
    """A line's columns; none for a blank line, a comment or a document marker. Only ASCII white space separates."""
    if re.match(r" \d+\t", line):  # a space and its position in the word
        return line.rstrip().split("\t")
    fields = [field.strip(" ") for field in line.split("\t" if "\t" in line.strip(" \t") else " ")]
    fields = [field.strip("\t") for field in fields if field.strip("\t")]
    if not line.strip() or fields[0] == "-DOCSTART-" or (line.startswith("#") and not parse_tag(fields[-1])):
        return []
    return fields


def _tag_and_token_columns(rows: list[list[str]]) -> tuple[int, int]:
    columns = list(zip(*rows, strict=True))
    shares = [sum(parse_tag(value) is not None for value in column) for column in columns]
    tag_at = max(range(len(columns)), key=lambda index: (shares[index], index))
    numbered = len(columns) > 2 and all(value.isdigit() for value in columns[0])
    return tag_at, int(tag_at == 0 or numbered)


def _rejoined(words: tuple[str, ...], tags: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Tools that count in UTF-16 put the halves of an emoji on two lines."""
    whole_words: list[str] = []
    whole_tags: list[str] = []
    for word, tag in zip(words, tags, strict=True):
        if whole_words and "\ud800" <= whole_words[-1][-1] < "\udc00" <= word[0] <= "\udfff":
            whole_words[-1] += word
        else:
            whole_words.append(word)
            whole_tags.append(tag)
    return [word.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for word in whole_words], whole_tags
