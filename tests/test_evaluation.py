import json

import pytest
from commands import refusal_of, result_of, run
from hypothesis import given
from hypothesis import strategies as st
from spanmill.models.documents import Document, Entity
from spanmill.pipeline.evaluation import assess
from tiny import documents, labelled
from trials import write


def entity(kind, *edges):
    return Entity(kind, tuple(zip(edges[::2], edges[1::2], strict=True)))


def test_only_the_exact_type_and_boundaries_earn_credit():
    gold = [entity("a", 0, 2), entity("a", 3, 5), entity("b", 6, 8), entity("b", 9, 10, 12, 13)]
    found = [entity("a", 0, 2), entity("a", 3, 6), entity("a", 6, 8), entity("b", 9, 13), entity("b", 14, 15)]
    result = assess([Document("d", "x" * 20, tuple(gold))], [dict.fromkeys(found, 0.9)])
    assert (result["precision"], result["recall"], result["f1"]) == (1 / 5, 1 / 4, 2 / 9)
    assert (result["types"]["a"]["f1"], result["types"]["b"]["f1"]) == (2 / 5, 0)
    assert result["discontinuous"] == {"f1": 0, "precision": 0, "recall": 0, "gold": 1, "predicted": 0}
    confusion = {(each["gold"], each["predicted"]): each["count"] for each in result["confusion"]}
    assert confusion == {("a", "a"): 1, ("b", "a"): 1, (None, "a"): 1, (None, "b"): 2, ("a", None): 1, ("b", None): 1}
    assert [error["id"] for error in result["errors"]] == ["d"]


def test_a_nested_entity_found_without_the_one_around_it_still_counts():
    outer, inner, in_gap = entity("place", 0, 4, 6, 9), entity("name", 1, 3), entity("name", 4, 6)
    result = assess([Document("", "x" * 9, (outer, inner, in_gap))], [{inner: 1.0, in_gap: 1.0}])
    assert result["nested"] == {"f1": 1, "precision": 1, "recall": 1, "gold": 1, "predicted": 1}


def test_no_predictions_score_zero_and_not_nan():
    result = assess(documents(3), [{}] * 3)
    assert [result[name] for name in ("f1", "precision", "recall", "ece")] == [0, 0, 0, 0]
    assert json.loads(json.dumps(result, allow_nan=False))["predicted"] == 0


def test_calibration_error_weighs_each_bin_by_its_entities():
    gold = tuple(entity("a", at, at + 1) for at in range(3))
    found = dict.fromkeys(gold, 1.0) | {entity("b", 0, 1): 1.0, entity("b", 1, 2): 0.25}
    assert assess([Document("", "xxx", gold)], [found])["ece"] == pytest.approx((4 * 0.25 + 0.25) / 5)


entities = st.sets(st.builds(lambda t, a, n: entity(t, a, a + n), st.sampled_from("ab"), *[st.integers(1, 3)] * 2))


@given(st.lists(st.tuples(entities, entities), max_size=4))
def test_the_confusion_table_accounts_for_every_entity(pairs):
    docs = [Document("", "x" * 9, tuple(gold)) for gold, _ in pairs]
    result = assess(docs, [dict.fromkeys(found, 0.5) for _, found in pairs])
    for side in ("gold", "predicted"):
        for name, scores in result["types"].items():
            assert sum(each["count"] for each in result["confusion"] if each[side] == name) == scores[side]


def test_the_command_counts_unknown_types_and_cut_tokens_as_missed(tiny_model, tmp_path):
    odd = [labelled("岚屿台灯", ("brand", "岚屿"), ("lamp", "台灯")), labelled("velmora台灯", ("brand", "velmo"))]
    data = write(tmp_path / "test.jsonl", [*documents(20, seed=5), *odd])
    result = result_of("evaluate", "--model", tiny_model, "--data", data, "--precision", "fp32")
    assert (result["gold"], result["recall"], result["arithmetic"]) == (43, 41 / 43, "fp32")
    assert 0 < result["ece"] < 0.2
    shown = run("evaluate", "--model", tiny_model, "--data", data)
    assert "does not know the types lamp" in shown.stderr and "brand" in shown.stdout


def test_the_command_refuses_what_it_cannot_score(tiny_model, tmp_path):
    empty, data = write(tmp_path / "a.jsonl", [Document("1", "台灯")]), write(tmp_path / "b.jsonl", documents(2))
    assert "no record has an entity" in refusal_of("evaluate", "--model", tiny_model, "--data", empty)
    assert "unknown precision" in refusal_of("evaluate", "--model", tiny_model, "--data", data, "--precision", "fp4")
    assert "no such folder" in refusal_of("evaluate", "--model", tmp_path / "none", "--data", data)
