"""The training loop and its parts, in this process."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from commands import refusal_of
from extraction_kit import anywhere, s3  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from spanmill import models
from spanmill.models.documents import Document, Entity
from spanmill.models.errors import InputError
from spanmill.pipeline import model_store, storage
from spanmill.pipeline.evaluation import evaluate
from spanmill.pipeline.inspection import inspect_splits
from spanmill.pipeline.lock import Locked
from spanmill.pipeline.training import checkpoints, finishing, launch
from spanmill.pipeline.training.adamw import ClippedAdamW
from spanmill.pipeline.training.auto import choose_head
from spanmill.pipeline.training.data import hold_out
from spanmill.pipeline.training.noise import Noise
from spanmill.pipeline.training.objective import Batches, Place, Supervised
from spanmill.pipeline.training.options import Options
from spanmill.pipeline.training.schedule import pace, parameter_groups, settled
from tiny import documents, labelled, new_model
from trials import Interrupted, alone, run_here, trial_of, write

CPU = torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def process_group():
    with alone():
        yield


@pytest.fixture
def fields(tiny_encoder, tmp_path):
    return {
        "train": write(tmp_path / "train.jsonl", documents(96)),
        "dev": write(tmp_path / "dev.jsonl", documents(30, seed=1)),
        "output": str(tmp_path / "model"),
        "encoder": tiny_encoder,
        "paradigm": "crf",
        "learning_rate": 3e-3,
        "batch_size": 16,
        "precision": "fp32",
    }


@pytest.fixture(scope="module")
def examples(tiny_encoder):
    return new_model("crf", documents(50), tiny_encoder).examples(documents(50))


def losses(record):
    return [epoch["loss"] for epoch in record["history"]]


@given(st.integers(1, 60), st.integers(0, 3))
def test_each_pass_has_every_example_once(examples, size, seed):
    batches = Batches(examples, size)
    for first in (0, batches.steps):
        taken = [batches.indices(first + number, seed) for number in range(batches.steps)]
        assert sorted(np.concatenate(taken)) == list(range(len(examples)))
        assert all(1 <= len(each) <= size for each in taken)


@pytest.mark.parametrize(("size", "ranks"), [(7, 2), (2, 3)])
def test_uneven_shares_add_up_to_the_whole_batch(examples, size, ranks):
    def loss(rank, ranks):
        step = Batches(examples, size).step(3, Place(rank, ranks, CPU, 0, 10))
        return step.weight * examples.network.eval()(*step.inputs).item()

    assert np.mean([loss(rank, ranks) for rank in range(ranks)]) == pytest.approx(loss(0, 1), rel=1e-5)


def test_encoder_layers_head_and_transitions_have_their_own_rates(tiny_encoder):
    model = new_model("crf", documents(20), tiny_encoder)
    objective = Supervised(model.examples(documents(20)), 4)
    options = settled(Options(output="x", learning_rate=1e-4, layer_decay=0.5, head_rate=2e-3), model, 20)
    rates = {id(each): group["peak"] for group in parameter_groups(objective, options) for each in group["params"]}
    named = {name: rates[id(each)] for name, each in model.network.named_parameters()}
    parts = ["encoder.words", "encoder.blocks.0.up", "encoder.blocks.1.up", "head.project"]
    assert [named[f"{part}.weight"] for part in parts] == pytest.approx([2.5e-5, 5e-5, 1e-4, 2e-3])
    assert named["head.chains.crfs.0.transitions"] == pytest.approx(1e-2)
    assert [pace(step, 6, 0.34) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_the_lean_optimiser_agrees_with_the_library_and_skips_a_step_that_is_not_finite():
    torch.manual_seed(0)
    ours = [
        torch.randn(5, 3, requires_grad=True),
        torch.randn(7, requires_grad=True),
        torch.ones(2, requires_grad=True),
    ]
    theirs = [each.detach().clone().requires_grad_() for each in ours]

    def groups(weights):
        return [{"params": weights[:1], "lr": 0.1}, {"params": weights[1:], "lr": 0.01}]

    lean = ClippedAdamW(groups(ours), weight_decay=0.1, eps=1e-6, clip=1.0)
    library = torch.optim.AdamW(groups(theirs), weight_decay=0.1, eps=1e-6)
    for scale in (10, 0.01, 1, float("nan")):
        for own, other in zip(ours[:2], theirs[:2], strict=True):
            own.grad = scale * torch.randn_like(own)
            other.grad = own.grad.clone()
        lean.step()
        if torch.nn.utils.clip_grad_norm_(theirs, 1.0).isfinite():
            library.step()
        torch.testing.assert_close(ours, theirs)


def test_the_perturbation_raises_the_loss_and_masking_spares_special_tokens(tiny_encoder):
    model = new_model("crf", documents(20), tiny_encoder)
    network, inputs, seen = model.network.eval(), model.examples(documents(20)).batch(np.arange(20), CPU), []
    noise, passes = Noise(network, masking=0.5, perturbation=0.05), []
    network.encoder.register_forward_pre_hook(lambda _, arguments: seen.append(arguments))
    for _ in noise.passes():
        passes.append(network(*inputs))
        passes[-1].backward()
    (first, plain), (second, moved), batch = *seen, inputs[0]
    assert passes[1] > passes[0] and torch.equal(first.ids, second.ids)
    norms = batch.copies.pad(moved - plain).flatten(1).norm(dim=1)
    assert norms.tolist() == pytest.approx([0.05] * 20, rel=1e-3)
    changed = torch.nonzero(first.ids != batch.ids)[:, 0]
    assert set(changed.tolist()) < set(batch.text.tolist()) and first.ids[changed].unique().tolist() == [4]


def test_a_model_is_trained_calibrated_gated_and_saved(fields):
    record = run_here(trial_of(**fields | {"epochs": 6, "precision": "bf16"}))
    model = models.load(fields["output"], precision="fp32")
    assert record["dev_f1"] > 0.95 and evaluate(model, documents(40, seed=7))["f1"] > 0.95
    assert (len(record["history"]), record["model"], record["encoder"]) == (6, model.id, fields["encoder"])
    assert model.config.calibration.slope != 1 and model.config.f1_lost.keys() == {"fp8", "int8"}
    assert json.loads(Path(fields["output"], "training.json").read_text()) == record


def test_the_cut_off_holds_even_where_dev_happens_to_be_better_without(tiny_model, monkeypatch):
    answers = [("brand", 0.99)] * 100 + [("brand", 0.6), ("goods", 0.6)] * 50 + [("brand", 0.1)] * 2
    dev, model = [labelled("岚屿", ("brand", "岚屿"))] * len(answers), models.load(tiny_model, precision="fp32")
    monkeypatch.setattr(finishing, "predict", lambda *_: [{Entity(kind, ((0, 2),)): score} for kind, score in answers])
    (cut, kept), (uncut, whole) = finishing.calibrate(model, dev), finishing.calibrate(model, dev, threshold=False)
    assert (kept["predicted"], whole["predicted"]) == (200, 202) and kept["f1"] < whole["f1"]
    assert (cut.config.min_score, uncut.config.min_score) == (round(152 / 202 / 2, 4), 0)


def test_fp16_trains_with_a_scaled_loss(fields):
    assert run_here(trial_of(**fields | {"epochs": 6, "precision": "fp16"}))["dev_f1"] > 0.9


def test_training_stops_early_and_keeps_the_best_epoch(fields, tmp_path):
    # Dev calls every product a brand, so it is served best before the model has learnt much.
    dev = [replace(each, entities=tuple(Entity("brand", e.spans) for e in each.entities)) for each in documents(30)]
    record = run_here(trial_of(**fields | {"dev": write(tmp_path / "odd.jsonl", dev)}))
    assert len(record["history"]) < record["options"]["epochs"]
    best = max(epoch["f1"] for epoch in record["history"])
    assert evaluate(models.load(fields["output"], precision="fp32"), dev)["f1"] == pytest.approx(best)
    assert record["history"][record["best_epoch"] - 1]["f1"] == best


def test_lost_gold_and_a_silent_model_are_reported(fields, tmp_path):
    cut = labelled("velmora台灯", ("brand", "velmo"), id="cut")
    train = write(tmp_path / "cut.jsonl", [*documents(10), cut])
    slow = {"paradigm": "biaffine", "epochs": 1, "learning_rate": 1e-9, "head_rate": 1e-9, "train": train}
    record = run_here(trial_of(**fields | slow))
    lost, silent = record["warnings"]
    assert record["unrepresentable"] == 1 and "'velmo' in record cut" in lost and "predicts no entity" in silent


def test_a_resumed_run_ends_with_the_same_weights(fields, anywhere):  # noqa: F811
    noisy = {"epochs": 3, "batch_size": 4, "masking": 0.1, "perturbation": 0.1, "checkpoint_seconds": 0}
    fields |= noisy | {"train": write(f"{anywhere.root}/train.jsonl", documents(60))}
    whole = run_here(trial_of(**fields | {"checkpoint_seconds": 1000}))
    broken = trial_of(Interrupted, **fields | {"output": f"{anywhere.root}/resumed"})
    broken.step = 25
    with pytest.raises(InterruptedError):
        run_here(broken)
    saved = checkpoints.read(broken.checkpoint)
    assert saved.facts["step"] == 20
    plain = {name.removeprefix("network."): each for name, each in saved.tensors["weights"].items()}
    broken.prepare().model.network.load_state_dict(plain)
    with pytest.raises(InputError, match="an unfinished run with other data or settings"):
        trial_of(**fields | {"output": broken.output, "seed": 1}).check_output()
    resumed = run_here(trial_of(**fields | {"output": broken.output}))
    assert (resumed["resumed_from_step"], losses(resumed)) == (20, losses(whole))
    assert resumed["model"] == whole["model"] == models.load(model_store.fetch(broken.output).folder).id


def test_a_damaged_checkpoint_is_named(fields):
    trial = trial_of(**fields)
    storage.write_bytes(trial.checkpoint, safetensors.torch.save({"a": torch.ones(100)})[:-8])
    with pytest.raises(InputError, match="this checkpoint is damaged"):
        run_here(trial)


def test_init_starts_where_the_model_left_off(fields, tiny_model):
    del fields["encoder"], fields["paradigm"]
    record = run_here(trial_of(**fields | {"init": tiny_model, "epochs": 1, "learning_rate": 1e-6}))
    assert (record["paradigm"], record["new_weights"]) == ("crf", []) and record["dev_f1"] > 0.95


def test_augmentation_and_auxiliary_tasks_join_the_run(fields, tmp_path):
    (tmp_path / "words.txt").write_text("新款 保温杯 包邮\n家用 台灯 正品\n" * 5)
    more = {"epochs": 1, "augment": 1, "auxiliary": [{"data": str(tmp_path / "words.txt"), "format": "words"}]}
    setup = trial_of(**fields | more).prepare()
    assert setup.objective.steps > 9 and len(setup.objective.others) == 1


def test_a_layer_reads_its_files_from_anywhere_and_the_model_names_them_as_given(fields, anywhere):  # noqa: F811
    storage.write_bytes(vectors := f"{anywhere.root}/vectors.txt", "2 2\n台灯 1 0\n包邮 0 1\n".encode())
    config = trial_of(**fields | {"features": {"kind": "words", "vectors": vectors}}).prepare().model.config
    assert (config.layers[-1].vectors, config.layers[-1].vector_size) == (vectors, 2)
    with pytest.raises(InputError, match="no such file"):
        trial_of(**fields | {"features": {"kind": "words", "vectors": f"{vectors}.gz"}})


def test_high_effort_learns_from_its_teachers_votes_and_a_rerun_keeps_them(fields):
    trial = trial_of(**fields | {"effort": "high", "teachers": 2, "epochs": 3})
    record = run_here(trial)
    assert record["dev_f1"] > 0.95 and record["options"]["perturbation"] > 0 and record["steps"] > 3 * 18
    ids = {models.load(teacher.output).id for teacher in trial.teachers}
    assert len(ids) == 2 and all(teacher.is_done() for teacher in trial.teachers) and not trial.other_checkpoints()


def test_two_runs_cannot_share_an_output_and_a_refused_one_leaves_nothing(fields):
    trial = trial_of(**fields)
    with launch.holding(trial.output, [trial]), pytest.raises(Locked, match="training into"):
        launch.run(trial)
    assert not storage.list_files(trial.output)


def test_bad_input_is_refused_before_ray_starts(fields, tiny_model, tmp_path):
    def refusal(*arguments, train=fields["train"], output=fields["output"]):
        return refusal_of("train", *arguments, "--train", train, "--output", output, "--encoder", fields["encoder"])

    def spec(text):
        (tmp_path / "spec.yaml").write_text(text)
        return tmp_path / "spec.yaml"

    data = ["--dev", fields["dev"], "--paradigm", "crf"]
    (tmp_path / "README.md").write_text("mine")
    assert "a model is already here" in refusal(*data, output=tiny_model)
    assert "README.md" in refusal(*data, output=tmp_path) and (tmp_path / "README.md").read_text() == "mine"
    assert "this is a file" in refusal(*data, output=fields["dev"])
    assert "choose from crf" in refusal("--paradigm", "cfr")
    assert "--auxiliary" in refusal("--paradigm", "cross-domain")
    assert "--epochs" in refusal("--epochs", 0)
    assert "--init brings its own encoder" in refusal("--init", tiny_model)
    assert "did you mean 'epochs'" in refusal(spec("epoch: 3"))
    assert "head.sizes: unknown key" in refusal(spec("head: {sizes: 3}"), "--paradigm", "biaffine")
    assert "no type 'colour'" in refusal(spec("descriptions: {colour: a colour}"))
    assert "fp16 needs zero 0" in refusal(spec("{precision: fp16, zero: 2}"))
    assert "no record has an entity" in refusal(train=write(tmp_path / "none.jsonl", [Document("1", "台灯")]))
    assert "give --dev" in refusal(train=write(tmp_path / "one.jsonl", documents(1)))
    assert not storage.exists(fields["output"])


def test_held_out_texts_are_not_trained_on_and_every_type_is():
    given = [*documents(100), *documents(100), labelled("红色", ("colour", "红色"))]
    train, dev = hold_out(given)
    assert len(train) + len(dev) == len(given) and 14 <= len(dev) <= 26
    assert not {each.text for each in train} & {each.text for each in dev}
    assert given[-1] in train


def test_auto_reads_the_shape_of_the_data():
    def chosen(*extra):
        return choose_head(inspect_splits({"train": [*documents(50), *extra * 5]}))

    names = [f"名{chr(0x4E00 + number)}" for number in range(30)]
    half = [labelled(name + "台灯", *[("brand", name)] * (copy % 2)) for name in names for copy in range(6)]
    assert choose_head(inspect_splits({"train": half}))[1]["negative_rate"] > 0
    assert chosen(labelled("岚屿的台灯", ("goods", "岚屿", "台灯")))[0] == "w2ner"
    assert chosen(labelled("岚屿台灯", ("goods", "岚屿台灯"), ("brand", "岚屿")))[0] == "crf"
    assert chosen(labelled("岚屿台灯", ("goods", "岚屿台灯"), ("goods", "岚屿")))[0] == "boundary-smoothing"
    assert chosen(labelled("岚屿台灯", ("goods", "岚屿"), ("brand", "岚屿")))[0] == "global-pointer"
    kinds = [labelled(chr(0x5000 + number), (f"kind{number}", chr(0x5000 + number))) for number in range(70)]
    assert [chosen(*kinds[:50])[0], chosen(*kinds)[0]] == ["boundary-smoothing", "crf"]
    nested = labelled("岚屿台灯", ("goods", "岚屿台灯"), ("goods", "岚屿"))
    assert "token_scores" in chosen()[1]
    assert not any("token_scores" in chosen(*extra)[1] for extra in (kinds[:20], [nested], kinds[:1] * 2000))


def test_auto_trains_for_longer_where_entities_nest(fields, tmp_path):
    def epochs(*inner, **settings):
        texts = [*documents(395), *[labelled("岚屿台灯", ("goods", "岚屿台灯"), *inner)] * 25]
        settings = {"paradigm": "auto", "train": write(tmp_path / "train.jsonl", texts)} | settings
        return trial_of(**fields | settings).prepare().options.epochs

    brand = ("brand", "岚屿")
    assert [epochs(), epochs(brand), epochs(brand, paradigm="crf"), epochs(brand, epochs=2)] == [20, 30, 20, 2]


def test_a_user_dictionary_counts_by_its_words_however_it_was_saved(fields, tmp_path):
    def trial(text, encoding):
        (tmp_path / "words.txt").write_bytes(text.encode(encoding))
        return trial_of(**fields | {"features": {"kind": "segments", "dictionary": str(tmp_path / "words.txt")}})

    words = ("长江大桥 10000000 ns", "保湿面膜", "不锈钢保温杯 300")
    trials = [trial("\r\n".join([*words, "", ""]), encoding) for encoding in ("utf-8-sig", "gb18030", "utf-16")]
    assert {each.recipe.layers[-1].dictionary for each in trials} == {words}
    assert trial(words[0], "utf-8").identity != trials[0].identity
