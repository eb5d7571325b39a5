"""Seeded inputs for the tuned operators, and their comparison with the reference implementations."""

import numpy as np
import torch

from targi.kernels.attention import AttentionGraph
from targi.kernels.propagation import PropagationGraph, PropagationWeights

LABEL_COUNT = 5


def compute_output_and_gradients(operator, inputs, *constants):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = operator(*inputs, *constants)
    d_output = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    return [output, *torch.autograd.grad(output, inputs, d_output)]


def assert_matches_reference(operator, reference, inputs, *constants):
    """Compare the output and every gradient with those of `reference` in float64."""
    expected = compute_output_and_gradients(reference, [tensor.double() for tensor in inputs], *constants)
    actual = compute_output_and_gradients(operator, inputs, *constants)
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        tolerance = 2e-4 * max(1, expected_tensor.abs().max().item())
        torch.testing.assert_close(actual_tensor.double(), expected_tensor, rtol=0, atol=tolerance)


def draw_edges(node_count, edge_count):
    """Return (node, label, neighbour) columns with Zipf degrees, so that there are hubs and isolated nodes."""
    rng = np.random.default_rng(edge_count)
    nodes = np.minimum(rng.zipf(1.5, edge_count), node_count) - 1
    return nodes, rng.integers(LABEL_COUNT, size=edge_count), rng.integers(node_count, size=edge_count)


def make_attention_case(device, node_count, edge_count, width, heads, logit_scale=1.0):
    target, label, source = draw_edges(node_count, edge_count)
    torch.manual_seed(0)
    inputs = [
        torch.randn(node_count, 3 * width),
        torch.randn(LABEL_COUNT, 2 * width),
        logit_scale * torch.randn(1, width),
        torch.randn(LABEL_COUNT, heads),
    ]
    graph = AttentionGraph.from_edges(target, source, label, node_count, device)
    return [tensor.to(device) for tensor in inputs], graph


def make_propagation_case(device, node_count, edge_count, query_count, layer_count, width=32):
    edges = np.unique(np.column_stack(draw_edges(node_count, edge_count)), axis=0)
    torch.manual_seed(0)
    shapes = [
        (query_count, width),
        (query_count, layer_count, LABEL_COUNT, width),
        *[(layer_count, width, width)] * 2,
        *[(layer_count, width)] * 3,
    ]
    inputs = [(torch.randn(shape) / 2).to(device) for shape in shapes]
    starts = torch.randint(node_count, (query_count,)).to(device)
    return inputs, starts, PropagationGraph.from_edges(edges, node_count, LABEL_COUNT, device)


def flatten_signature(operator):
    """Adapt `operator` to take its differentiable inputs first, as separate tensors."""

    def call_operator(vectors, labels, self_weight, incoming, bias, gain, shift, starts, graph):
        weights = PropagationWeights(self_weight, incoming, bias, gain, shift)
        return operator(starts, vectors, labels, weights, graph)

    return call_operator


def make_distance_case(device, query_count, candidate_count, dim, shared):
    torch.manual_seed(0)
    queries = torch.randn(query_count, 2 * dim)
    candidates = torch.randn(1 if shared else query_count, candidate_count, 2 * dim)
    candidates[0, 0] = queries[0]  # the gradient must be finite at distance 0
    return [queries.to(device), candidates.to(device)]
