"""GlobalPointer's kernel against its plain reference. test_kernels.py runs this in a process of its own."""

import numpy as np
import pytest
import torch
from spanmill.models.batches import Layout
from spanmill.models.heads.band import Band
from spanmill.models.heads.global_pointer import point
from spanmill.models.kernels import pointer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(
    ("lengths", "heads", "size", "width", "relative"),
    [([1], 3, 64, 8, True), ([50, 3, 44], 3, 64, 40, True), ([64], 3, 64, 33, False), ([130], 1, 32, 112, True)],
)
def test_pointer(lengths, heads, size, width, relative):
    torch.manual_seed(width)
    band = Band(Layout(np.array(lengths), torch.device("cpu")), width)
    vectors = torch.randn(band.tokens, heads, 2, size).half()
    got = pointer.products(vectors.to(DEVICE), band.width, relative).float().cpu()
    assert got.isfinite().all()
    torch.testing.assert_close(got[band.valid], point(vectors.float(), band, relative)[band.valid], atol=0.01, rtol=0)
