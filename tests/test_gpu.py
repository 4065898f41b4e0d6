"""What only a GPU can show."""

import numpy as np
import pytest
import torch
from spanmill.models import load
from spanmill.models.encoders.fused import Fused
from spanmill.models.tuning import choose_hardware, tune
from tiny import documents, fit, found, new_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_tuned_path_finds_what_the_cpu_finds(tiny_model):
    docs, model = documents(60_000, seed=1), load(tiny_model)
    assert isinstance(model.network.encoder, Fused)
    expected = found(load(tiny_model, "cpu", "fp32"), docs)
    assert np.mean([ours == theirs for ours, theirs in zip(found(model, docs), expected, strict=True)]) > 0.998


@pytest.mark.parametrize("paradigm", ["crf", "additive", "lear"])
def test_threads_on_their_own_streams_find_what_one_thread_finds(paradigm, tiny_encoder):
    train, texts = documents(200), [f"{each.text}{number}" for number, each in enumerate(documents(300_000, seed=1))]
    model = tune(fit(new_model(paradigm, train, tiny_encoder), train), *choose_hardware("cuda", "auto"))
    together = model.extract(texts)
    model.pool = None
    assert together.equals(model.extract(texts))
