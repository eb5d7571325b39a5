"""The Numba kernels, against the reference implementations."""

import pytest
import torch
from operator_cases import (
    assert_matches_reference,
    compute_output_and_gradients,
    flatten_signature,
    make_attention_case,
    make_distance_case,
    make_propagation_case,
)
from support import CPU, use_thread_count

from targi.kernels.attention import compute_attention, compute_attention_reference
from targi.kernels.candidates import dot_candidates, dot_candidates_reference
from targi.kernels.distances import compute_distances, compute_distances_reference
from targi.kernels.key_set import KeySet
from targi.kernels.propagation import propagate_states, propagate_states_reference


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "case",
    [(40, 300, 128, 8), (40, 300, 64, 8, 30.0), (7, 20, 18, 3), (3, 0, 64, 8), (1, 4, 64, 8), (900, 20_000, 64, 8)],
)
def test_attention_matches_reference(case, threads):
    with use_thread_count(threads):
        assert_matches_reference(compute_attention, compute_attention_reference, *make_attention_case(CPU, *case))
        assert torch.get_num_threads() == threads


def test_attention_propagates_nan():
    inputs, edges = make_attention_case(CPU, 10, 30, 64, 8)
    inputs[2][0, 0] = torch.nan
    assert compute_attention(*inputs, edges).isnan().any()


def test_attention_promotes_bfloat16_inputs():
    inputs, edges = make_attention_case(CPU, 10, 30, 64, 8)
    inputs = [tensor.bfloat16() for tensor in inputs]
    assert compute_attention(*inputs, edges).equal(compute_attention(*(tensor.float() for tensor in inputs), edges))


def test_candidate_products_match_reference():
    torch.manual_seed(0)
    inputs = [torch.randn(20, 37), torch.randn(9, 37)]
    candidates = torch.randint(9, (20, 5))
    torch.testing.assert_close(
        compute_output_and_gradients(dot_candidates, inputs, candidates),
        compute_output_and_gradients(dot_candidates_reference, inputs, candidates),
    )
    with pytest.raises(IndexError):
        dot_candidates(*inputs, candidates + 1)


@pytest.mark.parametrize("span", [10, 1000])  # few answers for each query, and a hub's many
def test_membership_matches_isin(span):
    torch.manual_seed(0)
    keys = torch.randint(20 * span, (9 * span,)).unique()
    probes = torch.randint(25 * span, (8, 250)).T
    key_set = KeySet.from_sorted_keys(keys.numpy(), CPU)
    assert key_set.contains_keys(probes).equal(torch.isin(probes, keys))
    assert key_set.contains_keys_reference(probes).equal(torch.isin(probes, keys))
    bases = span * torch.arange(25)
    for offset_count in (2, 300):  # with 2, every base of a wide span counts as a hub
        offsets = torch.randint(span, (offset_count,))
        assert key_set.contains_sums(bases, offsets).equal(torch.isin(bases[:, None] + offsets, keys))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("case", [(70, 300, 5, 3), (33, 40, 2, 2), (1, 1, 1, 1), (3, 0, 4, 2), (200, 30_000, 2, 1)])
def test_propagation_matches_reference(case, threads):
    operators = flatten_signature(propagate_states), flatten_signature(propagate_states_reference)
    with use_thread_count(threads):
        assert_matches_reference(*operators, *make_propagation_case(CPU, *case))


@pytest.mark.parametrize(
    ("query_count", "shared", "threads"), [(50, True, 3), (50, False, 3), (1, True, 3), (7, False, 1)]
)
def test_distances_match_reference(query_count, shared, threads):
    inputs = make_distance_case(CPU, query_count, 6, 19, shared)
    with use_thread_count(threads):
        assert_matches_reference(compute_distances, compute_distances_reference, inputs)
