"""Rerunning the same command is always right."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pytest
from extraction_kit import ENGINE, counts, parquet
from simulated import InlinePool
from spanmill.models.errors import InputError
from spanmill.pipeline import storage
from spanmill.pipeline.extraction import plan, reappearance
from spanmill.pipeline.extraction.ledger import Ledger
from spanmill.pipeline.extraction.lookup import source_texts
from spanmill.pipeline.extraction.summary import read_runs
from spanmill.pipeline.extraction.units import Capacity

NEWER = replace(ENGINE, id="newer", entities=1)


def no_pool(spec, engine):
    raise AssertionError("nothing should need a model")


def test_new_files_are_added_changed_ones_replaced_and_the_rest_left_unread(anywhere, monkeypatch):
    site = anywhere
    site.put("dt=1/a.parquet", range(25))
    site.put("dt=1/b.parquet", [30])
    assert counts(site.run()) == (2, 0, 0)
    site.put("dt=1/a.parquet", [1, 2], text="edited")
    site.put("dt=2/c.parquet", [40])
    summary = site.run()
    assert (counts(summary), summary.documents, summary.entities) == ((2, 1, 0), 3, 6)
    assert site.ids() == [1, 2, 30, 40]
    assert site.rows("entities")[0]["text"] == "e"

    before = site.files("entities")
    monkeypatch.setattr(plan, "survey", None)
    assert counts(site.run(pool=no_pool)) == (0, 3, 0)
    assert site.files("entities") == before
    assert not site.files("_spanmill/staging")
    assert not any(file.name.endswith(".parquet") for file in site.files("_spanmill"))


def test_a_vanished_file_keeps_its_rows_until_pruned(site):
    site.put("a.parquet", [1])
    site.put("b.parquet", [2])
    site.run()
    site.remove("a.parquet")
    assert site.run(pool=no_pool).files_retained == 1
    assert site.ids() == [1, 2]
    assert site.run(pool=no_pool, prune=True).files_pruned == 1
    assert site.ids() == [2]


def test_a_file_that_comes_back_unchanged_is_skipped(site, tmp_path):
    site.put("a.parquet", [1])
    site.put("b.parquet", [2])
    site.run()
    shutil.move(f"{site.input}/a.parquet", tmp_path / "aside")
    site.run()
    shutil.move(tmp_path / "aside", f"{site.input}/a.parquet")
    assert counts(site.run(pool=no_pool)) == (0, 2, 0)
    assert not Ledger(site.output).records["a.parquet"].retained


@pytest.mark.parametrize("block_rows", [1, 1000])
def test_compaction_replaces_the_documents_that_reappear_in_the_same_folder(site, monkeypatch, block_rows):
    monkeypatch.setattr(reappearance, "_BLOCK_ROWS", block_rows)
    monkeypatch.setattr(reappearance, "_FILES_AT_ONCE", 1)
    site.put("dt=1/a.parquet", range(25))
    site.put("dt=1/b.parquet", [30, 31])
    site.put("dt=2/c.parquet", [40])
    site.run()
    site.remove("dt=1/a.parquet", "dt=1/b.parquet", "dt=2/c.parquet")
    site.put("dt=1/all.parquet", [*range(3, 25), 30, 31, 40])
    site.run()
    assert [row["doc_id"] for row in site.rows()] == [*range(25), 30, 31, 40, 40]
    assert len(site.rows("entities")) == 2 * 29
    sources = [(row["doc_id"], row["source"]) for row in site.rows() if row["source"] != "dt=1/all.parquet"]
    assert sources == [(0, "dt=1/a.parquet"), (1, "dt=1/a.parquet"), (2, "dt=1/a.parquet"), (40, "dt=2/c.parquet")]


@pytest.mark.parametrize("order", ["write first", "delete first"])
def test_a_compaction_may_straddle_two_runs(site, order):
    site.put("a.parquet", [1, 2])
    site.put("other.parquet", [9])
    site.run()
    steps = [lambda: site.put("all.parquet", [1, 2, 3]), lambda: site.remove("a.parquet")]
    for step in steps if order == "write first" else steps[::-1]:
        step()
        site.run()
    assert site.ids() == [1, 2, 3, 9]


@pytest.mark.parametrize(
    "ids", [pa.array([b"a" * 16, b"b" * 16], pa.uuid()), pa.array([1.0, None]), pa.array([1, 2], pa.decimal128(9))]
)
def test_ids_keep_their_type_through_a_compaction(site, ids):
    site.put("a.parquet", ids)
    site.run()
    site.remove("a.parquet")
    site.put("b.parquet", ids[:1])
    site.run()
    assert [(len(part), part["doc_id"].type) for part in site.parts("entities")] == [(2, ids.type)] * 2


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([1, None, 2, None], [None, None, 1, 2], [1, 2, None, None]),
        ([1, None, 2], [1, None], [1, 2, None, None]),
        ([1, None], [1], [1, None]),
        ([None], [5, None], [5, None, None]),
    ],
)
def test_rows_with_null_ids_are_replaced_only_with_all_the_rows_beside_them(site, old, new, expected):
    site.put("a.parquet", pa.array(old, pa.int64()))
    site.put("other.parquet", [0])
    site.run()
    site.remove("a.parquet")
    site.put("b.parquet", new)
    site.run()
    assert site.ids() == [0, *expected]


def test_ids_that_the_source_repeats_stay_repeated(site):
    site.put("a.parquet", [1, 1])
    site.put("b.parquet", [1])
    site.run()
    site.remove("a.parquet")
    site.run()
    assert len(site.rows()) == 3


def test_without_ids_compaction_is_recognised_by_text_one_for_one(anywhere):
    site = anywhere
    site.write("a.parquet", parquet({"text": ["same", "same", "gone", "moved"]}))
    site.write("log.csv", b"text\nsame\n")
    assert "ids are made" in site.run().warnings[0]
    assert site.ids() == ["a.parquet#1", "a.parquet#2", "a.parquet#3", "a.parquet#4", "log.csv#1"]
    site.remove("a.parquet")
    site.write("b.jsonl", b'{"text": "moved"}\n{"text": "same"}\n')
    site.write("log.csv", b"text\nsame\nmore\n")
    site.run()
    assert site.ids() == ["a.parquet#2", "a.parquet#3", "b.jsonl#1", "b.jsonl#2", "log.csv#1", "log.csv#2"]


def test_a_renamed_text_file_appears_once(site):
    site.write("505.txt", "原告闻砚秋".encode())
    site.write("507.txt", "被告柏景".encode())
    site.run()
    shutil.move(f"{site.input}/505.txt", f"{site.input}/506.txt")
    site.run()
    assert site.ids() == ["506.txt", "507.txt"]


def test_a_new_model_overwrites_each_file_under_its_name_whatever_the_hardware(site):
    site.put("a.parquet", range(35))
    site.run()
    names = [file.name for file in site.files("entities")]
    large = InlinePool(Capacity(actors=8, call_bytes=1 << 20))
    assert counts(site.run(pool=large)) == (0, 1, 0)
    assert counts(site.run(NEWER, large)) == (1, 0, 0)
    assert [file.name for file in site.files("entities")] == names and len(names) > 1
    assert site.ids() == list(range(35))
    assert {row["model"] for row in site.rows("entities")} == {"newer"}


def test_only_new_leaves_old_rows_and_a_later_run_redoes_them(site):
    site.put("a.parquet", [1])
    site.run()
    site.put("b.parquet", [2])
    assert counts(site.run(NEWER, only_new=True)) == (1, 1, 0)
    assert [row["model"] for row in site.rows()] == ["simulated", "newer"]
    assert counts(site.run(NEWER)) == (1, 1, 0)


def test_another_text_column_redoes_everything(site):
    site.put("a.parquet", [1], title=["Zed"])
    site.run()
    assert counts(site.run(text_column="title")) == (1, 0, 0)
    assert site.rows("entities")[0]["text"] == "Z"


def test_deleted_output_files_are_made_again(site):
    site.put("dt=1/a.parquet", [1])
    site.put("dt=2/a.parquet", [2])
    site.run()
    shutil.rmtree(f"{site.output}/entities/dt=1")
    assert counts(site.run()) == (1, 1, 0)
    assert site.ids() == [1, 2]


def test_a_dry_run_lists_the_plan_and_writes_nothing(site):
    site.put("a.parquet", [1])
    assert site.run(pool=no_pool, dry_run=True).plan["new"] == ["a.parquet"]
    assert not storage.exists(site.output)
    site.put("b.parquet", [2])
    site.put("c.parquet", [3])
    site.run()
    site.put("a.parquet", [1, 4])
    site.remove("b.parquet")
    before = site.files()
    listing = site.run(NEWER, no_pool, dry_run=True, prune=True).plan
    assert listing == {
        "new": [],
        "changed": ["a.parquet"],
        "stale": ["c.parquet"],
        "missing": [],
        "prune": ["b.parquet"],
    }
    assert site.files() == before


def test_partitions_limit_a_run_and_the_newest_go_first(site):
    days = ["kind=z/dt=2026-9-30", "kind=a/dt=2026-12-01", "kind=z/dt=2026-12-02", "kind=a/dt=2027-01-01"]
    for id, day in enumerate(days):
        site.put(f"{day}/a.parquet", [id])
    order = site.run(dry_run=True).plan["new"]
    assert order == [f"{day}/a.parquet" for day in reversed(days)]
    assert counts(site.run(partition="dt=2026-12-*")) == (2, 0, 0)
    site.run()
    site.remove(f"{days[0]}/a.parquet")
    site.run(partition="dt=2027-*", prune=True)
    assert site.ids() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="no partition matches dt=1999"):
        site.run(partition="dt=1999")


def test_an_empty_or_missing_input_touches_nothing(anywhere):
    site = anywhere
    with pytest.raises(InputError, match="nothing here"):
        site.run()
    assert not storage.exists(site.output)
    site.put("a.parquet", [1])
    site.run()
    before = site.files()
    site.remove("a.parquet")
    site.write("_SUCCESS", b"")
    with pytest.raises(InputError, match="no files here"):
        site.run(prune=True)
    assert site.files() == before


def test_an_output_belongs_to_one_input_and_others_files_are_safe(anywhere):
    site = anywhere
    site.put("a.parquet", [1])
    storage.write_bytes(f"{site.root}/taken/notes.txt", b"mine")
    for output, cause in [("taken", "did not write"), ("taken/notes.txt", "did not write"), ("corpus/out", "one in")]:
        with pytest.raises(InputError, match=cause):
            site.run(output=f"{site.root}/{output}")
    site.run()
    storage.write_bytes(f"{site.root}/other/a.parquet", parquet({"id": [1], "text": ["x"]}))
    with pytest.raises(InputError, match=r"belongs to the input .*/corpus"):
        site.run(input=f"{site.root}/other")
    storage.write_bytes(f"{site.output}/entities/theirs.bin", b"mine")
    site.remove("a.parquet")
    site.put("b.parquet", [2])
    site.run(NEWER, prune=True)
    assert storage.read_bytes(f"{site.output}/entities/theirs.bin") == b"mine"


def test_the_first_run_fixes_columns_and_keys(site):
    site.put("dt=1/a.parquet", [1], shop=["s"], sku=["k"])
    site.run(keep="shop,dt")
    for options in ({}, {"keep": "shop,sku"}, {"keep": "shop", "id_column": "sku"}):
        with pytest.raises(InputError, match="new --output"):
            site.run(**options)
    site.put("dt=2/hour=3/a.parquet", [2], shop=["s"])
    assert "new --output" in site.run(keep="shop").failures["dt=2/hour=3/a.parquet"]
    site.remove("dt=1/a.parquet")
    with pytest.raises(InputError, match="changing the keys needs a new output"):
        site.run(keep="shop")


def test_a_file_that_cannot_be_cast_without_loss_fails_alone(site):
    site.put("a.parquet", pa.array([1], pa.int32()), price=pa.array([1.5], pa.float32()))
    site.run(keep="price")
    site.put("fits.parquet", ["2"], price=[float("nan")])
    site.put("lacks.parquet", pa.array([3], pa.int64()))
    site.put("zeros.parquet", ["007"], price=[1.0])
    site.put("large.parquet", [2**40], price=[1.0])
    site.put("fine.parquet", [4], price=[0.1])
    summary = site.run(keep="price")
    assert sorted(summary.failures) == ["fine.parquet", "large.parquet", "zeros.parquet"]
    assert "without loss" in summary.failures["zeros.parquet"]
    assert site.ids() == [1, 2, 3]
    assert len({part.schema for part in site.parts("entities")}) == 1


def test_a_broken_feed_does_not_pass_for_success(site):
    bad = pa.array([b"\xff", *[b"text"] * 99]).view(pa.string())
    site.put("a.parquet", range(100), text=bad)
    assert not site.run(expect_new=True).problems
    site.put("no rows.parquet")
    assert "--expect-new" in site.run(NEWER, expect_new=True).problems[0]
    site.put("b.parquet", range(100, 150), text=bad[:50])
    summary = site.run(NEWER)
    assert "1 of 50 documents were rejected" in summary.problems[0]
    assert summary.rejections == {"invalid UTF-8": 1}


def test_each_run_leaves_a_record_and_drift_is_warned_of(site):
    site.put("a.parquet", range(30))
    site.run()
    site.put("b.parquet", range(30, 60))
    assert not site.run().warnings
    site.put("c.parquet", range(60, 90), text=["x"] * 10 + [""] * 20)
    assert "moved to 0.33, from 2.00" in site.run().warnings[0]
    first, _, last = read_runs(site.output)
    assert first["entities_per_type"] == {"even": 30, "odd": 30} and last["empty"] == 20
    assert {"plan", "read", "model", "write", "commit"} <= first["seconds_per_stage"].keys()


def test_the_ledger_stays_short(site):
    for id in range(12):
        site.put(f"{id}.parquet", [id])
        site.run()
    assert len(site.files("_spanmill/ledger")) <= 17 and len(site.files("_spanmill/lock")) == 1
    assert counts(site.run(pool=no_pool)) == (0, 12, 0)


def test_source_texts_are_found_again_while_the_file_is_unchanged(site):
    site.put("dt=1/a.parquet", range(30))
    site.run()
    assert source_texts(site.output, "dt=1/a.parquet", [3, 29]) == {3: "text 3", 29: "text 29"}
    site.put("dt=1/a.parquet", [3], text="other")
    assert source_texts(site.output, "dt=1/a.parquet", [3]) == {}
    site.remove("dt=1/a.parquet")
    assert source_texts(site.output, "dt=1/a.parquet", [3]) == {}
