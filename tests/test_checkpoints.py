"""Transformers token-classification checkpoints as models."""

import numpy as np
import pytest
import torch
import transformers
from spanmill.models import load
from spanmill.models.errors import InputError
from tiny import documents

TEXTS = [each.text for each in documents(60)] + ["velmoras 500ml, VELMORA é🔥 a-b", "x"]


def checkpoint(tiny_encoder, folder, labels):
    torch.manual_seed(1)
    module = transformers.AutoModelForTokenClassification.from_pretrained(
        tiny_encoder, id2label=dict(enumerate(labels))
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder)
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return transformers.pipeline("token-classification", module, tokenizer=tokenizer, aggregation_strategy="first")


@pytest.mark.parametrize("labels", [["B-PER", "O", "I-PER", "I-ORG", "B-ORG"], ["O", "brand", "goods"]])
def test_entities_are_the_pipelines_even_from_malformed_tags(tiny_encoder, tmp_path, labels):
    expected = checkpoint(tiny_encoder, tmp_path, labels)(TEXTS)
    rows = load(tmp_path, "cpu", "fp32").extract(TEXTS).to_pylist()
    theirs = [(index, each) for index, entities in enumerate(expected) for each in entities]
    assert len(rows) > 100
    assert [(r["doc_id"], r["type"], r["start_char"], r["end_char"]) for r in rows] == [
        (index, each["entity_group"], each["start"], each["end"]) for index, each in theirs
    ]
    np.testing.assert_allclose([r["score"] for r in rows], [each["score"] for _, each in theirs], atol=1e-4)


def test_bioes_labels_name_one_type(tiny_encoder, tmp_path):
    checkpoint(tiny_encoder, tmp_path, ["O", "B-PER", "I-PER", "E-PER", "S-PER"])
    assert set(load(tmp_path).extract(TEXTS)["type"].to_pylist()) == {"PER"}


def test_an_encoder_without_a_classifier_is_refused(tiny_encoder):
    with pytest.raises(InputError, match=r"classifier.*--encoder"):
        load(tiny_encoder)
