"""Injection of synthetic errors, of the kinds that people make, into a copy of a graph."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.arrays import index_within_groups
from targi.graph.graph import Graph
from targi.graph.statistics.cardinality import find_functional_relations
from targi.graph.statistics.inverse_relations import InverseRelations

# The error types, as the `problem` column shows them.
REVERSED = "reversed"
WRONG_TYPE = "wrong type"
EXTRA_ANSWER = "one answer too many"
UNSUPPORTED = "unsupported"
ERROR_TYPES = REVERSED, WRONG_TYPE, EXTRA_ANSWER, UNSUPPORTED
SCHEMA_ERROR_TYPES = REVERSED, WRONG_TYPE  # detectable from count features alone
NO_ERROR = ""  # the error type of an original fact

# A real error is often repeated in the next few facts, and the detector must not read the repeats as support.
BURST_LENGTH = 4
BURST_FRACTION = 0.3  # of the schema errors start a burst
INVERSE_COPY_FRACTION = 0.5  # of the errors in a symmetric or inverse relation get their inverse, as an export adds it


class CorruptedGraph(NamedTuple):
    """A graph with injected errors."""

    graph: Graph
    errors: ndarray  # [E, 3] the injected triples
    error_types: ndarray  # [E] each one of `ERROR_TYPES`


def inject_errors(graph: Graph, fraction: float, rng: np.random.Generator) -> CorruptedGraph:
    """Corrupt about `fraction` of the facts. An error replaces its original fact, except for an `EXTRA_ANSWER`."""
    inverse_relations = InverseRelations(graph)
    edges = graph.decode_keys(graph.edge_keys)
    seed_edges = rng.choice(len(edges), max(1, round(fraction * len(graph.facts))), replace=False)
    error_types = rng.choice(ERROR_TYPES, len(seed_edges))
    is_functional = find_functional_relations(graph)[edges[seed_edges, 1]]
    error_types[(error_types == EXTRA_ANSWER) & ~is_functional] = UNSUPPORTED
    starts_burst = np.isin(error_types, SCHEMA_ERROR_TYPES) & (rng.random(len(seed_edges)) < BURST_FRACTION)
    seed_indices, edge_indices = _expand_bursts(graph, seed_edges, starts_burst)
    originals = edges[edge_indices]
    error_types = error_types[seed_indices]

    plausible_tails = _sample_relation_tails(graph, edges, originals[:, 1], rng)
    random_heads = rng.choice(np.flatnonzero(graph.degrees), len(seed_edges))[seed_indices]
    errors = originals.copy()
    errors[error_types == REVERSED] = originals[error_types == REVERSED, ::-1]
    errors[:, 0] = np.where(error_types == WRONG_TYPE, random_heads, errors[:, 0])
    errors[:, 2] = np.where(np.isin(error_types, (EXTRA_ANSWER, UNSUPPORTED)), plausible_tails, errors[:, 2])
    errors = graph.canonicalize_triples(errors)

    is_valid = _find_valid_errors(graph, inverse_relations, errors)
    errors = errors[is_valid]
    error_types = error_types[is_valid]
    replaced_facts = graph.canonicalize_triples(originals)[is_valid][error_types != EXTRA_ANSWER]
    remaining_facts = graph.facts[~graph.with_facts(replaced_facts).contains_triples(graph.facts)]
    gets_inverse = (inverse_relations.confidence[errors[:, 1]] > 0) & (rng.random(len(errors)) < INVERSE_COPY_FRACTION)
    inverse_errors = inverse_relations.get_inverse_triples(errors[gets_inverse])
    corrupted = graph.with_facts(remaining_facts).with_added_facts(errors, inverse_errors)
    return CorruptedGraph(corrupted, errors, error_types)


def _expand_bursts(graph: Graph, seed_edges: ndarray, starts_burst: ndarray) -> tuple[ndarray, ndarray]:
    """Extend each burst over the next edges of its query. Return each edge's index in `seed_edges`, and the edges."""
    adjacency = graph.adjacency
    edge_groups = np.repeat(np.arange(len(adjacency.relation)), np.diff(adjacency.edge_offsets))
    seed_indices = np.repeat(np.arange(len(seed_edges)), np.where(starts_burst, BURST_LENGTH, 1))
    edge_indices = np.minimum(seed_edges[seed_indices] + index_within_groups(seed_indices), len(edge_groups) - 1)
    is_same_query = edge_groups[edge_indices] == edge_groups[seed_edges[seed_indices]]
    return seed_indices[is_same_query], edge_indices[is_same_query]


def _sample_relation_tails(graph: Graph, edges: ndarray, relations: ndarray, rng: np.random.Generator) -> ndarray:
    """Return the tail of a random edge of each of the directed `relations`."""
    edge_order = np.argsort(edges[:, 1].astype(np.int16), kind="stable")  # a radix sort, at 16 bits
    offsets = np.append(0, np.cumsum(np.tile(graph.relation_sizes, 2)))
    tails: ndarray = edges[edge_order[rng.integers(offsets[relations], offsets[relations + 1])], 2]
    return tails


def _find_valid_errors(graph: Graph, inverse_relations: InverseRelations, errors: ndarray) -> ndarray:
    """Return a boolean mask of the `errors` that are not facts, implied triples, self-loops or duplicates."""
    _, first_occurrences = np.unique(graph.encode_triples(errors), return_index=True)
    is_valid = np.isin(np.arange(len(errors)), first_occurrences)
    is_valid &= ~graph.contains_triples(errors)
    is_valid &= inverse_relations.get_implication_confidence(errors) == 0
    is_valid &= errors[:, 0] != errors[:, 2]
    return is_valid
