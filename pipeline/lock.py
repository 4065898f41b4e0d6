"""One run at a time for an output.

Each turn is a numbered file that only one contender can create, and the highest number holds the lock. The holder
rewrites its file every few seconds. A holder that was paused can be overtaken, so it checks before it writes, and
extraction's ledger also accepts only one writer for each entry.
"""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from . import storage

BEAT_SECONDS = 5.0
LEASE_SECONDS = 75.0


class Locked(OSError):
    """Another run holds the output, or has taken it from this one."""


class Lock:
    def __init__(self, output: str, folder: str | None = None, doing: str = "extracting into") -> None:
        self.output, self._doing = output, doing
        self.folder = storage.absolute(folder or storage.join(output, "_spanmill", "lock"))
        self._me = {
            "token": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "born": psutil.Process().create_time(),
            "machine": _machine(),
            "since": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
        }
        self._turn = 0
        self._confirmed = 0.0
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    @property
    def path(self) -> str:
        return self._path(self._turn)

    def await_turn(self) -> None:
        """Return when no run holds the lock, and raise if one does. Writes nothing."""
        turn, holder = self._latest()
        if holder and not holder["released"] and not self._has_died(turn, holder):
            raise Locked(
                f"{self.output}: process {holder['pid']} on {holder['host']} has been {self._doing} it since "
                f"{holder['since']}; wait for that run, or stop it"
            )
        self._turn = turn + 1

    def take(self) -> bool:
        """Take the turn that `await_turn` saw. False if another run has had one since."""
        if not storage.create(self.path, self._state()) or not self._is_mine():
            return False
        self._heart.start()
        storage.each(storage.remove, [self._path(turn) for turn in self._turns() if turn < self._turn])
        return True

    def check(self, within: float = 0) -> None:
        """Raise unless the lock is still ours, or was seen to be in the last `within` seconds."""
        if not 0 <= time.time() - self._confirmed < within and not self._is_mine():
            raise Locked(f"{self.output}: this run has lost its lock, and stops; run the same command again")

    def release(self) -> None:
        self._stop.set()
        self._heart.join()
        with suppress(OSError):  # it then frees itself
            self.check()
            storage.write_bytes(self.path, self._state(released=True))

    def _beat(self) -> None:
        while not self._stop.wait(BEAT_SECONDS):
            with suppress(OSError):
                self.check()
                storage.write_bytes(self.path, self._state())

    def _is_mine(self) -> bool:
        now = time.time()
        mine = self._latest()[1].get("token") == self._me["token"]
        self._confirmed = now if mine else 0.0
        return mine

    def _has_died(self, turn: int, holder: dict[str, Any]) -> bool:
        left = LEASE_SECONDS - (time.time() - holder["beat"])
        if holder["machine"] == self._me["machine"]:
            return left < 0 or not _is_running(holder["pid"], holder["born"])
        # Another host's clock may be off, so however old the last beat looks, listen for the next ones.
        deadline = time.monotonic() + min(LEASE_SECONDS, max(left, 3 * BEAT_SECONDS))
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 5)
            if (latest := self._latest()) != (turn, holder):
                return latest[0] == turn and latest[1].get("released", True)
        return True

    def _latest(self) -> tuple[int, dict[str, Any]]:
        while turn := max(self._turns(), default=0):
            with suppress(FileNotFoundError):  # a newer holder has just removed it
                return turn, json.loads(storage.read_bytes(self._path(turn)))
        return 0, {}

    def _turns(self) -> list[int]:
        return storage.numbered(self.folder, ".json")

    def _path(self, turn: int) -> str:
        return f"{self.folder}/{turn:010}.json"

    def _state(self, released: bool = False) -> bytes:
        return json.dumps(self._me | {"beat": time.time(), "released": released}).encode()


def _machine() -> str:
    """Equal for two processes only if they see the same process ids, which containers with one host name do not."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()


def _is_running(pid: int, born: float) -> bool:
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - born) < 5 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
