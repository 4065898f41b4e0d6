"""An S3 server and a Ray cluster of several nodes, on loopback, for tests and benchmarks."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spanmill.pipeline import confinement

BUCKET = "spanmill"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def s3_server(weed: str | None = None) -> Iterator[dict[str, str]]:
    """moto's server, or SeaweedFS if its program is given, with one bucket. Yields the AWS variables that reach it."""
    import s3fs

    port, key, secret = free_port(), secrets.token_hex(10), secrets.token_hex(20)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        if weed:
            user = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
            Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
            options = f"-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 -s3.port={port} -s3.port.iceberg=0"
            sizes = f"-master.volumeSizeLimitMB=64 -volume.max=50 -s3.port.grpc={free_port()}"
            command = [weed, "server", f"-dir={folder}", f"-s3.config={folder}/s3.json", *f"{options} {sizes}".split()]
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            _await_port(port, server)
            endpoint = f"http://127.0.0.1:{port}"
            region = {"region_name": "us-east-1"}
            client = s3fs.S3FileSystem(key=key, secret=secret, endpoint_url=endpoint, client_kwargs=region)
            client.call_s3("create_bucket", Bucket=BUCKET)
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()
            server.wait()


def _await_port(port: int, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 90
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except OSError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@dataclass
class LocalCluster:
    environment: dict[str, str]  # for a driver, or for `ray job`
    api: str | None
    metrics_ports: list[int]
    _process: subprocess.Popen[str]

    def replace_node(self, index: int) -> None:
        """Kill a node without warning, and start another like it."""
        assert self._process.stdin and self._process.stdout
        print(index, file=self._process.stdin, flush=True)
        self._process.stdout.readline()


@contextmanager
def local_cluster(nodes: list[dict[str, Any]], api: bool = False) -> Iterator[LocalCluster]:
    """The first of `nodes`, each the options of `ray start`, is the head. Token authentication is on.

    It runs in a process of its own, with a home of its own, so that it leaves nothing behind in the caller.
    """
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses where it runs
        settings = confinement.PRIVATE | {
            "HOME": home,
            "XDG_CACHE_HOME": f"{home}/cache",
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_health_check_initial_delay_ms": "500",  # so that a killed node is missed within seconds
            "RAY_health_check_period_ms": "300",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
        }
        command = [sys.executable, __file__, json.dumps({"nodes": nodes, "api": api})]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | settings, **pipes) as process:
            assert process.stdout
            started = json.loads(process.stdout.readline())
            yield LocalCluster(
                settings | {"RAY_ADDRESS": started["address"]}, started["api"], started["ports"], process
            )


def _serve(nodes: list[dict[str, Any]], api: bool) -> None:
    """Run the cluster until standard input closes, replacing the node that each line names."""
    from ray.cluster_utils import Cluster

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    common = {"node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    head = {"include_dashboard": api, "dashboard_host": "127.0.0.1", "dashboard_port": free_port()}
    with ExitStack() as stack:
        stack.enter_context(confinement.confined(lean=not api))
        ray = Cluster(initialize_head=True, head_node_args=common | head | nodes[0])
        stack.callback(ray.shutdown)

        def add(index: int, wait: bool = True) -> Any:
            """In a shared folder, one node would unpack a job's files over those that another is running from."""
            return ray.add_node(wait, temp_dir=f"{Path.home()}/{index}", **common, **nodes[index])

        running = [ray.head_node, *map(add, range(1, len(nodes)))]
        started = {
            "address": ray.address,
            "api": f"http://127.0.0.1:{head['dashboard_port']}" if api else None,
            "ports": [node.metrics_export_port for node in running if node],
        }
        print(json.dumps(started), file=answers, flush=True)
        for index in map(int, sys.stdin):
            ray.remove_node(running[index], allow_graceful=False)
            running[index] = add(index, wait=False)
            print(file=answers, flush=True)


if __name__ == "__main__":
    _serve(**json.loads(sys.argv[1]))
