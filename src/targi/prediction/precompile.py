"""Compilation of the default model's kernels on two cores, the first time that they are needed.

Numba compiles under a global lock. So this process compiles the scoring kernel, which is over half of the work, while
a second process compiles the others into Numba's cache.
"""

import subprocess
import sys
from collections.abc import Callable
from subprocess import DEVNULL

import numpy as np

from targi.evaluation.sparse import compile_ranking_kernels
from targi.evidence.batch_scoring import score_queries
from targi.evidence.rule_counts import count_path_rule
from targi.evidence.rule_mining import COUNT_COLUMNS, PathRules
from targi.graph.graph import Graph
from targi.graph.statistics.compatibility import RelationCompatibility
from targi.kernels.jit import needs_compilation, report_compilation
from targi.models.evidence_inference import PretrainedModel
from targi.threads import get_thread_count

WORKER_TIMEOUT = 300  # seconds; a kernel that the worker did not finish is compiled on first use instead


def precompile_kernels(progress: Callable[[int, int], None]) -> None:
    """Compile the kernels unless they are cached. `progress` receives the numbers of compiled and of all functions."""
    if get_thread_count() < 2 or not needs_compilation(score_queries):
        return
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL) as worker:
        try:
            with report_compilation("targi.evidence", progress):
                _compile_scoring_kernel()
            worker.wait(WORKER_TIMEOUT)
        except subprocess.TimeoutExpired:
            pass
        finally:
            worker.kill()


def _build_example_graph() -> Graph:
    return Graph.from_triples(np.array([[0, 0, 1], [1, 0, 2], [0, 0, 2]]), ["a", "b", "c"], ["r"])


def _compile_scoring_kernel() -> None:
    graph = _build_example_graph()
    model = PretrainedModel()
    offsets = np.zeros(graph.num_directed_relations + 1, np.int64)
    no_rules = PathRules(
        offsets, np.empty(0, np.int64), np.empty((0, COUNT_COLUMNS), np.float32), np.empty(0, np.int32)
    )
    encoded = model.encode(model.prepare_from_arrays(graph, no_rules._asdict()))
    model.score_sparse(encoded, graph.facts[:1, :2], (np.zeros(2, np.int64), np.empty(0, np.int64)), 1)


def _compile_other_kernels() -> None:
    graph = _build_example_graph()
    engine = PretrainedModel().prepare(graph)
    RelationCompatibility(graph).compute_scores(graph.facts[:, 0], graph.facts[:, 1])
    compile_ranking_kernels()
    count_path_rule(graph, [0], 0, graph.adjacency.entity)
    with engine.match_rules(0, 0):
        pass


if __name__ == "__main__":
    _compile_other_kernels()
