"""The reference implementations, against worked values."""

import numpy as np
import pytest
import torch
from operator_cases import (
    assert_matches_reference,
    flatten_signature,
    make_attention_case,
    make_propagation_case,
)
from support import CPU

from targi.kernels import attention, propagation
from targi.kernels.attention import AttentionGraph, compute_attention, compute_attention_reference
from targi.kernels.distances import compute_distances_reference
from targi.kernels.propagation import PropagationGraph, PropagationWeights, propagate_states, propagate_states_reference


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention, "REFERENCE_BLOCK_FLOATS", 4096 * 64)
    monkeypatch.setattr(propagation, "REFERENCE_BLOCK_FLOATS", 4096 * 64)


def count_saved_bytes(operator, inputs, *constants):
    saved = {}

    def record_tensor(tensor):
        saved[tensor.data_ptr()] = tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        operator(*(tensor.requires_grad_() for tensor in inputs), *constants)
    return sum(saved.values())


def test_attention_matches_worked_values():
    # Node 0 has one edge, from node 1. Logits: the edge 2 + 1 + bias 1, the self-loop leaky_relu(-6 + 1) = -1.
    edges = AttentionGraph.from_edges(np.array([0]), np.array([1]), np.array([0]), 2, CPU)
    nodes = torch.tensor([[0.0, -6, 10], [0, 2, 20]])
    output = compute_attention_reference(nodes, torch.tensor([[1.0, 3]]), torch.ones(1, 1), torch.ones(1, 1), edges)
    weight = 1 / (1 + np.exp(-5))
    assert output.flatten().tolist() == pytest.approx([weight * 23 + (1 - weight) * 13, 20])


def test_label_average_ignores_padding():
    edges = AttentionGraph.from_edges(np.array([2, 0, 2]), np.array([0, 1, 1]), np.array([1, 0, 2]), 3, CPU)
    assert edges.average_labels(torch.tensor([[1.0], [2], [6]])).flatten().tolist() == [1, 0, 4]


def test_propagation_matches_worked_values():
    # Node 0 starts at (1, 2), and sends to node 1 through a label (3, -1). Normalising two numbers keeps their order.
    graph = PropagationGraph.from_edges(np.array([[1, 0, 0]]), 3, 1, CPU)
    identity = torch.eye(2)[None]
    layers = PropagationWeights(identity, identity, torch.zeros(1, 2), torch.full((1, 2), 2.0), torch.full((1, 2), 0.5))
    output = propagate_states_reference(
        torch.tensor([0]), torch.tensor([[1.0, 2]]), torch.tensor([[[[3.0, -1]]]]), layers, graph
    )
    assert output.flatten().tolist() == pytest.approx([1, 4.5, 2.5, 0, 0.5, 0.5], abs=1e-4)


def test_distance_matches_worked_value():
    # |3 + 4i| + |5 + 12i|
    distance = compute_distances_reference(torch.tensor([[3.0, 5, 4, 12]]), torch.zeros(1, 1, 4))
    assert distance.item() == pytest.approx(18)


def test_blocked_attention_saves_no_vector_per_edge(small_blocks):
    inputs, edges = make_attention_case(CPU, 3000, 60_000, 64, 8)
    assert_matches_reference(compute_attention, compute_attention_reference, inputs, edges)
    assert count_saved_bytes(compute_attention_reference, inputs, edges) < 1.1 * inputs[0].nbytes


def test_blocked_propagation_saves_no_vector_per_edge(small_blocks):
    case = make_propagation_case(CPU, 300, 60_000, 2, 2)
    assert_matches_reference(flatten_signature(propagate_states), flatten_signature(propagate_states_reference), *case)
    inputs, _, graph = case
    layer_message_bytes = len(graph.edges.neighbour) * inputs[0].nbytes
    assert count_saved_bytes(flatten_signature(propagate_states_reference), *case) < layer_message_bytes / 4
