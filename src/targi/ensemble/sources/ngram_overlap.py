"""Lexical retrieval and features from TF-IDF n-grams, which preserve the rare words that a dense vector loses."""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy import sparse

from targi.kernels.jit import jit_inline, jit_kernel
from targi.kernels.topk import TopKBuffer, insert_top_k

# The square root of the cosine similarity between a field of the head (named first) and a field of the candidate.
OVERLAP_COLUMNS = ("name_name_overlap", "text_name_overlap", "name_text_overlap", "text_text_overlap")
PROPOSALS_PER_SEARCH = 8
MAX_DOCUMENT_FREQUENCY = 64  # an n-gram of more entities is not in the inverted index, which bounds a query's work


class NgramCsrMatrix(NamedTuple):
    """A CSR matrix in a form that Numba kernels accept."""

    offsets: ndarray
    columns: ndarray
    weights: ndarray

    @classmethod
    def from_scipy(cls, matrix: sparse.csr_array) -> Self:
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data)


class NgramOverlapIndex:
    """Inverted indices over the entities' n-grams.

    Args:
        names: `[N, V]` the TF-IDF weights of each entity's name, over `V` n-grams.
        full_texts: `[N, V]` the same for its full text.
    """

    def __init__(self, names: sparse.csr_array, full_texts: sparse.csr_array) -> None:
        self.names = NgramCsrMatrix.from_scipy(names)
        self.full_texts = NgramCsrMatrix.from_scipy(full_texts)
        self.ngram_count = full_texts.shape[1]
        self.name_postings = _build_postings(names)
        self.full_text_postings = _build_postings(full_texts)

    def propose_entities(self, heads: ndarray) -> ndarray:
        """Find the entities whose name occurs in each head's text, and those whose text contains the head's name.

        Returns:
            `[Q, 2 * PROPOSALS_PER_SEARCH]`, padded with `PADDING`.
        """
        accumulators = np.zeros(len(self.names.offsets), np.float32)
        matches = []
        for head_ngrams, postings in ((self.full_texts, self.name_postings), (self.names, self.full_text_postings)):
            top_k = TopKBuffer.create_empty(len(heads), PROPOSALS_PER_SEARCH)
            _find_top_matches(head_ngrams, postings, heads.copy(), accumulators, top_k)
            matches.append(top_k.item)
        return np.hstack(matches)

    def compute_features(self, heads: ndarray, candidates: ndarray) -> ndarray:
        """Return `OVERLAP_COLUMNS` `[Q, C, 4]` for `heads` `[Q]` and their `candidates` `[Q, C]`."""
        features = np.zeros((*candidates.shape, len(OVERLAP_COLUMNS)), np.float32)
        head_weights = np.zeros((self.ngram_count, 2), np.float32)
        _fill_overlaps((self.names, self.full_texts), heads.copy(), candidates, head_weights, features)
        return features


def _build_postings(matrix: sparse.csr_array) -> NgramCsrMatrix:
    """Transpose `matrix` `[N, V]`, leaving the rows of frequent n-grams empty."""
    is_rare = np.bincount(matrix.indices, minlength=matrix.shape[1]) <= MAX_DOCUMENT_FREQUENCY
    postings = sparse.csr_array(matrix.T * is_rare[:, None], dtype=np.float32)
    postings.eliminate_zeros()
    return NgramCsrMatrix.from_scipy(postings)


@jit_kernel
def _find_top_matches(
    ngrams: NgramCsrMatrix, postings: NgramCsrMatrix, heads: ndarray, accumulators: ndarray, top_k: TopKBuffer
) -> None:
    """Fill `top_k` by term-at-a-time scoring. The buffer `accumulators` `[N]` is zero on entry and on return."""
    for row, head in enumerate(heads):
        for entry in _get_row_entries(ngrams, head):
            for posting in _get_row_entries(postings, ngrams.columns[entry]):
                accumulators[postings.columns[posting]] += ngrams.weights[entry] * postings.weights[posting]
        for entry in _get_row_entries(ngrams, head):
            for posting in _get_row_entries(postings, ngrams.columns[entry]):
                entity = postings.columns[posting]
                if accumulators[entity] and entity != head:
                    insert_top_k(top_k, row, entity, accumulators[entity])
                accumulators[entity] = 0


@jit_kernel
def _fill_overlaps(
    fields: tuple[NgramCsrMatrix, NgramCsrMatrix],
    heads: ndarray,
    candidates: ndarray,
    head_weights: ndarray,
    features: ndarray,
) -> None:
    """Write `OVERLAP_COLUMNS` to `features`.

    `fields` are the names and the full texts. The buffer `head_weights` `[V, 2]` holds one head's rows of them densely,
    and is zero on entry and on return.
    """
    for row, head in enumerate(heads):
        for field, matrix in enumerate(fields):
            for entry in _get_row_entries(matrix, head):
                head_weights[matrix.columns[entry], field] = matrix.weights[entry]
        for field, matrix in enumerate(fields):
            for index, candidate in enumerate(candidates[row]):
                name_cosine = np.float32(0)
                text_cosine = np.float32(0)
                for entry in _get_row_entries(matrix, max(candidate, 0)):
                    name_cosine += matrix.weights[entry] * head_weights[matrix.columns[entry], 0]
                    text_cosine += matrix.weights[entry] * head_weights[matrix.columns[entry], 1]
                features[row, index, 2 * field] = np.sqrt(name_cosine)
                features[row, index, 2 * field + 1] = np.sqrt(text_cosine)
        for field, matrix in enumerate(fields):
            for entry in _get_row_entries(matrix, head):
                head_weights[matrix.columns[entry], field] = 0


@jit_inline
def _get_row_entries(matrix: NgramCsrMatrix, row: int) -> range:
    return range(matrix.offsets[row], matrix.offsets[row + 1])
