"""A popularity baseline for an isolated entity: one that is in the node table but in no fact."""

from collections.abc import Collection
from itertools import islice

import numpy as np
import pandas as pd
from numpy import ndarray

from targi.graph.explanation import Explanation, Triple
from targi.graph.graph import Graph
from targi.graph.labels import shorten_iri
from targi.graph.statistics.key_counter import KeyCounter
from targi.graph.statistics.type_answers import count_answers_by_type
from targi.prediction.frames import build_answer_frame


def predict_for_isolated_entity(
    graph: Graph,
    label: str,
    directed_relations: ndarray,
    top: int,
    explain: bool,
    candidates: ndarray | None,
    rejected: Collection[Triple],
) -> pd.DataFrame:
    """Return the most frequent answers among an isolated entity's peers.

    The peers are the entities that have one of its types, or all entities if it has none. An answer's probability is
    the smoothed fraction of the peers that have it.

    Args:
        graph: The graph, with its node table.
        label: The isolated entity.
        directed_relations: The relations to query from the entity.
        top: The maximum number of rows.
        explain: Whether to add the explanation columns.
        candidates: The entities that may be answers, or None for all.
        rejected: The triples of labels to exclude.
    """
    is_peer, peer_description = _find_peers(graph, label)
    peer_count = is_peer.sum()
    # The inverse of an undirected relation has the same answers as the relation.
    is_repeated = np.isin(directed_relations - graph.num_relations, directed_relations)
    is_repeated &= graph.is_undirected[directed_relations % graph.num_relations]
    relations, answers, counts = _count_peer_answers(graph, is_peer, directed_relations[~is_repeated])
    rows = np.argsort(-counts, kind="stable")
    if candidates is not None:
        rows = rows[np.isin(answers[rows], candidates)]

    def get_triple(row: int) -> Triple:
        is_inverse, relation = divmod(relations[row], graph.num_relations)
        triple = label, graph.relations[relation], graph.entities[answers[row]]
        return triple[::-1] if is_inverse else triple

    rows = np.fromiter(islice((row for row in rows if get_triple(row) not in rejected), top), np.int64)
    explanations = []
    for directed_relation, answer, count in zip(relations[rows], answers[rows], counts[rows], strict=True):
        answer_name = graph.get_entity_name(answer)
        arguments = f"X, {answer_name}" if directed_relation < graph.num_relations else f"{answer_name}, X"
        atom = f"{graph.get_relation_name(directed_relation)}({arguments})"
        claim = f"{count:,} of {peer_count:,} {peer_description} have {atom}"
        explanations.append(Explanation.from_claim(claim, "", []))

    frame = build_answer_frame(
        graph,
        query_indices=np.zeros(len(rows), int),
        triples=[get_triple(row) for row in rows.tolist()],
        scores=np.log(counts[rows]).astype(np.float32),
        probabilities=counts[rows] / (peer_count + 1),
        explanations=explanations if explain else None,
    )
    frame.attrs["notes"] = [_format_note(graph.entity_names.get_display_name(label), peer_count, peer_description)]
    return frame


def _find_peers(graph: Graph, label: str) -> tuple[ndarray, str]:
    """Return a boolean mask `[N]` of an entity's peers, and a noun phrase for them."""
    types = graph.nodes[label].types
    if not types:
        return np.ones(graph.num_entities, bool), "entities"
    type_set = set(types)
    is_peer = np.array([not type_set.isdisjoint(graph.nodes[other].types) for other in graph.entities])
    return is_peer, f"entities of type {', '.join(map(shorten_iri, types))}"


def _count_peer_answers(
    graph: Graph, is_peer: ndarray, directed_relations: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """Return the distinct directed relations and answers of the peers, and how many peers have each pair."""
    table = count_answers_by_type(graph)
    rows = np.isin(table.relation, directed_relations) & np.isin(table.type_set, graph.type_set_indices[is_peer])
    pair_keys = table.relation[rows] * graph.num_entities + table.answer[rows]
    distinct_keys, counts = KeyCounter.from_keys(pair_keys, table.fact_count[rows])
    relations, answers = np.divmod(distinct_keys, graph.num_entities)
    return relations, answers, counts


def _format_note(name: str, peer_count: int, peer_description: str) -> str:
    if not peer_count:
        return f"No fact mentions {name}, or any other {peer_description}."
    return (
        f"{name} is in the node table but in no fact, so its answers are only the most common ones among the "
        f"{peer_count:,} {peer_description}. Each probability is the fraction of them that have that answer. "
        "A model from `targi fit` also uses its name and description."
    )
