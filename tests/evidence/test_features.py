"""Each feature block, against values derived from its definition on a small graph."""

from math import log, pi, sqrt

import numpy as np
import pytest
from support import build_graph

from targi import load_model
from targi.evidence.features import CANDIDATE_COLUMNS, QUERY_COLUMNS

# h has three peers in the club, of which two like x. h likes two of the four items of kind k.
CLUB_GRAPH = build_graph(
    *(f"{member} member club" for member in ("h", "p1", "p2", "p3")),
    *("p1 likes x", "p2 likes x", "h likes i1", "h likes i2"),
    *(f"{item} kind k" for item in ("i1", "i2", "i3", "i4")),
)
# Both constant rules in that graph have a support of 2 in 3 groundings, of which 2 are PCA groundings.
CONSTANT_RULE_CONFIDENCES = {
    "confidence": 2 / (3 + 5),
    "pca_confidence": 2 / (2 + 5),
    "lightly_smoothed_confidence": 2 / (2 + 1),
    "heavily_smoothed_confidence": 2 / (2 + 20),
}
# The pretrained weights depend on these scales, so they are repeated here instead of imported.
SCALE = 200
MASS_UNIT = pi * 1e-4


def compute_block(graph, head, relation, candidate, block):
    """Return the features under the prefix `block`, by name. With no `candidate`, they are the query's."""
    query = np.array([[graph.entity_to_index[head], graph.relation_to_index[relation]]])
    inputs = load_model().prepare(graph).compute_reranker_inputs(query, 1)
    if candidate is None:
        features = zip(QUERY_COLUMNS, inputs.query_features[0], strict=True)
    else:
        row = list(inputs.shortlist[0]).index(graph.entity_to_index[candidate])
        features = zip(CANDIDATE_COLUMNS, inputs.candidate_features[0, row], strict=True)
    prefix = f"{block}."
    return {name.removeprefix(prefix): value for name, value in features if name.startswith(prefix)}


def assert_close(actual, expected):
    assert actual == pytest.approx(expected, rel=1e-5)


def assert_subset_close(actual, expected):
    assert_close({name: actual[name] for name in expected}, expected)


def pool_single_match(support, grounding_count, **measures):
    """Return the expected rule features of a candidate that exactly one match predicts."""
    pooled = {f"{pooling}.{name}": SCALE * value for pooling in ("best", "sum") for name, value in measures.items()}
    return pooled | {
        "runner_up": 0,
        "match_count": 1,
        "leading_support": support,
        "leading_groundings": grounding_count,
        "squares": SCALE * measures["pca_confidence"] ** 2,
    }


def test_path_rule_features():
    # `works_at & based_in => lives_in` has 4 groundings and 2 hits. 3 of its heads and all 4 tails have `lives_in`.
    graph = build_graph(
        *(f"p{index} works_at f{index}" for index in range(4)),
        *(f"f{index} based_in c{index}" for index in range(4)),
        *("p1 lives_in c1", "p2 lives_in c2", "p3 lives_in far", "q lives_in c0", "q lives_in c3"),
    )
    expected = pool_single_match(
        support=2,
        grounding_count=4,
        confidence=2 / (4 + 5),
        pca_confidence=2 / (3 + 5),
        lightly_smoothed_confidence=2 / (4 + 5),
        heavily_smoothed_confidence=(0 + 3 * 2 / (3 + 2)) / (1 + 3),
        fraction_per_answer=2 / (3 + 2),
        fraction_per_weight=2 / (3 + 2),
    )
    assert_close(compute_block(graph, "p0", "lives_in", "c0", "rules.path_2"), expected)


def test_peer_rule_features():
    expected = pool_single_match(
        support=2,
        grounding_count=3,
        **CONSTANT_RULE_CONFIDENCES,
        fraction_per_answer=2 / (2 + 2),
        fraction_per_weight=2 / (3 + 1),
    )
    assert_close(compute_block(CLUB_GRAPH, "h", "likes", "x", "rules.peers"), expected)


def test_sibling_rule_features():
    expected = pool_single_match(
        support=2,
        grounding_count=3,
        **CONSTANT_RULE_CONFIDENCES,
        fraction_per_answer=2 / (2 + 2) / 2,
        fraction_per_weight=2 / 3 / log(5),
    )
    assert_close(compute_block(CLUB_GRAPH, "h", "likes", "i3", "rules.siblings"), expected)


def test_matches_of_one_kind_are_pooled():
    graph = build_graph(*CLUB_GRAPH.get_triple_labels(CLUB_GRAPH.facts), "h plays chess", "p1 plays chess")
    expected = {
        "match_count": 2,
        "best.pca_confidence": SCALE * 2 / 7,
        "runner_up": SCALE / 6,
        "sum.pca_confidence": SCALE * (2 / 7 + 1 / 6),
        "leading_support": 2,
        "leading_groundings": 3,
    }
    assert_subset_close(compute_block(graph, "h", "likes", "x", "rules.peers"), expected)


def test_type_features():
    # 2 of the 4 entities with a kind are liked. 2 of the 3 liked entities are liked once. The graph has 24 edges.
    type_fit = 2 / (4 + 2.5)
    new_tail_probability = (2 + 1) / (4 + 2)
    prior = new_tail_probability * (type_fit + 1e-4 + 1e-6) / (4 * type_fit + 24e-4 + 11e-6)
    expected = {
        "max_relation_fit": SCALE * type_fit,
        "sum_relation_fit": SCALE * type_fit,
        "mean_relation_fit": SCALE * type_fit,
        "min_relation_fit": SCALE * type_fit,
        "prior": 1e4 * prior,
        "best_neighbour": SCALE * 2 / (3 + 2),
        "all_neighbours": SCALE * 2 / (3 + 2),
        "largest_neighbour_degree": 4,
        "harmonic_neighbour_degree": 4,
    }
    assert_close(compute_block(CLUB_GRAPH, "h", "likes", "i3", "types"), expected)


def test_candidate_relation_rule_features():
    # Both answers of h have a kind. 4 entities have a kind, and 2 of those are liked.
    expected = {
        "best_confidence": 5 * SCALE * 2 / (4 + 5),
        "mean_confidence": 5 * SCALE * 2 / (4 + 5),
        "best_pca_confidence": SCALE * 2 / (2 + 2),
        "mean_pca_confidence": SCALE * 2 / (2 + 2),
        "mean_fraction": SCALE * 2 / 3,
        "min_fraction": SCALE * 2 / 3,
        "matched": 1,
        "unmatched": 0,
    }
    assert_close(compute_block(CLUB_GRAPH, "h", "likes", "i3", "relation_rules.candidate"), expected)


def test_head_relation_rule_features():
    # h and both entities that like x have `member` and `likes`. 4 entities have `member`, and 3 have `likes`.
    expected = {
        "best_confidence": 5 * SCALE * 2 / (3 + 5),
        "mean_confidence": 5 * SCALE * (2 / (3 + 5) + 2 / (4 + 5)) / 2,
        "best_pca_confidence": SCALE * 2 / (3 + 2),
        "mean_pca_confidence": SCALE * 2 / (3 + 2),
        "mean_fraction": SCALE * 2 / 3,
        "min_fraction": SCALE * 2 / 3,
        "matched": 2,
        "unmatched": 0,
    }
    assert_close(compute_block(CLUB_GRAPH, "h", "likes", "x", "relation_rules.head"), expected)


def test_nearest_neighbour_features():
    cosine = 1 / log(5) / sqrt(2 * 3)  # of h with p1 and with p2, through a club of 4 members
    expected = {
        "nearest": SCALE * cosine,
        "votes": SCALE * 2 * cosine**2,
        "vote_fraction": SCALE * 2 * cosine**2 / (2 * cosine**2 + 1e-3),
    }
    assert_close(compute_block(CLUB_GRAPH, "h", "likes", "x", "neighbours"), expected)


def test_random_walk_features():
    # 1/3 of the mass goes to the club, 1/4 of that to each member, and 1/2 of p1's and p2's mass to x.
    expected = {
        "from_head.1": 0,
        "from_head.2": 0,
        "from_head.3": 1 / 12 / MASS_UNIT,
        "from_head.4": 0,
        "at_its_heads.1": 0,
        "at_its_heads.2": 1 / 6 / MASS_UNIT,
        "fraction_at_its_heads.2": SCALE,
        "from_answers.1": 0,
        "from_answers.2": 0,
        "from_answers.3": 0,
        "from_answers.4": 1 / 2 / 12 / MASS_UNIT,
    }
    assert_subset_close(compute_block(CLUB_GRAPH, "h", "likes", "x", "walks"), expected)


def test_entity_features():
    features = compute_block(CLUB_GRAPH, "h", "likes", "p1", "entity")
    first_stage_score = features.pop("first_stage_score")
    expected = {
        "degree": 2,
        "relation_count": 2,
        "answers": 1,
        "heads": 0,
        "is_head": 10,
        "is_tail": 0,
        "self_loop": 0,
        "similarity": SCALE / log(5),
    }
    assert first_stage_score > 0
    assert_close(features, expected)


def test_head_is_scored_by_self_loop_fraction():
    graph = build_graph("a same a", "b same b", "b r c")
    expected = {"self_loop": SCALE * 2 / 3, "first_stage_score": 1e3 * 2 / 3}
    assert_subset_close(compute_block(graph, "c", "same", "c", "entity"), expected)


def test_query_features():
    expected = {
        "degree": 3,
        "relation_count": 2,
        "answers": 2,
        "heads": 0,
        "type_fit": 0,
        "peers": 2,
        "mean_degree": 24 / 11,
        "relation.facts": 4,
        "relation.head_count": 3,
        "relation.single_answer_head_count": 2,
        "relation.typical_degree": 12 ** (1 / 3),
        "inverse.head_count": 3,
        "inverse.typical_degree": 2,
    }
    assert_subset_close(compute_block(CLUB_GRAPH, "h", "likes", None, "query"), expected)
