"""The source that uses entity names, types and descriptions. It learns no weights per entity, so it is inductive."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from targi.cache import load_or_compute_arrays
from targi.ensemble.sources.base import CandidateProposal, CandidateSource, PreparedSource, SourceConfig
from targi.ensemble.sources.language_model import TextEmbeddings, TextEncoder, embed_texts, load_language_model
from targi.ensemble.sources.nearest_neighbors import InnerProductIndex
from targi.ensemble.sources.ngram_overlap import OVERLAP_COLUMNS, NgramOverlapIndex
from targi.ensemble.sources.similar_entities import explain_by_similarity
from targi.ensemble.sources.text_features import EntityTexts, NgramMatrices, center_and_normalize
from targi.ensemble.sources.text_similarity import SIMILARITY_COLUMNS, TextVectorSpace, propose_similar_candidates
from targi.graph.explanation import Explanation
from targi.graph.graph import Graph
from targi.graph.hashing import hash_texts
from targi.graph.nodes import NodeTable
from targi.kernels.topk import PADDING
from targi.models.persistent_arrays import PersistentArray
from targi.threads import map_in_threads

NEIGHBOR_COUNT = 32  # nearest neighbors that are precomputed for each entity
SEARCH_BATCH_SIZE = 4096  # entities per parallel task
MIN_CITED_OVERLAP = 0.1  # an n-gram overlap of this size comes from a common word that a reader would notice


class TextIndex(NamedTuple):
    """Everything that is derived from the texts of `entities`. None of it depends on the facts."""

    entities: ndarray
    nodes: NodeTable
    # In label order:
    ngram_keys: ndarray  # [N, 2] the hashes of the full texts and of the names
    ngrams: NgramMatrices
    # In the order of `entities`:
    vectors: ndarray  # [N, D] centered, and of unit length
    neighbors: ndarray  # [N, NEIGHBOR_COUNT + 1] each entity's nearest neighbors, itself included
    ngram_overlap: NgramOverlapIndex


class TextSource(CandidateSource):
    """Proposes and describes candidates by the similarity of text vectors and by n-gram overlap.

    The vectors and their nearest neighbors are slow to compute, so they are saved with the weights, in label order, and
    are recomputed only when a text changes.

    Args:
        language_model: The name or absolute path of a sentence-transformers model. If `None`, the vectors come from
            latent semantic analysis of the n-grams.
        prompt: The prefix of each text for the language model. If `None`, the model's default applies.
    """

    kind = "text"
    columns = (*SIMILARITY_COLUMNS, *OVERLAP_COLUMNS)
    dummy_buffer: torch.Tensor  # empty; tracks the module's device, on which the language model runs

    def __init__(self, language_model: str | None, prompt: str | None = None) -> None:
        super().__init__()
        self.language_model = language_model
        self.prompt = prompt
        self.register_buffer("dummy_buffer", torch.empty(0), persistent=False)
        self.text_hashes = PersistentArray()
        self.vectors = PersistentArray()
        self.neighbors = PersistentArray()
        self._index: TextIndex | None = None

    def prepare(self, graph: Graph) -> PreparedTextSource:
        return PreparedTextSource(graph, self.build_index(graph))

    def get_config(self) -> SourceConfig:
        return {"kind": self.kind, "options": {"language_model": self.language_model, "prompt": self.prompt}}

    def build_index(self, graph: Graph, encoder: TextEncoder | None = None, deadline: float = np.inf) -> TextIndex:
        """Index the texts of `graph`. Graphs that differ only in their facts, as holdout splits do, reuse one index.

        Args:
            graph: The graph whose entities and node table give the texts.
            encoder: The loaded `language_model`. If `None`, it is loaded from local files when a text requires it.
            deadline: A value of `time.monotonic`.

        Raises:
            EmbeddingTimeoutError: If the language model would not finish before `deadline`.
        """
        if self._index is not None and self._index.entities is graph.entities and self._index.nodes is graph.nodes:
            return self._index
        label_order = np.argsort(graph.entities)
        texts = EntityTexts.from_graph(graph, graph.entities[label_order])
        text_hashes = hash_texts(texts.full_texts)[:, 0].copy()
        ngram_keys = np.column_stack([text_hashes, hash_texts(texts.names)[:, 0]])
        ngrams = self._load_or_compute_ngrams(texts, ngram_keys)

        if not np.array_equal(text_hashes, self.text_hashes.array):
            if self.language_model is None:
                vectors = _load_or_compute_array(
                    "lsa", text_hashes, lambda: ngrams.compute_lsa_vectors().astype(np.float16)
                )
            else:
                vectors = self._embed_texts(self.language_model, texts.full_texts, encoder, deadline)
            self.neighbors.array = _load_or_compute_array(
                "nearest", vectors, lambda: _find_nearest_neighbors(center_and_normalize(vectors))
            )
            self.vectors.array = vectors
            self.text_hashes.array = text_hashes

        entity_rows = np.argsort(label_order)
        self._index = TextIndex(
            entities=graph.entities,
            nodes=graph.nodes,
            ngram_keys=ngram_keys,
            ngrams=ngrams,
            vectors=center_and_normalize(self.vectors.array)[entity_rows],
            neighbors=np.append(label_order, PADDING)[self.neighbors.array[entity_rows]],
            ngram_overlap=NgramOverlapIndex(ngrams.names[entity_rows], ngrams.full_texts[entity_rows]),
        )
        return self._index

    def _load_or_compute_ngrams(self, texts: EntityTexts, ngram_keys: ndarray) -> NgramMatrices:
        if self._index is not None and np.array_equal(ngram_keys, self._index.ngram_keys):
            return self._index.ngrams
        arrays = load_or_compute_arrays("ngrams", ngram_keys, lambda: NgramMatrices.from_texts(texts).to_arrays())
        return NgramMatrices.from_arrays(arrays)

    def _embed_texts(self, model_name: str, texts: list[str], encoder: TextEncoder | None, deadline: float) -> ndarray:
        def load_encoder() -> TextEncoder:
            if encoder is not None:
                return encoder
            return load_language_model(model_name, str(self.dummy_buffer.device), may_download=False)

        stored = TextEmbeddings(self.text_hashes.array, self.vectors.array)
        return embed_texts(model_name, texts, stored, load_encoder, deadline, self.prompt)


class PreparedTextSource(PreparedSource):
    """A `TextIndex` combined with the facts of one graph."""

    def __init__(self, graph: Graph, index: TextIndex) -> None:
        self.graph = graph
        self.space = TextVectorSpace.from_graph(graph, index.vectors, index.neighbors)
        self.ngram_overlap = index.ngram_overlap

    def propose_candidates(self, queries: ndarray) -> CandidateProposal:
        heads = queries[:, 0]
        similarity_proposal = propose_similar_candidates(self.space, queries)
        entities = np.hstack([similarity_proposal.entities, self.ngram_overlap.propose_entities(heads)])

        def compute_features(candidates: ndarray) -> ndarray:
            similarity_features = similarity_proposal.compute_features(candidates)
            return np.dstack([similarity_features, self.ngram_overlap.compute_features(heads, candidates)])

        return CandidateProposal(entities, compute_features)

    def explain_triple(self, head: int, relation: int, tail: int) -> Explanation:
        """Cite entities with similar texts, after stating whether the texts of `head` and `tail` overlap."""
        graph = self.graph
        get_vectors = self.space.vectors.__getitem__
        examples = explain_by_similarity(graph, get_vectors, "has text similar to that of", head, relation, tail)
        overlaps = self.ngram_overlap.compute_features(np.array([head]), np.array([[tail]]))
        if overlaps.max() < MIN_CITED_OVERLAP:
            return examples
        claim = f"The texts of {graph.get_entity_name(head)} and {graph.get_entity_name(tail)} have words in common"
        return Explanation.from_claim(claim, "", []).concatenate_with(examples)


def _load_or_compute_array(name: str, inputs: ndarray, compute_array: Callable[[], ndarray]) -> ndarray:
    return load_or_compute_arrays(name, inputs, lambda: {name: compute_array()})[name]


def _find_nearest_neighbors(vectors: ndarray) -> ndarray:
    search = partial(InnerProductIndex(vectors).search_top_k, k=NEIGHBOR_COUNT + 1)  # each vector also finds itself
    batches = np.split(vectors, range(SEARCH_BATCH_SIZE, len(vectors), SEARCH_BATCH_SIZE))
    return np.concatenate(list(map_in_threads(search, batches, torch.get_num_threads()))).astype(np.int32)
