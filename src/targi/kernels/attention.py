"""GATv2 attention over labelled edges: the one operator behind every relation layer and entity layer.

For node `i` and each edge `j -> i` with label `l`, head by head:

    logit = vector . leaky_relu(query[i] + key[j] + label_key[l]) + bias[l]
    out[i] = sum of softmax(logit) * (value[j] + label_value[l])

Each node also attends to itself, with the mean label key and value of its edges and no bias.
Channel `c` belongs to head `c % heads`.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from targi.kernels.attention_cpu import EdgeArrays, NumbaAttention
from targi.kernels.constants import LEAKY_RELU_SLOPE
from targi.kernels.dispatch import Backend, promote_half, select_backend
from targi.kernels.segments import Segments
from targi.kernels.verification import run_verified

REFERENCE_BLOCK_FLOATS = 1 << 24  # in each per-edge tensor that the reference holds at once


class AttentionGraph(NamedTuple):
    """The graph that `compute_attention` runs on."""

    segments: Segments  # rows are targets, `left` sources and `right` labels
    offsets: np.ndarray  # `segments.offsets` on the host, so that the reference need not synchronise
    arrays: EdgeArrays | None  # the Numba kernels' view, on the CPU only

    @classmethod
    def from_edges(
        cls, target: np.ndarray, source: np.ndarray, label: np.ndarray, node_count: int, device: torch.device
    ) -> Self:
        """Index the edges `source -> target`, each `[E]`, on `device`."""
        columns = torch.as_tensor(np.stack([target, source, label]), dtype=torch.int32).to(device)
        segments = Segments.from_edges(columns[0], columns[1], columns[2], node_count)
        offsets = segments.offsets.cpu().numpy()
        return cls(segments, offsets, EdgeArrays.from_segments(segments) if device.type == "cpu" else None)

    def average_labels(self, labels: Tensor) -> Tensor:
        """Return `[N, D]`: the mean of `labels` `[L, D]` over each node's edges, or zero if it has none."""
        return functional.embedding_bag(self.segments.right, labels, self.segments.offsets, mode="mean")[:-1]


def compute_attention(nodes: Tensor, labels: Tensor, vector: Tensor, bias: Tensor, edges: AttentionGraph) -> Tensor:
    """Apply GATv2 attention (Brody et al., 2022) with the fastest implementation for the inputs' device.

    Args:
        nodes: `[N, 3D]` each node's query, key and value.
        labels: `[L, 2D]` each edge label's key and value.
        vector: `[1, D]` the attention vector.
        bias: `[L, heads]` added to the logits.
        edges: The graph.

    Returns:
        `[N, D]` the attention-weighted mean of each node's incoming values.
    """
    inputs = promote_half(nodes, labels, vector, bias)
    reference = partial(compute_attention_reference, edges=edges)
    match select_backend(nodes.device, inputs[0].dtype):
        case Backend.NUMBA:
            output: Tensor = NumbaAttention.apply(*inputs, edges.arrays)
            return output
        case Backend.TRITON:
            from targi.kernels.attention_triton import TritonAttention

            variant = "attention", vector.shape[1], bias.shape[1]
            return run_verified(variant, lambda *x: TritonAttention.apply(*x, edges.segments), reference, inputs)
        case Backend.REFERENCE:
            return reference(*inputs)


def compute_attention_reference(
    nodes: Tensor, labels: Tensor, vector: Tensor, bias: Tensor, edges: AttentionGraph
) -> Tensor:
    """The reference implementation of `compute_attention`, in plain torch.

    It needs a dozen vectors for each edge, so it processes targets in blocks, with gradient checkpointing.
    """
    offsets = edges.offsets
    cumulative_edges = offsets + np.arange(len(offsets))  # self-loops included
    block_edges = max(1, REFERENCE_BLOCK_FLOATS // vector.shape[1])
    cuts = np.searchsorted(cumulative_edges, np.arange(0, cumulative_edges[-1], block_edges))
    bounds = np.unique(np.append(cuts, len(nodes))).tolist()
    edge_list = torch.stack(edges.segments.list_edges(int(offsets[-1])))
    blocks = [
        partial(_attend_block, slice(start, stop), edge_list[:, offsets[start] : offsets[stop]])
        for start, stop in pairwise(bounds)
    ]
    if len(blocks) == 1:
        return blocks[0](nodes, labels, vector, bias)
    return torch.cat(
        [
            checkpoint(block, nodes, labels, vector, bias, use_reentrant=False, preserve_rng_state=False)
            for block in blocks
        ]
    )


def _attend_block(targets: slice, edges: Tensor, nodes: Tensor, labels: Tensor, vector: Tensor, bias: Tensor) -> Tensor:
    """Return the rows `targets` of the result, from the `edges` `[3, E]` that end in them."""
    target, source, label = edges
    heads = bias.shape[1]
    width = vector.shape[1]
    query = nodes[targets, :width]
    loops = torch.arange(len(query), device=nodes.device)
    target = target - targets.start
    mean_label = functional.embedding_bag(label, labels, torch.searchsorted(target, loops), mode="mean")
    target = torch.cat([target, loops])
    gathered = nodes[:, width:].index_select(0, torch.cat([source, loops + targets.start]))
    key, value = (gathered + torch.cat([labels.index_select(0, label), mean_label])).chunk(2, dim=1)
    activation = functional.leaky_relu(query.index_select(0, target) + key, LEAKY_RELU_SLOPE)
    logit = (activation * vector).unflatten(1, (-1, heads)).sum(1)
    logit = logit + functional.pad(bias.index_select(0, label), (0, 0, 0, len(loops)))
    maximum = logit.detach()[len(label) :].scatter_reduce(0, target[:, None].expand_as(logit), logit.detach(), "amax")
    weight = (logit - maximum[target]).exp()
    weight = weight / torch.zeros_like(maximum).index_add(0, target, weight).index_select(0, target)
    return torch.zeros_like(query).index_add(0, target, value * weight.repeat(1, width // heads))
