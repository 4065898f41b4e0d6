"""What every paradigm must do. A new preset joins these tests by being in `PRESETS`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from spanmill.models import load
from spanmill.models.encoders.base import DTYPES
from spanmill.models.model import Model
from spanmill.models.presets import PRESETS
from spanmill.models.saving import read, save
from tiny import BRANDS, GOODS, documents, fit, found, labelled, new_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
PAIRS = list(zip(BRANDS[:4], GOODS, strict=False))
LONG = labelled(
    "".join(brand + goods for brand, goods in PAIRS),
    *(entity for brand, goods in PAIRS for entity in (("brand", brand), ("goods", goods))),
)
FLAT = [*documents(3), labelled("包邮 正品"), labelled("灯", ("goods", "灯")), LONG]
WINDOWS = {"window": 19, "overlap": 6}  # which cut LONG inside an entity
TITLE = labelled(
    "苏菲娜限定款控油隔离妆前乳包邮",
    ("brand", "苏菲娜"),
    ("goods", "隔离妆前乳"),
    ("goods", "妆前乳"),
    ("product", "苏菲娜", "控油隔离妆前乳"),
)
SHARING = labelled(
    "周杰伦、张学友的音乐和电影",
    ("art", "周杰伦", "的音乐"),
    ("art", "周杰伦", "的", "电影"),
    ("art", "张学友的音乐"),
    ("art", "张学友的", "电影"),
)


def gold(docs):
    return [set(document.entities) for document in docs]


def memorised(model, docs):
    """Trained until it is sure of just these entities, so that no later comparison rests on a near tie."""
    for _ in range(15):
        entities = fit(model, docs, steps=20, rate=2e-3).entities([document.text for document in docs])
        if list(map(set, entities)) == gold(docs) and all(score > 0.7 for each in entities for score in each.values()):
            break
    return model


def alike(ours, theirs, tolerance):
    assert ours == [pytest.approx(entities, abs=tolerance) for entities in theirs]


@pytest.fixture(scope="module", params=[*PRESETS, "token-scores"])
def model(request, tiny_encoder):
    if request.param in PRESETS:
        return memorised(new_model(request.param, FLAT, tiny_encoder, **WINDOWS), FLAT)
    return memorised(new_model("boundary-smoothing", FLAT, tiny_encoder, head={"token_scores": True}, **WINDOWS), FLAT)


@pytest.fixture(scope="module")
def texts():
    """Those that the model knows, and one whose scores are far from saturated."""
    return [*(document.text for document in FLAT), "家用澜川velmora 数据线，云栖灯"]


def test_gold_comes_back_from_its_targets(model):
    examples, head = model.examples([*FLAT, *documents(20, seed=1)]), model.network.head
    which = np.arange(len(examples))[::-1]
    batch, targets = examples.batch(which, CPU)
    assert sorted(head.recover(targets, batch.windows)) == sorted(examples.gold(which, batch.windows))
    assert examples.lost() == []


def test_it_memorises_a_tiny_set(model):
    assert found(model, FLAT) == gold(FLAT)


def test_an_entity_across_a_window_cut_is_one_row(model):
    examples = model.examples([LONG])
    spans, seam = examples.corpus.gold, examples.windows.lows[1]
    assert ((spans.first < seam) & (seam < spans.last)).any()
    assert model.extract([LONG.text])["text"].to_pylist() == [mention for pair in PAIRS for mention in pair]


def test_saving_and_loading_change_nothing(model, texts, tmp_path):
    save(model, tmp_path)
    assert read(tmp_path).entities(texts) == model.entities(texts)
    alike(load(tmp_path, "cpu", "fp32").entities(texts), model.entities(texts), 1e-3)


def test_it_extracts_a_corpus(model, site, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)  # an actor sets these for its whole process
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    save(model, tmp_path / "model")
    site.put("a.parquet", [7], pa.array([LONG.text]))
    site.run(engine=None, model=str(tmp_path / "model"), precision="fp32")
    assert [row["text"] for row in site.rows("entities")] == [mention for pair in PAIRS for mention in pair]


def test_order_and_neighbours_in_a_batch_change_nothing(model, texts):
    alone = [model.entities([text])[0] for text in texts]
    alike(model.entities(texts), alone, 1e-3)
    alike(model.entities(texts[::-1]), alone[::-1], 1e-3)
    assert all(0 < score <= 1 for entities in alone for score in entities.values())


class Storages(TorchDispatchMode):
    """The memory that this thread's operations read and make. It stays alive, so that no address is used twice."""

    def __init__(self):
        super().__init__()
        self.read, self.made = {}, {}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        inputs, outputs = (
            {each.data_ptr(): each for each in tree_leaves(side) if torch.is_tensor(each) and not each.is_mkldnn}
            for side in ((arguments, options), result)
        )
        self.read |= inputs
        if not function.is_view:
            self.made |= {address: each for address, each in outputs.items() if address and address not in inputs}
        return result


def test_no_call_reads_what_another_made(model, texts, tmp_path):
    """On a GPU the calls run on different streams, where that would be a race."""
    save(model, tmp_path)
    tuned = load(tmp_path, "cpu", "bf16")

    def call():
        with Storages() as storages:
            tuned.tables(texts)
        return storages

    with tuned.running(), ThreadPoolExecutor(1) as other:
        first, second = call(), other.submit(call).result()
    assert first.made and not first.made.keys() & second.read.keys()


def test_empty_texts_have_no_entities_and_harm_no_other(model):
    empty = ["", None, " \u200b\n"]
    assert model.entities(empty) == [{}] * 3
    alike(model.entities([*empty, LONG.text]), [{}, {}, {}, *model.entities([LONG.text])], 1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_finds_the_same_and_has_finite_gradients(model, precision):
    known = [document.text for document in FLAT]
    alike(Model(model.config, model.network, precision=precision).entities(known), model.entities(known), 0.05)
    examples = model.examples(FLAT)
    with torch.autocast("cpu", DTYPES[precision]):
        loss = model.network(*examples.batch(np.arange(len(examples)), CPU))
    gradients = torch.autograd.grad(loss, list(model.network.head.parameters()))
    assert loss.dtype == torch.float32 and all(gradient.isfinite().all() for gradient in gradients)


def test_a_batch_without_entities_has_a_loss(model):
    examples = model.examples([labelled("包邮"), labelled("新")])
    assert 0 <= model.network(*examples.batch(np.arange(2), CPU)).item() < 1000


@pytest.mark.parametrize(
    "paradigm",
    [
        "crf",
        "global-pointer",
        "efficient-global-pointer",
        "additive",
        "biaffine",
        "boundary-smoothing",
        "span",
        "w2ner",
        "mrc",
        "lear",
    ],
)
def test_nested_entities_inside_one_with_a_gap(paradigm, tiny_encoder):
    train = [TITLE, *documents(2)]
    assert found(memorised(new_model(paradigm, train, tiny_encoder), train), train) == gold(train)


def test_w2ner_finds_entities_that_share_fragments(tiny_encoder):
    model = memorised(new_model("w2ner", [SHARING], tiny_encoder), [SHARING])
    mentions = model.extract([SHARING.text])["text"].to_pylist()
    assert mentions == ["周杰伦的音乐", "周杰伦的电影", "张学友的音乐", "张学友的电影"]


@pytest.fixture(scope="module")
def workers(tiny_encoder, tmp_path_factory):
    """What each of two workers reports after training every paradigm in turn."""
    folder, script = tmp_path_factory.mktemp("workers"), Path(__file__).with_name("contract_worker.py")
    rows = [
        {"text": each.text, "entities": [{"type": entity.type, "spans": entity.spans} for entity in each.entities]}
        for each in [*FLAT, TITLE]
    ]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shared = os.environ | {"WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, script, folder, tiny_encoder]
    processes = [subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        for process in processes:
            process.wait(300)
    finally:
        for process in processes:
            process.kill()
    return folder


@pytest.mark.parametrize("paradigm", PRESETS)
def test_two_deepspeed_workers_learn_the_same_weights(paradigm, workers):
    first, second = (json.loads((workers / f"{paradigm}-{rank}.json").read_text()) for rank in range(2))
    assert first["error"] is None
    assert first == second
    assert not set(first["before"]) & set(first["after"]) and np.isfinite(first["losses"]).all()
