"""An encoder or a model to start from, as the user named it. The driver pins it, so every worker gets the same."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from .. import model_store, storage


@dataclass
class Source:
    name: str
    folder: Path  # on the driver
    revision: str | None
    parcel: model_store.Parcel | None = None

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(name, *model_store.fetch(name))

    def local(self) -> Path:
        """The folder on this worker."""
        if self.parcel:
            return self.parcel.folder()
        return self.folder if self.folder.is_dir() else model_store.fetch(self.name, self.revision).folder


def ship(sources: Iterable[Source]) -> None:
    """For a cluster, whose workers may not see the driver's disk. They reach the hub and S3 by themselves."""
    once = cache(model_store.ship)
    for source in sources:
        if not source.revision and not storage.is_remote(source.name):
            source.parcel = once(source.folder)
