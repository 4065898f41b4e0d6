"""The encoder without pretraining, the context layers and the features, each against a plain reference."""

import numpy as np
import pytest
import rjieba
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from spanmill.models.batches import Layout
from spanmill.models.documents import WORD, Document
from spanmill.models.encoders import characters
from spanmill.models.errors import InputError
from spanmill.models.saving import read, save
from spanmill.models.segmentation import segmented
from spanmill.models.texts import Texts
from tiny import labelled, new_model
from torch import nn

TEXTS = ["南京市长江大桥", "市长", "江", "长江大桥在南京市"]
TRAIN = [labelled("南京市长江大桥在江北", ("place", "南京市"))]
LEXICON = ("南京", "南京市", "市长", "长江", "长江大桥", "大桥", "桥市")


def model_with(*layers, train=TRAIN):
    return new_model("bilstm-crf", train, None, layers=layers)


def annotated(model, texts):
    texts = Texts.of(texts)
    tokens = model.tokenizer(texts)
    features = {name: torch.from_numpy(values) for name, values in model.network.annotate(texts, tokens).items()}
    return Layout(np.diff(tokens.bounds), torch.device("cpu")), features


def run(layer, texts=TEXTS):
    """A new layer, and each text's random inputs and the outputs that one packed batch gives for them."""
    model = model_with(layer)
    layout, features = annotated(model, texts)
    hidden = torch.randn(layout.tokens, model.network.encoder.width)
    layer, lengths = model.network.eval().stack[0], layout.lengths.tolist()
    return layer, list(zip(hidden.split(lengths), layer(hidden, layout, features).split(lengths), strict=True))


def embedded(model, text):
    return model.network.eval().stack[0].embed(annotated(model, [text])[1])


def matches(layer, text):
    words = enumerate(layer.config.words, 1)
    return [
        (at, at + len(word), number) for number, word in words for at in range(len(text)) if text.startswith(word, at)
    ]


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(["南京", "市长", "江", "a1", " ", "\r", "\n", "\0", "😀", "."])).map("".join)))
def test_a_column_is_segmented_as_rjieba_cuts_each_text(texts):
    for text, document in zip(texts, segmented([Document("0", text) for text in texts]), strict=True):
        assert {entity.type for entity in document.entities} <= {WORD}
        assert [text[e.start : e.end] for e in document.entities] == [w for w in rjieba.cut(text) if not w.isspace()]


def test_a_user_dictionary_changes_the_words_and_is_saved(tmp_path):
    save(model_with({"kind": "segments", "dictionary": ["江大桥 10000000 nr"]}), tmp_path / "model")
    assert annotated(model_with("segments"), TEXTS[:1])[1]["place"].tolist() == [1, 0, 2, 1, 0, 0, 2]
    assert annotated(read(tmp_path / "model"), TEXTS[:1])[1]["place"].tolist() == [1, 0, 2, 3, 1, 0, 2]


def test_segments_set_each_words_mean_beside_its_tokens():
    layer, pairs = run("segments")
    for text, (hidden, output) in zip(TEXTS, pairs, strict=True):
        words = layer.narrow(hidden).split([len(word) for word in rjieba.cut(text)])
        torch.testing.assert_close(output, torch.cat([hidden, torch.cat([w.mean(0).expand_as(w) for w in words])], 1))


def test_the_bilstm_is_torchs():
    layer, pairs = run({"kind": "bilstm", "size": 8})
    reference = nn.LSTM(pairs[0][0].shape[1], 8, bidirectional=True)
    weights = {}
    for suffix, own in (("l0", layer.ahead), ("l0_reverse", layer.back)):
        weights |= {f"weight_ih_{suffix}": own.of_input, f"weight_hh_{suffix}": own.of_state}
        weights |= {f"bias_ih_{suffix}": own.bias, f"bias_hh_{suffix}": 0 * own.bias}
    reference.load_state_dict(weights)
    for hidden, output in pairs:
        torch.testing.assert_close(output, reference(hidden)[0])


def test_the_idcnn_is_four_blocks_of_dilated_convolutions():
    layer, pairs = run({"kind": "idcnn", "size": 8})
    for hidden, output in pairs:
        blocks = [layer.enter(hidden)]
        for _ in range(4):
            change = blocks[-1].T
            for own, by in zip(layer.convolutions, (1, 1, 2), strict=True):
                change = torch.conv1d(change, own.weight.view(8, 3, 8).mT, own.bias, padding=by, dilation=by).relu()
            blocks.append(layer.norm(blocks[-1] + change.T))
        torch.testing.assert_close(output, torch.cat(blocks[1:], 1))


def plain_lattice(layer, side, tokens, words):
    """One direction of one text, a token and a word at a time. `words` are (first, last, number)."""
    size = layer.config.state
    states, cells = [torch.zeros(size)], [torch.zeros(size)]
    for at, token in enumerate(tokens):
        gate, output, fresh = (token[: 3 * size] + states[-1] @ layer.of_state[side, :, : 3 * size]).chunk(3)
        gates, candidates = [gate.sigmoid()], [fresh.tanh()]
        for first, _, number in (word for word in words if word[1] == at):
            word = 10 * layer.words(torch.tensor(number)) @ layer.of_word[side] + layer.word_bias[side, 0]
            enter, forget, new = (word + states[first + 1] @ layer.of_state[side, :, 3 * size :]).chunk(3)
            candidates.append(forget.sigmoid() * cells[first + 1] + enter.sigmoid() * new.tanh())
            gates.append((token[3 * size :] + candidates[-1] @ layer.of_word_cell[side]).sigmoid())
        if len(gates) > 1:
            cells.append((torch.stack(gates).softmax(0) * torch.stack(candidates)).sum(0))
        else:
            cells.append((1 - gates[0]) * cells[-1] + gates[0] * candidates[0])
        states.append(output.sigmoid() * cells[-1].tanh())
    return torch.stack(states[1:])


def test_the_batched_lattice_is_the_papers():
    layer, pairs = run({"kind": "lattice", "dictionary": LEXICON, "state": 8})
    for text, (hidden, output) in zip(TEXTS, pairs, strict=True):
        found, (ahead, back) = matches(layer, text), layer.of_token(hidden).chunk(2, 1)
        ahead = plain_lattice(layer, 0, ahead, [(start, end - 1, word) for start, end, word in found])
        back = plain_lattice(layer, 1, back.flip(0), [(len(text) - b, len(text) - 1 - a, word) for a, b, word in found])
        torch.testing.assert_close(output, torch.cat([ahead, back.flip(0)], 1))


def test_a_lexicon_match_changes_the_lattices_state_from_where_it_ends():
    model = model_with({"kind": "lattice", "dictionary": ["长江"], "state": 8})
    layer, (layout, features) = model.network.eval().stack[0], annotated(model, ["市长江大"])
    hidden = torch.randn(4, model.network.encoder.width)
    changed = layer(hidden, layout, features) != layer(hidden, layout, {"lattice": 0 * features["lattice"]})
    assert changed[:, :8].any(1).tolist() == [False, False, True, True]
    assert changed[:, 8:].any(1).tolist() == [True, True, False, False]


def test_the_lexicon_defaults_to_the_training_texts_words():
    assert set(model_with("lattice", train=TRAIN * 2).config.layers[0].words) == set(rjieba.cut(TRAIN[0].text))


def test_the_graph_convolution_follows_the_edges_between_tokens_and_words():
    layer, pairs = run({"kind": "gcn", "dictionary": LEXICON, "size": 8})
    for text, (hidden, output) in zip(TEXTS, pairs, strict=True):
        found, nodes = matches(layer, text), layer.enter(hidden)
        edges = torch.zeros(len(text), 3, len(found))
        for index, (start, end, _) in enumerate(found):
            edges[start, 0, index] = edges[start + 1 : end - 1, 1, index] = edges[end - 1, 2, index] = 1
        own = layer.words(torch.tensor([word for *_, word in found], dtype=torch.long))
        for to_words, to_tokens in zip(layer.to_words, layer.to_tokens, strict=True):
            words = ((edges.sum(1) / edges.sum((0, 1))).T @ to_words(nodes) + own).relu()
            nodes = nodes + to_tokens((edges @ words / edges.sum(2, keepdim=True).clamp(min=1)).flatten(1)).relu()
        torch.testing.assert_close(output, torch.cat([hidden, nodes], 1))


@pytest.mark.parametrize("kind", ["segments", "lattice", "gcn"])
def test_a_word_that_a_window_cuts_does_not_reach_the_next_window(kind):
    model = model_with({"kind": kind, "dictionary": LEXICON})
    layer, (_, features) = model.network.eval().stack[0], annotated(model, TEXTS[:1])
    hidden, cpu = torch.randn(7, model.network.encoder.width), torch.device("cpu")
    apart = [
        layer(hidden[at], Layout(np.array([at.stop - at.start]), cpu), {k: v[at] for k, v in features.items()})
        for at in (slice(0, 4), slice(4, 7))
    ]
    torch.testing.assert_close(layer(hidden, Layout(np.array([4, 3]), cpu), features), torch.cat(apart))


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_pretrained_vectors_reach_unseen_words_and_are_saved(tmp_path, header):
    (tmp_path / "vectors.txt").write_text(f"{header}北京 1 0 \n上海 2 0\n苹果 0 1\n南京市 1 1\n", "utf-8")
    words = {"kind": "words", "vectors": str(tmp_path / "vectors.txt"), "most_vectors": 3, "tags": False}
    save(model_with(words, train=TRAIN * 2), tmp_path / "model")
    (tmp_path / "vectors.txt").unlink()
    model = read(tmp_path / "model")
    torch.testing.assert_close(embedded(model, "北京"), embedded(model, "上海"))
    assert not torch.allclose(embedded(model, "北京"), embedded(model, "苹果"))
    assert not torch.allclose(embedded(model, "北京"), embedded(model, "广州"))
    assert model.network.stack[0].words.vectors[1 + model.config.layers[0].words.index("南京市")].all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("北京 1 0\n上海 1\n".encode(), "line 2: not a word and 2 numbers"),
        ("北京 1 nan\n".encode(), "line 1: not a word"),
        (b"1 2\n\xff\xfe \x00\x80", "not UTF-8 text"),
        (b"", "holds no vector"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_of_vectors_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"vectors.txt.*{message}"):
        model_with({"kind": "words", "vectors": str(tmp_path / "vectors.txt")})


def test_homophones_share_their_pinyin_embedding(tmp_path):
    save(model_with("pinyin"), tmp_path)
    blue, mist, lazy, latin = embedded(read(tmp_path), "蓝岚懒a")
    torch.testing.assert_close(blue, mist)
    assert not torch.allclose(blue, lazy)
    assert not torch.allclose(blue, latin)


def test_characters_that_look_alike_have_like_glyph_embeddings(tmp_path):
    try:
        save(model_with("glyph"), tmp_path)
    except InputError as error:
        pytest.skip(str(error))
    self, already, other, latin = embedded(read(tmp_path), "己已鑫a")
    assert (self - already).norm() < (self - other).norm() / 2
    assert not latin.any()


def test_a_font_that_is_none_is_named(tmp_path):
    with pytest.raises(InputError, match=r"none\.ttf: not a font file"):
        model_with({"kind": "glyph", "font": str(tmp_path / "none.ttf")})


def test_the_tokenizer_without_pretraining_folds_and_spells_out():
    documents = [Document("0", "Velmora velmora 500ml 杯，")]
    tokenizer = characters.Config().prepared(documents)[1]
    assert len(tokenizer.ids("velmora")) == 1
    assert tokenizer.ids("ＶＥＬＭＯＲＡ,").tolist() == tokenizer.ids("velmora，").tolist()
    assert (tokenizer.ids("more 05杯岚") == tokenizer.unknown).tolist() == [False] * 7 + [True]
    cased = characters.Config(cased=True).prepared(documents)[1]
    assert cased.ids("V").tolist() != cased.ids("v").tolist()
