"""What keeps an embedded Ray on loopback, quiet, and away from outside addresses."""

import logging
import os
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

log = logging.getLogger(__name__)

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray from looking for an outside address
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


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
        with environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
            start_api_server(node, **options)

    def leave_out(node: Node, **options: Any) -> None:
        log.debug("Left out a process of Ray")

    def start_and_import(node: Node, *arguments: Any) -> None:
        node._ray_params.dashboard_agent_listen_port = 0  # a cluster that finds the default taken accepts no jobs
        start_raylet(node, *arguments)
        import_module("ray.data")  # Ray would spin while the node comes up

    def connect_quietly(*arguments: Any, **options: Any) -> None:
        # Ray Data's own actors make the driver's core log an error that is none. Ray's servers keep their logs.
        with environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}), _muted():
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
def environment(values: dict[str, str]) -> Iterator[None]:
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
