"""Local disk and S3 behave alike."""

import os
from pathlib import Path

import pytest
from spanmill.models.errors import InputError
from spanmill.models.identity import identify
from spanmill.pipeline import model_store, storage
from spanmill.pipeline.credentials import redact
from spanmill.pipeline.extraction.engine import ModelEngine
from spanmill.pipeline.extraction.run import extract


def test_files_are_listed_by_their_own_names_with_versions(anywhere):
    root = anywhere.input
    for name in ("a[1]*.bin", "a1.bin", "deep/b", "_skipped/c"):
        storage.write_bytes(f"{root}/{name}", name.encode())
    storage.write_bytes(f"{root}-beside/d", b"d")
    files = storage.list_files(root, skip=lambda name: name.startswith("_"))
    assert [(file.name, file.size) for file in files] == [("a1.bin", 6), ("a[1]*.bin", 9), ("deep/b", 6)]
    assert storage.names(root) == ["_skipped", "a1.bin", "a[1]*.bin", "deep"]
    assert storage.version(f"{root}/deep/b") == files[2].version
    storage.publish(f"{root}/a[1]*.bin", f"{root}/deep/b")
    assert (
        storage.read_bytes(f"{root}/deep/b") == b"a[1]*.bin" and storage.version(f"{root}/deep/b") != files[2].version
    )
    with pytest.raises(FileNotFoundError):
        storage.publish(f"{root}/a[1]*.bin", f"{root}/deep/b")
    storage.remove_folder(root)
    assert storage.list_files(root) == [] and storage.exists(f"{root}-beside/d")


def test_create_never_overwrites(anywhere):
    path = f"{anywhere.root}/once"
    assert storage.create(path, b"first") and not storage.create(path, b"second")
    assert storage.read_bytes(path) == b"first" and storage.names(anywhere.root) == ["once"]


def test_a_link_back_up_the_tree_is_not_followed(site):
    site.write("a/b", b"")
    os.symlink(site.input, f"{site.input}/a/loop")
    assert [file.name for file in storage.list_files(site.input)] == ["a/b"]


def test_no_message_repeats_a_secret(monkeypatch):
    with pytest.raises(InputError) as refusal:
        storage.absolute("s3://key:hunter2@bucket/tables")
    assert "hunter2" not in str(refusal.value)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-long-secret-value")
    assert redact("a-long-secret-value at http://me:pw@127.0.0.1/x") == "*** at http://***@127.0.0.1/x"


def test_a_model_on_s3_is_downloaded_once_and_again_when_it_changes(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="no model here"):
        model_store.fetch(s3)
    for name in ("spanmill.json", "members/model.safetensors", "_checkpoints/state"):
        storage.write_bytes(tmp_path / "model" / name, b"one")
    storage.upload(tmp_path / "model", s3, last="spanmill.json")
    folder = model_store.fetch(s3).folder
    assert identify(folder) == identify(tmp_path / "model") and model_store.fetch(s3).folder == folder
    assert storage.names(folder) == ["members", "spanmill.json"]
    storage.write_bytes(f"{s3}/spanmill.json", b"two")
    assert Path(model_store.fetch(s3).folder, "spanmill.json").read_bytes() == b"two"


def test_a_hub_model_stays_pinned_to_its_first_revision(site, tmp_path, monkeypatch):
    from extraction_kit import ENGINE, SMALL_UNITS
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(ModelEngine, "load", lambda self, gpu, threads: ENGINE.load(gpu, threads))

    def release(commit):
        for name in ("config.json", "model.safetensors"):
            storage.write_bytes(tmp_path / f"hub/models--shop--ner/snapshots/{commit}/{name}", commit.encode())
        storage.write_bytes(tmp_path / "hub/models--shop--ner/refs/main", commit.encode())

    def run(**options):
        return extract(site.spec(**{"model": "shop/ner"} | options), pool=SMALL_UNITS)

    site.put("a.parquet", [1])
    release("1" * 40)
    first = run()
    release("2" * 40)
    assert (run().model, run().files_done) == (first.model, 0)
    assert run(revision="main").files_done == 1 and run().model != first.model
    with pytest.raises(InputError, match="shop/other: no such folder, and the hub"):
        run(model="shop/other")
