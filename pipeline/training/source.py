"""An encoder or a model to start from, as the user named it. The driver pins it, so every worker gets the same."""

from dataclasses import dataclass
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

    def ship(self, parcels: dict[Path, model_store.Parcel]) -> None:
        """For a cluster, whose workers may not see the driver's disk. They reach the hub and S3 by themselves."""
        if not self.revision and not storage.is_remote(self.name):
            self.parcel = parcels[self.folder] = parcels.get(self.folder) or model_store.ship(self.folder)

    def local(self) -> Path:
        """The folder on this worker."""
        if self.parcel:
            return self.parcel.folder()
        return self.folder if self.folder.is_dir() else model_store.fetch(self.name, self.revision).folder
