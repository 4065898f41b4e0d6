"""Downloads by the real hub client, from a small hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants
from spanmill.models.errors import InputError
from spanmill.models.hub import download

COMMIT = "1" * 40
MODELS = {
    "shop/both": ["config.json", "model.safetensors", "pytorch_model.bin", "tf_model.h5", "onnx/config.json"],
    "shop/pickled": ["config.json", "pytorch_model.bin"],
}


def digest(content):
    return hashlib.sha256(content).hexdigest()


def routes():
    """Each file holds its own name."""
    for model, names in MODELS.items():
        tree = [{"type": "file", "path": name, "size": len(name), "oid": digest(name.encode())} for name in names]
        yield f"/api/models/{model}/revision/main", json.dumps({"id": model, "sha": COMMIT})
        yield f"/api/models/{model}/tree/{COMMIT}", json.dumps(tree)
        yield from ((f"/{model}/resolve/{COMMIT}/{name}", name) for name in names)


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.body = dict(routes()).get(urlsplit(self.path).path, "").encode()
        self.send_response(200 if self.body else 404)
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("ETag", digest(self.body))
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("model", "weights"), [("shop/both", "model.safetensors"), ("shop/pickled", "pytorch_model.bin")]
)
def test_only_the_files_of_one_checkpoint_are_downloaded(model, weights):
    folder = download(model)
    assert folder.name == COMMIT
    assert {file.name: file.read_text() for file in folder.iterdir()} == {
        "config.json": "config.json",
        weights: weights,
    }


def test_a_timeout_that_means_never_is_accepted(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    assert (download("shop/both") / "model.safetensors").exists()


def test_a_name_that_the_hub_lacks_is_a_clear_error():
    with pytest.raises(InputError, match="shop/other: no such folder, and the hub"):
        download("shop/other")
