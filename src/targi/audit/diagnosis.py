"""Rule-based diagnosis of a suspect triple: its error type, the counts behind that, and a suggested correction."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.audit.error_injection import EXTRA_ANSWER, REVERSED, UNSUPPORTED, WRONG_TYPE
from targi.audit.features import AuditFeatureExtractor
from targi.calibration.query_scorer import QueryScorer
from targi.graph.graph import Graph
from targi.graph.labels import shorten_iri
from targi.graph.statistics.cardinality import find_functional_relations
from targi.graph.statistics.missing_counts import MissingCountEstimator

POOR_FIT = 0.1  # an end has the wrong type if fewer than this fraction of similar entities have its relation
# A triple is reversed if reversing it multiplies the fit of its ends by these factors: jointly, and at each end.
MIN_JOINT_REVERSAL_GAIN = 3.0
MIN_END_REVERSAL_GAIN = 0.5
FIT_SMOOTHING = 0.01  # added to both fits in those ratios, which keeps them finite
MAX_REVERSIBLE_SYMMETRY = 0.5  # in a more symmetric relation, the direction of a fact is not an error
MIN_SUGGESTION_SOFTMAX = 0.3  # a less confident answer is not suggested as a replacement
MAX_CITED_ANSWERS = 3  # keeps the message short


class Diagnosis(NamedTuple):
    """What is wrong with a triple."""

    error_type: str
    message: str
    correction: ndarray | None  # [3] the fact that may have been meant


def diagnose_facts(
    extractor: AuditFeatureExtractor, scorer: QueryScorer, triples: ndarray, rejected: Graph
) -> list[Diagnosis]:
    """Diagnose each of the suspect `triples` `[T, 3]`, known or new. No fact of `rejected` is given as a correction."""
    graph = extractor.graph
    endpoints = extractor.compute_endpoint_features(triples)
    fit = np.fmin(endpoints.mean_fit, endpoints.type_fit)
    reversed_fit = np.fmin(endpoints.reversed_fit, endpoints.reversed_type_fit)
    is_asymmetric = extractor.symmetry[triples[:, 1]] < MAX_REVERSIBLE_SYMMETRY
    is_functional = find_functional_relations(graph)[graph.both_ways(triples)[:, 1]].reshape(2, -1)
    has_extra_answer = is_functional & (endpoints.other_answer_count > 0)
    conditions = {  # in order of precedence
        REVERSED: _fits_better_reversed(fit, reversed_fit) & is_asymmetric,
        WRONG_TYPE: (fit < POOR_FIT).any(axis=0),
        EXTRA_ANSWER: has_extra_answer.any(axis=0),
    }
    error_types = np.select(list(conditions.values()), list(conditions), UNSUPPORTED)

    # The end that the message is about (0 for the head, 1 for the tail), and the triple as an edge from that end.
    worse_ends = np.nan_to_num(fit, nan=1).argmin(axis=0)
    faulty_ends = np.where(error_types == EXTRA_ANSWER, has_extra_answer.argmax(axis=0), worse_ends)
    edges = np.where(faulty_ends[:, None] == 0, triples, graph.invert_triples(triples))
    is_wrong_type = (error_types == WRONG_TYPE)[:, None]
    replacements = _suggest_replacements(
        scorer, np.where(is_wrong_type, graph.invert_triples(edges), scorer.orient_for_scoring(triples))
    )

    def describe_poor_fit(row: int) -> str:
        entity, relation, _ = edges[row]
        type_fit = endpoints.type_fit[faulty_ends[row], row]
        if type_fit <= np.fmin(endpoints.mean_fit[faulty_ends[row], row], 1):
            return _describe_rare_type(graph, entity, relation, type_fit)
        return extractor.estimator.compatibility.explain_poor_fit(entity, relation)

    diagnoses = []
    for row, error_type in enumerate(error_types.tolist()):
        correction = replacements.get(row)
        if error_type == REVERSED:
            message = f"{describe_poor_fit(row)} The fact fits with its head and tail swapped."
            correction = triples[row, ::-1]
        elif error_type == WRONG_TYPE:
            message = describe_poor_fit(row)
        elif error_type == EXTRA_ANSWER:
            message = _describe_extra_answer(extractor.estimator, edges[row])
            correction = None
        else:
            message = "Little else in the graph supports it."
        if correction is not None and rejected.contains_triples(correction[None])[0]:
            correction = None
        diagnoses.append(Diagnosis(error_type, message, correction))
    return diagnoses


def _fits_better_reversed(fit: ndarray, reversed_fit: ndarray) -> ndarray:
    """Return `[T]` whether each triple fits poorly as given and well when reversed, from the fits `[2, T]`."""
    is_comparable = ~np.isnan(fit) & ~np.isnan(reversed_fit)
    gains = np.where(is_comparable, (reversed_fit + FIT_SMOOTHING) / (fit + FIT_SMOOTHING), 1)
    improves = (gains.prod(axis=0) > MIN_JOINT_REVERSAL_GAIN) & (gains.min(axis=0) > MIN_END_REVERSAL_GAIN)
    is_poor_as_given = (fit < 2 * POOR_FIT).any(axis=0)
    is_poor_reversed = (is_comparable & (reversed_fit < POOR_FIT / 2)).any(axis=0)
    fits_better: ndarray = improves & is_poor_as_given & ~is_poor_reversed
    return fits_better


def _suggest_replacements(scorer: QueryScorer, edges: ndarray) -> dict[int, ndarray]:
    """Return, by row of `edges` `[T, 3]`, the fact with another tail that the model confidently predicts, if any."""
    answers = scorer.find_top_answers(edges[:, :2], 1)
    is_confident = answers.log_softmax > np.log(MIN_SUGGESTION_SOFTMAX)
    is_different = answers.triples[:, 2] != edges[answers.query_indices, 2]
    answers = answers.select_rows(is_confident & is_different)
    return dict(zip(answers.query_indices.tolist(), scorer.graph.canonicalize_triples(answers.triples), strict=True))


def _describe_rare_type(graph: Graph, entity: int, relation: int, type_fit: float) -> str:
    types = ", ".join(map(shorten_iri, graph.nodes[graph.entities[entity]].types))
    return (
        f"{graph.get_entity_name(entity)} has the type {types}. Of the other entities that are "
        f"{graph.format_position(relation)}, {type_fit:.0%} have that type."
    )


def _describe_extra_answer(estimator: MissingCountEstimator, edge: ndarray) -> str:
    graph = estimator.graph
    entity, relation, answer = edge
    known_answers = graph.get_query_answers(entity, relation)[:MAX_CITED_ANSWERS]
    other_facts = np.array([(entity, relation, other) for other in known_answers if other != answer])
    return (
        f"The graph also has {graph.format_triples(other_facts)}. "
        f"Of the {estimator.compatibility.head_counts[relation]:,.0f} entities that are "
        f"{graph.format_position(relation)}, more than one answer is known for "
        f"{estimator.multi_answer_head_counts[relation]:,}."
    )
