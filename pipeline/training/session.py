"""How the driver and the workers of one launch talk: through small files, in the storage that they share anyway.

Ray Train's own reports would hold a worker until the controller's next poll, and a short epoch takes less than that.
"""

import json
import time
import uuid
from contextlib import suppress
from typing import Any

from .. import storage

Status = dict[str, Any]  # step, steps, epochs, history and warnings; at the end, record, or error and refused


class Session:
    def __init__(self, parent: str) -> None:
        self.folder = storage.join(parent, f"session-{uuid.uuid4().hex[:12]}")
        self.interval = 2.0 if storage.is_remote(parent) else 0.5  # seconds between reports of progress
        self._flag, self._reported = storage.join(self.folder, "open"), 0.0
        self._seen = set[storage.File]()

    def open(self) -> None:
        storage.write_bytes(self._flag, b"open")

    def close(self) -> None:
        """Workers stop when they notice."""
        storage.remove(self._flag)

    def claim(self, trial: int, lane: int) -> bool:
        """Whether this lane is to run the trial: it is the first to ask, or was, and died before the end."""
        claim, status = self._path(trial, "claim"), self._path(trial, "json")
        if not storage.exists(self._flag) or not storage.create(claim, str(lane).encode()):
            return False
        return not (storage.exists(status) and is_final(json.loads(storage.read_bytes(status))))

    def post(self, trial: int, status: Status) -> None:
        storage.write_bytes(self._path(trial, "json"), json.dumps(status).encode())

    def report(self, trial: int, status: Status, urgent: bool = False) -> bool:
        """Post progress now and then, and say whether to go on. An outage of the storage does not stop training."""
        if not urgent and time.monotonic() - self._reported < self.interval:
            return True
        self._reported = time.monotonic()
        with suppress(OSError):
            filesystem, flag = storage.locate(self._flag)
            try:
                filesystem.info(flag)
            except FileNotFoundError:
                return False
            self.post(trial, status)
        return True

    def news(self) -> list[tuple[int, Status]]:
        """The statuses that have changed since the last call."""
        files = storage.list_files(self.folder, skip=lambda name: not name.endswith(".json"))
        trials = [int(file.name.removesuffix(".json")) for file in files if file not in self._seen]
        news = [(trial, json.loads(storage.read_bytes(self._path(trial, "json")))) for trial in trials]
        self._seen = set(files)
        return news

    def _path(self, trial: int, kind: str) -> str:
        return storage.join(self.folder, f"{trial}.{kind}")


def is_final(status: Status) -> bool:
    return "record" in status or "error" in status
