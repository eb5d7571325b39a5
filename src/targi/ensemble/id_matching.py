"""Tests of whether a graph's ids denote the entities that a model was fitted on. Another export may reuse the ids."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray

from targi.evaluation.dense import DenseScorer
from targi.graph.graph import Graph
from targi.models.persistent_arrays import FactHashSet

MIN_SHARED_FRACTION = 0.8  # of the facts; graphs with unrelated ids share at most about the density of a relation
MAX_SAMPLE_SIZE = 2000  # facts in the permutation test
MIN_WIN_RATE = 0.6  # of facts against their corruptions; chance is 0.5
MIN_Z_SCORE = 3.0


def has_mostly_shared_facts(graph: Graph, fitted_facts: FactHashSet) -> bool:
    """Return whether the overlap coefficient of the facts of `graph` and `fitted_facts` is high."""
    shared_count = fitted_facts.contains_triples(graph, graph.facts).sum()
    return bool(shared_count >= MIN_SHARED_FRACTION * min(len(graph.facts), len(fitted_facts.array)))


@torch.no_grad()
def is_predictive(scorer: DenseScorer, facts: ndarray, is_memorised: Callable[[Graph, ndarray], ndarray]) -> bool:
    """Return whether the model scores `facts` `[T, 3]` of the scorer's graph significantly above their corruptions.

    A corruption takes the tail of another fact of the same relation, so types and popularity give no advantage.
    Corruptions that are true, in this graph or according to `is_memorised`, are excluded.
    """
    sample = np.random.default_rng(0).permutation(facts)[:MAX_SAMPLE_SIZE]
    sample = sample[np.argsort(sample[:, 1], kind="stable")]
    corruptions = np.column_stack([sample[:, :2], np.roll(sample[:, 2], 1)])
    is_true = scorer.graph.contains_triples(corruptions) | is_memorised(scorer.graph, corruptions)
    is_valid_pair = (sample[:, 1] == np.roll(sample[:, 1], 1)) & ~is_true
    pair_count = int(is_valid_pair.sum())
    if not pair_count:
        return False
    heads, relations = scorer.to_tensor(sample[is_valid_pair, :2].T)
    tails = scorer.to_tensor(np.column_stack([sample[is_valid_pair, 2], corruptions[is_valid_pair, 2]]))
    scores = scorer.model.score(scorer.encoded, heads, relations, tails)
    win_rate = int((scores[:, 0] > scores[:, 1]).sum()) / pair_count
    standard_error = 0.5 / pair_count**0.5
    return bool(win_rate >= max(MIN_WIN_RATE, 0.5 + MIN_Z_SCORE * standard_error))
