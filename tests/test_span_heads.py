"""The parts that the token-pair and span heads share, each against a plain enumeration."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from spanmill.models.batches import Layout
from spanmill.models.errors import InputError
from spanmill.models.heads import band as bands
from spanmill.models.heads import biaffine, grid
from spanmill.models.heads.band import Band, products
from spanmill.models.heads.decoder import MOST_PER_START, Decoder
from spanmill.models.heads.gaps import Gaps
from spanmill.models.heads.global_pointer import point
from spanmill.models.heads.losses import LossConfig, SpanLoss
from spanmill.models.heads.paths import BEAM, Paths
from spanmill.models.spans import Spans
from tiny import documents, fit, found, labelled, new_model
from torch.nn import functional

CPU = torch.device("cpu")
HEADS = ["global-pointer", "efficient-global-pointer", "additive", "biaffine", "span", "w2ner"]
LOSSES = ["softmax", "sigmoid", "focal", "global-pointer"]
SEEDS = st.integers(0, 10**6)


def band_of(lengths, width):
    return Band(Layout(np.array(lengths), CPU), width)


def cells_of(*cells):
    return torch.tensor(cells, dtype=torch.int64).reshape(-1, 3).T


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(("tokens", "width"), [(1, 1), (5, 8), (64, 33), (70, 3), (97, 80)])
def test_tiled_products_and_their_gradients_are_the_plain_ones(tokens, width, shared):
    torch.manual_seed(0)
    starts = torch.randn(tokens, 3, 4, dtype=torch.float64, requires_grad=True)
    ends = torch.randn((tokens, 4) if shared else (tokens, 3, 4), dtype=torch.float64, requires_grad=True)
    padded = bands.filled(ends[:, None] if shared else ends, tokens + width)
    plain = torch.stack([(starts * padded[offset : offset + tokens]).sum(2) for offset in range(width)], 1)
    tiled, weights = products(starts, ends, tokens, width), torch.randn_like(plain)
    torch.testing.assert_close(tiled, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each, (starts, ends), weights) for each in (tiled, plain)))


def test_rotary_scores_depend_on_distance_alone():
    torch.manual_seed(0)
    vectors, band = torch.randn(1, 2, 2, 64).expand(40, -1, -1, -1).contiguous(), band_of([40], 8)
    relative, blind = point(vectors, band, True), point(vectors, band, False)
    torch.testing.assert_close(relative[3], relative[29], atol=1e-4, rtol=0)
    assert relative[3].std(0).min() > 0.01
    torch.testing.assert_close(blind[3], ((vectors[0, :, 0] * vectors[0, :, 1]).sum(1) / 8).expand(8, -1))


@pytest.mark.parametrize("width", [1, 4, 16])
def test_token_scores_add_up_a_spans_own_tokens_and_its_neighbours_in_its_text(width):
    torch.manual_seed(0)
    module, band, hidden = biaffine.TokenScores(6, 3), band_of([5, 1, 9], width), torch.randn(15, 6)
    assert not module(hidden, band).any()
    torch.nn.init.normal_(module.roles.weight)
    got = module(hidden, band)
    for first, last in itertools.pairwise(band.layout.offsets):
        later, before, after, member = (module.roles(hidden[first:last]) / 2).chunk(4, 1)
        for start, end in itertools.combinations(range(last - first + 1), 2):
            if end - start <= width:
                inside = later[start + 1 : end].sum(0) + member[start:end].mean(0)
                outside = before[:start][-1:].sum(0) + after[end:][:1].sum(0)
                torch.testing.assert_close(got[first + start, end - start - 1], inside + outside)


def clash(one, other, config):
    (kind, start, end), (other_kind, other_start, other_end) = sorted([one, other], key=lambda s: (s[1], -s[2]))
    if other_start >= end or config.overlap == "any" or (start, end) == (other_start, other_end):
        return False
    allowed = config.nestings is None or ("ab"[kind], "ab"[other_kind]) in config.nestings
    return config.overlap == "flat" or other_end > end or not allowed


@settings(max_examples=120)
@given(SEEDS, st.sampled_from(["flat", "nested", "any"]), st.sampled_from([None, (("a", "b"),)]), st.booleans())
def test_the_decoder_is_greedy_by_score(seed, overlap, nestings, twins):
    torch.manual_seed(seed)
    config = biaffine.Config(width=5, overlap=overlap, nestings=nestings, twins=twins)
    decoder, band = Decoder(config, "ab"), band_of([9, 1, 14], 5)
    logits, taken = torch.randn(24, 5, 2) - seed % 3, {}
    for cell in logits.flatten().argsort(descending=True).tolist():
        start, offset, kind = np.unravel_index(cell, logits.shape)
        span, logit = (kind, start, start + offset + 1), logits[start, offset, kind]
        best = twins or logit == logits[start, offset].max()
        if logit > 0 and best and band.valid[start, offset] and not any(clash(span, each, config) for each in taken):
            taken[span] = float(logit.sigmoid())
    got = decoder.entities(decoder.threshold(logits, band))
    assert dict(zip(zip(got.types, got.starts, got.ends, strict=True), got.scores, strict=True)) == pytest.approx(taken)


def test_a_head_that_sees_entities_everywhere_gives_each_start_its_best_few():
    decoder, band = Decoder(biaffine.Config(width=40, overlap="any"), "a"), band_of([100], 40)
    got = decoder.entities(decoder.threshold(torch.arange(1.0, 41).expand(100, -1)[..., None], band))
    assert sorted(got.ends[got.starts == 0]) == list(range(41 - MOST_PER_START, 41))
    assert np.bincount(got.starts).max() == MOST_PER_START


def fragments_of(tokens):
    runs = (list(run) for _, run in itertools.groupby(enumerate(tokens), lambda pair: pair[1] - pair[0]))
    return tuple((run[0][1], run[-1][1] + 1) for run in runs)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12), st.integers(1, 9)), max_size=8, unique=True))
def test_holes_are_subtracted_from_the_extents_of_their_type(spans):
    spans, gaps = [(kind, start, start + width) for kind, start, width in spans], Gaps(2, [1, 0])
    expected = []
    for kind, start, end in spans:
        holes = [range(a, b) for gap, a, b in spans if gap == 3 - kind and start < a and b < end]
        if kind < 2:
            expected.append((kind, fragments_of([at for at in range(start, end) if not any(at in h for h in holes)])))
    assert list(gaps.subtract(Spans.of((kind, ((start, end),)) for kind, start, end in spans))) == expected


def links_between(pairs, scores=None):
    return Spans.of([(0, ((source, target + 1),)) for source, target in pairs], scores)


@given(SEEDS, st.integers(1, 4))
def test_the_path_search_finds_every_path_of_a_sparse_grid(seed, fragments):
    random = np.random.default_rng(seed)
    pairs = [(a, b) for a, b in itertools.combinations(range(8), 2) if random.random() < (0.8 if b == a + 1 else 0.2)]
    links = dict(zip(pairs, random.uniform(0.5, 1, len(pairs)), strict=True))
    extents, expected = [(0, 8), (2, 3), (2, 7)], {}
    for start, end in extents:
        for size in range(end - start):
            for rest in itertools.combinations(range(start + 1, end), size):
                path = (start, *rest)
                sure = min([0.9, *(links.get(step, 0) for step in itertools.pairwise(path))])
                if path[-1] == end - 1 and sure and len(fragments_of(path)) <= fragments:
                    expected[0, fragments_of(path)] = sure
    paths = Paths(links_between(pairs, list(links.values())), 8)
    got = paths.through(Spans.of([(0, (extent,)) for extent in extents], [0.9] * 3), fragments)
    assert len(got) == len(expected)
    assert dict(zip(got, got.scores, strict=True)) == pytest.approx(expected)


def test_the_path_search_is_bounded_on_a_full_grid():
    paths = Paths(links_between(itertools.combinations(range(64), 2)), 64)
    assert 1 < len(paths.through(Spans.of([(0, ((0, 64),))]), 5)) <= 1 + 4 * BEAM


def test_the_banded_convolutions_are_those_of_the_square_grid():
    torch.manual_seed(0)
    module, length = grid.Grid(4, 2, 1, 7, True, 0.0), 7
    square, tokens = torch.randn(2, length, length), torch.arange(length)
    partner = tokens[:, None] + torch.arange(1 - length, length)
    valid = (partner >= 0) & (partner < length)

    def banded(image):
        return image[:, tokens[:, None], partner.clamp(0, length - 1)].permute(1, 2, 0)

    got, images = module.convolve(banded(square), valid, tokens, length), [square]
    for kernel, bias, step in zip(module.kernels, module.biases, grid.DILATIONS, strict=True):
        images.append(functional.gelu(functional.conv2d(images[-1], kernel[:, None], bias, 1, step, step, 2)))
    torch.testing.assert_close(got[valid], banded(torch.cat(images[1:]))[valid])


@pytest.mark.parametrize("name", LOSSES)
def test_losses_follow_their_formulas(name):
    torch.manual_seed(0)
    loss, band = SpanLoss(LossConfig(loss=name, label_weights={"b": 3}), "ab", 3), band_of([4, 2], 3)
    gold, logits, total = {(0, 1, 0), (1, 2, 1), (4, 0, 1)}, 3 * torch.randn(6, 3, loss.outputs), 0
    for first, last in [(0, 4), (4, 6)]:
        spans = [(start, offset) for start in range(first, last) for offset in range(min(3, last - start))]
        if name == "softmax":
            for span in spans:
                label = next((kind + 1 for kind in range(2) if (*span, kind) in gold), 0)
                total -= (1, 1, 3)[label] * (logits[span] + torch.tensor([loss.shift, 0, 0])).log_softmax(0)[label]
            continue
        for kind, weight in enumerate((1, 3)):
            own = {span: float(logits[span][kind]) - loss.shift for span in spans}
            right = [(weight, -logit) for span, logit in own.items() if (*span, kind) in gold]
            wrong = [(1, logit) for span, logit in own.items() if (*span, kind) not in gold]
            if name == "global-pointer":
                total += sum(math.log(1 + sum(w * math.exp(x) for w, x in side)) for side in (right, wrong))
            else:
                focus = 2 * (name == "focal")
                total += sum(w * math.log1p(math.exp(x)) / (1 + math.exp(-x)) ** focus for w, x in right + wrong)
    assert float(loss(logits, cells_of(*gold), band)) == pytest.approx(float(total) / 2, rel=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_losses_are_finite_in_fp16_and_without_gold(name):
    loss, band = SpanLoss(LossConfig(loss=name, smoothing=0.2, negatives=3), "ab", 3), band_of([4, 1], 3)
    for cells, size in itertools.product((cells_of(), cells_of((0, 1, 0))), (60000, -60000)):
        logits = torch.full((5, 3, loss.outputs), size, dtype=torch.float16, requires_grad=True)
        value = loss(logits, cells, band)
        value.backward()
        assert value.isfinite() and logits.grad.isfinite().all() and not logits.grad[~band.valid].any()


@pytest.mark.parametrize("distance", [1, 2])
@pytest.mark.parametrize(("start", "end"), [(3, 3), (5, 7), (4, 8), (8, 9), (3, 4)])
def test_smoothing_shares_mass_by_distance_and_returns_that_of_illegal_spans(start, end, distance):
    loss = SpanLoss(LossConfig(smoothing=0.2, smoothing_distance=distance), "a", 5)
    target, expected = loss.target(cells_of((start, end - start, 0)), band_of([3, 7, 2], 5)), torch.zeros(12, 5, 1)
    for first, last in itertools.combinations_with_replacement(range(3, 10), 2):
        if 0 < (away := abs(first - start) + abs(last - end)) <= distance and last - first < 5:
            expected[first, last - first] = 0.2 / (4 * away * distance)
    expected[start, end - start] = 1 - expected.sum()
    torch.testing.assert_close(target, expected)


def test_negative_sampling_draws_afresh_in_proportion_to_length():
    torch.manual_seed(0)
    loss, band = SpanLoss(LossConfig(negative_rate=0.35), "a", 8), band_of([30, 1, 10], 8)
    target = loss.target(cells_of((2, 1, 0), (30, 0, 0)), band)
    draws = torch.stack([loss.counted(torch.rand(41, 8, 1), target, band)[..., 0] for _ in range(400)])
    assert draws[:, 2, 1].all() and torch.equal(draws.any(0), band.valid)
    assert [part.sum((1, 2)).unique().tolist() for part in draws.split([30, 1, 10], 1)] == [[1 + 11], [1], [4]]


def test_negative_sampling_survives_missing_labels(tiny_encoder):
    random, test = np.random.default_rng(0), documents(40, seed=1)
    train = [
        type(each)(each.id, each.text, tuple(entity for entity in each.entities if random.random() < 0.3))
        for each in documents(200)
    ]

    def recall(**head):
        model = fit(new_model("biaffine", train, tiny_encoder, head=head), train, steps=80, rate=2e-3)
        return sum(len(got & set(each.entities)) for got, each in zip(found(model, test), test, strict=True)) / 80

    assert recall(negative_rate=0.35) > max(0.8, recall() + 0.4)


@pytest.mark.parametrize(("paradigm", "name"), list(zip(HEADS, [*LOSSES[:2], *reversed(LOSSES)], strict=True)))
def test_other_losses_train_heads_without_relative_position(paradigm, name, tiny_encoder):
    train, head = documents(4), {"loss": name, "relative_position": False, "dropout": 0}
    model = fit(new_model(paradigm, train, tiny_encoder, head=head), train, steps=50)
    assert found(model, train) == [set(each.entities) for each in train]


@pytest.mark.parametrize("paradigm", HEADS)
def test_training_and_chunked_inference_score_alike(paradigm, tiny_encoder, monkeypatch):
    model = new_model(paradigm, documents(9), tiny_encoder)
    network = model.network.eval()
    encoded = network.encode(model.examples(documents(9)).batch(np.arange(9), CPU)[0])
    band = network.head.decoder.band(encoded.layout)
    trained = network.head.score(encoded, band)
    monkeypatch.setitem(bands.VALUES_AT_ONCE, "cpu", 20_000)
    with torch.no_grad():
        torch.testing.assert_close(network.head.score(encoded, band)[band.valid], trained[band.valid])


TEXT = "苏菲娜控油隔离妆前乳"


@pytest.mark.parametrize(
    ("entities", "chosen"),
    [
        ([("a", "苏菲娜"), ("b", "控油")], {"overlap": "flat", "loss": "softmax", "gapped": (), "width": 8}),
        ([("a", TEXT), ("b", "控油")], {"overlap": "nested", "nestings": (("a", "b"),), "width": 16}),
        ([("a", "控油隔离"), ("b", "隔离妆前乳")], {"overlap": "any"}),
        ([("a", "控油"), ("b", "控油")], {"overlap": "flat", "twins": True, "loss": "sigmoid"}),
        ([("a", "苏菲娜", "隔离"), ("b", "控油")], {"gapped": ("a",), "twins": True}),
        ([("a", "苏", "控油", "妆前乳"), ("b", "乳")], {"gapped": ("a",), "twins": False}),
    ],
)
def test_the_data_chooses_the_shapes(entities, chosen, tiny_encoder):
    train = [labelled(TEXT, *entities)]
    model = new_model("biaffine", train, tiny_encoder)
    assert model.config.head.model_dump(include=set(chosen)) == chosen
    assert model.examples(train).lost() == []


@pytest.mark.parametrize("paradigm", ["global-pointer", "w2ner"])
def test_gold_beyond_the_width_is_reported(paradigm, tiny_encoder):
    train = [labelled(TEXT, ("a", "苏菲娜"), ("a", "控油隔离"), ("b", "苏", "乳"))]
    model = new_model(paradigm, train, tiny_encoder, head={"width": 3})
    assert [entity for _, entity in model.examples(train).lost()] == list(train[0].entities[1:])


@pytest.mark.parametrize("head", [{"label_weights": {"bran": 2}}, {"gapped": ["bran"]}, {"nestings": [["bran"] * 2]}])
def test_a_misspelt_type_is_refused(head, tiny_encoder):
    with pytest.raises(InputError, match="'bran'; the data has only brand, goods"):
        new_model("biaffine", documents(2), tiny_encoder, head=head)


@pytest.mark.parametrize("head", [{}, {"loss": "sigmoid"}, {"smoothing": 0.2}])
def test_a_score_is_the_share_of_times_that_the_entity_is_right(head, tiny_encoder):
    train = [labelled(TEXT, *[("a", "菲娜控")] * (index < 7), *[("a", "乳")] * (index < 8)) for index in range(10)]
    model = fit(new_model("biaffine", train, tiny_encoder, head=head | {"dropout": 0}), train, steps=60, rate=1e-3)
    fit(model, train, steps=30, rate=1e-4)
    assert list(model.entities([TEXT])[0].values()) == pytest.approx([0.7, 0.8], abs=0.03)
