"""The shipped weights' scores on the built-in synthetic graph, as release 0.1.0 gave them."""

from pathlib import Path

import numpy as np

from targi import load_model
from targi.evaluation.dense import DenseScorer
from targi.evaluation.sparse import SparseScorer

GOLDEN = np.loadtxt(Path(__file__).with_name("scores.csv"), delimiter=",", skiprows=1)
TRIPLES = GOLDEN[:, :3].astype(int)
SCORES = GOLDEN[:, 3]


def test_torch_reference_gives_the_golden_scores(world):
    scores = DenseScorer(load_model(), world).score_queries(TRIPLES[:, :2])
    np.testing.assert_allclose(scores[np.arange(len(TRIPLES)), TRIPLES[:, 2]], SCORES, atol=2e-4)


def test_numba_kernel_gives_the_golden_scores(world):
    scores, _ = SparseScorer(load_model(), world).score_triples(TRIPLES)
    np.testing.assert_allclose(scores, SCORES, atol=2e-4)
