"""The ensemble model, which adds a reranker's corrections to the evidence model's scores on a shortlist."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import safetensors.torch
import torch
from numpy import ndarray
from torch import Tensor, nn

from targi.arrays import expand_ranges
from targi.ensemble.explanations import build_explanation, find_top_sources
from targi.ensemble.id_matching import has_mostly_shared_facts
from targi.ensemble.reranker import RerankerConfig
from targi.ensemble.reranker_cpu import PackedStackingWeights, compute_corrections
from targi.ensemble.shortlist import RequiredEntities, Shortlist, build_shortlist, create_empty_request
from targi.ensemble.sources.base import CandidateSource, PreparedSource, SourceConfig
from targi.ensemble.sources.counts import CountSource
from targi.ensemble.sources.entity_types import TypeSource
from targi.ensemble.sources.model_scores import AbstainingModelSource, ModelSource
from targi.ensemble.sources.text import TextSource
from targi.ensemble.stacking import ISOLATED_HEAD_STACK, KNOWN_HEAD_STACK, SourceStack, get_reranker_relation_rows
from targi.errors import IncompatibleModelError, TargiError, join_truncated
from targi.evidence.query_engine import EvidenceEngine
from targi.graph.explanation import Explanation
from targi.graph.graph import Graph
from targi.kernels.topk import PADDING
from targi.models.base import Model
from targi.models.evidence import EvidenceModel
from targi.models.evidence_inference import EvidenceEncoding
from targi.models.persistent_arrays import FactHashSet, PersistentNodeTable
from targi.models.protocols import FittedToGraph, ModelLabels, SparseScores
from targi.serialization.models import ConstructorOptions, resolve_model_class

EXPLANATION_BATCH_SIZE = 96  # triples; bounds the memory of the ablated feature arrays

_SOURCE_CLASSES_BY_KIND: dict[str, type[CandidateSource]] = {
    CountSource.kind: CountSource,
    TypeSource.kind: TypeSource,
    TextSource.kind: TextSource,
}


class PreparedEnsemble(NamedTuple):
    """What the ensemble derives from one graph."""

    engine: EvidenceEngine
    sources: dict[str, PreparedSource]
    relation_rows: ndarray  # [2R] each directed relation's row in the rerankers' relation embeddings


class EncodedEnsemble(NamedTuple):
    """A `PreparedEnsemble`, with the weights laid out for the CPU kernels."""

    prepared: PreparedEnsemble
    evidence: EvidenceEncoding
    reranker_weights: dict[SourceStack, PackedStackingWeights]


def build_source(config: SourceConfig) -> CandidateSource:
    """Instantiate a source, without its weights, from the result of `CandidateSource.get_config`."""
    options = config["options"]
    if "class" in config:
        return ModelSource(resolve_model_class(config["class"])(**options), options)
    return _SOURCE_CLASSES_BY_KIND[config["kind"]](**options)


class Ensemble(Model[PreparedEnsemble, EncodedEnsemble]):
    """The evidence model stacked with further sources. Only `targi fit` trains it.

    Args:
        evidence: The options of the `EvidenceModel`.
        sources: The config of each source, by name.
        stacks: The names of the sources in `KNOWN_HEAD_STACK` and in `ISOLATED_HEAD_STACK`. A stack with no sources
            leaves the evidence model's scores unchanged.
        reranker: The size of each stack's reranker.
    """

    scores_isolated_entities = True

    def __init__(
        self,
        *,
        evidence: ConstructorOptions,
        sources: dict[str, SourceConfig],
        stacks: dict[str, list[str]],
        reranker: RerankerConfig,
    ) -> None:
        super().__init__()
        self.options: ConstructorOptions = {
            "evidence": evidence,
            "sources": sources,
            "stacks": stacks,
            "reranker": reranker,
        }
        self.evidence = EvidenceModel(**evidence)
        self.fitted_facts = FactHashSet()
        self.node_table = PersistentNodeTable()
        self.sources = _create_module_dict({name: build_source(config) for name, config in sources.items()})
        self.set_labels(ModelLabels([], []))

    def input_columns(self) -> list[str]:
        stack_columns = [column for stack in self.stacks.values() for column in stack.columns]
        return [*self.evidence.input_columns(), *stack_columns]

    def set_labels(self, labels: ModelLabels) -> None:
        """Size the weights for `labels`. This reinitializes the rerankers."""
        self.labels = labels
        stacks = {}
        for stack_name, source_names in self.options["stacks"].items():
            sources = {name: self.sources[name] for name in source_names}
            stacks[stack_name] = SourceStack(sources, len(labels.relations), self.options["reranker"])
        self.stacks = _create_module_dict(stacks)
        for model in self._get_fitted_models():
            model.set_labels(labels)
        self.requires_grad_(False)

    def fit_labels(self, graphs: Sequence[Graph]) -> None:
        raise TargiError("a model from `targi fit` cannot be trained further; run `targi fit` on the new facts")

    def check_labels(self, graph: Graph) -> None:
        """Raise `IncompatibleModelError` unless `graph` has a relation that the ensemble was fitted on."""
        if set(self.labels.relations).isdisjoint(graph.relations):
            relations = join_truncated(self.labels.relations, 3)
            raise IncompatibleModelError(
                f"the model was fitted to another graph: none of its relations ({relations}) occurs in this one. "
                "Run `targi fit` on these facts, or use the default model"
            )

    def attach_saved_nodes(self, graph: Graph) -> Graph:
        if graph.nodes or self.node_table.is_empty or not self._recognizes_entities(graph):
            return graph
        return replace(graph, nodes=self.node_table.get_nodes())

    def describe_graph_mismatch(self, graph: Graph) -> list[str]:
        unused_parts = ["embeddings"] if self._get_embedding_sources() else []
        if not graph.nodes and not self.node_table.is_empty:
            unused_parts.append("names and types")
        if not unused_parts or self._recognizes_entities(graph):
            return []
        return [
            "These facts differ so much from those that the model was fitted on that the same ids may mean other "
            f"entities, so it does not use its {', '.join(unused_parts)}. Run `targi fit` on these facts."
        ]

    def is_memorised(self, graph: Graph, triples: ndarray) -> ndarray:
        """Return a boolean mask `[T]` of the `triples` that a source with entity embeddings was trained on."""
        mask = np.zeros(len(triples), bool)
        for model in self._get_fitted_models():
            mask |= model.is_memorised(graph, triples)
        return mask

    def is_used_for_fitting(self, graph: Graph, triples: ndarray) -> ndarray:
        """Return a boolean mask `[T]` of the `triples` used for training or model selection."""
        return self.fitted_facts.contains_triples(graph, triples)

    def estimate_query_cost(self, graph: Graph) -> float:
        source_costs = [source.estimate_query_cost(graph) for source in self.sources.values()]
        return max([self.evidence.estimate_query_cost(graph), *source_costs])

    def prepare(self, graph: Graph) -> PreparedEnsemble:
        self.check_labels(graph)
        return self._prepare_from_engine(self.evidence.prepare(graph))

    def prepare_approximately(self, graph: Graph) -> PreparedEnsemble:
        self.check_labels(graph)
        return self._prepare_from_engine(self.evidence.prepare_approximately(graph))

    def prepare_from_arrays(self, graph: Graph, arrays: dict[str, ndarray]) -> PreparedEnsemble:
        return self._prepare_from_engine(self.evidence.prepare_from_arrays(graph, arrays))

    def get_mined_arrays(self, prepared: PreparedEnsemble) -> dict[str, ndarray]:
        return self.evidence.get_mined_arrays(prepared.engine)

    def compute_fingerprint(self, rename_key: Callable[[str], str] = str) -> dict[str, str]:
        """Return the evidence model's fingerprint, extended by a hash of the rerankers' weights."""
        fingerprint = self.evidence.compute_fingerprint(rename_key)
        weights = {rename_key(key): weight for key, weight in self.get_submodule("stacks").state_dict().items()}
        weights_hash = hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
        return fingerprint | {"model": fingerprint["model"] + weights_hash}

    def encode(self, prepared: PreparedEnsemble) -> EncodedEnsemble:
        weights = {stack: PackedStackingWeights.from_reranker(stack.reranker) for stack in self.stacks.values()}
        return EncodedEnsemble(prepared, self.evidence.eval().encode(prepared.engine), weights)

    def score_sparse(
        self, encoded: EncodedEnsemble, queries: ndarray, required: RequiredEntities, top: int | None
    ) -> SparseScores:
        required_offsets, required_entities = required
        part_rows = []
        parts = []
        for stack, rows in self._group_queries_by_stack(encoded, queries):
            offsets, entry_indices = _select_csr_rows(required_offsets, rows)
            stack_required = offsets, required_entities[entry_indices]
            shortlist = self._build_shortlist(encoded, stack, queries[rows], stack_required, top)
            is_candidate = shortlist.entry_indices != PADDING
            weights = encoded.reranker_weights[stack]
            relation_rows = encoded.prepared.relation_rows[queries[rows, 1]]
            corrections = compute_corrections(weights, relation_rows, shortlist.features, is_candidate)
            shortlist.sparse_scores.score[shortlist.entry_indices[is_candidate]] += corrections[is_candidate]
            part_rows.append(rows)
            parts.append(shortlist.sparse_scores)
        return parts[0] if len(parts) == 1 else _merge_sparse_scores(parts, np.concatenate(part_rows))

    def get_default_scores(self, encoded: EncodedEnsemble, relation: int) -> ndarray:
        return self.evidence.get_default_scores(encoded.evidence, relation)

    def score_all(self, encoded: EncodedEnsemble, heads: Tensor, relations: Tensor) -> Tensor:
        queries = torch.stack([heads, relations], 1).cpu().numpy()
        entity_count = encoded.prepared.engine.graph.num_entities
        offsets = np.arange(len(queries) + 1) * entity_count
        entities = np.tile(np.arange(entity_count), len(queries))
        scores = self.score_sparse(encoded, queries, (offsets, entities), 0).score
        return torch.as_tensor(scores, device=self.device).view(-1, entity_count)

    def explain(self, encoded: EncodedEnsemble, triples: ndarray) -> list[Explanation]:
        top_sources = np.empty(len(triples), object)
        for stack, rows in self._group_queries_by_stack(encoded, triples):
            for start in range(0, len(rows), EXPLANATION_BATCH_SIZE):
                batch_rows = rows[start : start + EXPLANATION_BATCH_SIZE]
                top_sources[batch_rows] = self._find_top_sources(encoded, stack, triples[batch_rows])
        rule_explanations = self.evidence.explain(encoded.evidence, triples)
        return [
            build_explanation(encoded.prepared.sources, triple, top_source, rule_explanation)
            for triple, top_source, rule_explanation in zip(
                triples.tolist(), top_sources, rule_explanations, strict=True
            )
        ]

    def _prepare_from_engine(self, engine: EvidenceEngine) -> PreparedEnsemble:
        graph = self.attach_saved_nodes(engine.graph)
        abstaining_sources = self._get_embedding_sources()
        if abstaining_sources and self._recognizes_entities(graph):
            abstaining_sources = {}
        sources = {
            name: AbstainingModelSource() if name in abstaining_sources else source.prepare(graph)
            for name, source in self.sources.items()
        }
        return PreparedEnsemble(engine, sources, get_reranker_relation_rows(graph, self.labels.relations))

    def _recognizes_entities(self, graph: Graph) -> bool:
        """Return whether the ids of `graph` denote the entities that they did in the fit."""
        if has_mostly_shared_facts(graph, self.fitted_facts):
            return True
        return any(source.recognizes_entities(graph) for source in self._get_embedding_sources().values())

    def _get_embedding_sources(self) -> dict[str, ModelSource]:
        return {
            name: source
            for name, source in self.sources.items()
            if isinstance(source, ModelSource) and source.has_entity_embeddings
        }

    def _group_queries_by_stack(
        self, encoded: EncodedEnsemble, queries: ndarray
    ) -> Iterator[tuple[SourceStack, ndarray]]:
        """Yield each stack that scores any of the `queries`, and the rows of those queries."""
        is_isolated = encoded.prepared.engine.graph.degrees[queries[:, 0]] == 0
        for stack_name, mask in ((KNOWN_HEAD_STACK, ~is_isolated), (ISOLATED_HEAD_STACK, is_isolated)):
            if mask.any():
                yield self.stacks[stack_name], np.flatnonzero(mask)

    def _build_shortlist(
        self,
        encoded: EncodedEnsemble,
        stack: SourceStack,
        queries: ndarray,
        required: RequiredEntities,
        top: int | None,
    ) -> Shortlist:
        score_evidence = partial(self.evidence.score_sparse, encoded.evidence)
        sources = [encoded.prepared.sources[name] for name in stack.source_names]
        return build_shortlist(encoded.prepared.engine.graph, score_evidence, sources, queries, required, top)

    def _find_top_sources(self, encoded: EncodedEnsemble, stack: SourceStack, triples: ndarray) -> list[str]:
        queries, query_indices = np.unique(triples[:, :2], axis=0, return_inverse=True)
        shortlist = self._build_shortlist(encoded, stack, queries, create_empty_request(len(queries)), 0)
        relation_rows = encoded.prepared.relation_rows[queries[:, 1]]
        rerank = partial(compute_corrections, encoded.reranker_weights[stack], relation_rows)
        return find_top_sources(shortlist, rerank, stack.column_sources, query_indices, triples[:, 2])

    def _get_fitted_models(self) -> list[FittedToGraph]:
        return [model for source in self.sources.values() for model in source.get_fitted_models()]


def _create_module_dict[ModuleT: nn.Module](modules: Mapping[str, ModuleT]) -> MutableMapping[str, ModuleT]:
    """Return an `nn.ModuleDict`, typed as a mapping because torch's class is not generic."""
    return cast(MutableMapping[str, ModuleT], nn.ModuleDict(modules))


def _select_csr_rows(offsets: ndarray, rows: ndarray) -> tuple[ndarray, ndarray]:
    """Return the CSR offsets of the selected `rows`, and the indices of their entries in the original arrays."""
    _, entry_indices = expand_ranges(offsets[rows], offsets[rows + 1])
    return np.append(0, np.cumsum(np.diff(offsets)[rows])), entry_indices


def _merge_sparse_scores(parts: list[SparseScores], query_rows: ndarray) -> SparseScores:
    """Merge `parts` in query order. `query_rows` is the original row of each query in their concatenation."""
    entry_counts = [np.diff(part.offsets) for part in parts]
    concatenated_offsets = np.cumsum(np.concatenate([[0], *entry_counts]))
    order = np.argsort(query_rows)
    offsets, entry_indices = _select_csr_rows(concatenated_offsets, order)
    return SparseScores(
        offsets=offsets,
        entity=np.concatenate([part.entity for part in parts])[entry_indices],
        score=np.concatenate([part.score for part in parts])[entry_indices],
        default_score=np.concatenate([part.default_score for part in parts])[entry_indices],
        unlisted_logsumexp=np.concatenate([part.unlisted_logsumexp for part in parts])[order],
    )
