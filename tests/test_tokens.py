import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from spanmill.models.texts import Texts
from spanmill.models.tokens import Tokenizer

HARD = [json.loads(line)["text"] or "" for line in (Path(__file__).parent / "hard_texts.jsonl").open(encoding="utf-8")]
AWKWARD = "velmoraVELM0159 岚屿杯\t\r\n\x00\u200b\u00ad\ufeff\ue000\u0301İ㎡…“”ＶＥ５é🔥𠮷[]#,.-"
texts = st.lists(st.text(AWKWARD, max_size=30) | st.text(max_size=8), max_size=6)


@pytest.fixture(scope="module")
def definition(tiny_encoder):
    return Path(tiny_encoder, "tokenizer.json").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def folding(definition):
    return Tokenizer(definition)


def pieces(tokenizer, text):
    tokens = tokenizer(Texts.of([text]))
    return [text[start:end] for start, end in zip(tokens.starts, tokens.ends, strict=True)]


@pytest.mark.parametrize("lower", [False, True])
def test_without_folding_ids_and_offsets_are_the_librarys(definition, lower):
    library = tokenizers.Tokenizer.from_str(definition)
    library.normalizer.lowercase, library.encode_special_tokens = lower, True
    ours = Tokenizer(library.to_str(), fold=False)

    def check(strings):
        column = Texts.of(strings)
        tokens = ours(column)
        for index, expected in enumerate(library.encode_batch(strings, add_special_tokens=False)):
            own = slice(*tokens.bounds[index : index + 2])
            assert tokens.ids[own].tolist() == expected.ids
            offsets = np.stack([tokens.starts[own], tokens.ends[own]], 1) - column.bounds[index]
            assert list(map(tuple, offsets.tolist())) == expected.offsets

    check(HARD)
    given(texts)(check)()


@given(texts)
def test_a_texts_tokens_do_not_depend_on_its_neighbours(folding, strings):
    column = Texts.of(strings)
    together = folding(column)
    for index, text in enumerate(strings):
        own, alone = slice(*together.bounds[index : index + 2]), folding(Texts.of([text]))
        assert together.ids[own].tolist() == alone.ids.tolist()
        assert (together.ends[own] - column.bounds[index]).tolist() == alone.ends.tolist()
        assert (alone.starts < alone.ends).all()


@pytest.mark.parametrize(
    "text", ["VELMORA 500ML", "ＶＥＬＭＯＲＡ\u3000５００ｍｌ", "vel\u200bmo\u00adra 500ml", "Ve\u0301lmóra 500ml"]
)
def test_case_width_and_invisible_characters_fold_away(folding, text):
    assert folding.ids(text).tolist() == folding.ids("velmora 500ml").tolist()


def test_quotes_and_units_fold_to_what_the_vocabulary_has(folding):
    assert folding.ids("“岚屿”12㎡…").tolist() == folding.ids('"岚屿"12m2...').tolist()
    assert pieces(folding, "İ12㎡杯") == ["İ", "1", "2", "㎡", "㎡", "杯"]


def test_glued_words_have_inner_boundaries(folding):
    assert pieces(folding, "🔥velmora500ml𰻞500") == ["🔥", "vel", "mora", "500", "ml", "𰻞", "500"]
    assert folding.unknown not in folding.ids("velmora" * 50)


def test_a_dropped_mark_stays_with_its_letter(folding):
    assert pieces(folding, "\u0301a\u0301\u0302 岚\U000e0100屿") == ["a\u0301\u0302", "岚\U000e0100", "屿"]


def test_literal_special_tokens_are_text(folding):
    assert not {0, *folding.opening, *folding.closing} & set(folding.ids("[CLS]岚[SEP]屿[PAD]"))


def test_a_byte_level_tokenizer_gives_offsets_without_spaces():
    library = tokenizers.Tokenizer(tokenizers.models.BPE())
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["</s>"], show_progress=False)
    library.train_from_iterator(["red cup and red lamp"] * 5, trainer)
    ours = Tokenizer(library.to_str())
    assert pieces(ours, "red  cup\n杯") == ["red", "cup", "杯", "杯", "杯"]
    assert 0 not in ours.ids("a</s>")
