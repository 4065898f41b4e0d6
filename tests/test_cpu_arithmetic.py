"""The CPU's own dropout, attention and int8 products, each against the library's arithmetic."""

import numpy as np
import pytest
import torch
from spanmill.models.batches import Layout
from spanmill.models.encoders import bert, products
from spanmill.models.encoders.dropout import drop


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_hides_each_element_alone_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    values = torch.ones(50_001, 7, dtype=dtype, requires_grad=True)
    dropped = drop(values, 0.2)
    dropped.sum().backward()
    hidden = (dropped == 0).float()
    assert dropped.dtype == dtype and dropped.unique().tolist() == [0, 1.25]
    assert torch.equal(values.grad, dropped)
    torch.testing.assert_close(hidden.flatten()[:-3].view(-1, 4).mean(0), torch.full((4,), 0.2), atol=0.005, rtol=0)
    torch.testing.assert_close(hidden.T.corrcoef(), torch.eye(7), atol=0.02, rtol=0)


@pytest.mark.parametrize("lengths", [[5, 5, 3], list(range(12, 0, -1))])
def test_attention_with_dropout_is_the_librarys(lengths, monkeypatch):
    monkeypatch.setattr(bert, "drop", lambda weights, rate: weights)
    qkv, layout = torch.randn(sum(lengths), 3, 2, 8), Layout(np.array(lengths), torch.device("cpu"))
    torch.testing.assert_close(bert.attend(qkv, layout, 0.1), bert.attend(qkv, layout))


def test_int8_gives_the_same_sums_with_and_without_vnni(monkeypatch):
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(96, 40), torch.randn(33, 96) * torch.logspace(-1, 1, 96)
    inputs[0] = 0
    own = products.Int8(linear, inputs.abs().amax(0), gelu=False)(inputs)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    torch.testing.assert_close(own, products.Int8(linear, inputs.abs().amax(0), gelu=False)(inputs))
    assert (own - linear(inputs)).norm() < 0.02 * own.norm()
