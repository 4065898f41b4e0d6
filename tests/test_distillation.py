"""Students: their first weights, their texts, what they learn, and the command."""

import shutil
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from commands import refusal_of, result_of
from hypothesis import given
from hypothesis import strategies as st
from spanmill.models import load
from spanmill.models.saving import read, save
from spanmill.models.shrinking import shrink
from spanmill.models.splicing import splice
from spanmill.models.texts import Texts
from spanmill.pipeline.evaluation import evaluate
from spanmill.pipeline.extraction.reading import Columns
from spanmill.pipeline.training.distill import Distilling
from spanmill.pipeline.training.distill_spec import DistillSpec
from spanmill.pipeline.training.distill_texts import Unlabelled, chunks
from spanmill.pipeline.training.objective import Place
from tiny import documents, fit, found, labelled, new_model
from trials import write

CPU = torch.device("cpu")
TRAIN, DEV = documents(120), documents(30, seed=7)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    return {"train": write(folder / "train.jsonl", TRAIN), "dev": write(folder / "dev.jsonl", DEV)}


def taught(teacher, data, steps, **settings):
    """The setup of a student, after so many steps of a plain loop."""
    spec = DistillSpec(model=str(teacher), output="unused", batch_tokens=256, **data | settings)
    setup = Distilling(spec).setup(CPU)
    learnt = setup.objective.train()
    optimiser = torch.optim.AdamW([each for each in learnt.parameters() if each.requires_grad], 2e-3, fused=True)
    for step in islice(learnt.inputs(0, Place(0, 1, CPU, 0, steps)), steps):
        learnt(*step.inputs).backward()
        optimiser.step()
        optimiser.zero_grad()
    return setup


def test_a_student_of_its_teachers_size_starts_as_its_teacher(tiny_model):
    teacher = read(tiny_model)
    batch, encoder = teacher.examples(TRAIN).batch(np.arange(60), CPU)[0], teacher.network.encoder
    student = shrink(encoder, encoder.config, batch)
    unseen = teacher.examples(DEV).batch(np.arange(30), CPU)[0]
    torch.testing.assert_close(student(unseen, None), encoder(unseen, None), atol=2e-3, rtol=0)


def test_a_narrower_student_agrees_with_its_teacher_before_any_step(tiny_model, data):
    student = taught(tiny_model, data, 0, width=32, inner_width=32).model
    assert student.network.encoder.width == 32 and len(student.network.encoder.blocks) == 1
    assert evaluate(student, DEV)["f1"] > 0.8


@given(st.lists(st.text("ab 1岚屿，😀", max_size=12), min_size=1).filter(any), st.integers(1, 300), st.integers(0, 9))
def test_splices_hold_only_characters_of_the_texts(texts, chars, seed):
    spliced = splice(Texts.of(texts), chars, np.random.default_rng(seed)).strings.to_pylist()
    assert spliced and all(spliced) and set("".join(spliced)) <= set("".join(texts))


def test_splices_are_new_and_cut_no_word():
    texts = [f"the {kind} cup of {brand} holds 500ml " for kind in ("tall", "red", "steel") for brand in ("Ann", "Bo")]
    spliced = splice(Texts.of(texts), 20_000, np.random.default_rng(0)).strings.to_pylist()
    assert set("".join(spliced).split()) == set("".join(texts).split())
    assert len(set(spliced)) > 100 and sum(map(len, spliced)) == pytest.approx(20_000, rel=0.2)


def test_a_corpus_is_read_once_and_then_spliced():
    fresh = [pa.array([text * 5], pa.large_string()) for text in ("岚屿", "云栖")]
    made = list(islice(chunks(iter(fresh), fresh[0][:0], fresh[0], 200, np.random.default_rng(0)), 3))
    assert [each.strings for each in made[:2]] == fresh
    assert set("".join(made[2].strings.to_pylist())) == set("岚屿云栖")


def test_a_large_corpus_is_sampled_from_end_to_end_without_dev_texts(tmp_path):
    texts = [f"{index:07} 保温杯 洗发水 台灯 妆前乳" for index in range(200_000)]
    pq.write_table(pa.table({"title": [None, " ", *texts]}), tmp_path / "a.parquet", row_group_size=50_000)
    (tmp_path / "notes.txt").write_text("about this corpus")

    def numbers(wanted):
        corpus = Unlabelled(str(tmp_path), Columns("title", (), None, None), wanted, texts[:10], seed=0)
        return [int(text[:7]) for strings in corpus.read(corpus.stretches) for text in strings.to_pylist()]

    assert numbers(10**9) == list(range(10, 200_000))
    some = numbers(2_500_000)
    assert 40_000 < len(some) < 70_000 and min(some) < 50_000 and max(some) > 150_000


@pytest.mark.parametrize(("teacher", "student"), [("mrc", None), ("crf", "idcnn-crf"), ("idcnn-crf", "lear")])
def test_a_student_with_other_parts_learns_its_teachers_entities(teacher, student, tiny_encoder, data, tmp_path):
    save(fit(new_model(teacher, TRAIN, tiny_encoder), TRAIN, steps=60), tmp_path)
    sizes = {"layers": 1, "width": 64} if student == "lear" else {}
    model = taught(tmp_path, data, 80, paradigm=student, **sizes).model
    assert model.config.paradigm == (student or "crf") and evaluate(model, DEV)["f1"] > 0.9
    save(model, tmp_path)
    assert found(load(tmp_path, "cpu", "fp32"), DEV) == found(model, DEV)


def test_an_ensemble_teaches(tiny_model, data, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "crf")
    (tmp_path / "ensemble.json").write_text('{"vote": ["crf", "crf", "crf"]}')
    assert evaluate(taught(tmp_path, data, 50).model, DEV)["f1"] > 0.9


def test_the_student_gets_a_span_head_where_chains_would_lose_entities(tiny_encoder, tmp_path):
    train = [labelled("岚屿保温杯新款", ("goods", "岚屿保温杯"), ("goods", "岚屿"))]
    save(fit(new_model("global-pointer", train, tiny_encoder), train, steps=60), tmp_path / "teacher")
    data = {"train": write(tmp_path / "train.jsonl", train), "dev": write(tmp_path / "dev.jsonl", DEV)}
    assert taught(tmp_path / "teacher", data, 0).model.config.paradigm == "global-pointer"
    assert "50%" in taught(tmp_path / "teacher", data, 0, paradigm="crf").record["warnings"][0]


def test_what_cannot_work_is_refused_before_ray_starts(tiny_model, data, tmp_path):
    (tmp_path / "titles.csv").write_text("id,title\n1,岚屿台灯\n")
    command, dev = ["distill", "--model", tiny_model, "--output", tmp_path / "student"], ["--dev", data["dev"]]
    assert "--corpus" in refusal_of(*command, *dev)
    assert "--dev" in refusal_of(*command, "--train", data["train"])
    assert "--text-column" in refusal_of(*command, *dev, "--corpus", tmp_path / "titles.csv")
    assert "global-pointer" in refusal_of(*command, *dev, "--paradigm", "globalpointer")
    assert "teacher" in refusal_of(*command, *dev, "--output", tiny_model, "--overwrite")


def test_two_workers_distil_from_a_streamed_corpus(tiny_model, data, tmp_path):
    for part in range(3):
        texts = [each.text for each in documents(400, seed=part)]
        pq.write_table(pa.table({"text": texts}), tmp_path / f"{part}.parquet")
    output = tmp_path / "_student"
    flags = ["--corpus", tmp_path, "--dev", data["dev"], "--output", output, "--steps", 40, "--workers", 2]
    result = result_of("distill", "--model", tiny_model, *flags)
    assert result["teacher_dev_f1"] > 0.95 and result["dev_f1"] > 0.95 and result["steps"] == 40
    assert result["documents_per_second"] > 0 and result["teacher_documents_per_second"] > 0
    assert found(load(output, "cpu", "int8"), DEV[:5]) == [set(each.entities) for each in DEV[:5]]
