"""Example-based explanations: known facts that differ from a prediction in one entity, whose vector is similar."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from targi.ensemble.sources.nearest_neighbors import normalize_rows
from targi.graph.explanation import EMPTY_EXPLANATION, Explanation
from targi.graph.graph import Graph

MAX_EXAMPLES = 3
MAX_COMPARED_ENTITIES = 2000  # bounds the work for a hub
MIN_SIMILARITY = 0.2  # a reader would not recognize entities with a lower cosine as similar


def explain_by_similarity(
    graph: Graph, get_vectors: Callable[[ndarray], ndarray], verb_phrase: str, head: int, relation: int, tail: int
) -> Explanation:
    """Cite the known heads of `tail` that are most similar to `head`, or the converse if its similarity is higher.

    Args:
        graph: The known facts.
        get_vectors: Maps entities `[E]` to a new array of their vectors `[E, D]`.
        verb_phrase: Joins an entity's name to the names of the similar entities in the explanation's sentence.
        head: The query's entity.
        relation: The query's directed relation.
        tail: The predicted entity.
    """
    explanation = EMPTY_EXPLANATION
    best_similarity = MIN_SIMILARITY
    for entity, anchor, anchor_relation in ((head, tail, graph.invert_relations(relation)), (tail, head, relation)):
        peers = graph.get_query_answers(anchor, anchor_relation)[:MAX_COMPARED_ENTITIES]
        peers = peers[peers != entity]
        vectors = normalize_rows(get_vectors(np.append(entity, peers)))
        similarities = vectors[1:] @ vectors[0]
        top_indices = np.argsort(-similarities, kind="stable")[:MAX_EXAMPLES]
        top_indices = top_indices[similarities[top_indices] > MIN_SIMILARITY]
        if len(top_indices) and similarities[top_indices[0]] > best_similarity:
            best_similarity = similarities[top_indices[0]]
            examples = peers[top_indices]
            facts = np.array([(anchor, anchor_relation, example) for example in examples])
            example_names = ", ".join(map(graph.get_entity_name, examples))
            claim = f"{graph.get_entity_name(entity)} {verb_phrase} {example_names}"
            explanation = Explanation.from_claim(claim, graph.format_triples(facts), graph.get_triple_labels(facts))
    return explanation
