"""The Triton kernels of `attention`: an online softmax over each chunk of a node's edges, with no per-edge storage.

Tiles are `[edges, groups, heads]`, where channel `c` is group `c // heads` of head `c % heads`. `d_x` is a gradient.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from targi.kernels import constants
from targi.kernels.autograd import AutogradContext
from targi.kernels.segments import Segments
from targi.kernels.segments_triton import load_chunk, load_indices, load_split_row

SLOPE = tl.constexpr(constants.LEAKY_RELU_SLOPE)
EDGE_BLOCK = tl.constexpr(8)  # edges, or partial results, that a program loads at once
CHANNELS_PER_WARP = 64


class TritonAttention(torch.autograd.Function):
    """`compute_attention` over `segments`, whose rows are targets, `left` sources and `right` labels."""

    @staticmethod
    def forward(
        ctx: AutogradContext[Segments], nodes: Tensor, labels: Tensor, vector: Tensor, bias: Tensor, segments: Segments
    ) -> Tensor:
        nodes, labels, vector, bias = (tensor.contiguous() for tensor in (nodes, labels, vector, bias))
        width = vector.shape[1]
        heads = bias.shape[1]
        out = nodes.new_empty(len(nodes), width)
        log_totals = nodes.new_empty(len(nodes), heads)
        mean_labels = nodes.new_empty(len(nodes), 2 * width)
        partials = nodes.new_empty(segments.slot_count, 4 * width)
        shared = segments.offsets, nodes, vector, partials, out, log_totals, mean_labels
        options = _get_launch_options(width, heads)
        with torch.cuda.device_of(nodes):
            _attend_chunks[(len(segments.chunks),)](
                segments.chunks, segments.left, segments.right, labels, bias, *shared, **options
            )
            _merge_partials[(len(segments.split_rows),)](segments.split_rows, *shared, **options)
        ctx.graph = segments
        ctx.save_for_backward(nodes, labels, vector, bias, out, log_totals, mean_labels)
        return out

    @staticmethod
    def backward(ctx: AutogradContext[Segments], d_out: Tensor) -> tuple[Tensor | None, ...]:
        nodes, labels, vector, bias, *results = ctx.saved_tensors
        segments = ctx.graph
        d_nodes = torch.zeros_like(nodes)
        d_labels = torch.zeros_like(labels) if ctx.needs_input_grad[1] else None
        d_bias = torch.zeros_like(bias) if ctx.needs_input_grad[3] else None
        d_vectors = nodes.new_zeros(len(segments.chunks), vector.shape[1])
        _differentiate_chunks[(len(segments.chunks),)](
            *(segments.chunks, segments.left, segments.right, segments.offsets),
            *(nodes, labels, vector, bias, *results),
            *(d_out.contiguous(), d_nodes, d_labels, d_vectors, d_bias),
            **_get_launch_options(vector.shape[1], bias.shape[1]),
        )
        return d_nodes, d_labels, d_vectors.sum(0, keepdim=True), d_bias, None


def _get_launch_options(width: int, heads: int) -> dict[str, int]:
    groups = triton.next_power_of_2(width // heads)
    head_block = triton.next_power_of_2(heads)
    warps = min(8, max(1, groups * head_block // CHANNELS_PER_WARP))
    return {"WIDTH": width, "HEADS": heads, "GROUP_BLOCK": groups, "HEAD_BLOCK": head_block, "num_warps": warps}


@triton.jit
def _index_channels(WIDTH: tl.constexpr, HEADS: tl.constexpr, GROUP_BLOCK: tl.constexpr, HEAD_BLOCK: tl.constexpr):
    """Return the channel indices `[1, G, H]` and their mask, and the head indices `[1, 1, H]` and theirs."""
    head = tl.arange(0, HEAD_BLOCK)[None, None, :]
    channel = tl.arange(0, GROUP_BLOCK)[None, :, None] * HEADS + head
    return channel, (channel < WIDTH) & (head < HEADS), head, head < HEADS


@triton.jit
def _load_pair(address, mask, WIDTH: tl.constexpr):
    """Return a key and the value that follows it."""
    return tl.load(address, mask, 0.0), tl.load(address + WIDTH, mask, 0.0)


@triton.jit
def _add_pair(address, d_key, d_value, mask, WIDTH: tl.constexpr):
    tl.atomic_add(address, d_key, mask, sem="relaxed")
    tl.atomic_add(address + WIDTH, d_value, mask, sem="relaxed")


@triton.jit
def _compute_logit(z, vector):
    return tl.sum(tl.where(z > 0, z, SLOPE * z) * vector, 1, keep_dims=True)


@triton.jit
def _sum_edges(tile):
    return tl.sum(tile, 0, keep_dims=True)


@triton.jit
def _update_softmax(log_total, mean, logit, value):
    """Add a tile of values to a softmax-weighted `mean`, whose logits so far have the log-sum-exp `log_total`."""
    maximum = tl.maximum(log_total, tl.max(logit, 0, keep_dims=True))
    previous = tl.exp(log_total - maximum)
    weight = tl.exp(logit - maximum)
    total = previous + _sum_edges(weight)
    return maximum + tl.log(total), (previous * mean + _sum_edges(weight * value)) / total


@triton.jit
def _finish_node(
    node, log_total, mean, key_sum, value_sum, offsets, nodes, vector, out, log_totals, mean_labels,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, GROUP_BLOCK: tl.constexpr, HEAD_BLOCK: tl.constexpr,
):  # fmt: skip
    """Add the self-loop, whose label is the mean of the edges' labels, and store the node's results."""
    channel, channel_mask, head, head_mask = _index_channels(WIDTH, HEADS, GROUP_BLOCK, HEAD_BLOCK)
    degree = tl.maximum(tl.load(offsets + node + 1) - tl.load(offsets + node), 1).to(tl.float32)
    mean_key = key_sum / degree
    mean_value = value_sum / degree
    query = tl.load(nodes + node * 3 * WIDTH + channel, channel_mask, 0.0)
    key, value = _load_pair(nodes + (node * 3 + 1) * WIDTH + channel, channel_mask, WIDTH)
    logit = _compute_logit(query + key + mean_key, tl.load(vector + channel, channel_mask, 0.0))
    log_total, mean = _update_softmax(log_total, mean, logit, value + mean_value)
    tl.store(out + node * WIDTH + channel, mean, channel_mask)
    tl.store(log_totals + node * HEADS + head, log_total, head_mask)
    tl.store(mean_labels + node * 2 * WIDTH + channel, mean_key, channel_mask)
    tl.store(mean_labels + (node * 2 + 1) * WIDTH + channel, mean_value, channel_mask)


@triton.jit
def _attend_chunks(
    chunks, sources, edge_labels, labels, bias, offsets, nodes, vector, partials, out, log_totals, mean_labels,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, GROUP_BLOCK: tl.constexpr, HEAD_BLOCK: tl.constexpr,
):  # fmt: skip
    """A row of `partials` holds the sums of label keys and of label values, the weighted mean, and its log total."""
    node, start, stop, slot = load_chunk(chunks)
    if node < 0:
        return
    channel, channel_mask, head, head_mask = _index_channels(WIDTH, HEADS, GROUP_BLOCK, HEAD_BLOCK)
    query = tl.load(nodes + node * 3 * WIDTH + channel, channel_mask, 0.0)
    weights = tl.load(vector + channel, channel_mask, 0.0)
    log_total = tl.full((1, 1, HEAD_BLOCK), float("-inf"), tl.float32)
    mean = tl.zeros_like(query)
    key_sum = tl.zeros_like(query)
    value_sum = tl.zeros_like(query)
    while start < stop:
        edge = start + tl.arange(0, EDGE_BLOCK)[:, None, None]
        mask = (edge < stop) & channel_mask
        source = load_indices(sources, edge, edge < stop)
        label = load_indices(edge_labels, edge, edge < stop)
        key, value = _load_pair(nodes + (source * 3 + 1) * WIDTH + channel, mask, WIDTH)
        label_key, label_value = _load_pair(labels + label * 2 * WIDTH + channel, mask, WIDTH)
        logit = _compute_logit(query + key + label_key, weights) + tl.load(bias + label * HEADS + head, head_mask, 0.0)
        logit = tl.where(edge < stop, logit, float("-inf"))
        log_total, mean = _update_softmax(log_total, mean, logit, value + label_value)
        key_sum += _sum_edges(label_key)
        value_sum += _sum_edges(label_value)
        start += EDGE_BLOCK
    if slot < 0:
        _finish_node(
            node, log_total, mean, key_sum, value_sum, offsets, nodes, vector, out, log_totals, mean_labels,
            WIDTH, HEADS, GROUP_BLOCK, HEAD_BLOCK,
        )  # fmt: skip
    else:
        partial = partials + slot * 4 * WIDTH
        tl.store(partial + channel, key_sum, channel_mask)
        tl.store(partial + WIDTH + channel, value_sum, channel_mask)
        tl.store(partial + 2 * WIDTH + channel, mean, channel_mask)
        tl.store(partial + 3 * WIDTH + head, log_total, head_mask)


@triton.jit
def _merge_partials(
    split_rows, offsets, nodes, vector, partials, out, log_totals, mean_labels,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, GROUP_BLOCK: tl.constexpr, HEAD_BLOCK: tl.constexpr,
):  # fmt: skip
    node, start, stop = load_split_row(split_rows)
    if node < 0:
        return
    channel, channel_mask, head, head_mask = _index_channels(WIDTH, HEADS, GROUP_BLOCK, HEAD_BLOCK)
    log_total = tl.full((1, 1, HEAD_BLOCK), float("-inf"), tl.float32)
    mean = tl.zeros((1, GROUP_BLOCK, HEAD_BLOCK), tl.float32)
    key_sum = tl.zeros_like(mean)
    value_sum = tl.zeros_like(mean)
    while start < stop:
        slot = start + tl.arange(0, EDGE_BLOCK)[:, None, None]
        mask = (slot < stop) & channel_mask
        partial = partials + slot * 4 * WIDTH
        keys, values = _load_pair(partial + channel, mask, WIDTH)
        logit = tl.where(
            slot < stop, tl.load(partial + 3 * WIDTH + head, (slot < stop) & head_mask, 0.0), float("-inf")
        )
        log_total, mean = _update_softmax(log_total, mean, logit, tl.load(partial + 2 * WIDTH + channel, mask, 0.0))
        key_sum += _sum_edges(keys)
        value_sum += _sum_edges(values)
        start += EDGE_BLOCK
    _finish_node(
        node, log_total, mean, key_sum, value_sum, offsets, nodes, vector, out, log_totals, mean_labels,
        WIDTH, HEADS, GROUP_BLOCK, HEAD_BLOCK,
    )  # fmt: skip


@triton.jit
def _differentiate_edges(z, value, offset, vector, d_mean, mean):
    """Return the gradients of `z`, `value`, the logit and `vector`. `offset` is the bias minus the node's log total."""
    weight = tl.exp(_compute_logit(z, vector) + offset)
    d_logit = weight * tl.sum(d_mean * (value - mean), 1, keep_dims=True)
    d_activation = tl.where(z > 0, d_logit, SLOPE * d_logit)
    return d_activation * vector, weight * d_mean, d_logit, d_activation * z


@triton.jit
def _differentiate_chunks(
    chunks, sources, edge_labels, offsets, nodes, labels, vector, bias, out, log_totals, mean_labels,
    d_out, d_nodes, d_labels, d_vectors, d_bias,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, GROUP_BLOCK: tl.constexpr, HEAD_BLOCK: tl.constexpr,
):  # fmt: skip
    """`d_vectors` has a row for each chunk. `d_labels` and `d_bias` are None if they are not required."""
    node, start, stop, _ = load_chunk(chunks)
    if node < 0:
        return
    channel, channel_mask, head, head_mask = _index_channels(WIDTH, HEADS, GROUP_BLOCK, HEAD_BLOCK)
    query = tl.load(nodes + node * 3 * WIDTH + channel, channel_mask, 0.0)
    weights = tl.load(vector + channel, channel_mask, 0.0)
    mean = tl.load(out + node * WIDTH + channel, channel_mask, 0.0)
    d_mean = tl.load(d_out + node * WIDTH + channel, channel_mask, 0.0)
    log_total = tl.load(log_totals + node * HEADS + head, head_mask, 0.0)

    # Every chunk needs the gradient of the self-loop's label. Only the first adds the self-loop's other gradients.
    loop_address = (node * 3 + 1) * WIDTH + channel
    loop_key, loop_value = _load_pair(nodes + loop_address, channel_mask, WIDTH)
    mean_key, mean_value = _load_pair(mean_labels + node * 2 * WIDTH + channel, channel_mask, WIDTH)
    d_loop_key, d_loop_value, _d_loop_logit, d_loop_vector = _differentiate_edges(
        query + loop_key + mean_key, loop_value + mean_value, -log_total, weights, d_mean, mean
    )
    first_edge = tl.load(offsets + node)
    degree = tl.maximum(tl.load(offsets + node + 1) - first_edge, 1).to(tl.float32)
    d_query = tl.zeros_like(query)
    d_vector = tl.zeros_like(query)
    if start == first_edge:
        _add_pair(d_nodes + loop_address, d_loop_key, d_loop_value, channel_mask, WIDTH)
        d_query = d_loop_key
        d_vector = d_loop_vector

    while start < stop:
        edge = start + tl.arange(0, EDGE_BLOCK)[:, None, None]
        mask = (edge < stop) & channel_mask
        label = load_indices(edge_labels, edge, edge < stop)
        source_address = (load_indices(sources, edge, edge < stop) * 3 + 1) * WIDTH + channel
        label_address = label * 2 * WIDTH + channel
        key, value = _load_pair(nodes + source_address, mask, WIDTH)
        label_key, label_value = _load_pair(labels + label_address, mask, WIDTH)
        offset = tl.where(edge < stop, tl.load(bias + label * HEADS + head, head_mask, 0.0) - log_total, float("-inf"))
        d_key, d_value, d_logit, d_edge_vector = _differentiate_edges(
            query + key + label_key, value + label_value, offset, weights, d_mean, mean
        )
        d_query += _sum_edges(d_key)
        d_vector += _sum_edges(d_edge_vector)
        _add_pair(d_nodes + source_address, d_key, d_value, mask, WIDTH)
        if d_labels is not None:
            _add_pair(
                d_labels + label_address, d_key + d_loop_key / degree, d_value + d_loop_value / degree, mask, WIDTH
            )
        if d_bias is not None:
            tl.atomic_add(d_bias + label * HEADS + head, d_logit, (edge < stop) & head_mask, sem="relaxed")
        start += EDGE_BLOCK
    tl.atomic_add(d_nodes + node * 3 * WIDTH + channel, d_query, channel_mask, sem="relaxed")
    tl.store(d_vectors + tl.program_id(0).to(tl.int64) * WIDTH + channel, d_vector, channel_mask)
