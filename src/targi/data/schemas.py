"""Synthetic pre-training graphs with random schemas: hierarchies, chains, symmetric relations, hubs and rules.

This is a latent space model. Each entity has a type, a popularity and a position on each of a few circles. A relation
links heads to tails that are near them on one circle, so relations on the same circle are correlated without being
copies. The literal numbers are the ranges of the generator's random hyperparameters, and a *pair* is a head and a tail.
The order of the random draws is part of the output: changing it changes the pre-training data.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from targi.arrays import expand_ranges
from targi.graph.graph import Graph

CIRCLE_COUNT = 3
MIN_TYPE_SIZE = 4  # entities
MAX_TAILS_PER_HEAD = 200  # in a relation that is not functional
MAX_JOIN_FAN_OUT = 12  # a composition skips intermediate entities with more edges, so that hubs do not dominate it
RELATION_SHAPES = ("link", "symmetric", "hierarchy", "chain")
DERIVATIONS = ("copy", "union", "path", "sibling", "loop")


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a number between `low` and `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_schema_graph(rng: Generator) -> Graph:
    """Generate a graph of a few thousand entities, with random types, base relations and derived relations."""
    entity_count = int(sample_log_uniform(rng, 3000, 12000))
    is_lexical = rng.random() < 0.2  # few relations, few types and no hubs, as in WordNet
    type_count = rng.integers(1, 4) if is_lexical else rng.integers(4, 30)
    type_weights = rng.lognormal(0, 1.3, type_count)
    extra_sizes = type_weights / type_weights.sum() * (entity_count - MIN_TYPE_SIZE * type_count)
    entities_by_type = np.split(np.arange(entity_count), np.cumsum(MIN_TYPE_SIZE + extra_sizes.astype(int))[:-1])
    positions = rng.random((CIRCLE_COUNT, entity_count))
    popularity = rng.lognormal(0, 0.5 if is_lexical else rng.uniform(0.8, 1.8), entity_count)

    relation_count = int(rng.integers(3, 9) if is_lexical else sample_log_uniform(rng, 8, 70))
    head_type_probabilities = type_weights**0.5 / (type_weights**0.5).sum()
    shape_probabilities = [0.2, 0.4, 0.35, 0.05] if is_lexical else [0.8, 0.1, 0.07, 0.03]
    facts_by_relation = []
    for relation in range(relation_count):
        heads = entities_by_type[rng.choice(type_count, p=head_type_probabilities)]
        shape = str(rng.choice(RELATION_SHAPES, p=shape_probabilities))
        tails = entities_by_type[rng.integers(type_count)] if shape == "link" else heads
        uses_main_circle = rng.random() < (0.9 if is_lexical else 0.5)
        circle = positions[0 if uses_main_circle else rng.integers(CIRCLE_COUNT)]
        tails = tails[np.argsort(circle[tails])]
        if shape == "chain":
            pairs = _generate_chain(tails, rng)
        elif shape == "hierarchy":
            pairs = _generate_hierarchy(tails, rng)
        else:
            pairs = _generate_links(heads, tails, circle, popularity, shape == "symmetric", is_lexical, rng)
        facts_by_relation.append(np.insert(pairs, 1, relation, axis=1))

    facts = np.concatenate(facts_by_relation)
    labels = np.array([f"synthetic {index}" for index in range(entity_count)], dtype=object)
    graph = Graph(facts[:0], labels, labels[:relation_count]).with_added_facts(facts[facts[:, 0] != facts[:, 2]])
    return add_derived_relations(graph.drop_unused_labels(), int(relation_count * rng.uniform(0, 1.2)), rng)


def _generate_chain(entities: ndarray, rng: Generator) -> ndarray:
    """Return pairs `[P, 2]` that link most of the `entities` to their successor."""
    return np.column_stack([entities[:-1], entities[1:]])[rng.random(len(entities) - 1) < 0.85]


def _generate_hierarchy(entities: ndarray, rng: Generator) -> ndarray:
    """Return some of the (child, parent) pairs `[P, 2]` of a tree in which a parent is near its children's indices."""
    branching_factor = int(rng.integers(2, 7))
    levels = []
    while len(entities) > 1:
        parents = np.sort(rng.choice(len(entities), max(1, len(entities) // branching_factor), replace=False))
        next_parents = parents[np.minimum(np.searchsorted(parents, np.arange(len(entities))), len(parents) - 1)]
        levels.append(np.delete(np.column_stack([entities, entities[next_parents]]), parents, axis=0))
        entities = entities[parents]
    pairs = np.concatenate(levels)
    return pairs[rng.random(len(pairs)) < rng.uniform(0.2, 1)]


def _generate_links(
    heads: ndarray,
    tails: ndarray,
    circle: ndarray,
    popularity: ndarray,
    is_symmetric: bool,
    is_local: bool,
    rng: Generator,
) -> ndarray:
    """Return pairs `[P, 2]` that link each head to tails near its position. Popular entities get more links.

    Args:
        heads: The candidate heads.
        tails: The candidate tails, sorted by position.
        circle: `[N]` each entity's position, in [0, 1).
        popularity: `[N]` each entity's weight.
        is_symmetric: Whether to add the reverse of most pairs.
        is_local: Whether a head links only to its few nearest tails.
        rng: The random generator.
    """
    activity = popularity[heads] ** rng.uniform(0, 1)
    expected_degrees = activity / activity.mean() * sample_log_uniform(rng, 0.1, 2.5)
    is_functional = not is_symmetric and rng.random() < 0.45
    heads = np.repeat(heads, np.minimum(rng.poisson(expected_degrees), 1 if is_functional else MAX_TAILS_PER_HEAD))

    # Each tail occupies an arc of the circle in proportion to its weight.
    tail_weights = popularity[tails] ** rng.uniform(0.5, 1.5) * rng.lognormal(0, rng.uniform(0, 1), len(tails))
    arc_ends = np.cumsum(tail_weights)
    noise_scale = sample_log_uniform(rng, 1, 6) / len(tails) if is_local else sample_log_uniform(rng, 1e-3, 0.3)
    target_positions = (circle[heads] + noise_scale * rng.standard_t(2, len(heads))) % 1
    tail_indices = np.minimum(np.searchsorted(arc_ends, target_positions * arc_ends[-1]), len(tails) - 1)
    pairs = np.column_stack([heads, tails[tail_indices]])
    if is_symmetric:
        is_mirrored = rng.random(len(pairs)) < rng.choice([0.5, 0.9, 1])
        return np.concatenate([pairs, pairs[is_mirrored, ::-1]])
    return pairs


def add_derived_relations(graph: Graph, count: int, rng: Generator) -> Graph:
    """Return `graph` with up to `count` more relations, each a noisy consequence of a rule over the existing ones.

    A derived relation starts from a random directed relation `r`. It is a copy of `r`, its union with two others, its
    composition with one or two others (`path`) or with its own inverse (`sibling`), or a self-loop on each head.
    """
    edges = graph.decode_keys(graph.edge_keys)
    edges = edges[np.argsort(edges[:, 1], kind="stable")]
    offsets = np.searchsorted(edges[:, 1], np.arange(graph.num_directed_relations + 1))

    def get_pairs(relation: int) -> ndarray:
        return edges[offsets[relation] : offsets[relation + 1], ::2]

    derived_facts = []
    for index in range(count):
        relation = rng.choice(graph.num_directed_relations)
        pairs = get_pairs(relation)
        derivation = str(rng.choice(DERIVATIONS, p=[0.3, 0.12, 0.4, 0.15, 0.03]))
        if derivation == "loop":
            pairs = pairs[:, [0, 0]]
        elif derivation == "union":
            pairs = np.concatenate([pairs, *map(get_pairs, rng.choice(graph.num_directed_relations, 2))])
        path_join_count = int(rng.choice([1, 1, 2]))
        for _ in range({"path": path_join_count, "sibling": 1}.get(derivation, 0)):
            outgoing_relations = graph.incidence[[rng.choice(pairs[:, 1])]].indices
            next_relation = (
                graph.invert_relations(relation) if derivation == "sibling" else rng.choice(outgoing_relations)
            )
            pairs = _compose_pairs(pairs, get_pairs(next_relation))
        pairs = _corrupt_pairs(pairs, graph.num_entities, rng)
        if derivation != "loop":
            pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        derived_facts.append(np.insert(pairs, 1, graph.num_relations + index, axis=1))

    labels = np.array([f"derived {graph.num_relations + index}" for index in range(count)], dtype=object)
    extended_graph = replace(graph, relations=np.append(graph.relations, labels))
    return extended_graph.with_added_facts(*derived_facts).drop_unused_labels()


def _compose_pairs(left: ndarray, right: ndarray) -> ndarray:
    """Join `left` to `right`, which is sorted by head, with a bound on growth. If nothing joins, return `left`."""
    starts, stops = np.searchsorted(right[:, 0], [left[:, 1], left[:, 1] + 1])
    left_rows, right_rows = expand_ranges(starts, np.where(stops - starts > MAX_JOIN_FAN_OUT, starts, stops))
    if not len(left_rows):
        return left
    return np.column_stack([left[left_rows, 0], right[right_rows, 1]])[: 2 * len(left) + 500]


def _corrupt_pairs(pairs: ndarray, entity_count: int, rng: Generator) -> ndarray:
    """Drop some heads and some single pairs, and shuffle some of the remaining tails."""
    is_head_kept = rng.random(entity_count) < rng.uniform(0.2, 1.3)
    is_pair_kept = rng.random(len(pairs)) < rng.uniform(0.2, 1)
    pairs = pairs[is_head_kept[pairs[:, 0]] & is_pair_kept]
    is_shuffled = rng.random(len(pairs)) < rng.uniform(0, 0.6)
    return np.column_stack([pairs[:, 0], np.where(is_shuffled, rng.permutation(pairs[:, 1]), pairs[:, 1])])
