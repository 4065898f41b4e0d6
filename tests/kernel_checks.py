"""Each Triton kernel against its plain reference. test_kernels.py runs this in a process of its own."""

import tempfile

import numpy as np
import pytest
import torch
from spanmill.models.batches import Layout, pack
from spanmill.models.encoders import bert
from spanmill.models.encoders.fused import Fused
from spanmill.models.heads import trellis
from spanmill.models.kernels import attention
from spanmill.models.kernels import trellis as kernels
from spanmill.models.quantising import calibrated
from tiny import documents, new_model, write_encoder

CPU = torch.device("cpu")
DEVICE = torch.device("cuda") if torch.cuda.is_available() else CPU


def error(got, expected):
    return float((got.float().cpu() - expected).norm() / expected.norm())


@pytest.mark.parametrize(("chains", "tags"), [(1, 3), (3, 9), (1, 101), (1, 201)])
def test_trellis(chains, tags):
    torch.manual_seed(tags)
    layout = Layout(np.array([5, 1, 9, 2] + [300, 40] * (DEVICE != CPU)), CPU)
    emissions, transitions = 3 * torch.randn(layout.tokens, chains, tags), torch.randn(chains, tags, tags)
    transitions[:, 0, 2] = emissions[layout.offsets[:-1], :, 2] = trellis.FORBIDDEN
    closes, inputs = torch.rand(chains, tags) < 0.5, (emissions.to(DEVICE), transitions.to(DEVICE))
    messages = kernels.messages(*inputs, layout.bounds.to(DEVICE), trellis.FLOOR)
    paths, scores = kernels.decode(*inputs, closes.to(DEVICE), layout.bounds.to(DEVICE), trellis.FLOOR)
    torch.testing.assert_close(messages.cpu(), trellis.messages(emissions, transitions, layout), atol=1e-3, rtol=0)
    expected = trellis.decode(emissions, transitions, closes, layout)
    torch.testing.assert_close((paths.cpu().long(), scores.cpu()), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("lengths", [[3, 32, 1], [33, 64, 2], [150, 65, 7]])
def test_attention(lengths):
    torch.manual_seed(0)
    layout = Layout(np.array(lengths), CPU)
    qkv = (2 * torch.randn(layout.tokens, 3, 2, 64)).half()
    got = attention.attend(qkv.to(DEVICE), layout.bounds.to(DEVICE), layout.longest, None)
    assert error(got, bert.attend(qkv.float(), layout)) < 0.002


@pytest.mark.parametrize(("fp8", "tolerance"), [(False, 0.003), (True, 0.05)])
def test_fused_encoder(fp8, tolerance):
    train = documents(20)
    with tempfile.TemporaryDirectory() as folder:
        model = new_model("crf", train, write_encoder(folder, width=64))
    plain = model.network.encoder.eval().requires_grad_(False)
    for weight in plain.blocks.parameters():
        weight += 0.05 * torch.randn_like(weight)
    calibrated(model, [document.text for document in train])
    ids, extra = model.tokenizer.ids("".join(document.text for document in train)), 0.01 * torch.randn(2 * 30, 64)

    def states(encoder, device):
        batch = pack(model.tokenizer, ids, np.array([0, 21]), np.array([21, 9]), device, questions=[ids[:3], ids[4:6]])
        return encoder(batch, extra.to(device))

    expected = states(plain, CPU)
    assert error(states(Fused(plain.to(DEVICE), torch.float16, fp8), DEVICE), expected) < tolerance
