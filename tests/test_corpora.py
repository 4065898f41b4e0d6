"""Tables as people save them give the clean file's rows, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spanmill.models.errors import InputError
from spanmill.models.texts import screen
from spanmill.pipeline.readers.corpora import MissingColumn, is_corpus_file, open_corpus

ROWS = [
    ["001", "岚屿保温杯, 黑色", "云栖店"],
    ["002", '"澜川" 显示器 27"', "北店"],
    ["010", "两行\n的标题;新款", "南店"],
]
HEADER = ["id", "text", "shop"]
CLEAN = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def read(content, name="titles.csv", **options):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    corpus = open_corpus(stream, name, "text", ["shop"], id_column="id", **options)
    return pa.Table.from_batches(corpus.batches, corpus.schema)


def delimited(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(*sheets, edit=lambda book: None):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(stream)
    return stream.getvalue()


LAYOUTS = {
    "clean": [HEADER, *ROWS],
    "letter case": [["ID", " Text ", "ＳＨＯＰ"], *ROWS],
    "title": [["商品导出, 十二月"], ["exported", "2026-12-01"], [], HEADER, *ROWS],
    "title like a column": [["Text"], HEADER, *ROWS],
    "empty rows": [[], HEADER, ["", "", ""], ROWS[0], [], [" "], *ROWS[1:], ["", "", ""]],
    "repeated header": [HEADER, ROWS[0], HEADER, *ROWS[1:]],
    "units and totals": [HEADER, ["", "", "(name)"], *ROWS, ["合计", "", "3"]],
    "other columns": [["", *reversed(row), "x", ""] for row in (HEADER, *ROWS)],
    "guarded ids": [HEADER, ["\t001", *ROWS[0][1:]], ["002 ", *ROWS[1][1:]], ROWS[2]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "xlsx"])
def test_layouts_and_separators(layout, separator):
    rows = LAYOUTS[layout]
    table = read(workbook(rows), "titles.xlsx") if separator == "xlsx" else read(delimited(rows, delimiter=separator))
    assert table.to_pylist() == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gb18030", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, line_end):
    content = delimited(lineterminator=line_end, quoting=csv.QUOTE_ALL).encode(encoding)
    assert read(content).to_pylist() == read(gzip.compress(content), "titles.CSV.gz").to_pylist() == CLEAN


@pytest.mark.parametrize("text", ["保温杯", "云栖台灯", "原告闻砚秋", "岚屿 USB 数据线"])
def test_one_short_row_in_gb18030(text):
    assert read(f"id,text\r\n1,{text}\r\n".encode("gb18030"))["text"].to_pylist() == [text]


def test_an_encoding_can_be_named():
    assert read("text\n東京タワー\n".encode("cp932"), encoding="cp932")["text"].to_pylist() == ["東京タワー"]


@given(st.lists(st.text('a灯 ,;\t"\r\n=', min_size=1).filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;"))
def test_any_text_survives(texts, separator):
    rows = [["id", "text"], *([str(at), text] for at, text in enumerate(texts))]
    assert read(delimited(rows, delimiter=separator))["text"].to_pylist() == texts


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("sep=;\nid;text\n1;a, b\n", ["a, b"]),
        ('id, text\n1, "a, b"\n', ["a, b"]),
        ('text\n红色, 台灯\n"a ""b"""\n', ["红色, 台灯", 'a "b"']),
        ('id\ttext\n1\t"澜川 显示器\n2\t屏幕 27"\n3\t"云栖" 灯\n', ['"澜川 显示器', '屏幕 27"', '"云栖" 灯']),
        ("id,text\n1,NA\n2,null\n3,\n4,007\n", ["NA", "null", "", "007"]),
        ("id,text\n", []),
    ],
)
def test_texts_are_taken_as_written(content, texts):
    assert read(content)["text"].to_pylist() == texts


def test_a_list_of_titles_need_not_be_quoted():
    titles = ['"云栖" 灯', "红色,\t台灯"]
    assert read("\n".join(["text", *titles]), "titles.tsv")["text"].to_pylist() == titles


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_a_bad_byte_rejects_only_its_row(encoding):
    content = delimited().encode(encoding) + b"011,ab\xff,x\xff\r\n"
    table = read(content, encoding=None if encoding == "utf-8" else encoding)
    assert screen(table["text"]).status.to_pylist() == ["ok", "ok", "ok", "rejected"]
    assert table["shop"][3].as_py() == r"x\xff"


def test_rows_stream_in_bounded_batches():
    stream = io.BytesIO(b"id,text\n" + (b"1," + b"a" * 20_000 + b"\n") * 1500)
    batches = open_corpus(stream, "long.csv", "text").batches
    first = next(batches)
    assert stream.tell() < len(stream.getvalue()) / 2
    assert len(first) + sum(map(len, batches)) == 1500


def test_cells_read_as_excel_shows_them():
    def edit(book):
        book["Sheet2"]["A2"].number_format = "00000"
        book["Sheet4"].sheet_state = "hidden"

    first = [HEADER, [7, "甲_x000D_\n乙", datetime.datetime(2026, 12, 1)], [8.0, 500, 1.5], [9, "#N/A"]]
    content = workbook([["notes"]], first, [HEADER, [10, "次页"]], [HEADER, [11, "隐藏"]], edit=edit)
    assert read(content, "titles.xlsx").to_pydict() == {
        "text": ["甲\r\n乙", "500", "", "次页"],
        "id": ["00007", "8", "9", "10"],
        "shop": ["2026-12-01", "1.5", None, None],
    }


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(json.dumps(row) for row in CLEAN),
        "\ufeff" + "\r\n\r\n".join(json.dumps({key.upper(): row[key] for key in row}) for row in CLEAN),
        "\n".join(json.dumps(row, indent=1) for row in CLEAN),
        json.dumps(CLEAN, indent=1, ensure_ascii=False).encode("gb18030"),
    ],
    ids=["lines", "windows", "indented", "array"],
)
def test_json(content):
    assert read(content, "titles.jsonl").to_pylist() == CLEAN


def test_json_keeps_its_types():
    table = read('{"id": 1, "text": NaN, "shop": 1.5}\n{"id": 2.0, "text": "灯", "shop": 2}\n{"id": 3}\n', "a.jsonl")
    assert table.to_pydict() == {"text": [None, "灯", None], "id": [1, 2, 3], "shop": [1.5, 2.0, None]}
    assert table["id"].type == pa.int64()
    assert read('{"id": 1, "text": "a"}\n{"id": "02", "text": "b"}', "a.jsonl")["id"].to_pylist() == ["1", "02"]


def test_a_text_file_is_one_document_unless_excel_wrote_it():
    text = "民事判决书\r\ntext, 原告闻砚秋\r\n"
    corpus = open_corpus(io.BytesIO(text.encode("gb18030")), "1.txt", "text")
    assert corpus.whole_file
    assert next(corpus.batches).to_pylist() == [{"text": text}]
    assert read(delimited(delimiter="\t").encode("utf-16"), "titles.txt").to_pylist() == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,a\n2,红色,台灯\n", "row 3: 3 cells under a header of 2"),
        ("a.csv", "id,text,shop\n1,两行\n标题,北店\n", "row 2: 2 cells under a header of 3"),
        ("a.csv", 'id,text\n1,"岚屿\n2,b\n', "line 3: a quote"),
        ("a.csv", 'id,text\n1,"岚屿" 灯\n', "line 2: a quote"),
        ("a.csv", "id,text,text\n1,a,b\n", "2 columns are named 'text'"),
        ("a.csv", "id,text\n1.10101E+17,a\n", "row 2: a spreadsheet has rounded the id"),
        ("a.csv", "", "empty, as after a failed export"),
        ("a.csv.gz", gzip.compress(delimited().encode())[:-12], "gzip file is damaged"),
        ("a.tsv", "id\ttext\n" + f"1\t{'a' * 999}\n" * 1100 + '2\t"a\n3\tb"\n', "row 1102: a quote joins 2 rows"),
        ("a.xlsx", workbook([HEADER, [110101199003071230.0, "a"]]), "row 2: a spreadsheet has rounded the id"),
        ("a.xlsx", workbook([HEADER, *ROWS])[:-99], "not a readable Excel workbook"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(99), "Excel 97-2003"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n"b"\n', "line 2: a record must be a JSON object"),
        ("a.jsonl", '{"text": ["a"]}\n', "line 1: 'text' is a list"),
        ("a.jsonl", '{"text": 5}\n', "holds int64, not text"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n' * 9000 + '{"id": "007", "text": "b"}', "line 9001: 'id' is '007'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_with_certainty_is_refused(name, content, message):
    with pytest.raises(InputError, match=f"^{name}.*{message}"):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "导出\nsku;title\n1;text\n2;b\n"),
        ("a.xlsx", workbook([["导出"], ["sku", "title"], [1, "a"]])),
        ("a.jsonl", '{"sku": 1, "title": "a"}'),
        ("a.txt", "sku\ttitle\n1\ta\n2\tb\n"),
    ],
    ids=["csv", "xlsx", "jsonl", "txt"],
)
def test_a_missing_text_column_lists_the_others(name, content):
    with pytest.raises(MissingColumn, match="it has 'sku', 'title'; name one with --text-column"):
        read(content, name)


def test_files_are_known_by_their_extension():
    assert all(map(is_corpus_file, ["a.CSV", "b/c.jsonl.gz", "d.xlsx", "e.txt"]))
    assert not any(map(is_corpus_file, ["a.parquet", "b/~$d.xlsx", "part-0000"]))


@pytest.mark.parametrize("separator", "\x01\t,")
def test_a_database_dump_has_nulls(separator):
    dump = "id|text|shop\n1|\\N|北店\n\\N|a\\N|\\N\n".replace("|", separator)
    assert read(dump).to_pydict() == {"id": ["1", None], "text": ["", "a\\N"], "shop": ["北店", None]}


def test_a_merged_cell_counts_in_each_of_its_rows():
    rows = [HEADER, [None, None, None, "unit"], ["1", "a", "北店"], ["2"], ["3", "b"], ["4", "c"], ["5", "d", "南店"]]

    def merge(book):
        for cells in ("A1:A2", "B1:B2", "C1:C2", "B3:B4", "C3:D5"):
            book.worksheets[1].merge_cells(cells)

    assert read(workbook(rows, edit=merge), "a.xlsx").to_pydict() == {
        "id": list("12345"),
        "text": list("aabcd"),
        "shop": ["北店", "北店", "北店", None, "南店"],
    }


def test_a_formula_without_a_result_is_refused_where_it_matters():
    assert len(read(workbook([[*HEADER, "sum"], [*ROWS[0], "=1+1"], ["合计", None, "=COUNTA(C2)"]]), "a.xlsx")) == 1
    with pytest.raises(InputError, match="the cell B3 is a formula that was never computed"):
        read(workbook([HEADER, ROWS[0], ["002", "=清仓= 保温杯", "北店"]]), "a.xlsx")
    with pytest.raises(InputError, match="the cell A2 is a formula"):
        read(workbook([HEADER, ["=ROW()-1", "保温杯", "北店"]]), "a.xlsx")
