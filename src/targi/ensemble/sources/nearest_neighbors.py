"""Maximum inner product search: exact for few vectors, and approximate with a Faiss inverted file (IVF) for many."""

from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from targi.kernels.jit import jit_kernel
from targi.kernels.primitives import dot_rows
from targi.kernels.topk import TopKBuffer, insert_top_k

if TYPE_CHECKING:
    import faiss

MAX_EXACT_SEARCH_SIZE = 20_000  # vectors; scanning more would take longer than the rest of a query
QUERY_BLOCK_SIZE = 24  # queries that stay in the L1 cache during one scan of the vectors
IVF_PROBE_COUNT = 16  # cells that a search visits, out of sqrt(N)
# The cells need only be approximately balanced, so k-means is short and runs on a sample.
KMEANS_ITERATIONS = 6
KMEANS_POINTS_PER_CELL = 48


class InnerProductIndex:
    """A search index over `vectors` `[N, D]`, which must be float32."""

    def __init__(self, vectors: ndarray) -> None:
        self.vectors = vectors
        self._ivf_index = _build_ivf_index(vectors) if len(vectors) > MAX_EXACT_SEARCH_SIZE else None

    def search_top_k(self, queries: ndarray, k: int) -> ndarray:
        """Find the vectors with the highest inner product with each of the `queries` `[Q, D]`.

        Returns:
            `[Q, min(k, N)]` row indices of `vectors`, best first. An approximate search may pad them with -1.
        """
        k = min(k, len(self.vectors))
        if self._ivf_index is not None:
            _disable_faiss_threads()
            indices: ndarray = self._ivf_index.search(queries, k)[1]
            return indices
        top_k = TopKBuffer.create_empty(len(queries), k)
        _search_exactly(self.vectors, queries, top_k)
        return top_k.item


def normalize_rows(vectors: ndarray) -> ndarray:
    """Scale the rows of `vectors` to unit length in place, and return it. A row of zeros is unchanged."""
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    return vectors


@jit_kernel
def _search_exactly(vectors: ndarray, queries: ndarray, top_k: TopKBuffer) -> None:
    for start in range(0, len(queries), QUERY_BLOCK_SIZE):
        for entity in range(len(vectors)):
            for row in range(start, min(start + QUERY_BLOCK_SIZE, len(queries))):
                insert_top_k(top_k, row, entity, dot_rows(queries, row, vectors, entity))


def _build_ivf_index(vectors: ndarray) -> faiss.IndexIVF:
    import faiss

    cell_count = int(len(vectors) ** 0.5)
    dimension = vectors.shape[1]
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(dimension), dimension, cell_count, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter = KMEANS_ITERATIONS
    index.cp.max_points_per_centroid = KMEANS_POINTS_PER_CELL
    index.nprobe = IVF_PROBE_COUNT
    _disable_faiss_threads()
    index.train(vectors)
    index.add(vectors)
    return index


def _disable_faiss_threads() -> None:
    """Callers parallelize the searches. Faiss bundles an OpenMP runtime, whose threads would contend with torch's."""
    import faiss

    faiss.omp_set_num_threads(1)
