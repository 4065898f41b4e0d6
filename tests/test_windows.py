from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spanmill.models.errors import InputError
from spanmill.models.spans import Spans
from spanmill.models.texts import Texts
from spanmill.models.tokens import Tokenizer
from spanmill.models.windows import cut, merge, split
from tiny import documents, new_model


@pytest.fixture(scope="module")
def windows_of(tiny_encoder):
    tokenizer = Tokenizer(Path(tiny_encoder, "tokenizer.json").read_text(encoding="utf-8"))

    def windows_of(strings, size, overlap):
        texts = Texts.of(strings)
        return cut(texts, tokenizer(texts), size, overlap)

    return windows_of


shapes = st.integers(4, 24).flatmap(lambda size: st.tuples(st.just(size), st.integers(2, size - 1)))


@given(st.lists(st.text("杯杯杯。，", max_size=90), max_size=4), shapes)
def test_every_token_has_one_owner_that_reads_it(windows_of, strings, shape):
    windows = windows_of(strings, *shape)
    assert [t for low, high in zip(windows.lows, windows.highs, strict=True) for t in range(low, high)] == list(
        range(sum(map(len, strings)))
    )
    assert (windows.lengths <= shape[0]).all()
    assert (windows.starts <= windows.lows).all() and (windows.highs <= windows.ends).all()


def test_seams_fall_at_sentence_ends_but_not_inside_numbers(windows_of):
    assert windows_of([("杯" * 9 + "。") * 5], 27, 4).lows.tolist() == [0, 20, 40]
    assert windows_of(["杯" * 15 + "1.5" + "杯" * 20], 24, 4).lows.tolist() == [0, 22]


@settings(max_examples=400)
@given(st.text("杯杯杯杯。", min_size=20, max_size=90), shapes, st.data())
def test_entities_of_any_width_come_back_once_and_whole(windows_of, text, shape, data):
    layers = [sorted(data.draw(st.sets(st.integers(0, len(text)), max_size=8))) for _ in range(2)]
    gold = [(kind, (pair,)) for kind, edges in enumerate(layers) for pair in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    windows = windows_of([text], *shape)
    assert sorted(merge(*split(Spans.of(gold), windows), windows)) == sorted(gold)


def test_of_two_readings_across_a_seam_the_likelier_stands(windows_of):
    windows = windows_of(["杯" * 30], 20, 8)  # the seam is at 16
    readings = Spans.of([(0, ((13, 17),)), (0, ((13, 20),))], [0.4, 0.9])
    assert list(merge(readings, np.array([0, 1]), windows)) == [(0, ((13, 20),))]


def test_an_overlap_that_fills_the_window_is_refused(tiny_encoder):
    with pytest.raises(InputError, match="lower `overlap`"):
        new_model("crf", documents(5), tiny_encoder, window=16, overlap=16)
