"""The trainable evidence model: rule-based retrieval in the given graph, followed by a learned reranker."""

import torch
from numpy import ndarray
from torch import Tensor

from targi.errors import validate_integer
from targi.evidence.batch_scoring import RerankerInputs
from targi.evidence.query_engine import EvidenceEngine
from targi.evidence.reranker import EvidenceReranker
from targi.models.base import Model
from targi.models.evidence_inference import EvidenceEncoding, EvidenceInference

CANDIDATES_PER_BATCH = 1 << 13  # keeps the torch reranker's activations in the processor's cache


class EvidenceModel(EvidenceInference, EvidenceReranker, Model[EvidenceEngine, EvidenceEncoding]):
    """A label-free model that reranks the candidates that mined rules, random walks and type scores retrieve.

    Scores are logits. Their softmax is the probability of being the missing answer, given that an answer is missing.

    Args:
        width: The size of the reranker's hidden states.
        blocks: The number of reranker blocks in which candidates attend to their shortlist.
        shortlist: The number of candidates that are reranked for each query.
        fan_out: After its first step, a path does not follow a relation with more answers than this.
        budget: The number of edges that may be visited for each first step and path length.
        work: The number of path ends that mining may visit. Beyond it, rules are counted from a sample.
        without: The feature groups that the reranker ignores: `paths`, `constants`, `types` or `walks`.
    """

    def __init__(
        self, *, width: int, blocks: int, shortlist: int, fan_out: int, budget: int, work: int, without: list[str]
    ) -> None:
        self.set_options(shortlist=shortlist, fan_out=fan_out, budget=budget, work=work, without=without)
        width = validate_integer("model.width", width)
        blocks = validate_integer("model.blocks", blocks, 0)
        super().__init__(width, blocks, self.without)

    def get_weight_arrays(self) -> dict[str, ndarray]:
        return {name: weight.cpu().numpy() for name, weight in self.state_dict().items()}

    def encode(self, prepared: EvidenceEngine) -> EvidenceEncoding:
        return EvidenceEncoding(prepared, None) if self.training else super().encode(prepared)

    def score_all(self, encoded: EvidenceEncoding, heads: Tensor, relations: Tensor) -> Tensor:
        queries = torch.stack([heads, relations], 1).cpu().numpy()
        return self.rerank_shortlists(encoded.engine.compute_reranker_inputs(queries, torch.get_num_threads()))

    def rerank_shortlists(self, inputs: RerankerInputs) -> Tensor:
        """Return logits `[Q, N]`: the log first-stage scores, plus the reranker's corrections for each shortlist."""
        first_stage_scores, shortlist, candidate_features, query_features = (
            torch.as_tensor(array, device=self.device) for array in inputs
        )
        batch_size = max(1, CANDIDATES_PER_BATCH // shortlist.shape[1])
        is_padding = shortlist < 0
        batches = zip(
            candidate_features.split(batch_size),
            query_features.split(batch_size),
            is_padding.split(batch_size),
            strict=True,
        )
        corrections = torch.cat([self(*batch) for batch in batches])
        # The correction of padding is 0, so it can be added to entity 0.
        return first_stage_scores.log().scatter_add_(1, shortlist.clamp(min=0), corrections)
