"""The listwise reranker, in torch: a small network that corrects the log first-stage scores of a shortlist.

This is the implementation that is trained. `reranker_cpu` computes the same function for inference. The attribute
names of the layers are the keys of stored weights.
"""

import torch
from torch import Tensor, nn

from targi.evidence.features import CANDIDATE_COLUMNS, QUERY_COLUMNS, make_column_mask
from targi.evidence.reranker_cpu import ATTENTION_HEADS, LOG_SCALE


class ContextBlock(nn.Module):
    """A residual block that conditions each candidate on an attention-pooled summary of its whole shortlist."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.candidate_projection = nn.Linear(width, width)
        self.context_projection = nn.Linear(ATTENTION_HEADS * width, width)
        self.out = nn.Linear(width, width)
        self.attention = nn.Linear(width, ATTENTION_HEADS)

    def forward(self, hidden: Tensor, is_padding: Tensor) -> Tensor:
        """Update the states `hidden` `[Q, C, width]`. Pooling ignores the rows in the mask `is_padding` `[Q, C]`."""
        attention_weights = self.attention(hidden).masked_fill(is_padding[..., None], -1e9).softmax(1)
        context = self.context_projection((attention_weights.mT @ hidden).flatten(1))
        update: Tensor = self.out(torch.relu_(self.candidate_projection(hidden) + context[:, None]))
        return hidden + update


class EvidenceReranker(nn.Module):
    """Maps the features of each query and its shortlist to a score correction for each candidate.

    Args:
        width: The size of the hidden states.
        block_count: The number of `ContextBlock`s.
        excluded_groups: The feature groups whose columns are zeroed, for ablations.
    """

    column_mask: Tensor

    def __init__(self, width: int, block_count: int, excluded_groups: list[str]) -> None:
        super().__init__()
        self.candidate = nn.Linear(len(CANDIDATE_COLUMNS), width)
        self.strongest = nn.Linear(len(CANDIDATE_COLUMNS), width, bias=False)  # reads the max-pooled features
        self.query = nn.Sequential(nn.Linear(len(QUERY_COLUMNS), width), nn.ReLU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(ContextBlock(width) for _ in range(block_count))
        self.out = nn.Linear(width, 1)
        self.register_buffer("column_mask", torch.from_numpy(make_column_mask(excluded_groups)), persistent=False)

    def forward(self, candidate_features: Tensor, query_features: Tensor, is_padding: Tensor) -> Tensor:
        """Compute the corrections, without modifying any input.

        Args:
            candidate_features: `[Q, C, len(CANDIDATE_COLUMNS)]`.
            query_features: `[Q, len(QUERY_COLUMNS)]`.
            is_padding: `[Q, C]` the mask of the shortlist's empty rows.

        Returns:
            `[Q, C]` corrections, which are 0 for padding.
        """
        query_state = self.query(query_features.log1p() * LOG_SCALE - 1)
        log_features = (candidate_features + 1).log_().mul_(LOG_SCALE * self.column_mask)
        candidate_states = self.candidate(log_features)
        context = query_state + self.strongest(log_features.amax(1))
        hidden = torch.relu_(candidate_states + context[:, None])
        for block in self.blocks:
            hidden = block(hidden, is_padding)
        corrections: Tensor = self.out(hidden).squeeze(2)
        return corrections.masked_fill(is_padding, 0)
