"""The Triton kernels against the reference implementations: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from operator_cases import (
    assert_matches_reference,
    flatten_signature,
    make_attention_case,
    make_distance_case,
    make_propagation_case,
)
from support import requires_gpu

from targi.kernels import attention, dispatch, distances, propagation, segments, verification
from targi.kernels.attention import compute_attention, compute_attention_reference
from targi.kernels.distances import compute_distances, compute_distances_reference
from targi.kernels.propagation import propagate_states, propagate_states_reference
from targi.kernels.segments import Segments

pytest.importorskip("triton")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def select_triton(monkeypatch):
    monkeypatch.setattr(dispatch, "supports_triton", lambda device: device.type == DEVICE.type)
    monkeypatch.setattr(dispatch, "rejected_devices", set())
    for module in (attention, distances, propagation):  # the tests compare, and must not fall back to the reference
        monkeypatch.setattr(module, "run_verified", lambda variant, operator, reference, inputs: operator(*inputs))


def mark_gpu_case(*case):
    return pytest.param(case, marks=requires_gpu)


def test_segments_split_only_long_rows():
    rows = torch.tensor([2] * 70 + [0] * 3)
    layout = Segments.from_edges(rows, torch.arange(73), torch.arange(73) % 2, 3)
    assert layout.chunks[:6].tolist() == [
        [0, 0, 3, -1],
        [1, 3, 3, -1],
        [2, 3, 35, 0],
        [2, 35, 67, 1],
        [2, 67, 73, 2],
        [-1, -1, -1, -1],
    ]
    assert layout.split_rows[:2].tolist() == [[2, 0, 3], [-1, -1, -1]]
    assert layout.list_edges()[1].tolist() == [70, 71, 72, *range(70)]


@pytest.mark.parametrize("seed", range(20))
def test_segments_cover_every_edge_within_their_capacity(seed, monkeypatch):
    monkeypatch.setattr(segments, "MAX_FULL_CHUNKS", 16)
    torch.manual_seed(seed)
    degrees = torch.randint(3, (30,)) * torch.randint(1, 40, ()) + torch.randint(2, (30,))
    rows = torch.repeat_interleave(degrees)
    layout = Segments.from_edges(rows, rows, rows, 30)
    row, start, stop, slot = layout.chunks[layout.chunks[:, 0] >= 0].T
    assert row.repeat_interleave(stop - start).tolist() == rows.tolist()
    assert row.unique().tolist() == list(range(30))
    assert slot.max() < layout.slot_count


@pytest.mark.parametrize(
    "case",
    [
        (9, 150, 128, 8),
        (5, 60, 64, 8, 30.0),
        (7, 90, 18, 3),
        (3, 0, 64, 8),
        (1, 290, 64, 8),  # more partial results than one tile
        mark_gpu_case(5000, 400_000, 128, 8),
    ],
)
def test_attention_matches_reference(case):
    assert_matches_reference(compute_attention, compute_attention_reference, *make_attention_case(DEVICE, *case))


def test_attention_with_constant_labels_matches_reference():
    (nodes, labels, vector, bias), edges = make_attention_case(DEVICE, 4, 50, 64, 8)

    def bind_constants(operator):
        return lambda nodes, vector: operator(nodes, labels.to(nodes), vector, bias.to(nodes), edges)

    assert_matches_reference(
        bind_constants(compute_attention), bind_constants(compute_attention_reference), [nodes, vector]
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_attention_propagates_nan():
    inputs, edges = make_attention_case(DEVICE, 3, 10, 64, 8)
    inputs[2][0, 0] = torch.nan
    assert compute_attention(*inputs, edges).isnan().any()


@pytest.mark.parametrize(
    "case",
    [
        (14, 130, 5, 2, 32),
        (4, 12, 3, 1, 10),
        (3, 6, 3, 1, 96),  # more columns than one block, and too wide for the fused update
        (1, 1, 1, 1, 32),
        (3, 0, 2, 1, 32),
        mark_gpu_case(300, 30_000, 3, 2, 64),
    ],
)
def test_propagation_matches_reference(case):
    operators = flatten_signature(propagate_states), flatten_signature(propagate_states_reference)
    assert_matches_reference(*operators, *make_propagation_case(DEVICE, *case))


def test_propagation_loops_over_tiles_and_partial_results(monkeypatch):
    from targi.kernels import messages_triton, update_triton

    monkeypatch.setattr(update_triton, "MAX_PROGRAMS", 1)
    monkeypatch.setattr(segments, "MIN_CHUNK_SIZE", 4)
    monkeypatch.setitem(messages_triton.MERGE_OPTIONS, "SLOT_BLOCK", 2)
    operators = flatten_signature(propagate_states), flatten_signature(propagate_states_reference)
    assert_matches_reference(*operators, *make_propagation_case(DEVICE, 5, 40, 30, 1, 8))


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("case", [(3, 35, 70), (1, 1, 4), mark_gpu_case(512, 256, 128)])
def test_distances_match_reference(case, shared):
    assert_matches_reference(compute_distances, compute_distances_reference, make_distance_case(DEVICE, *case, shared))


@pytest.mark.parametrize("fault", ["output", "gradient", "nan"])
def test_faulty_operator_is_replaced_by_its_reference(fault):
    faulty_operators = {
        "output": lambda x: 2 * x + 1,
        "gradient": lambda x: 2 * x.detach() + (x - x.detach()),
        "nan": lambda x: x * torch.nan,
    }
    inputs = torch.ones(4, device=DEVICE, requires_grad=True)
    with pytest.warns(UserWarning, match="relative error"):
        output = verification.run_verified(fault, faulty_operators[fault], lambda x: 2 * x, [inputs])
    output.sum().backward()
    assert output.tolist() == [2] * 4
    assert inputs.grad.tolist() == [2] * 4
    assert dispatch.select_backend(inputs.device) is not dispatch.Backend.TRITON


def test_correct_operator_is_verified_once_and_draws_no_random_numbers():
    reference_calls = []

    def run_reference(x):
        reference_calls.append(x)
        return x + x

    inputs = torch.ones(4, device=DEVICE, requires_grad=True)
    state = torch.get_rng_state()
    for _ in range(2):
        verification.run_verified("doubling", lambda x: 2 * x, run_reference, [inputs])
    assert len(reference_calls) == 1
    assert torch.get_rng_state().equal(state)
    assert dispatch.select_backend(inputs.device) is dispatch.Backend.TRITON


def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    script = Path(__file__).with_name("compile_kernels.py")
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    kernels = [
        *("_attend_chunks", "_merge_partials", "_differentiate_chunks"),
        *("_sum_chunks", "_sum_partials", "_update_rows", "_differentiate_rows"),
        *("_sum_moduli", "_differentiate_moduli"),
    ]
    compiled = {tuple(line.split()) for line in result.stdout.splitlines()}
    assert compiled == {(kernel, architecture) for kernel in kernels for architecture in ("sm_80", "sm_90")}
