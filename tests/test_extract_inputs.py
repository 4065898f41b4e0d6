"""What goes into `extract`, and the tables that come out."""

import gzip
import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from extraction_kit import ENGINE, counts, parquet
from hypothesis import given
from hypothesis import strategies as st
from simulated import InlinePool
from spanmill.jobs import cli
from spanmill.models.errors import InputError
from spanmill.models.schema import MAX_CHARS
from spanmill.pipeline import storage
from spanmill.pipeline.extraction import reading
from spanmill.pipeline.extraction.ledger import Ledger
from spanmill.pipeline.extraction.plan import make_plan
from spanmill.pipeline.extraction.sources import list_sources
from spanmill.pipeline.extraction.spec import ExtractSpec
from spanmill.pipeline.extraction.units import Capacity, make_tasks
from typer.testing import CliRunner

ENTITY_COLUMNS = ["doc_id", "type", "text", "start_char", "end_char", "fragments", "score", "model"]
DOCUMENT_COLUMNS = ["doc_id", "status", "reason", "chars", "entities", "source", "model"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--text-column", "title"], "a.parquet: no column 'title'; it has id, text, tags; name the right one"),
        (["--text-column", "id"], "a.parquet: the column 'id' holds int64, not text"),
        (["--id-column", "sku"], "a.parquet: no column 'sku'"),
        (["--id-column", "tags"], "a.parquet: the column 'tags' holds list"),
        (["--keep", "shop"], "a.parquet: no column 'shop'"),
        (["--input", "nowhere"], "nowhere: nothing here"),
        (["--input", "gs://bucket/key"], "gs:// paths are not supported"),
        (["--model", "./nowhere"], "./nowhere: no such folder"),
        (["--gpus", "8:1"], "--gpus: give a number of GPUs, or MIN:MAX"),
        (["--precision", "half"], "--precision"),
        (["spec.yaml"], "spec.yaml: unknown key 'text_colum'; did you mean 'text_column'?"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2_before_anything_is_loaded_or_written(site, monkeypatch, flags, message):
    monkeypatch.chdir(site.root)
    Path("spec.yaml").write_text("text_colum: title")
    storage.write_bytes("model/spanmill.json", b"this could never be loaded")
    site.put("a.parquet", [1], tags=[["x"]])
    result = CliRunner().invoke(
        cli.app, ["extract", "--model", "model", "--input", "corpus", "--output", "tables", *flags]
    )
    assert result.exit_code == 2 and message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not storage.exists(site.output)


def test_the_command_prints_a_plan_and_names_failures(site):
    storage.write_bytes(f"{site.root}/model/spanmill.json", b"{}")
    site.put("dt=1/a.parquet", [1])
    flags = ["extract", "--model", f"{site.root}/model", "--input", site.input, "--output", site.output]
    result = CliRunner().invoke(cli.app, [*flags, "--dry-run"])
    assert result.exit_code == 0 and "new      dt=1/a.parquet" in result.stdout
    site.write("dt=1/a.parquet", b"PAR1 cut short")
    result = CliRunner().invoke(cli.app, [*flags, "--json"])
    assert result.exit_code == 1 and json.loads(result.stdout)["files_failed"] == 1
    assert "dt=1/a.parquet: not a whole Parquet file" in result.stderr


@pytest.mark.parametrize(("given", "gpus"), [("1:8", (1, 8)), ("2", (2, 2)), (0, (0, 0)), (None, None)])
def test_gpu_ranges(given, gpus):
    assert ExtractSpec(model="m", input="i", output="o", gpus=given).gpus == gpus


def test_every_kind_of_string_column_gives_one_schema(site):
    kinds = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
    for index, kind in enumerate(kinds):
        site.put(f"{index}.parquet", pa.array([f"00{index}"], kind), text=pa.array(["same"], kind))
    site.put("nulls.parquet", ["n"], text=pa.nulls(1))
    site.put("blank.parquet", ["b"], text=[" "])
    site.put("no rows.parquet")
    assert counts(site.run()) == (7, 0, 0)
    assert site.ids() == ["000", "001", "002", "003", "b", "n"]
    assert [row["status"] for row in site.rows()] == ["ok"] * 4 + ["empty"] * 2
    for table, columns in (("entities", ENTITY_COLUMNS), ("documents", DOCUMENT_COLUMNS)):
        (schema,) = {part.schema for part in site.parts(table)}
        assert schema.names == columns and len(site.parts(table)) == 7


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (pa.array([Decimal("1.5")]), pa.array([Decimal("199.99")])),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
        (pa.array([[]]), pa.array([["sale"]])),
        (pa.array([1], pa.int8()), pa.array([1 << 40])),
    ],
)
def test_a_first_run_takes_a_type_that_holds_the_values_of_every_file(site, usual, odd):
    for id, values in enumerate([usual, usual, odd]):
        site.put(f"{id}.parquet", [id], extra=values)
    assert not site.run(keep="extra").failures
    assert [row["extra"] for row in site.rows()] == [*usual.to_pylist() * 2, *odd.to_pylist()]


def test_the_columns_of_parquet_are_matched_as_a_spreadsheets_are(site):
    site.write("a.parquet.gzip", parquet({"ＩＤ": [1], "Text": ["x"], "Shop Id": [7]}, compression="gzip"))
    site.write("b.parquet", parquet({"id": [2], "Text": ["x"], "TEXT": ["y"]}))
    assert "2 columns are named 'text'" in site.run(keep="shop_id").failures["b.parquet"]
    assert [(row["doc_id"], row["shop_id"]) for row in site.rows()] == [(1, 7)]


def test_ids_that_pandas_saves_as_an_index_are_read(site):
    for name, ids in {"range": range(100, 175, 3), "falling": range(-1, -4, -1), "column": [7, 1, 4]}.items():
        frame = pd.DataFrame({"text": [f"text {id}" for id in ids]}, index=pd.Index(ids, name="ID"))
        site.write(f"{name}.parquet", frame.to_parquet(row_group_size=8))
    assert not site.run(keep="text").failures
    assert site.ids() == [-3, -2, -1, 1, 4, 7, *range(100, 175, 3)]
    assert all(row["source_text"] == f"text {row['doc_id']}" for row in site.rows())
    site.write("part.parquet", parquet(pq.read_table(f"{site.input}/range.parquet").slice(5)))
    assert "no column 'id'" in site.run(keep="text").failures["part.parquet"]


def test_sparks_timestamps_keep_dates_of_any_year(site):
    dates = [datetime(9999, 12, 31), datetime(2026, 12, 1, 8, 0, 0, 1), datetime(1, 1, 1)]
    columns = {"id": [1, 2, 3], "text": ["a", "b", "c"], "until": dates}
    site.write("a.parquet", parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False))
    site.run(keep="until")
    assert [row["until"] for row in site.rows()] == dates


def test_bad_texts_are_rejected_and_harm_no_other_row(site):
    texts = pa.array([b"fine", b"bad \xff", b"x" * (MAX_CHARS + 1), b"fine"]).view(pa.string())
    site.put("a.parquet", range(4), text=texts)
    site.run(keep="text")
    rows = duckdb.sql(f"select status, source_text[:9] from '{site.output}/documents/*.parquet' order by doc_id")
    assert rows.fetchall() == [("ok", "fine"), ("rejected", "bad \\xff"), ("rejected", "x" * 9), ("ok", "fine")]


def test_markers_are_ignored_and_hive_files_read(anywhere):
    site = anywhere
    for id, name in enumerate(["dt=1/000000_0", "dt=1/part-0-x.c000", "dt=1/job.parquet/p.snappy.parquet"]):
        site.put(name, [id])
    for name in ["_SUCCESS", "dt=1/.000000_0.crc", "_temporary/0/a.parquet", "dt=1/a.parquet._COPYING_", "README.md"]:
        site.write(name, b"no Parquet")
    site.write("schema.json", b"{}")
    site.write("logo.png", b"")
    summary = site.run()
    assert counts(summary) == (3, 0, 0) and site.ids() == [0, 1, 2]
    assert summary.warnings == ["2 files, such as 'logo.png', were not taken for part of the corpus"]
    assert all(file.name.count("/") == 1 for file in site.files("entities"))


UUID = "0b6f1d3e-52aa-4c1e-9d07-3f8e21c4a9b5"


@pytest.mark.parametrize(
    ("format", "mark", "folder"),
    [
        ("Delta", "_delta_log/00000000000000000000.json", "dt=1/shop=2"),
        ("Iceberg", f"metadata/00001-{UUID}.metadata.json", "data/dt=1"),
        ("Iceberg", "metadata/v3.gz.metadata.json", "data"),
        ("Hudi", "2026/12/.hoodie_partition_metadata", "2026/12"),
        ("Hive ACID", "dt=1/delta_0000002_0000002_0000/000000_0", "dt=1"),
        ("Hive ACID", "dt=1/base_0000005_v0000123/000000_0", "dt=1"),
        ("Paimon", f"manifest/manifest-list-{UUID}-0", "dt=1"),
    ],
)
def test_a_table_that_keeps_its_old_files_is_refused_from_above_and_from_within(anywhere, format, mark, folder):
    site = anywhere
    site.put(f"titles/{folder}/a.parquet", [1])
    site.write(f"titles/{mark}", b"{}")
    for path in ("", "/titles", f"/titles/{folder}"):
        with pytest.raises(InputError, match=f"a table in {format} format"):
            site.run(input=site.input + path)
    assert not storage.exists(site.output)


def test_a_folder_beside_such_a_table_is_read(site):
    site.put("data/dt=1/a.parquet", [1])
    site.write("metadata/titles.metadata.json", b"{}")
    site.write("other/_delta_log/00000000000000000000.json", b"{}")
    assert counts(site.run(input=f"{site.input}/data")) == (1, 0, 0)


def test_a_link_to_another_part_of_the_corpus_doubles_nothing(site):
    site.put("2026-12-01/a.parquet", [1])
    site.put("_hidden/a.parquet", [2])
    site.put("../elsewhere/a.parquet", [3])
    links = {"latest": "2026-12-01", "0.parquet": "latest/a.parquet", "shown": "_hidden", "far": "../elsewhere"}
    for name, target in links.items():
        Path(site.input, name).symlink_to(target)
    site.run()
    assert [row["source"] for row in site.rows()] == ["2026-12-01/a.parquet", "shown/a.parquet", "far/a.parquet"]


def test_an_input_may_be_one_file(anywhere):
    anywhere.put("a [1].parquet", [1])
    for expected in ((1, 0, 0), (0, 1, 0)):
        assert counts(anywhere.run(input=f"{anywhere.input}/a [1].parquet")) == expected
    assert anywhere.rows()[0]["source"] == "a [1].parquet"


def test_duckdb_pandas_polars_and_pyarrow_read_the_tables_alike(site):
    site.put("type=civil/_day=mon/-a=b.parquet", range(25), Score=range(25), shop=["=cmd"] * 25)
    site.put("type=criminal/_day=tue/a.parquet", [30, 31], text=["", "x"], Score=[1, 2], shop=[None, None])
    site.run(keep="Score,shop")
    for table in ("entities", "documents"):
        folder = f"{site.output}/{table}"
        readings = [
            pq.read_table(folder),
            duckdb.sql(f"from '{folder}/**/*.parquet'").to_arrow_table(),
            pl.read_parquet(f"{folder}/**/*.parquet", hive_partitioning=True).to_arrow(),
            pa.Table.from_pandas(pd.read_parquet(folder)),
        ]
        rows = [sorted(sorted(map(repr, row.items())) for row in reading.to_pylist()) for reading in readings]
        assert rows[0] == rows[1] == rows[2] == rows[3]
        assert readings[0].column_names[-4:] == ["source_Score", "shop", "source_type", "source__day"]
        assert set(readings[1]["source_type"].to_pylist()) == {"civil", "criminal"}
    assert not any(step[0] in "_." for file in site.files("entities") for step in file.name.split("/"))


def test_other_formats_are_cut_into_units_and_keep_their_zeros(site, monkeypatch):
    monkeypatch.setattr(reading, "_UNCOUNTED_BYTES", 0)
    lines = "".join(f"{id:04},保温杯 不锈钢家用大容量第{id}款\r\n" for id in range(30))
    site.write("a.csv", f"id,text\r\n{lines}".encode("gb18030"))
    site.write("b.jsonl.gz", gzip.compress(b'{"id": "0100", "text": "x"}\n'))
    site.write("c.txt", b"a whole document")
    assert counts(site.run()) == (3, 0, 0)
    assert site.ids() == [*(f"{id:04}" for id in range(30)), "0100", "c.txt"]
    assert site.rows("entities")[0]["text"] == "保" and len(site.parts("entities")) > 3
    assert counts(site.run(encoding="gb18030")) == (3, 0, 0)


def tasks_of(site, capacity):
    ledger = Ledger(site.output)
    return make_tasks(make_plan(site.spec(), list_sources(site.input)[0], ledger, ""), ledger, capacity)


def test_one_huge_row_group_and_many_tiny_files_both_make_work_for_every_actor(site):
    site.write("huge.parquet", parquet({"id": range(20_000), "text": [f"{id:0100}" for id in range(20_000)]}))
    assert len(tasks_of(site, Capacity(actors=4, call_bytes=1 << 20))) >= 8
    site.remove("huge.parquet")
    for id in range(300):
        site.put(f"{id}.parquet", [id])
    assert 8 <= len(tasks_of(site, Capacity(actors=4, call_bytes=1 << 20))) <= 20


def test_a_huge_row_group_is_decoded_once_by_an_actor(site, monkeypatch):
    site.put("a.parquet", range(500))
    opened, open_file = [], storage.open_file
    monkeypatch.setattr(storage, "open_file", lambda path: opened.append(path) or open_file(path))
    site.run()
    assert len(site.parts("documents")) == 50 and len(opened) == 2  # once to plan, once to read


def test_calls_stay_small_when_a_dictionary_hides_the_size_of_the_texts(site, monkeypatch):
    site.put("a.parquet", range(400), text=["long " * 200] * 400)
    monkeypatch.setattr(reading, "_BATCH_ROWS", 10)
    sizes, extractor = [], ENGINE.load(False, 1)

    class Measuring:
        id = recipe = "measuring"

        def load(self, gpu, threads):
            return lambda texts: sizes.append(texts.nbytes) or extractor(texts)

    site.run(Measuring(), InlinePool(Capacity(1, 10_000)))
    assert site.ids() == list(range(400)) and len(site.parts("entities")) == 1
    assert max(sizes) < 50_000


@given(
    group=st.integers(1, 60),
    ranges=st.lists(st.tuples(st.integers(0, 60), st.none() | st.integers(1, 30)), min_size=1, max_size=8),
)
def test_any_row_ranges_in_any_order_read_right(tmp_path_factory, group, ranges):
    path = str(tmp_path_factory.getbasetemp() / "ranges.parquet")
    storage.write_bytes(path, parquet({"text": list(map(str, range(50)))}, row_group_size=group))
    (source,), reader = list_sources(path)[0], reading.Reader(reading.Columns("text", (), None, None))
    for start, length in ranges:
        stop = length and start + length
        texts = [text for batch in reader.rows(source, start, stop) for text in batch["text"].to_pylist()]
        assert texts == list(map(str, range(50)))[start:stop]


def test_kept_columns_may_not_collide(site):
    site.put("type=a/x.parquet", [1], source_type=["x"])
    with pytest.raises(InputError, match="would be named 'source_type'"):
        site.run(keep="source_type")
