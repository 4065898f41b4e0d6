"""The heads that ask questions, and starting from a trained model."""

import numpy as np
import pytest
import torch
from spanmill.models.building import read_recipe
from spanmill.models.errors import InputError
from spanmill.models.presets import preset
from spanmill.models.saving import read, save
from spanmill.models.transfer import recipe_fields, start_from
from tiny import documents, fit, found, labelled, new_model

CPU = torch.device("cpu")
ASKING = ["mrc", "mrc-crf", "lear"]
TRAIN = documents(120)
PEOPLE = [
    labelled("原告闻砚秋与被告柏景于4月", ("person", "闻砚秋"), ("person", "柏景"), ("date", "4月"), ("party", "原告")),
    labelled("被告柏景", ("person", "柏景"), ("party", "被告")),
]


@pytest.fixture(scope="module", params=ASKING)
def trained(request, tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("asking")
    save(fit(new_model(request.param, TRAIN, tiny_encoder), TRAIN, steps=70, rate=2e-3), folder)
    return folder


def questions(encoder, train=TRAIN, **settings):
    descriptions = settings.pop("descriptions", None)
    return new_model("mrc", train, encoder, head=settings, descriptions=descriptions).config.head.questions


def test_a_changed_question_changes_the_output(trained):
    model, title = read(trained), labelled("岚屿新款台灯", ("brand", "岚屿"), ("goods", "台灯"))
    assert found(model, [title]) == [set(title.entities)]
    swapped = read(trained)
    swapped.network.head.asked.reverse()
    assert found(swapped, [title]) == [set(labelled(title.text, ("goods", "岚屿"), ("brand", "台灯")).entities)]


def test_mrc_reads_all_questions_in_one_batch_and_lear_each_text_once(trained):
    model, passes = read(trained), []
    model.extract(["岚屿"])
    model.network.encoder.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0]))
    model.extract(["岚屿台灯", "云栖保温杯", "包邮"])
    assert [len(batch.inputs) for batch in passes] == [3 if model.config.paradigm == "lear" else 6]
    assert passes[0].text[0] == 1  # the text comes first, straight after [CLS]


def test_a_warmed_model_starts_a_task_of_other_types_with_every_weight(trained):
    source = read(trained)
    model, fresh = start_from(source, read_recipe(recipe_fields(source.config)), PEOPLE)
    assert model.types == ("date", "party", "person") and fresh == []
    ours, theirs = model.network.state_dict(), source.network.state_dict()
    assert ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)
    assert model.examples(PEOPLE).lost() == []


def test_known_types_keep_their_questions(trained):
    source = read(trained)
    model, _ = start_from(source, read_recipe(recipe_fields(source.config)), documents(3, seed=5))
    assert model.config.head.questions == source.config.head.questions
    assert found(model, TRAIN[:10]) == found(source, TRAIN[:10])


def test_a_head_that_belongs_to_its_types_is_kept_only_for_them(tiny_model):
    source = read(tiny_model)
    recipe = read_recipe(recipe_fields(source.config))
    model, fresh = start_from(source, recipe, [labelled("新款台灯", ("goods", "台灯"))])
    assert fresh == [] and found(model, TRAIN[:10]) == found(source, TRAIN[:10])
    _, fresh = start_from(source, recipe, [labelled("原告柏景", ("party", "原告"), ("person", "柏景"))])
    assert fresh == [f"head.{name}" for name, _ in source.network.head.named_parameters()]


def test_another_paradigm_keeps_the_encoder(tiny_model):
    source = read(tiny_model)
    model, fresh = start_from(source, read_recipe(preset("adversarial-mrc")), PEOPLE)
    assert {name.split(".")[0] for name in fresh} == {"layers", "head"}
    assert torch.equal(model.network.encoder.words.weight, source.network.encoder.words.weight)


def test_a_question_is_a_name_a_template_or_a_description(tiny_encoder):
    described = {"brand": "品牌", "goods": "品类"}
    assert questions(tiny_encoder, question="name", descriptions=described) == {"brand": "brand", "goods": "goods"}
    assert questions(tiny_encoder, question="template")["brand"] == "请找出文中的brand"
    assert questions(tiny_encoder, template="找出{description}", descriptions=described)["goods"] == "找出品类"
    assert questions(tiny_encoder, descriptions=described) == described


def test_default_questions_are_short_and_quote_only_common_mentions(tiny_encoder):
    asked = questions(tiny_encoder, [*TRAIN, *PEOPLE, *[labelled("13800138000", ("phone", "13800138000"))] * 9])
    assert asked["brand"].startswith("brand：") and len(asked["brand"]) <= 20
    assert (asked["person"], asked["phone"]) == ("person", "phone")
    assert questions(tiny_encoder, examples=0) == {"brand": "brand", "goods": "goods"}


@pytest.mark.parametrize(
    ("text", "expected"), [("周杰伦 张学友", ["人物名称", "人物泛称"]), ("Ann Bob", ["person name", "person noun"])]
)
def test_customary_tags_are_spelled_out_in_the_language_of_the_texts(text, expected, tiny_encoder):
    train = [labelled(text, *zip(("PER.NAM", "PER.NOM"), text.split(), strict=True))]
    asked = list(questions(tiny_encoder, train).values())
    assert [question[: len(words)] for question, words in zip(asked, expected, strict=True)] == expected


def test_names_that_tokenise_alike_get_distinct_questions(tiny_encoder):
    train = [labelled("一二三四", ("Item", "一"), ("ITEM", "二"), ("龘", "三"), ("靐", "四"))]
    asked = new_model("mrc", train, tiny_encoder).network.head.questions
    assert len({tuple(question) for question in asked}) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"descriptions": {"brnd": "品牌"}}, "no type 'brnd'"),
        ({"descriptions": {"brand": "品" * 300}}, "300 tokens"),
        ({"question": "description", "descriptions": {"brand": "品牌"}}, "'goods' has no description"),
        ({"template": "请找出"}, "{name}"),
    ],
)
def test_unusable_questions_are_refused(settings, message, tiny_encoder):
    with pytest.raises(InputError, match=message):
        questions(tiny_encoder, **settings)


def test_mrc_crf_nests_across_types_and_asks_for_gaps(tiny_encoder):
    train = [labelled("苏菲娜限定款妆前乳", ("brand", "苏菲娜"), ("product", "苏菲娜", "妆前乳"))]
    model = new_model("mrc-crf", train, tiny_encoder)
    assert len(model.network.head.questions) == 3 and model.examples(train).lost() == []


@pytest.mark.parametrize("paradigm", ASKING)
def test_on_flat_data_the_likelier_of_two_answers_stands(paradigm, tiny_encoder):
    from spanmill.models.heads.decoder import Found

    head = new_model(paradigm, TRAIN, tiny_encoder).network.head
    answers = [(1, 4, 1, 0.7), (0, 0, 1, 0.6), (1, 0, 1, 0.9), (0, 3, 1, 0.8)]  # class, start, offset, score
    spans = head.entities(Found(*(torch.tensor(column) for column in zip(*answers, strict=True))))
    assert list(spans) == [(1, ((0, 2),)), (0, ((3, 5),))]


def test_lear_folds_its_fusion_without_changing_it(tiny_encoder):
    model = new_model("lear", TRAIN, tiny_encoder, descriptions={"brand": "品牌", "goods": "文中的产品名词"})
    network, head = model.network.eval(), model.network.head
    encoded = network.encode(model.examples(TRAIN).batch(np.arange(3), CPU)[0])
    tokens, expected = head.text(encoded.hidden), []
    for label in head.label(encoded.descriptions[0]).split([2, 7]):
        expected.append(head.fuse(tokens + (tokens @ label.T).softmax(1) @ label).tanh())
    torch.testing.assert_close(head.read(encoded)[0], torch.cat(expected), atol=1e-5, rtol=1e-4)
