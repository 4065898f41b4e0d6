import json

from commands import refusal_of, result_of, run
from hypothesis import given
from hypothesis import strategies as st
from spanmill.models.documents import Document, Entity
from spanmill.pipeline.inspection import inspect_splits
from spanmill.pipeline.statistics import Annotations, Spread
from spanmill.pipeline.training.auto import choose_head
from tiny import documents, labelled

EDGES = st.sets(st.integers(0, 9), min_size=2, max_size=6).map(sorted)
ENTITIES = st.builds(
    Entity, st.sampled_from("ab"), EDGES.map(lambda edges: tuple(zip(edges[::2], edges[1::2], strict=False)))
)


def write(path, docs):
    records = (
        {"id": d.id, "text": d.text, "entities": [{"type": e.type, "spans": e.spans} for e in d.entities]} for d in docs
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@given(st.lists(st.sets(ENTITIES, max_size=5), min_size=1, max_size=3))
def test_overlaps_agree_with_sets_of_characters(groups):
    statistics = Annotations([Document("0", "abcdefghi", tuple(sorted(group))) for group in groups]).statistics()
    covered = [[(e.type, frozenset(at for span in e.spans for at in range(*span))) for e in group] for group in groups]
    assert statistics.nested == sum(any(one < other for _, other in group) for group in covered for _, one in group)
    assert statistics.nested_same_type == sum(
        any(one < other and kind == same for same, other in group) for group in covered for kind, one in group
    )
    assert statistics.same_span == sum(len(group) - len({chars for _, chars in group}) for group in covered)
    assert bool(statistics.crossing) == any(
        a & b and a - b and b - a for group in covered for _, a in group for _, b in group
    )


def test_counts_and_spreads():
    statistics = Annotations(
        [
            labelled("红色和蓝色台灯", ("goods", "红色", "台灯"), ("goods", "蓝色台灯"), ("colour", "蓝色")),
            labelled("无"),
        ]
    ).statistics()
    assert (statistics.documents, statistics.without_entities, statistics.types) == (2, 1, {"goods": 2, "colour": 1})
    assert (statistics.nested, statistics.crossing, statistics.discontinuous) == (1, 1, 1)
    assert (statistics.widths, statistics.gaps.max) == (Spread(4.3, 4, 7, 7), 3)


def test_leaks_repeats_and_conflicts():
    train = [
        labelled("岚屿台灯", ("brand", "岚屿"), id="a"),
        labelled("岚屿台灯", id="b"),
        labelled("云栖", ("brand", "云栖")),
    ]
    test = [labelled("云栖", ("brand", "云栖")), labelled(" 澜川", ("Brand", " 澜川"), id="c")]
    found = inspect_splits({"train": train, "test": test})
    assert (found.repeats.records, found.repeats.examples) == (1, [["a", "b"]])
    assert [(each.documents, each.share) for each in found.shared] == [(1, 0.5)]
    for words in ("50.0% of the records of test", "a and b", "brand and Brand", "not in train: Brand", "in record c"):
        assert words in " ".join(found.warnings)


def test_a_label_is_missing_only_where_its_mention_stands_free():
    usual = [labelled(f"{at}号 vel 岚屿", ("brand", "vel"), ("brand", "岚屿")) for at in range(4)]
    fine = [labelled("velvet novel"), labelled("岚屿路", ("place", "岚屿路")), labelled("山岚"), labelled("屿上")]
    assert not inspect_splits({"train": usual + fine}).missing.count
    missing = inspect_splits({"train": [*usual, *fine, labelled("新款岚屿", id="x")]}).missing
    assert missing.examples == [
        {"text": "岚屿", "type": "brand", "labelled": 4, "unlabelled": 1, "id": "x", "start": 2}
    ]


def test_the_share_of_labelled_entities_is_estimated():
    names = [f"{chr(0x4E00 + at)}牌" for at in range(25)]
    train = [labelled(name, *[("brand", name)] * (copy < 3)) for name in names for copy in range(6)]
    found = inspect_splits({"train": train, "dev": [labelled(name, ("brand", name)) for name in names]})
    assert found.missing.coverage == 0.5
    assert "only about 50% of the entities seem to be labelled" in found.warnings


def test_the_command(tmp_path, tiny_encoder):
    train = [*documents(30), labelled("龘岚屿台灯", ("brand", "岚屿"), ("[red]\x1b[2J", "岚屿台灯"))]
    files = write(tmp_path / "train.jsonl", train), write(tmp_path / "dev.jsonl", train[:2])
    result = result_of("inspect", *files, "--encoder", tiny_encoder)
    assert [result[key] for key in ("documents", "entities", "nested", "discontinuous")] == [33, 66, 1, 0]
    assert result["unknown"]["examples"] == {"龘": 1}
    assert (result["paradigm"], result["reason"]) == choose_head(inspect_splits({"train": train}))[::2]
    shown = run("inspect", *files).stdout
    assert r"[red]\x1b[2J" in shown
    assert result["paradigm"] in shown


def test_unlabelled_texts_get_no_paradigm(tmp_path):
    result = result_of("inspect", write(tmp_path / "texts.jsonl", [labelled("台灯"), labelled("")]))
    assert (result["documents"], result["entities"], result["paradigm"]) == (2, 0, None)
    assert "absent.jsonl: no such file" in refusal_of("inspect", tmp_path / "absent.jsonl")
