"""Answer frequencies conditioned on the head's types in the node table.

An entity's *type set* is the set of all its types. A query's *context* is its head's type set and directed relation.
"""

import numpy as np
from numpy import ndarray

from targi.arrays import expand_ranges
from targi.ensemble.sources.base import CandidateProposal, CandidateSource, PreparedSource, scatter_to_padded_rows
from targi.graph.explanation import EMPTY_EXPLANATION, Explanation
from targi.graph.graph import Graph
from targi.graph.labels import shorten_iri
from targi.graph.statistics.key_counter import KeyCounter
from targi.graph.statistics.type_answers import count_answers_by_type

PROPOSAL_COUNT = 8
MAX_CITED_FACTS = 3  # in an explanation


class TypeSource(CandidateSource):
    """Proposes the most frequent answers of the query's context."""

    kind = "types"
    columns = (
        "same_types",  # the candidate has the head's type set
        "log_type_fraction",  # of the context's facts, those whose answer has the candidate's type set
        "log_answer_fraction",  # of the context's facts, those whose answer is the candidate
        "log_answer_count",  # the number of the latter
    )

    def prepare(self, graph: Graph) -> PreparedTypeSource:
        return PreparedTypeSource(graph)


class PreparedTypeSource(PreparedSource):
    """One graph's fact counts by context, by context and answer type set, and by context and answer."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.type_sets = graph.type_set_indices
        counts = count_answers_by_type(graph)
        contexts = counts.type_set * graph.num_directed_relations + counts.relation
        base_keys = contexts * graph.num_entities
        self.context_counter = KeyCounter.from_keys(contexts, counts.fact_count)
        self.type_set_counter = KeyCounter.from_keys(base_keys + self.type_sets[counts.answer], counts.fact_count)
        self.answer_counter = KeyCounter(base_keys + counts.answer, counts.fact_count)
        order = np.lexsort((-counts.fact_count, contexts))
        self.sorted_contexts = contexts[order]
        self.sorted_answers = counts.answer[order]  # the most frequent first within each context

    def propose_candidates(self, queries: ndarray) -> CandidateProposal:
        contexts = self.type_sets[queries[:, 0]] * self.graph.num_directed_relations + queries[:, 1]
        starts = self.sorted_contexts.searchsorted(contexts)
        stops = self.sorted_contexts.searchsorted(contexts, "right")
        rows, answer_indices = expand_ranges(starts, np.minimum(stops, starts + PROPOSAL_COUNT))
        entities = scatter_to_padded_rows(rows, self.sorted_answers[answer_indices], (len(queries), PROPOSAL_COUNT))

        def compute_features(candidates: ndarray) -> ndarray:
            base_keys = contexts[:, None] * self.graph.num_entities
            candidate_type_sets = self.type_sets[candidates]
            log_context_counts = np.log1p(self.context_counter.get_counts(contexts))[:, None]
            log_type_counts = np.log1p(self.type_set_counter.get_counts(base_keys + candidate_type_sets))
            log_answer_counts = np.log1p(self.answer_counter.get_counts(base_keys + candidates))
            columns = (
                candidate_type_sets == self.type_sets[queries[:, :1]],
                log_type_counts - log_context_counts,
                log_answer_counts - log_context_counts,
                log_answer_counts,
            )
            return np.stack(columns, 2, dtype=np.float32)

        return CandidateProposal(entities, compute_features)

    def explain_triple(self, head: int, relation: int, tail: int) -> Explanation:
        """Cite other entities with the type set of `head` that have `tail` as an answer."""
        graph = self.graph
        known_heads = graph.get_query_answers(tail, graph.invert_relations(relation))
        peers = known_heads[(self.type_sets[known_heads] == self.type_sets[head]) & (known_heads != head)]
        type_names = ", ".join(map(shorten_iri, graph.nodes[graph.entities[head]].types))
        if not len(peers) or not type_names:
            return EMPTY_EXPLANATION
        facts = np.array([(peer, relation, tail) for peer in peers[:MAX_CITED_FACTS]])
        claim = f"The same is true of {len(peers):,} of the entities of type {type_names}"
        return Explanation.from_claim(claim, graph.format_triples(facts), graph.get_triple_labels(facts))
