"""Entity resolution: blocking by name, then the sorted-neighbourhood method (Hernández and Stolfo 1995) in each block.

Two entities are compared by the cosine similarity of their edges, with Adamic-Adar weights.
"""

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from targi.graph.graph import Graph
from targi.graph.labels import IRI_ENDING, group_spelling_variants

MIN_EDGE_SIMILARITY = 0.5
WINDOW_SIZE = 20  # an entity is compared with this many later ones in its block, which bounds the time for a large one


def find_duplicate_entities(graph: Graph) -> list[list[str]]:
    """Return the groups of labels that probably denote one entity.

    Two entities are duplicates if their names are equal but for case, spacing or punctuation, and they have similar
    edges. If their labels are such variants too, they need no similar edges, as a typing error divides one entity's
    facts between two labels. That does not apply to IRIs, or to entities that a fact links. Entities with disjoint
    types are never duplicates.
    """
    label_blocks = group_spelling_variants(graph.entities)
    name_blocks = group_spelling_variants([graph.entity_names.get_name(label) for label in graph.entities])
    if not label_blocks and not name_blocks:
        return []
    edge_vectors = _build_edge_vectors(graph)
    label_pairs, label_similarities = _compare_within_blocks(label_blocks, edge_vectors)
    name_pairs, name_similarities = _compare_within_blocks(name_blocks, edge_vectors)
    is_label_match = (label_similarities >= MIN_EDGE_SIMILARITY) | _mask_typing_errors(graph, label_pairs)
    pairs = np.concatenate([label_pairs[is_label_match], name_pairs[name_similarities >= MIN_EDGE_SIMILARITY]])
    pairs = pairs[np.array([_have_compatible_types(graph, *labels) for labels in graph.entities[pairs]], bool)]

    matches = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(graph.num_entities,) * 2)
    _, component_indices = connected_components(matches, directed=False)
    groups: dict[int, list[str]] = {}
    for entity in np.unique(pairs):
        groups.setdefault(component_indices[entity], []).append(graph.entities[entity])
    return list(groups.values())


def _build_edge_vectors(graph: Graph) -> sparse.csr_array:
    """Return `[N, G]` unit vectors over the (neighbour, directed relation) groups of `graph.adjacency`."""
    adjacency = graph.adjacency
    group_sizes = np.diff(adjacency.edge_offsets)
    weights = np.repeat(1 / np.log1p(group_sizes), group_sizes)
    norms = np.sqrt(np.bincount(adjacency.target, weights**2, graph.num_entities))
    arrays = weights / norms[adjacency.target], adjacency.target, adjacency.edge_offsets
    return sparse.csc_array(arrays, shape=(graph.num_entities, len(group_sizes))).tocsr()


def _compare_within_blocks(blocks: list[list[int]], edge_vectors: sparse.csr_array) -> tuple[ndarray, ndarray]:
    """Return `[P, 2]` pairs of entities from the same block, and `[P]` the similarity of their edges."""
    entities = np.array([entity for block in blocks for entity in block], np.int64)
    block_indices = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    # Sorting by a random projection makes entities with similar edges adjacent.
    projections = edge_vectors[entities] @ np.random.default_rng(0).standard_normal(edge_vectors.shape[1])
    entities = entities[np.lexsort((projections, block_indices))]
    pairs = []
    similarities = []
    for distance in range(1, WINDOW_SIZE + 1):
        is_same_block = block_indices[distance:] == block_indices[:-distance]
        left_entities = entities[:-distance][is_same_block]
        right_entities = entities[distance:][is_same_block]
        pairs.append(np.column_stack([left_entities, right_entities]))
        similarities.append(edge_vectors[left_entities].multiply(edge_vectors[right_entities]).sum(axis=1))
    return np.concatenate(pairs), np.concatenate(similarities)


def _mask_typing_errors(graph: Graph, pairs: ndarray) -> ndarray:
    """Return a boolean mask `[P]` of the `pairs` `[P, 2]` whose labels are not IRIs, and that no fact links."""
    is_iri = np.array([bool(IRI_ENDING.fullmatch(label)) for label in graph.entities[pairs[:, 0]]], bool)
    linked_keys = np.sort(graph.facts[:, [0, 2]], axis=1) @ [graph.num_entities, 1]
    is_linked = np.isin(np.sort(pairs, axis=1) @ [graph.num_entities, 1], linked_keys)
    is_typing_error: ndarray = ~is_iri & ~is_linked
    return is_typing_error


def _have_compatible_types(graph: Graph, first_label: str, second_label: str) -> bool:
    first_types = graph.nodes[first_label].types
    second_types = graph.nodes[second_label].types
    return not first_types or not second_types or not set(first_types).isdisjoint(second_types)
