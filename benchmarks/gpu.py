"""Times the GPU path beside the plain torch reference on the same device, and prints a Markdown table.

python benchmarks/gpu.py [operators] [steps] [ranking]
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from unittest import mock

import graphs
import numpy as np
import torch
from hydra.utils import instantiate
from pytorch_lightning import Callback

from targi.data.dataset import read_dataset
from targi.evaluation.dense import DenseScorer
from targi.kernels import dispatch
from targi.kernels.attention import AttentionGraph, compute_attention
from targi.kernels.distances import compute_distances
from targi.kernels.propagation import PropagationGraph
from targi.models.paths import BellmanFordNetwork
from targi.training import LinkPredictionDataModule, LinkPredictionModule, compose_config
from targi.training.trainer import build_trainer, silence_lightning

DEVICE = torch.device("cuda")
RELEASED_ULTRA = "model=ultra", "model.width=64", "model.layers=6"
FULL_GRAPH = "resplits.hide._target_=targi.data.splits.connected.hold_out_facts", "resplits.max_facts=1000000"
STEP_CASES = {
    "TARGI, NL-50": ("NL-50", "sampler=mixture"),
    "TARGI, WK-100": ("WK-100", "sampler=mixture"),
    **{
        f"ULTRA, {name}, {count} queries": (
            *(name, *RELEASED_ULTRA, *FULL_GRAPH),
            *("resplits.target_share=0.01", f"resplits.max_queries={count}"),
        )
        for name in ("NL-50", "FB15k-237")
        for count in (8, 64)
    },
    "ComplEx, FB15k-237": ("FB15k-237", "model=complex"),
    "RotatE, FB15k-237": ("FB15k-237", "model=rotate"),
}
WARMUP_STEPS = 22  # the diagnostics of every tenth step have a graph of their own, which is captured at step 10 or 20
TIMED_STEPS = 40
RANKED_TRIPLES = 1024

type Row = tuple[str, float, float | None, float]  # the case, and seconds with the reference, eagerly, and by default


def get_synchronized_time() -> float:
    """Return the time once the device has finished its queued work."""
    torch.cuda.synchronize()
    return time.perf_counter()


def time_call(function: Callable[[], object], repetitions: int = 5) -> float:
    """Return the median seconds of `function`, after one call that compiles its kernels."""
    function()
    durations = []
    for _ in range(repetitions):
        start = get_synchronized_time()
        function()
        durations.append(get_synchronized_time() - start)
    return statistics.median(durations)


def use_reference() -> AbstractContextManager:
    """Return a context in which the operators use their plain torch reference."""
    return mock.patch.object(dispatch, "supports_triton", lambda device: False)


def compare_call(case: str, function: Callable[[], object], repetitions: int = 5) -> Row:
    """Time `function` with the kernels and with the reference."""
    with use_reference():
        reference_seconds = time_call(function, repetitions)
    return case, reference_seconds, None, time_call(function, repetitions)


def make_input(*shape: int) -> torch.Tensor:
    """Return a random tensor on the device that requires a gradient."""
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def time_operators() -> Iterator[Row]:
    """Time each operator's forward and backward passes."""
    graph = read_dataset(graphs.find_dataset_directory("FB15k-237")).known
    triples = graph.decode_keys(graph.edge_keys)
    edges = AttentionGraph.from_edges(triples[:, 0], triples[:, 2], triples[:, 1], graph.num_entities, DEVICE)
    inputs = make_input(graph.num_entities, 384), make_input(graph.num_directed_relations, 256), make_input(1, 128)
    bias = torch.zeros(graph.num_directed_relations, 8, device=DEVICE)
    yield compare_call("Attention, FB15k-237", lambda: compute_attention(*inputs, bias, edges).sum().backward())

    links = PropagationGraph.from_edges(triples, graph.num_entities, graph.num_directed_relations, DEVICE)
    network = BellmanFordNetwork(64, 6).to(DEVICE)
    queries = torch.arange(8, device=DEVICE), make_input(8, 64), make_input(8, 6, graph.num_directed_relations, 64)
    yield compare_call("Message passing, FB15k-237", lambda: network(*queries, links).sum().backward())

    vectors = make_input(512, 256), make_input(1, graph.num_entities, 256)
    yield compare_call("Distances, FB15k-237", lambda: compute_distances(*vectors).sum().backward())


def time_training_step(name: str, *overrides: str, timed_steps: int = TIMED_STEPS) -> float:
    """Return the mean seconds of a step inside the Trainer, on prepared re-splits."""
    path = graphs.find_dataset_directory(name)
    steps = f"steps_per_epoch={WARMUP_STEPS + timed_steps + 1}"
    config = compose_config(["dataset=folder", f"dataset.path={path}", "resplits.count=2", steps, *overrides])
    module = LinkPredictionModule.from_config(config)
    times = []

    class Stopwatch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx) -> None:
            if batch_idx in (WARMUP_STEPS, WARMUP_STEPS + timed_steps):
                times.append(get_synchronized_time())

    options = config["trainer"] | {"max_epochs": 1, "limit_val_batches": 0, "accelerator": DEVICE.type}
    with silence_lightning():
        build_trainer(options, module, [Stopwatch()]).fit(module, LinkPredictionDataModule.from_config(config))
    return (times[1] - times[0]) / timed_steps


def time_steps() -> Iterator[Row]:
    """Time each model's training step."""
    for case, arguments in STEP_CASES.items():
        with use_reference():
            reference_seconds = time_training_step(*arguments, timed_steps=10)
        eager_seconds = time_training_step(*arguments, "use_cuda_graphs=false")
        yield f"Step: {case}", reference_seconds, eager_seconds, time_training_step(*arguments)


def time_ranking() -> Iterator[Row]:
    """Time the ranking of a test set."""
    model = instantiate(compose_config(RELEASED_ULTRA)["model"], _convert_="all").to(DEVICE)
    for name in ("NL-50", "FB15k-237"):
        dataset = read_dataset(graphs.find_dataset_directory(name))
        queries = dataset.known.both_ways(np.random.default_rng(0).permutation(dataset.test)[:RANKED_TRIPLES])
        rank_queries = partial(DenseScorer(model, dataset.known).compute_ranks, queries, dataset.build_filter_graph())
        yield compare_call(f"Ranking {len(queries):,} queries: ULTRA, {name}", rank_queries, repetitions=1)


if __name__ == "__main__":
    groups = {"operators": time_operators, "steps": time_steps, "ranking": time_ranking}
    print(f"| {torch.cuda.get_device_name()}, ms | Reference | Kernels, eager | Default |\n| --- | --- | --- | --- |")
    for group in sys.argv[1:] or groups:
        for case, *durations in groups[group]():
            cells = ["" if seconds is None else f"{1000 * seconds:,.1f}" for seconds in durations]
            print("|", " | ".join([case, *cells]), "|", flush=True)
