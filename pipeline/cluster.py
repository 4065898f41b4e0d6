"""Attach to a running Ray cluster, or start an embedded one that stays on loopback and contacts nobody.

Import Ray only inside `connect()`: it reads some of its settings when it is imported.
"""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from ..models.errors import InputError
from .confinement import PRIVATE, confined, environment

log = logging.getLogger(__name__)

WAIT_SECONDS = 900.0

_embedded = False


class Resources(NamedTuple):
    cpus: int
    gpus: int


@contextmanager
def connect(lean: bool = False) -> Iterator[None]:
    """Ray is initialised inside the block. A connection that the caller already had is used and left open.

    `lean` leaves the API server and metrics out of an embedded Ray, which then starts sooner. Ray Train needs them.
    """
    global _embedded
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    address = _running_cluster()
    with ExitStack() as stack:
        if not address:
            stack.enter_context(environment(PRIVATE))
        import ray

        stack.callback(ray.shutdown)
        quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        with redirect_stdout(sys.stderr):
            if address:
                ray.init(address=address, **quiet)
            else:
                stack.enter_context(confined(lean))
                ray.init(
                    "local", num_cpus=_usable_cpus(), _node_ip_address="127.0.0.1", include_dashboard=False, **quiet
                )
        _embedded = not address
        try:
            yield
        finally:
            _embedded = False


def is_embedded() -> bool:
    return _embedded


def resources() -> Resources:
    """What the cluster has now."""
    import ray

    total = ray.cluster_resources()
    return Resources(int(total.get("CPU", 0)), int(total.get("GPU", 0)))


def require(count: int, cpus: float = 0, gpus: float = 0, wait: float = WAIT_SECONDS) -> None:
    """Return once `count` workers of this size fit, or refuse. An autoscaler sees the request while it waits."""
    import ray
    from ray.util import placement_group, remove_placement_group

    bundle = {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}
    wanted = " and ".join(f"{amount * count:g} {name}s" for name, amount in bundle.items())
    if _embedded:
        have = resources()
        if cpus * count > have.cpus or gpus * count > have.gpus:
            raise InputError(
                f"this job needs {wanted}, and this machine has {have.cpus} CPUs and {have.gpus} GPUs; "
                "ask for fewer, or submit it to a cluster"
            )
    elif bundle:
        group = placement_group([bundle] * count)  # unlike `request_resources`, it dies with a killed job
        try:
            if not group.wait(min(wait, 5)):
                log.warning("Waiting up to %d s for %s", wait, wanted)
                if not group.wait(max(wait - 5, 0.1)):
                    free = ray.available_resources()
                    raise InputError(
                        f"this job needs {wanted}, and after {wait:g} s the cluster has {free.get('CPU', 0):g} CPUs "
                        f"and {free.get('GPU', 0):g} GPUs free; ask for fewer, or let the autoscaler add more"
                    )
        finally:
            remove_placement_group(group)


def _usable_cpus() -> int:
    """Ray counts a container's quota, but not the cores that `taskset` or a batch scheduler has left to us."""
    from ray._private.utils import get_num_cpus

    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(allowed, int(get_num_cpus())))


def _running_cluster() -> str | None:
    """The address in RAY_ADDRESS, or that of a cluster which `ray start` began on this host and which still answers."""
    if address := os.environ.get("RAY_ADDRESS"):
        if "://" in address:
            raise InputError(
                f"RAY_ADDRESS is a URL ({address}); run this command through `ray job submit`, or unset it"
            )
        return None if address == "local" else address
    temp = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    try:
        address = Path(temp, "ray", "ray_current_cluster").read_text().strip()
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except (OSError, ValueError):
        return None
    return address
