import pickle
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spanmill.models import load
from spanmill.models.errors import InputError
from spanmill.models.lexicon import Lexicon
from spanmill.models.matchers import Dictionary, Expression
from spanmill.models.rules import COLUMNS, Rules
from spanmill.models.schema import ENTITIES
from spanmill.models.texts import Texts
from spanmill.pipeline.rules import read_rules

strings = st.text("甲乙😀\0", max_size=12)
entries = st.lists(st.text("甲乙😀\0", min_size=1, max_size=4), min_size=1, max_size=12, unique=True)


def rules(*rows):
    return Rules(
        {"rules.csv": pa.Table.from_pylist([dict(zip(COLUMNS, [*row, "", "", ""], strict=False)) for row in rows])}
    )


@pytest.fixture(scope="module")
def model(tiny_model):
    return load(tiny_model, precision="fp32")


def found(model, text, *rows):
    return [(row["type"], row["text"]) for row in rules(*rows).around(model).extract([text]).to_pylist()]


def by_re(pattern, texts, group=0):
    origins = Texts.of(texts).bounds
    spans = [
        (at, match.span(group))
        for at, text in zip(origins, texts, strict=False)
        for match in re.finditer(pattern, text)
    ]
    return [(at + start, at + end) for at, (start, end) in spans if start < end]


@settings(max_examples=100)
@given(entries, st.lists(strings, max_size=4))
def test_a_dictionary_finds_the_leftmost_longest_entries(words, texts):
    matches = Dictionary(pa.array(words), np.arange(len(words)), fold=False).search(Texts.of(texts))
    expected = by_re("|".join(sorted(words, key=len, reverse=True)), texts)
    assert list(zip(matches.starts, matches.ends, strict=True)) == expected
    assert [words[word] for word in matches.words] == ["".join(texts)[start:end] for start, end in expected]


@settings(max_examples=60)
@given(entries, st.lists(strings, max_size=6))
def test_a_lexicon_knows_exactly_its_words(words, others):
    asked = Texts.of(words + others)
    places = Lexicon(Texts.of(words)).find(asked.points, asked.bounds[:-1], asked.bounds[1:])
    assert places.tolist() == [words.index(each) if each in words else -1 for each in words + others]


@settings(max_examples=60)
@given(
    st.sampled_from(["甲+", "^乙.", "😀*", "甲(?P<mention>.乙?)", "甲(?P<mention>😀)?"]), st.lists(strings, max_size=4)
)
def test_an_expression_gives_offsets_in_code_points(pattern, texts):
    matches = Expression(pattern, 0).search(Texts.of(pa.array(["前", *texts]).slice(1)))
    assert list(zip(matches.starts, matches.ends, strict=True)) == by_re(pattern, texts, int("mention" in pattern))


def test_rules_add_veto_and_retype_and_mark_their_rows(model):
    given = rules(
        ("包邮", "offer"),
        ("台灯", "goods"),
        ("岚屿", "shop", "retype"),
        ("保温杯", "", "veto"),
        (r"\d+ml", "size", "", "regex"),
    )
    texts = ["包邮岚屿台灯", None, "云栖保温杯", b"\xff", "包邮岚屿台灯"]
    entities, documents = pickle.loads(pickle.dumps(given)).around(model).tables(pa.array(texts, pa.binary()))
    mark = f"rules:{given.digest}"
    first = [("offer", "包邮", mark), ("shop", "岚屿", f"{model.id}+{mark}"), ("goods", "台灯", model.id)]
    assert [(row["type"], row["text"], row["model"]) for row in entities.to_pylist()] == [
        *first,
        ("brand", "云栖", model.id),
        *first,
    ]
    assert entities.schema == ENTITIES
    assert documents["entities"].to_pylist() == [3, 0, 1, 0, 3]
    assert documents["status"].to_pylist() == ["ok", "empty", "ok", "rejected", "ok"]
    assert entities["score"][1:3].to_pylist() == pytest.approx(model.extract(texts[0])["score"].to_pylist(), abs=1e-5)


def test_a_veto_may_name_a_type_and_reaches_added_rows(model):
    assert found(model, "岚屿台灯", ("岚屿", "goods", "veto"), ("台.", "goods", "veto", "regex")) == [("brand", "岚屿")]
    assert ("offer", "新款") not in found(model, "新款岚屿台灯", ("..", "offer", "", "regex"), ("新款", "", "veto"))


def test_the_first_retyping_rule_stands(model):
    assert found(model, "岚屿台灯", ("台.", "lamp", "retype", "regex"), ("台灯", "light", "retype"))[1] == (
        "lamp",
        "台灯",
    )


def test_entries_keep_to_word_edges_and_may_be_folded():
    words = pa.array(["hp", "A1"])
    text = "php ＨＰ500 A15 hp惠普a1"

    def mentions(fold):
        matches = Dictionary(words, np.arange(2), fold).search(Texts.of([text]))
        return [text[start:end] for start, end, _ in zip(*matches, strict=True)]

    assert mentions(False) == ["hp"]
    assert mentions(True) == ["ＨＰ", "hp", "a1"]


def test_an_entry_with_two_types_adds_two_rows(model):
    assert found(model, "正品岚屿台灯", ("正品", "a"), ("正品", "b"), ("正品", "a"))[:3] == [
        ("a", "正品"),
        ("b", "正品"),
        ("brand", "岚屿"),
    ]


def test_texts_without_entities_pass(model):
    given = rules(("甲", "a"), ("甲", "b", "retype"), ("乙", "", "veto"), ("(?P<mention>丙)", "c", "", "regex"))
    assert len(given.around(model).extract(["", None])) == len(given.around(model).extract([])) == 0


def test_every_format_gives_the_same_digest_and_any_change_another(tmp_path):
    (tmp_path / "brand.txt").write_text("岚屿\r\n\r\n 薇茉拉 \r\n", "utf-8-sig")
    (tmp_path / "a.csv").write_text("Text,Type,Action\n岚屿,brand,ADD\n薇茉拉,brand,\n", "gb18030")
    (tmp_path / "b.txt").write_text("text\ttype\n岚屿\tbrand\n薇茉拉\tbrand\n", "utf-16")
    pq.write_table(pa.table({"text": ["岚屿", "薇茉拉"], "type": ["brand"] * 2}), tmp_path / "c.parquet")
    digests = {read_rules(str(path)).digest for path in tmp_path.iterdir()}
    assert digests == {rules(("岚屿", "brand"), ("薇茉拉", "brand")).digest}
    assert rules(("岚屿薇", "brand"), ("茉拉", "brand")).digest not in digests
    assert read_rules([]) is None


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "岚屿,brand\n", "no column 'text'; begin the file with a header"),
        ("a.txt", "岚屿\tbrand\n", "no column 'text'; begin the file with a header"),
        ("a.txt", "\n", "holds no rule"),
        ("a.csv", "text,type\n岚屿,brand\n云栖,\n", "rule 2 .'云栖'.: no type"),
        ("a.csv", "text,type\n,brand\n", "rule 1 .*the text is empty"),
        ("a.csv", "text,type,action\n岚屿,brand,drop\n", "rule 1 .*choose from add, veto, retype"),
        ("a.csv", "text,type,match\n(?<!a)b,brand,regex\n", "rule 1 .*in place of a lookaround"),
        ("a.csv", "text,type,match\n(a)(?P<mention>b),brand,regex\n", "rule 1 .*write other groups as"),
        ("a.txt", "岚" * 1001, "longer than 1,000 characters"),
        ("a.parquet", "text", "can't be read"),
        ("a.csv", None, "no such file"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_its_mend(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content, "utf-8")
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_rules([str(tmp_path / name)])
