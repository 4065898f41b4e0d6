"""Bytes to text, and text to JSON records. Every reader comes through here."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, cast

from ...models.errors import InputError
from .. import storage

SAMPLE_BYTES = 1 << 20
# What Chinese and Western office programs write. Among all encodings, a short file is often given an exotic one.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5hkscs", "cp1252"]
# English and URLs around a little Chinese would outvote it. Pairs of bytes go, so that UTF-16 stays aligned.
_ASCII_RUN = re.compile(rb"(?<=[ -~\t\r\n]{3})(?:[ -~\t\r\n]{2})+(?=[ -~\t\r\n]{3})")
MAX_JSON_CHARS = 1 << 29
ENCODING_MEND = "save the file as UTF-8, or name its encoding with --encoding"


def codec(sample: bytes, encoding: str | None) -> str:
    """The codec for a file that begins with `sample`. UTF-8 stands where there is no evidence for another."""
    if encoding is None:
        import chardet

        sample = _ASCII_RUN.sub(b"", sample)
        guess = chardet.detect(
            sample, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS, compat_names=False, no_match_encoding="utf-8"
        )
        encoding = guess["encoding"] if guess["encoding"] and guess["confidence"] >= 0.0075 else "utf-8"
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding}: no such encoding; try utf-8, gb18030, big5 or utf-16") from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name in ("ascii", "utf-8") else name


def unzipped(stream: IO[bytes]) -> IO[bytes]:
    """The content of a seekable stream, gzipped or not."""
    stream.seek(0)
    zipped = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if zipped else stream


@contextmanager
def damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name}: the gzip file is damaged or incomplete ({error}); copy it again") from None
    except UnicodeError as error:
        raise InputError(f"{name}: {error}; {ENCODING_MEND}") from None


def open_text(stream: IO[bytes], encoding: str | None) -> io.TextIOWrapper:
    """Text with its line ends untouched. A byte that the codec rejects becomes a lone surrogate, in its row only."""
    content = unzipped(stream)
    name = codec(content.read(SAMPLE_BYTES), encoding)
    content.seek(0)
    return io.TextIOWrapper(cast(Any, content), name, errors="surrogateescape", newline="")


def decode(data: bytes, name: str, encoding: str | None) -> str:
    try:
        return data.decode(codec(data[:SAMPLE_BYTES], encoding), "surrogatepass")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: not valid {error.encoding}; {ENCODING_MEND}") from None


def read_text(path: str) -> str:
    try:
        return decode(storage.read_bytes(path), path, None)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"{path}: no such file; check the path") from None


def read_lines(path: str) -> list[str]:
    """Those that are not blank, stripped."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def json_records(text: IO[str], name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of JSON Lines, of an array or of indented JSON, each with its place: "line 3" or "record 3"."""
    for place, record in _json_values(text, name):
        if not isinstance(record, dict):
            raise InputError(f"{name}, {place}: a record must be a JSON object, {{...}}, and this is not one")
        yield place, record


def _json_values(text: IO[str], name: str) -> Iterator[tuple[str, Any]]:
    parse = json.JSONDecoder(strict=False).raw_decode
    gap = re.compile(r"[\s,\ufeff\x1a]*")
    line_by_line = False
    for number, line in enumerate(iter(partial(text.readline, MAX_JSON_CHARS), ""), 1):
        start = cast(re.Match[str], gap.match(line)).end()
        if start == len(line):
            continue
        if not line_by_line and not (line[start] == "{" and line.rstrip().endswith("}")):
            line += text.read(MAX_JSON_CHARS - len(line))
            if text.read(1):
                raise InputError(f"{name}: over {MAX_JSON_CHARS:,} characters of JSON; save it as JSON Lines")
        line_by_line = True
        count = 0
        while start < len(line):
            try:
                value, end = parse(line, start)
            except json.JSONDecodeError as error:
                at = number + line.count("\n", 0, min(error.pos, len(line.rstrip())))
                raise InputError(f"{name}, line {at}: not valid JSON ({error.msg}); mend or remove it") from None
            except (RecursionError, ValueError):
                raise InputError(f"{name}, line {number}: the JSON is too deep or a number too long") from None
            first, start = start, cast(re.Match[str], gap.match(line, end)).end()
            if not isinstance(value, list) and not count and start == len(line):
                yield f"line {number}", value
                break
            for item in value if line[first] == "[" else [value]:
                count += 1
                yield f"record {count}", item
