"""Entity texts, their TF-IDF character n-grams, and vectors from latent semantic analysis (Deerwester et al., 1990)."""

import re
import time
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy import sparse

from targi.cache import Arrays
from targi.ensemble.sources.nearest_neighbors import normalize_rows
from targi.graph.graph import Graph
from targi.graph.labels import shorten_iri

WORD_BOUNDARY = re.compile(r"[_:/.\-]+|(?<=[a-z])(?=[A-Z])")  # punctuation, or a camelCase transition
MAX_TEXT_LENGTH = 400  # characters; the most informative part of a text comes first
NGRAM_LENGTH = 4
LSA_DIMENSION = 128
MAX_LSA_SAMPLE_SIZE = 20_000  # texts that the SVD is computed on
TIMING_SAMPLE_SIZE = 2000  # texts
INDEXING_COST_FACTOR = 4  # the time for the n-grams, vectors and neighbors together, relative to the n-grams alone

_CSR_ATTRIBUTES = ("data", "indices", "indptr")


class EntityTexts(NamedTuple):
    """The two text fields of each entity."""

    names: list[str]
    full_texts: list[str]  # "name: type, type, description"

    @classmethod
    def from_graph(cls, graph: Graph, labels: ndarray) -> Self:
        """Read the texts of the entities with these `labels`. An entity without a name uses the words of its label."""
        names = []
        full_texts = []
        for label in labels:
            node_name, types, description = graph.nodes[label]
            name = (node_name or _split_words(label))[:MAX_TEXT_LENGTH]
            details = ", ".join(filter(None, [*map(_split_words, sorted(types)), description]))
            full_text = f"{name}: {details}" if details else name
            names.append(name)
            full_texts.append(full_text[:MAX_TEXT_LENGTH])
        return cls(names, full_texts)


class NgramMatrices(NamedTuple):
    """The TF-IDF weights `[N, V]` of each text field, over `V` character n-grams. Rows have unit length."""

    names: sparse.csr_array
    full_texts: sparse.csr_array

    @classmethod
    def from_texts(cls, texts: EntityTexts) -> Self:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(
            analyzer="char_wb",
            ngram_range=(NGRAM_LENGTH, NGRAM_LENGTH),
            strip_accents="unicode",
            sublinear_tf=True,
            dtype=np.float32,
        )
        documents = [text.strip() or "?" for text in texts.full_texts]  # the vocabulary must not be empty
        full_texts = sparse.csr_array(vectorizer.fit_transform(documents))
        if texts.names == texts.full_texts:
            return cls(full_texts, full_texts)
        return cls(sparse.csr_array(vectorizer.transform(texts.names)), full_texts)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild the matrices from the result of `to_arrays`."""
        matrices = []
        for field in cls._fields:
            components = tuple(arrays[f"{field}.{attribute}"] for attribute in _CSR_ATTRIBUTES)
            matrices.append(sparse.csr_array(components, shape=tuple(arrays["shape"])))
        return cls(*matrices)

    def to_arrays(self) -> Arrays:
        """Flatten the matrices to named arrays for the cache."""
        arrays = {"shape": np.array(self.full_texts.shape)}
        for field, matrix in self._asdict().items():
            arrays |= {f"{field}.{attribute}": getattr(matrix, attribute) for attribute in _CSR_ATTRIBUTES}
        return arrays

    def compute_lsa_vectors(self) -> ndarray:
        """Project the full texts onto up to `LSA_DIMENSION` singular vectors of a sample of them."""
        from sklearn.utils.extmath import randomized_svd

        text_count = self.full_texts.shape[0]
        sample = self.full_texts[np.random.default_rng(0).permutation(text_count)[:MAX_LSA_SAMPLE_SIZE]]
        repeated_ngrams = np.flatnonzero(np.bincount(sample.indices, minlength=sample.shape[1]) > 1)
        if not len(repeated_ngrams):
            return np.zeros((text_count, 1), np.float32)
        _, _, components = randomized_svd(sample[:, repeated_ngrams], LSA_DIMENSION, n_iter=2, random_state=0)
        vectors: ndarray = self.full_texts[:, repeated_ngrams] @ components.T
        return vectors


def estimate_indexing_seconds(graph: Graph) -> float:
    """Extrapolate the duration of `TextSource.build_index`, without a language model, from a sample of the texts."""
    stride = 1 + graph.num_entities // TIMING_SAMPLE_SIZE
    sample = EntityTexts.from_graph(graph, graph.entities[::stride])
    NgramMatrices.from_texts(EntityTexts(sample.names[:1], sample.full_texts[:1]))  # imports scikit-learn, untimed
    start_time = time.monotonic()
    NgramMatrices.from_texts(sample)
    return INDEXING_COST_FACTOR * (time.monotonic() - start_time) * graph.num_entities / len(sample.names)


def center_and_normalize(vectors: ndarray) -> ndarray:
    """Return a float32 copy with the mean subtracted and rows of unit length.

    Centering removes the component that all texts have in common, which would make every pair similar.
    """
    vectors = vectors.astype(np.float32, order="C")
    vectors -= vectors.mean(0)
    return normalize_rows(vectors)


def _split_words(label: str) -> str:
    return WORD_BOUNDARY.sub(" ", shorten_iri(label)).strip()
