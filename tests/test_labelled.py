"""Every labelled format gives the same documents, or a refusal that names the record."""

import gzip
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spanmill.models.documents import WORD
from spanmill.models.errors import InputError
from spanmill.pipeline.readers.labelled import read_labelled
from spanmill.pipeline.readers.offsets import Record, to_documents
from spanmill.pipeline.readers.tokens import tag_runs

TEXT = "岚屿 保温杯500"
FOUND = [(TEXT, [("brand", "岚屿"), ("goods", "保温杯")])]
TAGS = ["B-brand", "I-brand", "O", "B-goods", "I-goods", "I-goods", "O", "O", "O"]
SPANS = [("brand", 0, 2), ("goods", 3, 6)]


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def columns(tags, separator=" ", tokens=TEXT):
    return "".join(f"{token}{separator}{tag}\n" for token, tag in zip(tokens, tags, strict=True)) + "\n"


def task(text, spans, **annotation):
    results = [
        {"type": "labels", "to_name": "text", "value": {"start": s, "end": e, "text": mention, "labels": [kind]}}
        for kind, s, e, mention in spans
    ]
    return {"id": 7, "data": {"text": text}, "annotations": [{"result": results, **annotation}]}


SAMPLES = {
    "bio": columns(TAGS),
    "bio-tabs": columns(TAGS, "\t"),
    "bioes": columns(["B-brand", "E-brand", "O", "B-goods", "I-goods", "E-goods", "O", "O", "O"]),
    "bmes": columns(["B-brand", "E-brand", "O", "B-goods", "M-goods", "E-goods", "O", "O", "O"]),
    "trimmed-space-token": columns(TAGS).replace("  O", "O"),
    "weibo": columns(TAGS, "\t", [f"{each}{at}" for each, at in zip(TEXT, "010012012", strict=True)]),
    "spanmill": lines({"id": 1, "text": TEXT, "entities": [{"type": k, "spans": [[s, e]]} for k, s, e in SPANS]}),
    "capital-keys": lines({"Text": TEXT, "Entities": [{"Type": k, "Spans": [[s, e]]} for k, s, e in SPANS]}),
    "cluener": lines({"text": TEXT, "label": {k: {TEXT[s:e]: [[s, e - 1]]} for k, s, e in SPANS}}),
    "cail": lines(
        {
            "context": TEXT,
            "entities": [{"label": "none", "span": []}, *({"label": k, "span": [f"{s};{e}"]} for k, s, e in SPANS)],
        }
    ),
    **{
        name: json.dumps(
            [
                {
                    "text": TEXT,
                    "entities": [
                        {"start_idx": s, "end_idx": e - less, "type": k, "entity": TEXT[s:e]} for k, s, e in SPANS
                    ],
                }
            ],
            indent=2,
        )
        for name, less in (("cmeee", 1), ("cmeee-v2", 0))
    },
    "w2ner": json.dumps(
        [{"sentence": list(TEXT), "ner": [{"index": list(range(s, e)), "type": k} for k, s, e in SPANS]}]
    ),
    "doccano": lines({"id": 1, "text": TEXT, "label": [[s, e, k] for k, s, e in SPANS], "Comments": []}),
    "doccano-old": lines({"id": 1, "data": TEXT, "label": [[s, e, k] for k, s, e in SPANS]}),
    "doccano-relations": lines(
        {
            "text": TEXT,
            "entities": [{"id": s, "label": k, "start_offset": s, "end_offset": e} for k, s, e in SPANS],
            "relations": [{"id": 0, "from_id": 0, "to_id": 3, "type": "makes"}],
        }
    ),
    "label-studio": json.dumps([task(TEXT, [(k, s, e, TEXT[s:e]) for k, s, e in SPANS])]),
    "label-studio-min": json.dumps(
        [{"text": TEXT, "marks": [{"start": s, "end": e, "text": TEXT[s:e], "labels": [k]} for k, s, e in SPANS]}]
    ),
    "tokens-and-tags": lines({"tokens": list(TEXT), "ner_tags": TAGS}),
}
SAVED = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gb18030": lambda text: text.encode("gb18030"),
}


def shown(documents):
    return [
        (each.text, [(e.type, "|".join(each.text[start:end] for start, end in e.spans)) for e in each.entities])
        for each in documents
    ]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "labels").write_bytes(content.encode() if isinstance(content, str) else content)
        return shown(read_labelled(tmp_path / "labels", **options))

    return read


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", SAMPLES)
def test_formats_are_recognised_however_they_are_saved(read, name, saved):
    assert read(SAVED[saved](SAMPLES[name])) == FOUND


def test_english_columns_are_joined_with_spaces(read):
    content = "-DOCSTART- -X- -X- O\n\n# a comment\nNew NNP B-NP I-LOC\nVelm NNP I-NP I-LOC\n# SYM O O\n1 CD B-NP O\n"
    assert read(content) == [("New Velm # 1", [("LOC", "New Velm")])]


def test_chinese_words_are_joined_without_spaces(read):
    assert read("岚屿 B-brand\nAir B-model\nMax I-model\n跑鞋 O\n") == [
        ("岚屿Air Max跑鞋", [("brand", "岚屿"), ("model", "Air Max")])
    ]


def test_an_emoji_on_two_lines_is_one_character(read):
    content = "好\tO\n\ud83d\tO\n\ude00\tO\n岚\tB-brand\n屿\tI-brand\n".encode("utf-8", "surrogatepass")
    assert read(content, encoding="utf-8") == [("好😀岚屿", [("brand", "岚屿")])]


def test_malformed_tags_open_entities():
    tags = ["I-a", "I-a", "I-b", "O", "E-a", "E-a", "B-a", "B-a", "S-a", "M-a"]
    assert tag_runs(tags) == [("a", 0, 1), ("b", 2, 2), *(("a", at, at) for at in range(4, 10))]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4), st.sampled_from("ab"))),
    st.sampled_from(["BIIB", "BIES", "BMES", "BILU"]),
)
def test_spans_come_back_from_their_tags(pieces, scheme):
    tags, runs = [], []
    for gap, width, kind in pieces:
        tags += ["O"] * gap
        runs.append((kind, len(tags), len(tags) + width - 1))
        tags += [
            f"{role}-{kind}" for role in (scheme[3] if width == 1 else scheme[0] + scheme[1] * (width - 2) + scheme[2])
        ]
    assert tag_runs(tags) == runs


@pytest.mark.parametrize("end", [3, 2])
def test_token_offsets_are_checked_against_their_mention(read, end):
    record = {
        "tokens": ["the", "vel", "gene", "."],
        "entity_mentions": [{"start": 1, "end": end, "entity_type": "DNA", "text": "vel gene"}],
    }
    assert read(lines(record)) == [("the vel gene .", [("DNA", "vel gene")])]


def test_w2ner_gaps_make_discontinuous_entities(read):
    record = {"sentence": ["sore", "arms", "and", "left", "leg"], "ner": [{"index": [0, 3, 4], "type": "ADR"}]}
    assert read(json.dumps([record])) == [("sore arms and left leg", [("ADR", "sore|left leg")])]


@pytest.mark.parametrize(
    "content",
    [
        "云栖 的 台灯 亮\n",
        lines({"id": "a", "text": "云栖的台灯亮", "words": ["云栖", "的", "台灯", "亮"]}),
        columns("BESBES", "\t", "云栖的台灯亮"),
        "# sent_id = 1\n"
        + "".join(
            f"{at}\t{word}" + "\t_" * 7 + "\tSpaceAfter=No\n" for at, word in enumerate(["云栖", "的", "台灯", "亮"], 1)
        ),
    ],
)
def test_segmented_words_are_entities(read, content):
    assert read(content) == [("云栖的台灯亮", [(WORD, word) for word in ("云栖", "的", "台灯", "亮")])]


def test_parquet_in_our_shape_and_with_numbered_tags(tmp_path):
    pq.write_table(pa.Table.from_pylist([json.loads(SAMPLES["spanmill"])]), tmp_path / "ours.parquet")
    assert shown(read_labelled(tmp_path / "ours.parquet")) == FOUND

    names = sorted(set(TAGS))
    table = pa.table({"tokens": [list(TEXT)], "ner_tags": [[names.index(tag) for tag in TAGS]]})
    features = {"ner_tags": {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "Sequence"}}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), tmp_path / "named"
    )
    assert shown(read_labelled(tmp_path / "named")) == FOUND
    pq.write_table(table, tmp_path / "nameless")
    with pytest.raises(InputError, match="row 1: the tags are numbers"):
        read_labelled(tmp_path / "nameless")


def test_brat_with_a_discontinuous_span_and_shifted_line_ends(tmp_path):
    (tmp_path / "a.txt").write_bytes("标题\r\n红色和蓝色台灯".encode())
    (tmp_path / "a.ann").write_text(
        "T1\tgoods 3 5;8 10\t红色 台灯\nT2\tgoods 6 10\t蓝色台灯\nR1\tlike Arg1:T1 Arg2:T2\n#1\tAnnotatorNotes T1\tok\n"
    )
    (tmp_path / "annotation.conf").write_text("[entities]\ngoods\n")
    for path in (tmp_path, tmp_path / "a.ann", tmp_path / "a.txt"):
        documents = read_labelled(path)
        assert shown(documents) == [("标题\r\n红色和蓝色台灯", [("goods", "红色|台灯"), ("goods", "蓝色台灯")])]
        assert documents[0].id == "a"


def test_a_zip_as_doccano_downloads_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("all.jsonl", SAMPLES["doccano"])
        archive.writestr("__MACOSX/._all.jsonl", b"\0\5")
    assert shown(read_labelled(tmp_path / "export.zip")) == FOUND


def test_a_folder_of_splits_is_not_read_as_one(tmp_path):
    for name in ("train.txt", "test.txt"):
        (tmp_path / name).write_text(SAMPLES["bio"])
    with pytest.raises(InputError, match="splits test and train"):
        read_labelled(tmp_path)


@given(
    st.lists(st.sampled_from(["a", "灯", "😀", "𠮷", "\n"]), max_size=12),
    st.booleans(),
    st.booleans(),
    st.sampled_from([("\n", "\n"), ("\r\n", "\n"), ("\n", "\r\n")]),
)
def test_other_ways_of_counting_are_converted(before, utf16, inclusive, line_ends):
    prefix, (stored, counted) = "".join(before), line_ends

    def size(text):
        return len(text.encode("utf-16-le")) // 2 if utf16 else len(text)

    start = size(prefix.replace("\n", counted))
    label = ("name", ((start, start + size("闻𠀀秋") - inclusive),), "闻𠀀秋")
    text = prefix.replace("\n", stored) + "闻𠀀秋\r说"
    assert shown(to_documents([Record("line 1", None, text, [label])], "file")) == [(text, [("name", "闻𠀀秋")])]


def test_one_file_counts_in_one_way(read):
    good, inclusive = task(TEXT, [("brand", 0, 2, "岚屿")]), task(TEXT, [("goods", 3, 5, "保温杯")]) | {"id": 8}
    with pytest.raises(InputError, match=r"record 2 \(id 8\).*'保温杯', but the text there is '保温'"):
        read(json.dumps([good, inclusive]))


def test_label_studio_tasks_that_nobody_labelled_are_left_out(read, caplog):
    twice = task("云栖台灯", [("brand", 0, 2, "云栖")], ground_truth=True)
    twice["annotations"].append({"result": []})
    tasks = [
        twice,
        task("跳过", [], was_cancelled=True),
        {"data": {"text": "未标"}, "annotations": []},
        task("没有", []),
    ]
    assert read(json.dumps(tasks)) == [("云栖台灯", [("brand", "云栖")]), ("没有", [])]
    assert "left out: 2" in caplog.text


def test_json_min_gives_what_the_full_export_does(read, caplog):
    def row(id, text, annotation, **controls):
        return {"text": text, "id": id, **controls, "annotation_id": annotation, "lead_time": annotation and 3.5}

    brand, goods = ({"start": at, "end": at + 2, "labels": [kind]} for at, kind in ((0, "brand"), (2, "goods")))
    rows = [
        row(1, "云栖台灯", 12, label=[brand], 品类=[goods]),
        row(1, "云栖台灯", 11, label=[brand]),
        row(2, "未标", None),
        row(3, "没有", 13, label="neutral"),
    ]
    assert read(json.dumps(rows)) == [("云栖台灯", [("brand", "云栖"), ("goods", "台灯")]), ("没有", [])]
    assert "left out: 1" in caplog.text


def test_only_what_was_accepted_in_prodigy_is_gold(read, caplog):
    common = {"text": "云栖台灯", "_task_hash": 7, "tokens": [{"text": "云栖", "start": 0, "end": 2, "id": 0}]}
    spans = [{"start": 0, "end": 2, "token_start": 0, "token_end": 0, "label": "brand"}]
    records = [common | {"spans": spans, "answer": answer} for answer in ("accept", "reject", "ignore")]
    records.append(common | {"answer": "accept"})
    assert read(json.dumps(records)) == [("云栖台灯", [("brand", "云栖")]), ("云栖台灯", [])]
    assert "left out: 2" in caplog.text


def test_doccano_offsets_after_an_emoji(read):
    plain = {"text": "岚屿台灯", "label": [[0, 2, "brand"]]}
    expected = ("😀岚屿台灯", [("brand", "岚屿")])
    assert read(lines(plain, {"text": "😀岚屿台灯", "label": [[1, 3, "brand"]]}))[1] == expected
    assert read(lines({"text": "😀岚屿", "label": [[2, 4, "brand"]]})) == [("😀岚屿", [("brand", "岚屿")])]

    doubtful = lines(plain, {"id": 9, "text": "😀岚屿台灯", "label": [[2, 4, "brand"]]})
    with pytest.raises(InputError, match=r"line 2 \(id 9\).*--format doccano-utf16"):
        read(doubtful)
    assert read(doubtful, format="doccano-utf16")[1] == expected
    assert read(doubtful, format="doccano")[1][1] == [("brand", "屿台")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            lines({"id": "x", "text": "岚屿", "entities": [{"type": "a", "spans": [[0, 3]]}]}),
            r"line 1 \(id x\).*past the text's 2",
        ),
        (lines({"text": "岚屿", "entities": [{"type": "a", "spans": [[1, 1]]}]}), "empty, reversed or outside"),
        (lines({"text": "岚屿", "entities": [{"type": "a", "spans": [[-1, 1]]}]}), "empty, reversed or outside"),
        (lines({"text": "岚屿", "entities": [{"type": "a", "spans": [[0, 1.5]]}]}), "not a whole number"),
        (lines({"text": "岚屿", "entities": [{"type": "a", "spans": [0, 1]}]}), "not shaped like"),
        (lines({"text": "岚屿", "entities": [{"spans": [[0, 1]]}]}), "no entity type"),
        (lines({"title": "岚屿", "entities": []}), "no text among the keys 'title'"),
        (lines({"text": "岚屿", "marks": [[0, 2, "brand"]]}), "'marks' is no known key"),
        (lines({"text": "岚屿", "label": ["positive"]}), "not a list of entities"),
        (lines({"tokens": ["a", "b"], "ner_tags": ["O"]}), "2 tokens have 1 tags"),
        ('{"text": "\\ud83d", "entities": []}', "half of a surrogate pair"),
        (SAMPLES["spanmill"] + '{"text": "岚\n', "line 2: not valid JSON"),
        (SAMPLES["bio"] + "灯 0\n", "line 11: '灯 0' is not a token and a"),
        ("id,text\n1,岚屿保温杯\n", "not labelled data in a known format"),
        ("岚屿保温杯 大容量 家用便携 不锈钢\n", "not labelled data in a known format"),
        (SAMPLES["doccano"].encode() * 3 + b'{"text": "\xff"}', "line 4: not valid utf-8.*--encoding"),
        (gzip.compress(SAMPLES["bio"].encode())[:-9], "gzip file is damaged"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        ("", "no labelled records"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_data_is_refused_in_one_line(read, content, message):
    with pytest.raises(InputError, match=f"labels.*{message}") as error:
        read(content)
    assert "\n" not in str(error.value)


def test_options_are_checked(read, tmp_path):
    with pytest.raises(InputError, match=r"--format bio.*conll"):
        read(SAMPLES["bio"], format="bio")
    with pytest.raises(InputError, match="--encoding ansi"):
        read(SAMPLES["bio"], encoding="ansi")
    with pytest.raises(InputError, match="no such file"):
        read_labelled(tmp_path / "absent.jsonl")
