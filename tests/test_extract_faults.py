"""Crashes, outages, damaged files and rival runs, without Ray."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch

import pytest
from extraction_kit import ENGINE, SMALL_UNITS, Site, counts, parquet
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import free_port
from simulated import RAISES
from spanmill.pipeline import lock, storage
from spanmill.pipeline.extraction import ledger
from spanmill.pipeline.extraction.run import extract
from spanmill.pipeline.extraction.summary import read_runs
from spanmill.pipeline.lock import Lock, Locked

NEWER = replace(ENGINE, id="newer", entities=1)
WRITES = ("write_bytes", "create", "publish", "remove")


@pytest.fixture(autouse=True, scope="module")
def without_waiting_for_the_disk():
    with patch.object(os, "fsync", lambda descriptor: None):
        yield


class Killed(BaseException):
    pass


@contextmanager
def failing(after, error=Killed, watch=lambda: None):
    """Every write but to the lock fails from the `after`th on, as if the process were dead or the disk full."""
    writes = itertools.count()

    def wrap(action):
        def write(path, *arguments):
            if "/lock/" not in str(path) and next(writes) >= after:
                raise error
            result = action(path, *arguments)
            if "/_spanmill/" not in str(arguments[0] if action.__name__ == "publish" else path):
                watch()
            return result

        return write

    with patch.multiple(storage, **{name: wrap(getattr(storage, name)) for name in WRITES}):
        yield


def assert_no_duplicates(site):
    for table in ("entities", "documents"):
        rows = Counter((row["doc_id"], row.get("start_char")) for row in site.rows(table))
        assert max(rows.values(), default=1) == 1


def contents(site):
    return site.rows("entities"), site.rows("documents")


@pytest.mark.parametrize(
    ("error", "stride"), [(Killed(), 1), (OSError(errno.ENOSPC, "No space left on device"), 5)], ids=["kill", "full"]
)
def test_a_failure_at_any_write_is_mended_by_the_next_run(site, tmp_path, error, stride):
    site.put("dt=1/a.parquet", range(20))
    site.put("dt=1/b.parquet", range(20, 30))
    site.put("dt=2/c.parquet", [40])
    site.run()
    site.put("dt=1/a.parquet", [*range(10), *range(20, 25)])  # documents move between files, and some are retained
    site.put("dt=1/d.parquet", range(10, 20))
    site.remove("dt=1/b.parquet")
    shutil.copytree(site.output, tmp_path / "before")
    site.run(NEWER)
    expected = contents(site)
    assert site.ids() == [*range(30), 40]

    for step in itertools.count(0, stride):
        shutil.rmtree(site.output)
        shutil.copytree(tmp_path / "before", site.output)
        with suppress(Killed, OSError), failing(step, error, lambda: assert_no_duplicates(site)):
            site.run(NEWER)
            break
        with failing(10**9, watch=lambda: assert_no_duplicates(site)):
            site.run(NEWER)
        assert contents(site) == expected and not site.files("_spanmill/staging")
    assert step > 25


def test_a_killed_run_loses_only_the_units_in_flight(anywhere):
    site = anywhere
    site.put("a.parquet", range(50))
    seen = []

    def die(progress):
        if progress.documents == 30:
            raise Killed

    with pytest.raises(Killed):
        extract(site.spec(), die, ENGINE, SMALL_UNITS)
    assert not site.files("entities") and "stopped early" in read_runs(site.output)[0]["problems"][0]
    summary = extract(site.spec(), lambda progress: seen.append(progress.documents), ENGINE, SMALL_UNITS)
    assert (seen[-1], summary.documents, site.ids()) == (20, 50, list(range(50)))


def damaged_page():
    data = bytearray(parquet({"id": range(100, 140), "text": [f"text {id}" for id in range(40)]}, row_group_size=20))
    middle = data.rindex(b"text 20", 0, len(data) - int.from_bytes(data[-8:-4], "little"))
    data[middle - 60 : middle + 60] = b"\xff" * 120
    return bytes(data)


@pytest.mark.parametrize(
    "data",
    [b"", parquet({"id": [1], "text": ["x"]})[:-20], damaged_page(), parquet({"id": [1]})],
    ids=["empty", "half uploaded", "damaged page", "no text"],
)
def test_a_bad_file_fails_alone_keeps_its_rows_and_is_tried_again(site, data):
    site.put("a.parquet", [1, 2])
    site.run()
    site.write("a.parquet", data)
    site.put("b.parquet", [3])
    for expected in ((1, 0, 1), (0, 1, 1)):
        summary = site.run()
        assert counts(summary) == expected and summary.problems and "a.parquet" in summary.failures["a.parquet"]
        assert site.ids() == [1, 2, 3]
    site.put("a.parquet", [1])
    assert counts(site.run()) == (1, 1, 0) and site.ids() == [1, 3]
    assert not site.files("_spanmill/staging")


def test_a_text_on_which_the_model_raises_fails_only_its_file(site):
    site.put("a.parquet", [1])
    site.put("b.parquet", [2], text=[RAISES])
    site.put("c.parquet", [3])
    summary = site.run()
    assert list(summary.failures) == ["b.parquet"] and RAISES in summary.failures["b.parquet"]
    assert site.ids() == [1, 3]


def test_a_file_that_changes_while_it_is_read_is_not_mixed(anywhere):
    site = anywhere
    site.put("a.parquet", range(30))

    def rewrite(progress):
        if progress.documents == 10 and progress.share < 1 and not rewritten:
            rewritten.append(site.put("a.parquet", range(100, 131)))

    rewritten = []
    assert counts(extract(site.spec(), rewrite, ENGINE, SMALL_UNITS)) == (0, 0, 1) and site.ids() == []
    site.run()
    assert site.ids() == list(range(100, 131))


def test_an_s3_outage_stops_the_run_and_breaks_nothing(s3, monkeypatch):
    site = Site(s3)
    for id in range(3):
        site.put(f"{id}.parquet", range(10 * id, 10 * id + 10))
    with monkeypatch.context() as outage:

        def cut(progress):
            if progress.files_done == 1:
                outage.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
                outage.setenv("AWS_MAX_ATTEMPTS", "1")

        with pytest.raises(OSError, match="Could not connect"):
            extract(site.spec(), cut, ENGINE, SMALL_UNITS)
    assert site.ids() == list(range(10))
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0)  # it could not be released, and its process lives on
    assert counts(site.run()) == (2, 1, 0) and site.ids() == list(range(30))


def test_a_second_run_says_who_holds_the_output(anywhere):
    site = anywhere
    site.put("a.parquet", [1])
    refusals = []

    def rival(progress):
        with pytest.raises(Locked, match=f"process {os.getpid()} on ") as refusal:
            site.run()
        refusals.append(refusal)

    extract(site.spec(), rival, ENGINE, SMALL_UNITS)
    assert refusals and counts(site.run()) == (0, 1, 0)


def test_of_racing_runs_one_gets_the_lock(anywhere):
    locks = [Lock(anywhere.output) for _ in range(8)]
    for each in locks:
        each.await_turn()
    winners = [each for each, won in zip(locks, storage.each(Lock.take, locks), strict=True) if won]
    assert len(winners) == 1
    winners[0].release()


def test_the_lock_of_a_dead_run_on_this_host_frees_at_once(site):
    site.put("a.parquet", [1])
    script = "import sys; from spanmill.pipeline.lock import Lock\n"
    script += "lock = Lock(sys.argv[1]); lock.await_turn(); print(lock.take(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script, site.output], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(Locked, match=f"process {holder.pid} "):
            site.run()
        holder.kill()
    assert counts(site.run()) == (1, 0, 0)


def test_another_hosts_lock_holds_while_it_beats_whatever_its_clock_says(site, monkeypatch):
    assert lock.LEASE_SECONDS + lock.BEAT_SECONDS < 120
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.2)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1)
    site.put("a.parquet", [1])
    holder = {"token": "t", "host": "far", "pid": 7, "machine": "far", "since": "dawn", "released": False}
    beats, stop = itertools.count(), threading.Event()

    def beat():
        state = json.dumps(holder | {"beat": next(beats)})  # decades behind
        storage.write_bytes(f"{site.output}/_spanmill/lock/0000000001.json", state.encode())

    def live():
        while not stop.wait(0.02):
            beat()

    beat()
    (heart := threading.Thread(target=live)).start()
    with pytest.raises(Locked, match="process 7 on far"):
        site.run()
    stop.set()
    heart.join()
    holder["token"], beats = "ahead", itertools.count(int(time.time()) + 10**6)
    beat()
    assert counts(site.run()) == (1, 0, 0)


@pytest.mark.parametrize("notices", [True, False], ids=["by its lock", "by the ledger alone"])
def test_a_run_that_has_lost_its_lock_publishes_nothing(anywhere, monkeypatch, notices):
    site = anywhere
    for id in range(3):
        site.put(f"{id}.parquet", range(10 * id, 10 * id + 10))
    after = []

    def overtake(progress):
        if progress.files_done == 1 and not after:
            monkeypatch.setattr(lock, "LEASE_SECONDS", -1)
            site.run(NEWER)
            after.append((site.files("entities"), site.files("documents")))
            if not notices:
                monkeypatch.setattr(Lock, "check", lambda self, within=0: None)

    with pytest.raises(Locked):
        extract(site.spec(), overtake, ENGINE, SMALL_UNITS)
    assert after == [(site.files("entities"), site.files("documents"))]
    assert counts(site.run(NEWER)) == (0, 3, 0)


FILES = st.sampled_from([f"dt={day}/{name}.parquet" for day in (1, 2) for name in "abc"])
STEPS = st.one_of(
    st.tuples(st.just("write"), FILES, st.integers(0, 25)),
    st.tuples(st.just("move"), FILES, st.sampled_from("abc"), st.floats(0, 1), st.booleans()),
    st.tuples(st.just("delete"), FILES),
    st.tuples(st.just("model")),
    st.tuples(st.just("run")),
    st.tuples(st.just("crash"), st.integers(0, 25)),
)


@settings(max_examples=50)
@given(steps=st.lists(STEPS, min_size=8, max_size=20), with_ids=st.booleans())
def test_any_history_ends_equal_to_a_fresh_extraction(tmp_path_factory, steps, with_ids):
    site = Site(str(tmp_path_factory.mktemp("history")))
    files, numbers, engine, deleted = {}, itertools.count(), ENGINE, set()

    def write(name, ids):
        files[name] = ids
        # Each text is its number in its first two characters, which the simulated model returns as entities.
        texts = [chr(0x4E00 + id) + "x" * (1 + next(numbers) % 3 * with_ids) for id in ids]
        site.write(name, parquet({"text": texts} | ({"id": ids} if with_ids else {})))
        os.utime(f"{site.input}/{name}", ns=(0, next(numbers)))

    def visible(site):
        return [ord(row["text"]) - 0x4E00 for row in site.rows("entities") if row["start_char"] == 0]

    def watch():
        assert len(visible(site)) == len(set(visible(site)))

    write("dt=3/always.parquet", [next(numbers)])
    with patch.object(ledger, "_ENTRIES_IN_A_RUN", 5):
        for action, *details in [*steps, ("run",)]:
            if action == "write":
                deleted.update(files.get(details[0], []))
                write(details[0], list(itertools.islice(numbers, details[1])))
            elif action == "move" and details[0] in files:  # a compaction if the file goes, and a rewrite if not
                name, other, share, goes = details
                other, ids = f"{name[:5]}{other}.parquet", files[name]
                if other != name:
                    cut = round(share * len(ids))
                    write(other, files.get(other, []) + ids[:cut])
                    write(name, ids[cut:])
                    if goes:
                        deleted.update(files.pop(name))
                        site.remove(name)
            elif action == "delete" and details[0] in files:
                deleted.update(files.pop(details[0]))
                site.remove(details[0])
            elif action == "model":
                engine = replace(engine, id=f"model {next(numbers)}", entities=3 - engine.entities)
            elif action in ("run", "crash"):
                with suppress(Killed), failing(details[0] if details else 10**9, watch=watch):
                    assert not site.run(engine).failures

    fresh = Site(f"{site.root}/fresh")
    fresh.run(engine, input=site.input)
    assert [row for row in site.rows() if row["source"] in files] == fresh.rows()
    assert set(visible(site)) - set(visible(fresh)) <= deleted
    site.ids()
    assert site.run(engine, prune=True).files_done == 0 and contents(site) == contents(fresh)
