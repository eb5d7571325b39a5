"""Ranks for targets whose entity or relation has no known fact. No model scores them, but the metrics include them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from targi.evaluation.ranks import compute_mean_rank
from targi.graph.explanation import Triple
from targi.graph.graph import Graph


def compute_unscored_ranks(unscored: Mapping[str, Sequence[Triple]], split: str, filter_graph: Graph) -> np.ndarray:
    """Return `[2, T]` the filtered ranks of the unscored targets of `split`: tail queries first, then head queries.

    Isolated entities tie with each other, behind all other entities. If the query's own entity or relation has no
    known fact, all candidates tie.

    Args:
        unscored: The unscored targets of every split, as labels. All of them are filtered as true answers.
        split: The key in `unscored` of the targets to rank.
        filter_graph: All the other true facts.
    """
    entity_to_index = filter_graph.entity_to_index
    relation_to_index = filter_graph.relation_to_index
    all_targets = [triple for triples in unscored.values() for triple in triples]
    target_entities = {label for head, _, tail in all_targets for label in (head, tail)}
    isolated_count = sum(label not in entity_to_index for label in target_entities)

    ranks = np.empty((2, len(unscored[split])))
    for direction in (0, 1):
        unscored_answers = defaultdict(set)
        for entity, relation, answer in _orient_triples(all_targets, direction):
            unscored_answers[entity, relation].add(answer)
        for row, (entity, relation, _) in enumerate(_orient_triples(unscored[split], direction)):
            tied_count = isolated_count - len(unscored_answers[entity, relation])
            if entity in entity_to_index and relation in relation_to_index:
                directed_relation = relation_to_index[relation] + direction * filter_graph.num_relations
                filtered = filter_graph.get_query_answers(entity_to_index[entity], directed_relation)
                higher_count = len(entity_to_index) - len(filtered)
            else:
                higher_count = 0
                tied_count += len(entity_to_index)
            ranks[direction, row] = compute_mean_rank(higher_count + tied_count, float(higher_count))
    return ranks


def _orient_triples(triples: Sequence[Triple], direction: int) -> Sequence[Triple]:
    """Return (query entity, relation, answer) rows, for tail queries (`direction=0`) or head queries (1)."""
    return [(tail, relation, head) for head, relation, tail in triples] if direction else triples
