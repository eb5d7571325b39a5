"""`CudaGraphCache` on the CPU, with an emulation of CUDA graphs."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from targi.errors import TargiError
from targi.models.losses import MarginLoss
from targi.training import cuda_graph


class EmulatedGraph(TorchDispatchMode):
    """As a CUDA graph does, it replays recorded operations on the same memory, and runs none of the caller's Python."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if not operation.is_view:
            self.operations.append((operation, arguments, options or {}, result))
        return result

    def capture_begin(self, pool, capture_error_mode):
        self.rng_state = torch.get_rng_state()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.set_rng_state(self.rng_state)  # capture draws no random numbers

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, result in self.operations:
            result.copy_(operation(*arguments, **options))

    def pool(self):
        return None


class NoisyRanker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([[0.5], [-0.25], [0.1]]))
        self.unused = torch.nn.Parameter(torch.ones(2))
        self.loss = MarginLoss(margin=1.0)

    def compute_loss(self, batch):
        positive = batch["features"] @ self.weight
        negative = torch.randn(len(positive), 4)
        return self.loss(positive, negative, negative > -1), {"total": positive.detach().sum()}


@pytest.fixture(autouse=True)
def emulate_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(cuda_graph, "supports_capture", lambda device: True)
    monkeypatch.setattr(cuda_graph, "_has_spare_memory", lambda: True)


def run_steps(row_counts, margins, use_graphs):
    """Return the weights, each step's diagnostic, and which steps were replayed."""
    torch.manual_seed(0)
    module = NoisyRanker()
    cache = cuda_graph.CudaGraphCache(module.compute_loss, module)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    totals = []
    is_replayed = []
    for row_count, module.loss.margin in zip(row_counts, margins, strict=True):
        batch = {"features": torch.randn(row_count, 3)}
        replayed = cache.try_replay([module.loss], batch) if use_graphs else None
        loss, diagnostics = replayed or module.compute_loss(batch)
        optimizer.zero_grad()
        (loss / 3).backward()  # as gradient accumulation scales it
        optimizer.step()
        totals.append(diagnostics["total"])
        is_replayed.append(replayed is not None)
    assert module.unused.grad is None
    return module.weight, totals, is_replayed


def test_replay_follows_inputs_weights_shapes_and_settings():
    row_counts = [5, 5, 5, 7, 7, 5, 5, 5, 5]
    margins = [1.0] * 6 + [0.1] * 3
    weights, totals, is_replayed = run_steps(row_counts, margins, use_graphs=True)
    expected_weights, expected_totals, _ = run_steps(row_counts, margins, use_graphs=False)
    assert is_replayed == [False, True, True, False, True, True, False, True, True]
    torch.testing.assert_close(weights, expected_weights)
    torch.testing.assert_close(totals, expected_totals)


def test_graph_with_wrong_results_is_rejected(monkeypatch):
    monkeypatch.setattr(EmulatedGraph, "replay", lambda graph: graph.operations[-1][-1].zero_())
    with pytest.warns(UserWarning, match="CUDA graph"):
        weights, _, is_replayed = run_steps([5] * 4, [1.0] * 4, use_graphs=True)
    assert not any(is_replayed)
    torch.testing.assert_close(weights, run_steps([5] * 4, [1.0] * 4, use_graphs=False)[0])


def test_failed_capture_names_the_option(monkeypatch):
    def fail_capture(*arguments, **options):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.func, "functional_call", fail_capture)
    with pytest.raises(TargiError, match="use_cuda_graphs=false"):
        run_steps([5] * 2, [1.0] * 2, use_graphs=True)
