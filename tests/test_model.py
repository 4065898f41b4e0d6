"""A model through the Python API."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from spanmill.models import load, schema
from spanmill.models.batches import pack
from spanmill.models.config import Calibration
from spanmill.models.encoders.bert import Bert
from spanmill.models.errors import InputError
from spanmill.models.extractor import entity_rows
from spanmill.models.quantising import calibrated, simulated
from spanmill.models.saving import read, save
from spanmill.models.spans import Spans
from spanmill.models.texts import Texts
from tiny import documents, fit, found, new_model

HARD = [json.loads(line)["text"] for line in (Path(__file__).parent / "hard_texts.jsonl").open(encoding="utf-8")]
UNSEEN = documents(100, seed=1)


@pytest.fixture(scope="module")
def model(tiny_model):
    return load(tiny_model, "cpu", "fp32")


def rows(table):
    return table.select(["doc_id", "type", "text", "start_char", "end_char"]).to_pylist()


def test_hard_texts_give_exact_offsets_whatever_the_batch(model):
    entities, docs = model.tables(HARD)
    assert len(entities) > len(HARD)
    for row in entities.to_pylist():
        assert HARD[row["doc_id"]][row["start_char"] : row["end_char"]] == row["text"] == row["text"].strip()
    assert docs["status"].to_pylist()[:6] == ["empty", "ok", "empty", "empty", "empty", "ok"]
    assert docs["chars"].to_pylist() == [len(text or "") for text in HARD]
    assert rows(entities) == [row | {"doc_id": i} for i, text in enumerate(HARD) for row in rows(model.extract([text]))]


def test_dropped_characters_move_no_offset(model):
    text = "\ufeff\x00 \r\n\ue000岚\u200b屿\u202a新款保温杯"
    assert [(row["text"], row["start_char"]) for row in rows(model.extract(text))] == [
        ("岚\u200b屿", 6),
        ("保温杯", 12),
    ]


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
def test_every_kind_of_string_column_reads_alike(model, kind):
    texts = ["台灯", "岚屿保温杯", None, "云栖台灯", "岚屿保温杯"]
    column = pa.chunked_array([pa.array(texts, kind)[1:], pa.array([], kind)])
    assert model.tables(column) == model.tables(texts[1:])
    assert model.tables(column).documents["entities"].to_pylist() == [2, 0, 2, 2]


@pytest.mark.parametrize(
    "container", [np.array, lambda texts: np.array(texts, "T"), pd.Series, pd.Categorical, pl.Series, tuple, iter]
)
def test_any_container_of_texts_is_read_as_a_list_is(model, container):
    texts = ["岚屿保温杯", "", "mini 云栖台灯"]
    assert model.tables(container(texts)) == model.tables(texts)


def test_an_iterator_loses_no_text_to_a_rejected_one(model):
    texts = ["岚屿保温杯", "cut \ud83d", "云栖台灯"]
    assert model.tables(iter(texts)).documents["status"].to_pylist() == ["ok", "rejected", "ok"]


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_whole_table_is_refused(model, table):
    with pytest.raises(InputError, match="give one column"):
        model.extract(table({"text": ["岚屿保温杯"]}))


@pytest.mark.parametrize("texts", [[], [None], ["", " "], pa.nulls(2)])
def test_nothing_to_read_gives_the_same_schemas(model, texts):
    entities, docs = model.tables(texts)
    assert (entities.schema, docs.schema, len(entities), len(docs)) == (
        schema.ENTITIES,
        schema.DOCUMENTS,
        0,
        len(texts),
    )


def test_rejected_texts_harm_no_other_row(model):
    good = "岚屿保温杯".encode()
    entities, docs = model.tables(pa.array([good, b"\xff\xfe", b"a" * (schema.MAX_CHARS + 1), good]))
    assert docs["reason"].to_pylist() == [None, "invalid UTF-8", "longer than 5,000,000 characters", None]
    assert entities["doc_id"].to_pylist() == [0, 0, 3, 3]
    with pytest.raises(InputError, match="must be strings"):
        model.extract([1, 2])


@pytest.mark.parametrize("joint", ["。", ""])
def test_a_long_text_gives_every_entity_to_its_end(tiny_encoder, joint):
    from spanmill.models.documents import Document, Entity

    def joined(docs):
        text, entities = "", []
        for each in docs:
            entities += [Entity(e.type, ((e.start + len(text), e.end + len(text)),)) for e in each.entities]
            text += each.text + joint
        return Document("long", text, tuple(entities))

    train, test = [joined(documents(200))], joined(UNSEEN)
    model = fit(new_model("crf", train, tiny_encoder, window=20, overlap=6), train, steps=200)
    assert found(model, [test]) == [set(test.entities)]


def test_a_discontinuous_mention_keeps_a_space_only_from_a_spaced_gap():
    spans = Spans.of([(0, ((0, 4), (14, 18))), (0, ((5, 8),)), (0, ((18, 19), (21, 22)))])
    made = entity_rows(spans, Texts.of(["sore and weak legs", "甲 乙丙"]), ("x",), "id").to_pydict()
    assert made["text"] == ["sore legs", "and", "甲丙"]
    assert made["fragments"][1:] == [None, [{"start_char": 0, "end_char": 1}, {"start_char": 3, "end_char": 4}]]


def test_out_of_memory_halves_the_batch(tiny_model, monkeypatch):
    model, forward = load(tiny_model, "cpu", "fp32"), Bert.forward

    def cramped(self, batch, extra):
        if len(batch.ids) > 100:
            raise torch.OutOfMemoryError
        return forward(self, batch, extra)

    monkeypatch.setattr(Bert, "forward", cramped)
    assert found(model, UNSEEN) == [set(each.entities) for each in UNSEEN]
    assert model.batch_tokens <= 100


def test_a_fast_path_that_disagrees_gives_way(tiny_model, monkeypatch, caplog):
    def broken(self, device, precision):
        copied = pickle.loads(pickle.dumps(self))
        copied.norm.weight.data.neg_()
        return copied

    monkeypatch.setattr(Bert, "tuned", broken)
    assert found(load(tiny_model, "cpu", "bf16"), UNSEEN) == [set(each.entities) for each in UNSEEN]
    assert "using the plain fp32 path" in caplog.text


def test_saving_keeps_the_id_and_the_predictions(model, tiny_model, tmp_path):
    assert save(read(tiny_model), tmp_path / "same") == model.id
    assert load(tmp_path / "same", "cpu", "fp32").tables(HARD) == model.tables(HARD)
    assert save(read(tiny_model).changed(min_score=0.5), tmp_path / "other") != model.id


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", b"", "cut short"),
        ("spanmill.json", b"{", "not a model config"),
        ("spanmill.json", b'{"format": 2}', "later spanmill"),
    ],
)
def test_a_damaged_model_is_refused(tiny_model, tmp_path, name, content, message):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_missing_encoder_weights_are_an_error(tiny_encoder, tmp_path):
    file = shutil.copytree(tiny_encoder, tmp_path / "encoder") / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({name: each for name, each in weights.items() if "layer.1" not in name}, file)
    with pytest.raises(InputError, match="16 weights are missing"):
        new_model("crf", UNSEEN, str(file.parent))


@pytest.mark.parametrize("family", ["bert", "roberta", "electra", "distilbert"])
@torch.no_grad()
def test_packed_encoders_equal_the_transformers_module(tiny_encoder, tmp_path, family):
    import transformers

    shape = {"hidden_size": 32, "embedding_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    module = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, vocab_size=300, **shape))
    module.eval().save_pretrained(tmp_path / "encoder")
    transformers.AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained(tmp_path / "encoder")
    save(new_model("crf", UNSEEN, str(tmp_path / "encoder")), tmp_path / "model")
    model = read(tmp_path / "model")
    batch = pack(model.tokenizer, np.arange(9, 30), np.array([0, 9]), np.array([9, 4]), model.device)
    expected = torch.cat([module(ids[None]).last_hidden_state[0] for ids in batch.ids.long().split([11, 6])])
    torch.testing.assert_close(model.network.encoder(batch, None), expected, atol=1e-4, rtol=0)
    assert isinstance(model.network.encoder, Bert) == (family != "distilbert")


def test_low_precisions_pass_a_gate(tiny_model, tmp_path):
    with pytest.raises(InputError, match="never calibrated"):
        load(tiny_model, precision="int8")
    model, gold = calibrated(read(tiny_model), [each.text for each in documents(50)]), [set(e.entities) for e in UNSEEN]
    assert found(simulated(model, "fp8"), UNSEEN) == gold
    save(model.changed(f1_lost={"int8": 0.004}), tmp_path)
    with pytest.raises(InputError, match=r"loses 0\.40 F1"):
        load(tmp_path, precision="int8")
    save(model.changed(f1_lost={"int8": 0.001}), tmp_path)
    quantised = load(tmp_path, precision="int8")
    assert (quantised.precision, found(quantised, UNSEEN)) == ("int8", gold)


def test_calibration_turns_overconfidence_into_frequencies():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 1.5, 5000)
    chances, scores = 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-2 * logits - 1))
    assert np.abs(Calibration.fit(scores, rng.random(5000) < chances)(scores) - chances).max() < 0.03
    assert Calibration.fit(np.zeros(0), np.zeros(0)) == Calibration()
