"""Inference with the evidence model. It scores with Numba kernels, so that prediction does not import torch."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy
from numpy import ndarray

from targi.errors import validate_choice, validate_integer
from targi.evidence.explanations import RuleExplainer
from targi.evidence.features import CANDIDATE_COLUMNS, FEATURE_GROUPS, QUERY_COLUMNS, make_column_mask
from targi.evidence.mined_graph import mine_graph
from targi.evidence.query_engine import EvidenceEngine
from targi.evidence.reranker_cpu import PackedRerankerWeights
from targi.evidence.rule_mining import PathRules
from targi.files import read_json
from targi.graph.explanation import Explanation
from targi.graph.graph import Graph
from targi.models.directory import (
    CONFIG_FILENAME,
    PRETRAINED_DIRECTORY,
    WEIGHTS_FILENAME,
    check_columns,
    verify_checksums,
)
from targi.models.protocols import GraphModel, SparseScores
from targi.threads import get_thread_count

# The rules of a graph this large are counted from a sample in any case, so hold-out calibration uses a smaller sample.
LARGE_GRAPH_FACT_COUNT = 300_000
HOLDOUT_WORK_FRACTION = 0.1  # of `work`
# With this many facts for each pair of entities, and this many relations, nearly every path type links every pair. Long
# paths then cost most of an audit's time, and a tenth of the budget detects injected errors as well.
SATURATED_DENSITY = 0.2
SATURATED_RELATION_COUNT = 10
SATURATED_BUDGET_FRACTION = 0.1


@dataclass(frozen=True)
class EvidenceEncoding:
    """A mined graph, together with the reranker weights that score its queries."""

    engine: EvidenceEngine
    weights: PackedRerankerWeights | None  # None in training mode, which uses the torch reranker

    @cached_property
    def explainer(self) -> RuleExplainer:
        return RuleExplainer(self.engine)


class EvidenceInference(GraphModel[EvidenceEngine, EvidenceEncoding]):
    """The base class of evidence models. A subclass calls `set_options` and provides the reranker's weights.

    It implements `SupportsSparseScoring`, `SupportsExplanation` and `SupportsRuleMining`, which document its methods.
    """

    def set_options(self, *, shortlist: int, fan_out: int, budget: int, work: int, without: list[str]) -> None:
        """Validate and store the options, which `EvidenceModel` describes."""
        self.without = sorted({validate_choice("each of model.without", name, FEATURE_GROUPS) for name in without})
        self.shortlist = validate_integer("model.shortlist", shortlist)
        self.fan_out = validate_integer("model.fan_out", fan_out)
        self.budget = validate_integer("model.budget", budget)
        self.work = validate_integer("model.work", work)

    @abstractmethod
    def get_weight_arrays(self) -> dict[str, ndarray]:
        """Return the reranker's state dict, as arrays."""

    def get_kernel_weights(self) -> PackedRerankerWeights:
        """Return the reranker's weights in the layout of the CPU kernel."""
        return PackedRerankerWeights.from_state_dict(self.get_weight_arrays(), make_column_mask(self.without))

    def input_columns(self) -> list[str]:
        return [*CANDIDATE_COLUMNS, *QUERY_COLUMNS]

    def prepare(self, graph: Graph) -> EvidenceEngine:
        return self._build_engine(graph, self.work)

    def prepare_approximately(self, graph: Graph) -> EvidenceEngine:
        is_large = len(graph.facts) > LARGE_GRAPH_FACT_COUNT
        return self._build_engine(graph, round(HOLDOUT_WORK_FRACTION * self.work) if is_large else self.work)

    def prepare_for_cross_validation(self, graph: Graph) -> EvidenceEngine:
        density = len(graph.facts) / graph.num_entities**2
        if density < SATURATED_DENSITY or graph.num_relations < SATURATED_RELATION_COUNT:
            return self.prepare_approximately(graph)
        return self._build_engine(graph, self.work, budget=math.ceil(SATURATED_BUDGET_FRACTION * self.budget))

    def prepare_from_arrays(self, graph: Graph, arrays: dict[str, ndarray]) -> EvidenceEngine:
        return self._build_engine(graph, self.work, PathRules(**arrays))

    def get_mined_arrays(self, prepared: EvidenceEngine) -> dict[str, ndarray]:
        return prepared.mined.rules._asdict()

    def compute_fingerprint(self, rename_key: Callable[[str], str] = str) -> dict[str, str]:
        # Mined files store this result, so neither its keys nor the layout of `options` can change.
        options = repr(((self.fan_out, self.budget, self.work), self.shortlist)).encode()
        weights = {rename_key(key): weight for key, weight in self.get_weight_arrays().items()}
        model_hash = hashlib.sha256(safetensors.numpy.save(weights) + options).hexdigest()
        return {"model": model_hash, "choice of features": ",".join(self.without)}

    def encode(self, prepared: EvidenceEngine) -> EvidenceEncoding:
        prepared.presort_priors(get_thread_count())
        return EvidenceEncoding(prepared, self.get_kernel_weights())

    def score_sparse(
        self, encoded: EvidenceEncoding, queries: ndarray, required: tuple[ndarray, ndarray], top: int | None
    ) -> SparseScores:
        assert encoded.weights is not None, "`encoded` must come from a model in evaluation mode"
        # Corrections can be negative, so the `top` best may all be outside the shortlist. One more allows for the head.
        extra_count = None if top is None else min(top + 1, encoded.engine.graph.num_entities)
        candidates = encoded.engine.score_candidates(encoded.weights, queries, required, extra_count)
        with np.errstate(divide="ignore"):
            unlisted_logsumexp = np.log(candidates.unlisted_mass)
        return SparseScores(
            offsets=candidates.offsets,
            entity=candidates.entity,
            score=np.log(candidates.first_stage_score) + candidates.correction,
            default_score=np.log(candidates.prior),
            unlisted_logsumexp=unlisted_logsumexp,
        )

    def get_default_scores(self, encoded: EvidenceEncoding, relation: int) -> ndarray:
        return encoded.engine.get_sorted_log_priors(relation)

    def explain(self, encoded: EvidenceEncoding, triples: ndarray) -> list[Explanation]:
        return encoded.explainer.explain_triples(triples)

    def _build_engine(
        self, graph: Graph, work: int, rules: PathRules | None = None, budget: int | None = None
    ) -> EvidenceEngine:
        mined = mine_graph(graph, self.fan_out, budget or self.budget, work, get_thread_count(), rules)
        return EvidenceEngine(graph, mined, self.shortlist)


class PretrainedModel(EvidenceInference):
    """The default model for prediction: the evidence model with the packaged weights, loaded without torch."""

    def __init__(self) -> None:
        config = read_json(PRETRAINED_DIRECTORY / CONFIG_FILENAME)
        verify_checksums(PRETRAINED_DIRECTORY, config)
        check_columns(self.input_columns(), config["columns"], PRETRAINED_DIRECTORY)
        # The weights' shapes already determine `width` and `blocks`.
        options = {name: value for name, value in config["options"].items() if name not in ("width", "blocks")}
        self.set_options(**options)
        self._weights = safetensors.numpy.load_file(PRETRAINED_DIRECTORY / WEIGHTS_FILENAME)
        self._kernel_weights = super().get_kernel_weights()

    def get_weight_arrays(self) -> dict[str, ndarray]:
        return self._weights

    def get_kernel_weights(self) -> PackedRerankerWeights:
        return self._kernel_weights
