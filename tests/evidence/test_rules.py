"""Rule mining, against a brute-force count and against the rules that generate the synthetic graph."""

from collections import defaultdict

import numpy as np
import pytest
from support import build_graph, build_random_graph, get_directed_triples

from targi.evidence.mined_graph import mine_graph
from targi.evidence.path_enumeration import MAX_PATH_LENGTH, decode_path
from targi.evidence.rule_counts import RuleCounts, count_path_rule
from targi.evidence.rule_mining import GROUNDINGS, SUPPORT


def mine_rule_tables(graph, work=10**9, thread_count=2):
    """Return the counts and the mirror of each mined rule, both keyed by (relation, body relations)."""
    rules = mine_graph(graph, fan_out=1000, budget=100_000, work=work, thread_count=thread_count).rules
    relations = np.repeat(np.arange(graph.num_directed_relations), np.diff(rules.offsets))
    bodies = [tuple(decode_path(path, graph.num_directed_relations + 1)) for path in rules.path]
    keys = list(zip(relations, bodies, strict=True))
    counts = dict(zip(keys, rules.counts, strict=True))
    mirrors = {key: keys[index] for key, index in zip(keys, rules.mirror, strict=True)}
    return counts, mirrors


def enumerate_groundings(edges):
    """Return the (head, tail) pairs that each sequence of relations connects by a simple path."""
    groundings = defaultdict(set)
    pending_paths = [((head, tail), (relation,)) for head, relation, tail in edges if head != tail]
    while pending_paths:
        entities, body = pending_paths.pop()
        groundings[body].add((entities[0], entities[-1]))
        if len(body) < MAX_PATH_LENGTH:
            pending_paths += [
                ((*entities, tail), (*body, relation))
                for head, relation, tail in edges
                if head == entities[-1] and tail not in entities
            ]
    return groundings


def count_rules_by_brute_force(graph):
    """Return the columns of `PathRules.counts` for each rule with support, keyed by (relation, body relations)."""
    edges = get_directed_triples(graph)
    answered_queries = {(head, relation) for head, relation, _ in edges}
    counts = {}
    for body, pairs in enumerate_groundings(edges).items():
        for relation in range(graph.num_directed_relations):
            hit_heads = [head for head, tail in pairs if (head, relation, tail) in edges]
            if not hit_heads or body == (relation,):
                continue
            pca_heads = [head for head, _ in pairs if (head, relation) in answered_queries]
            counts[relation, body] = (
                len(hit_heads),
                len(pairs),
                len(pca_heads),
                len(set(pca_heads)),
                len(set(hit_heads)),
                sum(1 / pca_heads.count(head) for head in hit_heads),
            )
    return counts


def get_rule_key(graph, relation, *body):
    return graph.relation_to_index[relation], tuple(graph.relation_to_index[label] for label in body)


@pytest.mark.parametrize("seed", range(12))
def test_rule_counts_match_brute_force(seed):
    graph = build_random_graph(seed, entities=6 + seed, facts=25)
    counts, mirrors = mine_rule_tables(graph)
    expected_counts = count_rules_by_brute_force(graph)

    assert counts.keys() == expected_counts.keys()
    for (relation, body), expected in expected_counts.items():
        np.testing.assert_allclose(counts[relation, body], expected, rtol=1e-6)
        sources = graph.adjacency.entity[graph.adjacency.relation == body[0]]
        exact_counts = count_path_rule(graph, list(body), relation, sources)
        assert exact_counts == RuleCounts(expected[SUPPORT], expected[GROUNDINGS], is_exact=True)
        reversed_body = tuple(map(graph.invert_relations, reversed(body)))
        assert mirrors[relation, body] == (graph.invert_relations(relation), reversed_body)


def test_predicted_fact_is_excluded_from_rule_bodies():
    # In a tree, the only path between the ends of a fact is the fact itself.
    rng = np.random.default_rng(0)
    tree_facts = [f"e{rng.integers(entity)} r{rng.integers(3)} e{entity}" for entity in range(1, 200)]
    counts, _ = mine_rule_tables(build_graph(*tree_facts, "e0 r0 e0"))
    assert counts == {}


def test_mining_recovers_generating_rules(world):
    counts, _ = mine_rule_tables(world)
    for rule in (
        ("lives_in", "works_at", "based_in"),
        ("parent_of", "married_to", "parent_of"),
        ("speaks", "lives_in", "city_of", "official_language"),
    ):
        rule_counts = counts[get_rule_key(world, *rule)]
        assert rule_counts[SUPPORT] > 100
        assert rule_counts[SUPPORT] / rule_counts[GROUNDINGS] > 0.7


def test_sampled_mining_is_deterministic_and_preserves_confidence(world):
    key = get_rule_key(world, "lives_in", "works_at", "based_in")
    exact = mine_rule_tables(world)[0][key]
    sampled = mine_rule_tables(world, work=3_000_000, thread_count=1)[0][key]
    sampled_in_parallel = mine_rule_tables(world, work=3_000_000, thread_count=2)[0][key]

    np.testing.assert_array_equal(sampled, sampled_in_parallel)
    assert 20 < sampled[GROUNDINGS] < exact[GROUNDINGS]
    assert sampled[SUPPORT] / sampled[GROUNDINGS] == pytest.approx(exact[SUPPORT] / exact[GROUNDINGS], abs=0.15)
