"""Attach to a running Ray cluster, or start an embedded one that stays on loopback and contacts nobody.

Import Ray only inside `connect()`: it reads some of these settings when it is imported.
"""

import logging
import os
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from ..models.errors import InputError

log = logging.getLogger(__name__)

WAIT_SECONDS = 900.0

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray from looking for an outside address
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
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
            stack.enter_context(_environment(PRIVATE))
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


@contextmanager
def confined(lean: bool) -> Iterator[None]:
    """Keep a Ray that starts in this block off the network, and leave out the processes that one host does not need."""
    from ray._private import ray_constants, worker
    from ray._private.node import Node

    start_api_server, start_raylet, connect_driver = Node.start_api_server, Node.start_raylet, worker.connect

    def start_privately(node: Node, **options: Any) -> None:
        # Whatever its settings, the API server asks cloud metadata addresses where it runs, unless this file is in
        # its home. Workers keep the real home, with its credentials and caches.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spanmill-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / ".ray").symlink_to(Path.home() / ".ray")
        with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
            start_api_server(node, **options)

    def leave_out(node: Node, **options: Any) -> None:
        log.debug("Left out a process of Ray")

    def start_and_import(node: Node, *arguments: Any) -> None:
        start_raylet(node, *arguments)
        import_module("ray.data")  # Ray would spin while the node comes up

    def connect_quietly(*arguments: Any, **options: Any) -> None:
        # Ray Data's own actors make the driver's core log an error that is none. Ray's servers keep their logs.
        with _environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}), _muted():
            connect_driver(*arguments, **options)

    with ExitStack() as stack:
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # if Ray was imported earlier
        api_server = leave_out if lean else start_privately
        stack.enter_context(
            patch.multiple(Node, start_api_server=api_server, start_monitor=leave_out, start_log_monitor=leave_out)
        )
        stack.enter_context(patch.object(Node, "start_raylet", start_and_import))
        stack.enter_context(patch.object(worker, "connect", connect_quietly))
        if lean:  # the node's agent then loads none of its dashboard modules
            stack.enter_context(patch("ray._private.utils.get_dashboard_dependency_error", ImportError))
        yield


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


@contextmanager
def _muted() -> Iterator[None]:
    """Drop what native code prints."""
    with ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "wb"))
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        yield


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
