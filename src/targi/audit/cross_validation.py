"""Out-of-fold scores of known facts: each fact is scored on the graph without its fold.

Folds are assigned by a hash of a fact's two entities. So a fact's score does not depend on which other facts are
scored, and all the facts between two entities are held out together.
"""

import numpy as np
from numpy import ndarray

from targi.calibration.query_scorer import ProgressCallback, ignore_progress, score_triples
from targi.data.splits.folds import assign_folds
from targi.data.splits.hashed import LabelHasher
from targi.data.splits.holdout import HoldoutSplit
from targi.evaluation.sparse import create_scorer
from targi.graph.graph import Graph
from targi.models.protocols import GraphModel

MEAN_SCORE_COLUMN = 0
AGGREGATIONS = np.mean, np.min, np.max  # over a fact's two directions


def cross_validate_scores(
    model: GraphModel, graph: Graph, hasher: LabelHasher, facts: ndarray, progress: ProgressCallback = ignore_progress
) -> ndarray:
    """Score `facts` `[T, 3]` of `graph` in both directions, each with its fold held out.

    Returns:
        `[T, 6]` the mean, minimum and maximum of the two scores, and then of the two log-softmax values. A row is NaN
        if its fold is the entire graph.
    """
    features = np.full((len(facts), 2 * len(AGGREGATIONS)), np.nan)
    graph_folds = assign_folds(hasher, graph.facts)
    fact_folds = assign_folds(hasher, facts)
    finished_count = 0

    def report_progress(done: int, _total: int) -> None:
        progress(finished_count + done // 2, len(facts))

    for fold in np.unique(fact_folds):
        split_graph = HoldoutSplit.from_mask(graph, graph_folds == fold).graph
        if not len(split_graph.facts):
            continue
        finished_count = int((fact_folds < fold).sum())
        in_fold = fact_folds == fold
        model_scorer = create_scorer(model, split_graph, model.prepare_for_cross_validation(split_graph))
        predictions = score_triples(model_scorer, graph.both_ways(facts[in_fold]), progress=report_progress)
        columns = [
            aggregate(values.reshape(2, -1), axis=0)
            for values in (predictions.scores, predictions.log_softmax)
            for aggregate in AGGREGATIONS
        ]
        features[in_fold] = np.column_stack(columns)
    return features
