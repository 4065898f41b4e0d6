import csv
import io
import json
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import refusal_of, result_of, run
from hypothesis import given
from hypothesis import strategies as st
from known_outputs import extracted
from spanmill.pipeline import exports, storage
from tiny import labelled

FILES = {
    "dt=2026-12-01/a.parquet": [
        labelled("云栖和岚屿台灯", ("brand", "岚屿"), ("brand", "云栖"), ('it\'s "goods"', "台灯"), id="007"),
        labelled("没有", id="008"),
    ],
    "dt=2026-12-02/a.parquet": [labelled("=1+1 澜川", ("Brand", "=1+1"), ("dt", "澜川"), id="007")],
}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("query")
    return extracted(FILES, folder / "corpus", folder / "output")


def rows(output, sql):
    return result_of("query", output, sql)["rows"]


def test_the_views(output):
    assert [row["name"] for row in rows(output, "SHOW TABLES")] == ["documents", "entities", "wide"]
    assert rows(output, "SELECT dt, sum(entities) AS n FROM documents GROUP BY 1 ORDER BY 1") == [
        {"dt": "2026-12-01", "n": 3},
        {"dt": "2026-12-02", "n": 2},
    ]
    assert rows(output, "SELECT doc_id, score, 'nan'::DOUBLE AS score FROM entities WHERE text = '澜川';") == [
        {"doc_id": "007", "score": 0.9, "score_1": None}
    ]


def test_wide_keeps_documents_apart_and_mentions_in_order(output):
    result = result_of("query", output, "FROM wide ORDER BY dt, doc_id")
    assert result["columns"] == ["doc_id", "dt", "Brand", "type_brand", "type_dt", 'it\'s "goods"']
    assert [list(row.values()) for row in result["rows"]] == [
        ["007", "2026-12-01", [], ["云栖", "岚屿"], [], ["台灯"]],
        ["008", "2026-12-01", [], [], [], []],
        ["007", "2026-12-02", ["=1+1"], [], ["澜川"], []],
    ]


@pytest.mark.parametrize("folder", ["type=civil/out", "it's [new]*"])
def test_the_path_of_an_output_is_only_a_path(tmp_path, folder):
    output = extracted(FILES, tmp_path / "corpus", tmp_path / folder)
    assert rows(output, "SELECT count(DISTINCT type) AS n FROM entities") == [{"n": 4}]
    assert rows(output, "SELECT type_dt FROM wide WHERE dt = '2026-12-02'") == [{"type_dt": ["澜川"]}]


@pytest.mark.parametrize("name", ["m", "_type", "_unit", "_mention", "night"])
def test_a_kept_column_may_have_any_name(site, name):
    for day in (1, 2):
        site.put(f"dt=2026-12-0{day}/a.parquet", [day], **{name: pa.array([None], pa.string())})
    site.run(keep=name)
    assert rows(site.output, "FROM wide WHERE doc_id = 1") == [
        {"doc_id": 1, name: None, "dt": "2026-12-01", "even": ["t"], "odd": ["e"]}
    ]
    assert "each date partition" in storage.read_bytes(result_of("report", site.output)["report"]).decode()


def test_a_partition_value_may_hold_any_sign(site):
    values = ["a=b", "why?", "50% & *"]
    for id, value in enumerate(values):
        site.put(f"shop={value}/a.parquet", [id])
    site.run()
    assert rows(site.output, "SELECT list(shop ORDER BY doc_id) AS shops FROM documents") == [{"shops": values}]


@pytest.mark.parametrize(
    ("id", "in_json", "in_csv"),
    [
        (pa.array([10**19 + 1], pa.decimal128(38, 10)), 10**19 + 1, "\t10000000000000000001"),
        (pa.array([Decimal("-1.1")], pa.decimal128(38, 18)), -1.1, "-1.1"),
        (pa.array([Decimal("1234567890123456.78")]), "1234567890123456.78", "1234567890123456.78"),
        (pa.array([-(2**62) - 1]), -(2**62) - 1, "\t-4611686018427387905"),
        (pa.array([b"sku\xff"]), r"sku\xFF", r"sku\xFF"),
        (pa.array([bytes(16)], pa.uuid()), *["00000000-0000-0000-0000-000000000000"] * 2),
    ],
)
def test_an_id_of_any_type_comes_out_whole(site, id, in_json, in_csv):
    site.put("a.parquet", id, text=["a 台灯罩"])
    site.run()
    assert rows(site.output, "SELECT doc_id FROM wide") == [{"doc_id": in_json}]
    assert run("query", site.output, "SELECT doc_id FROM wide", "--format", "csv").stdout.splitlines()[1] == in_csv
    assert "台灯罩" in storage.read_bytes(result_of("report", site.output)["report"]).decode()


def test_values_that_only_duckdb_has_come_out_as_it_writes_them(output, tmp_path):
    sql = "SELECT TIMESTAMP '2026-12-03' - TIMESTAMP '2026-12-01' AS age, '01'::BIT AS bits"
    run("query", output, sql, "--output", tmp_path / "a.parquet")
    assert rows(output, sql) == pq.read_table(tmp_path / "a.parquet").to_pylist() == [{"age": "2 days", "bits": "01"}]
    assert rows(output, f"SELECT 'infinity'::DATE AS day, sum({2**62}) AS n FROM range(4)") == [
        {"day": "infinity", "n": 2**64}
    ]


def test_numbers_within_lists_are_valid_json(output):
    sql = "SELECT [{'price': 1.10, 'ratio': 'nan'::DOUBLE}] AS offers"
    assert run("query", output, sql, "--format", "jsonl").stdout == '{"offers":[{"price":1.1,"ratio":null}]}\n'


def test_an_output_without_entities(tmp_path):
    output = extracted({"a.parquet": [labelled("没有")]}, tmp_path / "corpus", tmp_path / "output")
    assert rows(output, "FROM wide") == [{"doc_id": "0"}]


def test_tables_and_results_on_s3(s3):
    output = extracted(FILES, f"{s3}/corpus", f"{s3}/output")
    run("query", output, "SELECT type_dt FROM wide WHERE dt = '2026-12-02'", "--output", f"{s3}/result.json")
    assert json.loads(storage.read_bytes(f"{s3}/result.json")) == [{"type_dt": ["澜川"]}]
    assert "云栖" in storage.read_bytes(result_of("report", output)["report"]).decode()


def test_csv_is_safe_in_a_spreadsheet_and_other_formats_are_exact(output, tmp_path):
    texts = ["=1+1", "+1", "-1", "@x", " =1", "\t=1", "007", "110101199003071234", "3-4", "12", '两行\n"a",b']
    sql = f"SELECT unnest({texts!r}) AS \"=a\", -5 AS n, ['=b', 'c'] AS l, NULL AS z".replace("\\t", "\t").replace(
        "\\n", "\n"
    )
    for name in ("a.csv", "a.json", "a.jsonl", "a.parquet"):
        assert result_of("query", output, sql, "--output", tmp_path / name)["row_count"] == len(texts)

    content = (tmp_path / "a.csv").read_bytes()
    assert content.startswith("\ufeff'=a,n,l,z\r\n'=1+1,-5,'=b; c,\r\n".encode())
    assert run("query", output, sql, "--format", "csv").stdout_bytes == content
    cells = [row[0] for row in csv.reader(io.StringIO(content.decode(), newline=""))]
    assert cells[1:] == [*(f"'{text}" for text in texts[:6]), *(f"\t{text}" for text in texts[6:9]), *texts[9:]]

    exact = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert [row["=a"] for row in exact] == texts
    assert json.loads((tmp_path / "a.json").read_text()) == exact
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == exact


@given(
    st.lists(
        st.tuples(
            st.text("07eE-+=@＝ \t\r\n\",'\\a茶😀", max_size=5),
            st.decimals(-(10**17), 10**17, places=3),
            st.floats(allow_nan=False, allow_infinity=False),
        )
    )
)
def test_any_row_reads_back_from_csv_and_json(values):
    schema = pa.schema({"text": pa.string(), "price": pa.decimal128(21, 3), "ratio": pa.float64()})
    table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in values], schema)
    written = {format: io.BytesIO() for format in ("csv", "json")}
    for format, stream in written.items():
        assert exports.write(duckdb.from_arrow(table), format, stream) == len(values)
    objects = json.loads(written["json"].getvalue())
    assert [(row["text"], Decimal(str(row["price"])), row["ratio"]) for row in objects] == values
    _, *lines = csv.reader(io.StringIO(written["csv"].getvalue().decode(), newline=""))
    for (text, price, ratio), cells in zip(values, lines, strict=True):
        assert cells[0] in (text, f"'{text}", f"\t{text}") and not cells[0].lstrip().startswith(tuple("=＝+-@"))
        assert (Decimal(cells[1]), float(cells[2])) == (price, ratio)


def test_the_table_is_inert_and_says_when_it_is_cut(output):
    shown = run(
        "query", output, "SELECT '[bold]' || chr(27) || '[2J' AS \"[/x]\" FROM range(9)", "--max-rows", 2
    ).stdout
    assert shown.count(r"[bold]\x1b[2J") == 2
    assert "[/x]" in shown
    assert "The first 2 rows" in shown


def test_mistakes_get_one_line(output, tmp_path):
    assert "typo" in refusal_of("query", output, "SELECT typo FROM entities")
    assert "syntax error" in refusal_of("query", output, "SELEC 1")
    assert "Conversion" in refusal_of("query", output, "SELECT text::INT FROM entities", "-o", tmp_path / "a.csv")
    assert not (tmp_path / "a.csv").exists()
    assert "no tables here" in refusal_of("query", tmp_path, "SELECT 1")
    assert "part of the table" in refusal_of("query", output, "SELECT 1", "-o", output / "entities" / "a.parquet")
    assert "end the name in" in refusal_of("query", output, "SELECT 1", "-o", tmp_path / "a.doc")


def test_no_extension_is_downloaded(output):
    assert rows(output, "SELECT current_setting('autoinstall_known_extensions') AS on") == [{"on": False}]
