"""`targi split`: divides one graph into a transductive or inductive benchmark."""

import numpy as np

from targi.arrays import index_within_groups
from targi.data.splits.connected import find_removable_facts
from targi.data.splits.subgraphs import sample_neighbourhood
from targi.data.splits.undirected import EdgePairing
from targi.errors import TargiError, validate_choice, validate_integer, validate_number
from targi.graph.graph import Graph

SPLIT_KINDS = ("transductive", "new-entities", "new-relations")
INFERENCE_FAN_OUT = 3  # edges followed from each entity while the inference graph's entities are sampled
BenchmarkFiles = dict[str, Graph]  # the facts of each file, by stem: train, msg, valid and test


def split_graph(
    graph: Graph, kind: str, valid: float, test: float, inference: float, new_relations: float, seed: int
) -> BenchmarkFiles:
    """Split `graph` into the files of a benchmark. The result is deterministic. The parameters are the command's flags.

    Args:
        graph: All the facts.
        kind: One of `SPLIT_KINDS`. The inductive kinds give a training and an inference graph with disjoint entities.
        valid: The fraction of the inference graph's facts to use as validation targets.
        test: The fraction to use as test targets.
        inference: The fraction of the entities that the inference graph gets, for the inductive kinds.
        new_relations: The fraction of its relations that are absent from the training graph, for `new-relations`.
        seed: The random seed.
    """
    rng = np.random.default_rng(validate_integer("--seed", seed, 0))
    valid = validate_number("--valid", valid, 0, 1)
    test = validate_number("--test", test, 0, 1)
    if validate_choice("--kind", kind, SPLIT_KINDS) == "transductive":
        return _hold_out_targets(graph, "train", valid, test, rng)

    entity_count = round(validate_number("--inference", inference, 0, 1, exclusive=True) * graph.num_entities)
    is_inference_entity = sample_neighbourhood(graph, entity_count, INFERENCE_FAN_OUT, rng)[graph.facts[:, [0, 2]]]
    is_training_fact = ~is_inference_entity.any(axis=1)
    is_inference_fact = is_inference_entity.all(axis=1)

    relations = graph.facts[:, 1]
    unseen_fraction = validate_number("--new-relations", new_relations, 0, 1) if kind == "new-relations" else 0.0
    unseen_relations, seen_relations = _select_inference_relations(
        np.unique(relations[is_training_fact]), np.unique(relations[is_inference_fact]), unseen_fraction, rng
    )
    is_training_fact &= ~np.isin(relations, unseen_relations)
    is_inference_fact &= np.isin(relations, np.append(unseen_relations, seen_relations))
    if not is_training_fact.any() or not is_inference_fact.any():
        raise TargiError(
            "the graph is too small to split into a training graph and an inference graph that both have facts; "
            "try --kind transductive"
        )
    inference_files = _hold_out_targets(graph.extract_subgraph(is_inference_fact), "msg", valid, test, rng)
    return {"train": graph.with_facts(graph.facts[is_training_fact])} | inference_files


def _select_inference_relations(
    training_relations: np.ndarray, inference_relations: np.ndarray, unseen_fraction: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inference graph's unseen and seen relations.

    The training graph loses the unseen relations, so the inference graph gives up some relations too. Relations that
    the training graph does not have are the first to be chosen as unseen.
    """
    common = rng.permutation(np.intersect1d(training_relations, inference_relations))
    if not unseen_fraction:
        return common[:0], common
    candidates = np.append(rng.permutation(np.setdiff1d(inference_relations, training_relations)), common)
    total_count = max(1, round(len(candidates) / (1 + unseen_fraction)))
    unseen_count = max(1, round(unseen_fraction * total_count))
    unseen = candidates[:unseen_count]
    return unseen, common[~np.isin(common, unseen)][: total_count - unseen_count]


def _hold_out_targets(
    graph: Graph, known_stem: str, valid_fraction: float, test_fraction: float, rng: np.random.Generator
) -> BenchmarkFiles:
    """Hold out targets, stratified by relation, without disconnecting the known facts in the file `known_stem`.

    Each relation contributes one target to a split before any relation contributes a second. The two facts of an
    undirected edge count as one, and go to the same file.
    """
    pairing = EdgePairing(graph)
    collapsed_graph = pairing.collapse_graph()
    fact_count = len(collapsed_graph.facts)
    test_count = max(1, round(test_fraction * fact_count)) if test_fraction else 0
    valid_count = max(1, round(valid_fraction * fact_count)) if valid_fraction else 0
    target_count = test_count + valid_count
    preferred_rows = _interleave_by_relation(collapsed_graph, rng.permutation(fact_count))[:target_count]
    is_preferred = np.isin(np.arange(fact_count), preferred_rows)
    removable_rows = find_removable_facts(collapsed_graph, rng, priority=is_preferred)
    if target_count > len(removable_rows):
        max_fraction = len(removable_rows) * 1000 // fact_count / 1000
        raise TargiError(
            f"cannot hold out {target_count:,} of {fact_count:,} facts: all but {len(removable_rows):,} are needed to "
            f"keep the graph connected, so --valid and --test can add up to at most {max_fraction:g}"
        )
    test_rows, remaining_rows = np.split(_interleave_by_relation(collapsed_graph, removable_rows), [test_count])
    valid_rows = _interleave_by_relation(collapsed_graph, remaining_rows)[:valid_count]
    known_rows = np.delete(np.arange(fact_count), np.concatenate([test_rows, valid_rows]))
    rows_by_stem = {known_stem: known_rows, "valid": valid_rows, "test": test_rows}
    return {
        stem: graph.with_facts(graph.facts[np.sort(pairing.expand_rows(rows))])
        for stem, rows in rows_by_stem.items()
        if len(rows)
    }


def _interleave_by_relation(graph: Graph, rows: np.ndarray) -> np.ndarray:
    """Reorder `rows` of the facts, so that every prefix samples the relations in proportion to their sizes."""
    relations = graph.facts[:, 1]
    rows = rows[np.argsort(relations[rows], kind="stable")]
    sizes = graph.relation_sizes[relations[rows]]
    interleaved_rows: np.ndarray = rows[np.lexsort((-sizes, index_within_groups(relations[rows]) / sizes))]
    return interleaved_rows


def find_untested_relations(files: BenchmarkFiles) -> list[str]:
    """Return the sorted labels of the inference graph's relations that have no test target, if there is a test file."""
    if "test" not in files:
        return []
    known_relations = list_used_relations(files.get("msg", files["train"]))
    return sorted(known_relations - list_used_relations(files["test"]))


def list_used_relations(graph: Graph) -> set[str]:
    """Return the labels of the relations that have a fact in `graph`."""
    return set(graph.relations[graph.relation_sizes > 0])
