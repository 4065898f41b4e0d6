"""Files on local disk and on S3 alike. A path is a string, and is never read as a glob."""

import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from fsspec.implementations.local import LocalFileSystem

from ..models.errors import InputError
from .credentials import redact

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_REQUESTS = 32


class File(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    version: str  # changes whenever the content does


def absolute(path: str | Path) -> str:
    """The one spelling of a path, which means the same in every process."""
    text = str(path)
    scheme = _SCHEME.match(text)
    if not scheme or scheme[1] == "file":
        return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
    rest = text[scheme.end() :].strip("/")
    if scheme[1].lower() not in ("s3", "s3a", "s3n"):
        raise InputError(f"{scheme[0]} paths are not supported; give a local path or s3://BUCKET/KEY")
    if not re.fullmatch(r"[\w.-]+", rest.partition("/")[0]):  # not repeated in the message: it may hold a secret
        raise InputError("an S3 path must be s3://BUCKET/KEY; credentials go in the usual AWS variables or files")
    return f"s3://{rest}"


def is_remote(path: str | Path) -> bool:
    return absolute(path).startswith("s3://")


def join(folder: str | Path, *names: str) -> str:
    return posixpath.join(absolute(folder), *filter(None, names))


def locate(path: str | Path) -> tuple[Any, str]:
    """The fsspec filesystem that holds `path`, and the path inside it."""
    path = absolute(path)
    if not path.startswith("s3://"):
        return LocalFileSystem(auto_mkdir=True), path
    return _s3(tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))), path[5:]


@cache
def _s3(settings: tuple[tuple[str, str], ...]) -> Any:
    """One client for each set of AWS variables, which it reads itself. Others write too, so listings are not cached."""
    import s3fs

    config = {"max_pool_connections": _REQUESTS, "retries": {"mode": "standard", "max_attempts": 2}}
    return s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True, config_kwargs=config)


@contextmanager
def _as_os_errors(path: str | Path) -> Iterator[None]:
    """The AWS client has errors of its own for an outage or missing credentials, and names no path in others."""
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:
        foreign = type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))
        if foreign or (isinstance(error, OSError) and str(path).startswith("s3")):
            raise OSError(redact(f"{path}: {error}")) from None
        raise


def exists(path: str | Path) -> bool:
    filesystem, inner = locate(path)
    with _as_os_errors(path):
        return filesystem.exists(inner)


def version(path: str | Path) -> str:
    """A file's version, as `list_files` gives it."""
    filesystem, inner = locate(path)
    with _as_os_errors(path):
        return (_remote_file("", filesystem.info(inner)) if is_remote(path) else _local_file("", inner)).version


def open_file(path: str | Path) -> IO[bytes]:
    """Open for reading, with random access."""
    filesystem, inner = locate(path)
    with _as_os_errors(path):
        return filesystem.open(inner, "rb", block_size=1 << 20) if is_remote(path) else open(inner, "rb")


def read_bytes(path: str | Path) -> bytes:
    filesystem, inner = locate(path)
    with _as_os_errors(path):
        return filesystem.cat_file(inner, max_concurrency=1)  # one request, so one version of the file


def write_bytes(path: str | Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    filesystem, inner = locate(path)
    if is_remote(path):
        with _as_os_errors(path):
            filesystem.pipe_file(inner, data)
        return
    with _draft(inner) as (stream, name):
        stream.write(data)
        _sync(stream)
        os.replace(name, inner)


def create(path: str | Path, data: bytes) -> bool:
    """Write `data`, which must not be empty, unless the file exists. Of several racing calls exactly one succeeds."""
    filesystem, inner = locate(path)
    try:
        if is_remote(path):
            with _as_os_errors(path):
                filesystem.pipe_file(inner, data, mode="create")
        else:
            with _draft(inner) as (stream, name):
                stream.write(data)
                _sync(stream)
                os.link(name, inner)
    except OSError:  # S3 servers differ in the error for a lost race, and a retried request can lose to itself
        if not exists(path):
            raise
        return read_bytes(path) == data
    return True


def publish(staged: str | Path, final: str | Path) -> None:
    """Move a finished file to its final name in one step. Raises FileNotFoundError if it is no longer staged."""
    filesystem, source = locate(staged)
    target = locate(final)[1]
    if is_remote(staged):
        bucket, _, key = target.partition("/")
        origin = dict(zip(("Bucket", "Key"), source.split("/", 1), strict=True))
        try:
            with _as_os_errors(final):
                filesystem.call_s3("copy_object", Bucket=bucket, Key=key, CopySource=origin)  # `cp_file` asks twice
        except OSError:  # S3 servers differ in the error for a missing source
            if exists(staged):
                raise
            raise FileNotFoundError(f"{staged}: no such file") from None
        remove(staged)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)


def remove(path: str | Path) -> None:
    """Delete one file, if it is there."""
    filesystem, inner = locate(path)
    with suppress(FileNotFoundError), _as_os_errors(path):
        filesystem.rm_file(inner)


def remove_folder(folder: str | Path) -> None:
    if is_remote(folder):
        each(remove, [join(folder, file.name) for file in list_files(folder)])
    else:
        shutil.rmtree(absolute(folder), ignore_errors=True)


def list_files(folder: str | Path, skip: Callable[[str], bool] = lambda name: False) -> list[File]:
    """Every file under `folder`, by name, but for the files and folders whose own name is to be skipped.

    A missing folder has no files, and a file lists itself under the name "".
    """
    filesystem, root = locate(folder)
    if not is_remote(folder):
        return [_local_file("", root)] if os.path.isfile(root) else sorted(_walk(root, "", skip, frozenset()))
    files = []
    with suppress(FileNotFoundError), _as_os_errors(folder):
        for key, info in filesystem.find(root, detail=True).items():
            name = key[len(root) + 1 :]
            if info["type"] == "file" and not key.endswith("/") and not any(map(skip, filter(None, name.split("/")))):
                files.append(_remote_file(name, info))
    return sorted(files)


def names(folder: str | Path) -> list[str]:
    """The files and folders right inside `folder`. Like `list_files`, it gives a file an empty name."""
    filesystem, root = locate(folder)
    with suppress(FileNotFoundError), _as_os_errors(folder):
        return sorted(key[len(root) + 1 :].strip("/") for key in filesystem.ls(root, detail=False) if key != f"{root}/")
    return []


def numbered(folder: str | Path, suffix: str) -> list[int]:
    """The numbers of the files in `folder` that are named by a number and `suffix`, ascending."""
    stems = [file.name.removesuffix(suffix) for file in list_files(folder) if file.name.endswith(suffix)]
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def upload(folder: str | Path, destination: str | Path, last: str = "") -> None:
    """Copy a local folder's files. The one named `last` goes after all others, so that it can vouch for them."""

    def put(name: str) -> None:
        filesystem, inner = locate(join(destination, name))
        if is_remote(destination):
            with _as_os_errors(destination):
                filesystem.put_file(join(folder, name), inner)
            return
        with _draft(inner) as (stream, draft), open(join(folder, name), "rb") as source:
            shutil.copyfileobj(source, stream)
            _sync(stream)
            os.replace(draft, inner)

    files = [file.name for file in list_files(folder)]
    each(put, [name for name in files if name != last])
    if last in files:
        put(last)


def download(source: str | Path, folder: str | Path, names: Iterable[str] | None = None) -> None:
    """Copy a folder's files, or those named, into a local folder."""

    def get(name: str) -> None:
        target = Path(absolute(folder), name).resolve()
        if not target.is_relative_to(Path(absolute(folder)).resolve()):
            raise InputError(f"{join(source, name)}: this name leads out of its folder; rename the file")
        target.parent.mkdir(parents=True, exist_ok=True)
        filesystem, inner = locate(join(source, name))
        with _as_os_errors(source):
            filesystem.get_file(inner, str(target))

    each(get, [file.name for file in list_files(source)] if names is None else names)


def each[Item, Result](action: Callable[[Item], Result], items: Iterable[Item], threads: bool = True) -> list[Result]:
    """Make many storage requests side by side. Work that seldom waits is faster without threads."""
    items = list(items)
    if len(items) < 2 or not threads:
        return [action(item) for item in items]
    with ThreadPoolExecutor(_REQUESTS) as pool:
        return list(pool.map(action, items))


def _remote_file(name: str, info: dict[str, Any]) -> File:
    return File(name, info["size"], f"{info['size']}-" + info["ETag"].strip('"'))


def _local_file(name: str, path: str) -> File:
    stat = os.stat(path)
    return File(name, stat.st_size, f"{stat.st_size}-{stat.st_mtime_ns}")


def _walk(folder: str, prefix: str, skip: Callable[[str], bool], above: frozenset[str]) -> Iterator[File]:
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(folder):  # a link back up the tree
        return
    for entry in os.scandir(folder):
        if skip(entry.name):
            continue
        with suppress(FileNotFoundError):  # deleted since it was listed
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", skip, above | {real})
            elif entry.is_file():
                yield _local_file(prefix + entry.name, entry.path)


@contextmanager
def _draft(path: str) -> Iterator[tuple[IO[bytes], str]]:
    """A hidden file beside `path`, gone afterwards."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    name = os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}.draft")
    try:
        with open(name, "wb") as stream:
            yield stream, name
    finally:
        with suppress(FileNotFoundError):
            os.remove(name)


def _sync(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())
