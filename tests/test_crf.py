"""The CRF against pytorch-crf and against enumeration."""

import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from spanmill.models.batches import Layout
from spanmill.models.heads import trellis
from spanmill.models.heads.crf import Chains
from spanmill.models.heads.tagging import Scheme
from spanmill.models.spans import Spans
from tiny import labelled, new_model

CPU = torch.device("cpu")


def random_chains(seed, *scheme):
    torch.manual_seed(seed)
    chains = Chains(Scheme(*scheme))
    for weight in chains.parameters():
        torch.nn.init.normal_(weight)
    return chains


def decoded(chains, emissions, layout):
    return trellis.decode(*chains.potentials(emissions, layout), chains.closes, layout)[0].T


def reference(chains, index):
    """pytorch-crf with the same weights, and the illegal moves priced out."""
    crf, size = copy.deepcopy(chains.crfs[index]), chains.scheme.sizes[index]
    first, step, last = (torch.from_numpy(~legal[index]) for legal in chains.scheme.legal())
    crf.start_transitions.data[first[:size]] = -1e4
    crf.transitions.data[step[:size, :size]] = -1e4
    crf.end_transitions.data[last[:size]] = -1e4
    return crf


def traced(crf, emissions, length):
    """From the end back, the likeliest tag given those after it: the gradient of log Z, with the later tags fixed."""
    emissions, path = emissions[:length, None].detach().clone().requires_grad_(), []
    for token in reversed(range(length)):
        (chances,) = torch.autograd.grad(crf._compute_normalizer(emissions, torch.ones(length, 1).bool()), emissions)
        path.insert(0, int(chances[token].argmax()))
        emissions.data[token, 0, torch.arange(crf.num_tags) != path[0]] = -1e4
    return path


@settings(max_examples=25)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(0, 999))
def test_loss_gradients_and_paths_equal_pytorch_crfs(lengths, seed):
    chains, layout = random_chains(seed, [[0, 1], [2]], [1], [2]), Layout(np.array(lengths), CPU)
    emissions = (2 * torch.randn(layout.tokens, chains.outputs)).requires_grad_()
    with torch.no_grad():
        paths = decoded(chains, emissions, layout)
        tags = decoded(chains, 3 * torch.randn_like(emissions), layout)
    loss, expected = chains(emissions, {"tags": tags}, layout), 0
    references = [reference(chains, index) for index in range(2)]
    for index, crf in enumerate(references):
        own = layout.pad(emissions.view(layout.tokens, 2, -1)[:, index, : crf.num_tags]).transpose(0, 1)
        expected = expected - crf(own, layout.pad(tags[:, index]).T, layout.mask.T)
        assert paths[:, index].tolist() == [tag for i, n in enumerate(lengths) for tag in traced(crf, own[:, i], n)]
    torch.testing.assert_close(loss, expected, atol=1e-3, rtol=1e-4)
    theirs = torch.autograd.grad(
        expected, [emissions, *(w for crf in references for w in crf.parameters())], materialize_grads=True
    )
    torch.testing.assert_close(torch.autograd.grad(loss, [emissions, *chains.parameters()]), theirs, atol=1e-3, rtol=0)


@settings(max_examples=15)
@given(st.integers(1, 5), st.integers(0, 999))
@torch.no_grad()
def test_scores_are_the_probabilities_of_entities(length, seed):
    chains, layout = random_chains(seed, [[0, 1]]), Layout(np.array([length]), CPU)
    emissions = 2 * torch.randn(length, chains.outputs)
    paths = torch.tensor(list(itertools.product(range(5), repeat=length)))
    chances = reference(chains, 0)(emissions[:, None].expand(-1, len(paths), -1), paths.T, reduction="none").exp()
    legal = [(set(chains.scheme.read(p[None].numpy())), c) for p, c in zip(paths, chances.tolist(), strict=True) if c]
    found = chains.decode(emissions, layout)
    for token in reversed(range(length)):
        chances = chances * (paths[:, token] == paths[:, token].bincount(chances).argmax())
    assert set(found) == set(chains.scheme.read(paths[chances.argmax()][None].numpy()))
    for entity, score in zip(found, found.scores, strict=True):
        assert score == pytest.approx(sum(chance for entities, chance in legal if entity in entities), abs=1e-4)


@torch.no_grad()
def test_a_likely_entity_is_found_though_the_likeliest_path_lacks_it():
    chains, layout = Chains(Scheme([[0, 1]])), Layout(np.array([2]), CPU)
    crf = chains.crfs[0]
    for weight in crf.parameters():
        weight.fill_(-50)
    # The tags are O, B0, I0, B1, I1. Both tokens as one entity weigh 4; the second alone, after O or B0, weighs 3 + 3.
    crf.start_transitions[[0, 1]] = crf.end_transitions[[2, 3]] = 0
    crf.transitions[[1, 0, 1], [2, 3, 3]] = torch.tensor([4, 3.1, 2.9]).log()
    emissions = torch.zeros(2, chains.outputs)
    assert crf.decode(emissions[:, None]) == [[1, 2]]
    found = chains.decode(emissions, layout)
    assert (list(found), found.scores.tolist()) == ([(1, ((1, 2),))], [pytest.approx(0.6)])


@given(st.integers(0, 999))
@torch.no_grad()
def test_any_path_is_legal_and_survives_spans_and_back(seed):
    chains, layout = random_chains(seed, [[0, 1], [2]], [0, 2], [0, 1]), Layout(np.array([7, 1, 15]), CPU)
    emissions = 30 * torch.randn(layout.tokens, chains.outputs)
    spans = chains.decode(emissions, layout)
    assert np.isfinite(spans.scores).all()
    assert (layout.sequence[spans.first] == layout.sequence[spans.last - 1]).all()
    tags = decoded(chains, emissions, layout)
    assert torch.equal(chains.targets(spans, layout)["tags"], tags)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_emissions_are_summed_in_fp32(dtype):
    chains, layout = random_chains(0, [[0, 1]]), Layout(np.array([510]), CPU)
    emissions = (5 * torch.randn(510, chains.outputs)).to(dtype).requires_grad_()
    targets = chains.targets(Spans.of([(1, ((500, 510),))]), layout)
    with torch.autocast("cpu", dtype):
        loss = chains(emissions, targets, layout)
        with torch.no_grad():
            spans = chains.decode(emissions, layout)
    assert loss == chains(emissions.float(), targets, layout)
    assert torch.autograd.grad(loss, emissions)[0].isfinite().all()
    with torch.no_grad():
        assert list(spans) == list(chains.decode(emissions.float(), layout))


def test_chains_and_tags_follow_the_data(tiny_encoder):
    flat = labelled("岚屿保温杯", ("brand", "岚屿"), ("goods", "保温杯"))
    entities = ("brand", "苏菲娜"), ("goods", "隔离妆前乳"), ("goods", "妆前乳"), ("name", "苏菲娜", "控油隔离妆前乳")
    rich = labelled("苏菲娜限定款控油隔离妆前乳", *entities)
    assert new_model("crf", [flat], tiny_encoder).config.head.chains == ((0, 1),)
    model = new_model("crf", [rich], tiny_encoder)
    head = model.config.head
    assert (sorted(head.chains), head.nesting, head.gapped) == ([(0, 1), (2,)], (1,), (2,))
    assert model.examples([rich]).lost() == []


def test_gold_that_no_tags_or_tokens_can_hold_is_reported(tiny_encoder):
    document = labelled("保温杯新款 velmora", ("goods", "保温杯新款"), ("goods", "保温杯"), ("brand", "velm"))
    lost = new_model("crf", [document], tiny_encoder).examples([document]).lost()
    assert [entity for _, entity in lost] == list(document.entities[1:])
