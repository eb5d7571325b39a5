"""Random hold-out splits that keep the graph connected, as in InGram's re-splitting (Lee, Chung and Whang 2023)."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from targi.data.splits.holdout import HoldoutSplit
from targi.data.splits.undirected import EdgePairing
from targi.graph.graph import Graph


def find_removable_facts(graph: Graph, rng: np.random.Generator, priority: np.ndarray | None = None) -> np.ndarray:
    """Return the shuffled row indices of the facts outside a random spanning forest.

    Removing any or all of them preserves the graph's connected components, and leaves every entity and every relation
    with at least one fact.

    Args:
        graph: The graph.
        rng: The random generator.
        priority: `[F]` the preference for each fact to be removable. The forest takes facts of low priority first.
    """
    order = rng.permutation(len(graph.facts))
    if priority is not None:
        order = order[np.argsort(priority[order], kind="stable")]
    heads, relations, tails = graph.facts[order].T

    # The weight of an undirected pair is 1 + the index of its first fact, so the forest's weights identify its facts.
    pair_keys, fact_indices = np.unique(
        np.minimum(heads, tails) * graph.num_entities + np.maximum(heads, tails), return_index=True
    )
    low_ends, high_ends = (ends.astype(np.int32) for ends in np.divmod(pair_keys, graph.num_entities))
    weights = sparse.csr_array((fact_indices + 1.0, (low_ends, high_ends)), shape=(graph.num_entities,) * 2)
    is_required = np.zeros(len(order), bool)
    is_required[minimum_spanning_tree(weights).data.astype(np.int64) - 1] = True

    # The forest omits entities that have only self-loops, and may omit entire relations.
    has_only_self_loops = (low_ends == high_ends) & (np.bincount(np.append(low_ends, high_ends))[low_ends] == 2)
    is_required[fact_indices[has_only_self_loops]] = True
    distinct_relations, first_fact_indices = np.unique(relations, return_index=True)
    is_required[first_fact_indices[~np.isin(distinct_relations, relations[is_required])]] = True
    return rng.permutation(order[~is_required])


def hold_out_facts(
    graph: Graph, fraction: float, rng: np.random.Generator, keep: np.ndarray | None = None
) -> HoldoutSplit:
    """Hold out a random `fraction` of the facts, and at least one, but only from among `find_removable_facts`.

    The two facts of an undirected edge count as one, and are held out together.

    Args:
        graph: The graph to split.
        fraction: The fraction of all facts to hold out. Fewer are held out if too few are removable.
        rng: The random generator.
        keep: A boolean mask `[F]` of facts that must not be held out.
    """
    pairing = EdgePairing(graph)
    collapsed_graph = pairing.collapse_graph()
    is_eligible = None if keep is None else pairing.mask_complete_pairs(~keep)[pairing.representative_rows]
    rows = find_removable_facts(collapsed_graph, rng, is_eligible)
    if is_eligible is not None:
        rows = rows[is_eligible[rows]]
    rows = pairing.expand_rows(rows[: max(1, round(fraction * len(collapsed_graph.facts)))])
    return HoldoutSplit(graph.with_facts(np.delete(graph.facts, rows, axis=0)), graph.facts[rows])


def use_all_facts(graph: Graph, fraction: float, rng: np.random.Generator) -> HoldoutSplit:
    """Use every fact as a target and hold out none: for embedding models, which do not read the graph to score."""
    return HoldoutSplit(graph, graph.facts)
