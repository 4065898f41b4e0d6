"""S3 for Ray Train, which checks its storage on every worker before any code of ours runs there."""

from typing import Any

from pyarrow.fs import FSSpecHandler, PyFileSystem

from .. import storage
from ..credentials import adopt_credentials, own_credentials


def filesystem(folder: str) -> PyFileSystem:
    """A process that unpickles this takes on the driver's AWS settings, unless it has keys of its own."""
    return PyFileSystem(_Handler(folder, own_credentials()))


class _Handler(FSSpecHandler):
    def __init__(self, folder: str, credentials: dict[str, str]) -> None:
        adopt_credentials(credentials)
        super().__init__(storage.locate(folder)[0])
        self._arguments = folder, credentials

    def __reduce__(self) -> tuple[Any, ...]:
        return _Handler, self._arguments
