"""The CPU's own dropout, attention and int8 products, each against the library's arithmetic."""

import numpy as np
import pytest
import torch
from spanmill.models.batches import Layout
from spanmill.models.encoders import bert, products
from spanmill.models.encoders.dropout import drop
from torch.nn.functional import scaled_dot_product_attention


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


def test_dropout_keeps_the_mean_where_half_precision_rounds_its_scale():
    torch.manual_seed(0)
    dropped = drop(torch.ones(4_000_000, dtype=torch.bfloat16), 0.1)
    assert dropped.double().mean().item() == pytest.approx(1, abs=5e-4)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("lengths", [[5, 5, 3], range(12, 0, -1), range(90, 0, -3), [600, *range(1, 12), 700, 2]])
def test_attention_is_the_librarys_on_each_sequence_alone(lengths, dropout, monkeypatch):
    monkeypatch.setattr(bert, "drop", lambda weights, rate: weights)
    qkv, layout = torch.randn(sum(lengths), 3, 2, 8), Layout(np.array(lengths), torch.device("cpu"))
    alone = [scaled_dot_product_attention(*each.permute(1, 2, 0, 3)) for each in qkv.split(list(lengths))]
    torch.testing.assert_close(bert.attend(qkv, layout, dropout), torch.cat(alone, 1).transpose(0, 1).flatten(1))


def test_int8_gives_the_same_sums_with_and_without_vnni(monkeypatch):
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(96, 40), torch.randn(33, 96) * torch.logspace(-1, 1, 96)
    inputs[0] = 0
    own = products.Int8(linear, inputs.abs().amax(0), gelu=False)(inputs)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    torch.testing.assert_close(own, products.Int8(linear, inputs.abs().amax(0), gelu=False)(inputs))
    assert (own - linear(inputs)).norm() < 0.02 * own.norm()
