"""Voting, one model's types on another's spans, and ensembles as folders."""

import json
import shutil
from collections import Counter

import pytest
from commands import refusal_of, result_of
from hypothesis import given
from hypothesis import strategies as st
from spanmill.models import load
from spanmill.models.ensemble import retype, vote
from spanmill.models.identity import identify
from spanmill.models.saving import save
from spanmill.models.spans import Spans
from tiny import documents, fit, labelled, new_model


def spans(*entities):
    """From (type, start, end, score) tuples."""
    return Spans.of([(kind, ((start, end),)) for kind, start, end, _ in entities], [each[3] for each in entities])


def rows(found):
    scores = found.scores.tolist()
    return [(kind, *where[0], round(score, 3)) for (kind, where), score in zip(found, scores, strict=True)]


fragments = st.sampled_from([2, 2, 4]).flatmap(lambda size: st.sets(st.integers(0, 6), min_size=size, max_size=size))
entities = st.tuples(st.integers(0, 1), fragments.map(sorted).map(lambda e: tuple(zip(e[::2], e[1::2], strict=True))))


@given(st.lists(st.sets(entities, max_size=12), min_size=3, max_size=3))
def test_an_odd_number_of_members_keeps_what_most_of_them_found(ballots):
    counts = Counter(entity for ballot in ballots for entity in ballot)
    found = vote([Spans.of(sorted(ballot)) for ballot in ballots])
    expected = {entity: count / 3 for entity, count in counts.items() if count > 1}
    assert dict(zip(found, found.scores.tolist(), strict=True)) == pytest.approx(expected)


def test_a_tie_goes_to_the_surer_reading_and_spares_nested_entities():
    one = spans((0, 0, 2, 0.9), (0, 5, 9, 0.8), (1, 5, 7, 0.6))
    other = spans((0, 0, 3, 0.7), (0, 5, 9, 1.0))
    assert rows(vote([one, other])) == [(0, 0, 2, 0.45), (1, 5, 7, 0.3), (0, 5, 9, 0.9)]


def test_spans_take_the_type_of_their_partner():
    ours = spans((0, 0, 2, 0.9), (0, 4, 8, 0.6), (0, 10, 12, 0.8), (0, 14, 15, 0.7))
    theirs = spans((1, 0, 2, 0.7), (1, 4, 7, 0.9), (1, 11, 14, 0.9), (1, 20, 22, 0.9))
    assert rows(retype(ours, theirs)) == [(1, 0, 2, 0.7), (1, 4, 8, 0.6), (0, 10, 12, 0.8), (0, 14, 15, 0.7)]


def test_a_flat_model_retypes_only_one_of_two_nested_spans():
    ours = spans((0, 0, 2, 0.9), (1, 0, 3, 0.9))
    assert rows(retype(ours, spans((2, 0, 3, 1.0)))) == [(0, 0, 2, 0.9), (2, 0, 3, 0.9)]
    assert rows(retype(ours, spans())) == rows(ours) and rows(retype(spans(), ours)) == []


@pytest.fixture(scope="module")
def members(tiny_encoder, tiny_model, tmp_path_factory):
    """A CRF, and an MRC model that knows only that something is a `thing`."""
    folder = tmp_path_factory.mktemp("ensemble")
    shutil.copytree(tiny_model, folder / "crf")
    train = [
        labelled(each.text, *(("thing", each.text[e.start : e.end]) for e in each.entities)) for each in documents(99)
    ]
    save(fit(new_model("mrc", train, tiny_encoder), train, steps=50), folder / "mrc")
    return folder


def written(folder, config):
    (folder / "ensemble.json").write_text(json.dumps(config), encoding="utf-8-sig")
    return folder


def test_a_folder_puts_the_crfs_types_on_mrcs_spans(members):
    model = load(written(members, {"spans": "mrc", "types": "crf"}), "cpu", "fp32")
    table = model.extract(["岚屿新款台灯", ""]).select(["type", "text", "model"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        ("brand", "岚屿", model.id),
        ("goods", "台灯", model.id),
    ]
    assert model.id == identify(members) != identify(written(members, {"spans": "crf", "types": "mrc"}))


def test_the_commands_take_an_ensemble(members, tmp_path):
    (tmp_path / "dev.txt").write_text("岚 B-brand\n屿 I-brand\n台 B-goods\n灯 I-goods\n")
    written(members, {"vote": ["crf", "mrc", "crf"]})
    assert result_of("evaluate", "--model", members, "--data", tmp_path / "dev.txt")["f1"] == 1
    assert "岚屿" in str(result_of("predict", "--model", members, "岚屿台灯"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"vote": ["crf"]}, "two members"),
        ({"spans": "mrc"}, "two members"),
        ({"vote": ["crf", "mrc"], "types": "crf"}, "one method"),
        ({"vote": ["crf", "lear"]}, "no folder 'lear'"),
        ({"vote": ["crf", "../mrc"]}, "folders beside it"),
        ({"members": ["crf", "mrc"]}, "members"),
    ],
)
def test_a_wrong_ensemble_is_refused(members, config, message):
    assert message in refusal_of("predict", "--model", written(members, config), "岚屿")
