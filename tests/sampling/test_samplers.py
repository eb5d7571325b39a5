"""The negative samplers, the ARNS curriculum and the masking of negatives."""

import io
import math

import numpy as np
import pytest
import torch
from support import CPU, build_graph, build_random_graph, get_directed_triples, instantiate_component

from targi.files import PROJECT_ROOT
from targi.graph.statistics.affinity import find_nearest_relations
from targi.graph.statistics.lwd import compute_type_scores
from targi.models.losses import MarginLoss, SoftmaxLoss
from targi.sampling.base import KnownFacts, Step
from targi.sampling.curriculum import Curriculum, CurriculumState
from targi.training.negatives import NegativeLayout

SAMPLER_NAMES = sorted(path.stem for path in (PROJECT_ROOT / "conf/sampler").iterdir())
GRAPH = build_random_graph(3, entities=30, relations=8, facts=30)


def build_step(heads, relations):
    """Return a step on `GRAPH` whose model scores each candidate in proportion to its index."""

    def score_candidates(heads, relations, candidates):
        return 5.0 * candidates

    return Step(heads, relations, heads, 0, 10, score_candidates, KnownFacts.from_graph(GRAPH, CPU))


def compute_reference_distribution(name, relation):
    """Compute a sampler's distribution over the entities of `GRAPH` densely, without its tables."""
    match name:
        case "uniform":
            weights = np.ones(GRAPH.num_entities)
        case "degree":
            weights = GRAPH.degrees**0.75
        case "lwd":
            weights = compute_type_scores(GRAPH).score_tails(np.array([relation]))[0]
        case "relation":
            is_neighbour = find_nearest_relations(GRAPH, 5).toarray()[relation]
            tails = [tail for _, other, tail in get_directed_triples(GRAPH) if is_neighbour[other]]
            weights = np.isin(np.arange(GRAPH.num_entities), tails)
        case "mixture":
            fractions = {"uniform": 0.4, "lwd": 0.3, "relation": 0.3}
            weights = sum(fractions[part] * compute_reference_distribution(part, relation) for part in fractions)
    return weights / weights.sum()


@pytest.mark.parametrize("name", ["uniform", "lwd", "relation", "degree", "mixture"])
@pytest.mark.parametrize("relation", [0, 5, GRAPH.num_directed_relations - 1])
def test_frequencies_and_probabilities_match_reference_distribution(name, relation):
    draw_count = 100_000
    entity_count = GRAPH.num_entities
    sampler = instantiate_component("sampler", name)
    tables = sampler.prepare(GRAPH, CPU)
    relations = torch.full((draw_count,), relation)
    heads = torch.zeros_like(relations)
    expected = compute_reference_distribution(name, relation)

    frequencies = np.bincount(sampler.sample(tables, build_step(heads, relations)), minlength=entity_count) / draw_count
    standard_errors = np.sqrt(expected / draw_count)
    assert (np.abs(frequencies - expected) <= 4.5 * standard_errors).all()

    entities = torch.arange(entity_count)
    probabilities = sampler.probability(tables, heads[:entity_count], relations[:entity_count], entities)
    np.testing.assert_allclose(probabilities, expected, atol=1e-6)


def test_empty_relation_pool_falls_back_to_uniform():
    sampler = instantiate_component("sampler", "relation")
    tables = sampler.prepare(build_graph("a p b", "c q d"), CPU)
    zeros = torch.zeros(200, dtype=int)
    assert set(sampler.draw(tables, zeros, zeros).tolist()) == {0, 1, 2, 3}


def test_known_facts_mask_exactly_the_edges():
    entities = torch.arange(GRAPH.num_entities)
    heads, relations = torch.cartesian_prod(entities, torch.arange(GRAPH.num_directed_relations)).T
    is_known = KnownFacts.from_graph(GRAPH, CPU).among(heads, relations, entities.expand(len(heads), -1))
    triples = {(heads[row].item(), relations[row].item(), tail) for row, tail in is_known.nonzero().tolist()}
    assert triples == get_directed_triples(GRAPH)


def test_curriculum_matches_known_values():
    curriculum = Curriculum(lwd_max=0.3, relation_max=0.2, ramp_steps=500, momentum=0.3, feedback=0.5, sensitivity=0.02)

    state = curriculum.advance_state(CurriculumState({"uniform": 1, "lwd": 0, "relation": 0}), 500, 0.30)
    assert state.beta == 1
    assert state.shares["lwd"] == pytest.approx(0.153522, abs=1e-6)  # 0.7 * 0.3 * sigmoid(1)
    assert state.shares["relation"] == pytest.approx(0.106623, abs=1e-6)  # 0.7 * 0.2 * tanh(1)

    state = curriculum.advance_state(state, 1000, 0.32)
    assert state.beta == pytest.approx(1.380797, abs=1e-6)  # 1 + 0.5 * tanh(1)
    assert state.shares["lwd"] == pytest.approx(0.301459, abs=1e-6)  # with sigmoid(2) = 0.880797
    assert state.shares["relation"] == pytest.approx(0.218345, abs=1e-6)  # with tanh(2) = 0.964028

    assert curriculum.advance_state(state, 1500, 0.30).beta == pytest.approx(0.619203)


def test_curriculum_fractions_form_a_distribution_for_any_mrr():
    curriculum = Curriculum(lwd_max=0.5, relation_max=0.5, ramp_steps=10, momentum=0.0, feedback=1.0, sensitivity=0.001)
    state = CurriculumState({"easy": 1, "lwd": 0, "relation": 0, "fourth": 0})
    for step, mrr in enumerate(np.random.default_rng(0).random(200)):
        state = curriculum.advance_state(state, step, mrr)
        assert min(state.shares.values()) >= 0
        assert math.isclose(sum(state.shares.values()), 1)


@pytest.mark.parametrize("name", SAMPLER_NAMES)
def test_sampler_satisfies_interface_and_restores_from_checkpoint(name):
    heads, relations, _ = torch.as_tensor(GRAPH.both_ways(GRAPH.facts)).repeat(5, 1).T
    step = build_step(heads, relations)
    sampler = instantiate_component("sampler", name)
    tables = sampler.prepare(GRAPH, CPU)
    negatives = sampler.sample(tables, step)
    assert negatives.shape == heads.shape
    assert negatives.dtype == torch.int64
    assert 0 <= negatives.min() < negatives.max() < GRAPH.num_entities
    assert (sampler.probability(tables, heads, relations, negatives) > 0).all()

    mask = torch.rand(60, 5) < 0.7
    weights = sampler.weigh(torch.randn(60, 5), mask)
    if weights is not None:
        torch.testing.assert_close((weights * mask).sum(1), mask.sum(1).float())

    sampler.after_validation(100, {"mrr": 0.3})
    checkpoint = io.BytesIO()
    torch.save(sampler.state_dict(), checkpoint)
    restored = instantiate_component("sampler", name)
    restored.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True))
    torch.manual_seed(1)
    expected = sampler.sample(tables, step)
    torch.manual_seed(1)
    assert torch.equal(restored.sample(restored.prepare(GRAPH, CPU), step), expected)


def test_self_adversarial_weights_and_weighted_losses_match_known_values():
    positive = torch.zeros(1, 1)
    negative = torch.tensor([[math.log(3), 0, 9]])
    mask = torch.tensor([[True, True, False]])
    weights = instantiate_component("sampler", "self_adversarial").weigh(negative, mask)
    assert weights[0].tolist() == pytest.approx([1.5, 0.5, 0])
    assert MarginLoss(margin=1).weighted(positive, negative, weights).item() == pytest.approx(1 + 0.75 * math.log(3))
    assert SoftmaxLoss(over="sampled").weighted(positive, negative, weights).item() == pytest.approx(math.log(6))


def test_cache_converges_to_high_scoring_entities_except_known_answers():
    edges = GRAPH.both_ways(GRAPH.facts)
    head, relation, tail = torch.as_tensor(edges[edges[:, 2].argmax()])  # the tail has the highest score
    sampler = instantiate_component("sampler", "cache")
    tables = sampler.prepare(GRAPH, CPU)
    step = build_step(head.repeat(50), relation.repeat(50))
    for _ in range(40):
        negatives = sampler.sample(tables, step)
    assert negatives.min() >= GRAPH.num_entities - 5
    assert tail not in negatives


@pytest.mark.parametrize("mask_known", [True, False])
def test_negative_mask_excludes_the_positive_and_optionally_known_facts(mask_known):
    known = KnownFacts.from_graph(build_graph("a r b", "a r c", "d r b"), CPU)
    heads, relations, tails = torch.tensor([[0, 0, 1], [1, 1, 3]]).T  # (a, r, b) and (b, inverse of r, d)
    negatives = NegativeLayout(count=3, shared=True, mask_known=mask_known)
    expected = torch.tensor([[True, False, not mask_known, True], [not mask_known, True, True, False]])
    assert torch.equal(negatives.get_mask(known, heads, relations, tails, None), expected)
    for candidates in (torch.tensor([2, 0, 2]), torch.tensor([[3, 2, 1], [0, 3, 1]])):
        mask = negatives.get_mask(known, heads, relations, tails, candidates)
        assert torch.equal(mask, expected.gather(1, candidates.expand(2, -1)))


def test_shared_negatives_are_assigned_to_queries_in_round_robin_order():
    negatives = NegativeLayout(count=3, shared=True, mask_known=True)
    assert negatives.assign_slots(torch.tensor([5, 6])).tolist() == [5, 6, 5]
