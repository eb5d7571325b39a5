"""Times parts of the library on one graph: `parts.py GROUP GRAPH` prints a JSON line for each."""

import gc
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable

import graphs
import numpy as np
import torch
from hydra.utils import instantiate
from pytorch_lightning import Callback

import targi
from targi.data.benchmarks import locate_benchmark
from targi.data.dataset import read_dataset
from targi.evaluation.metrics import evaluate_splits
from targi.evaluation.sparse import create_scorer
from targi.graph.graph import Graph
from targi.graph.statistics.affinity import compute_affinity
from targi.graph.statistics.lwd import compute_type_scores
from targi.graph.statistics.topology import build_relation_graphs
from targi.sampling.base import KnownFacts, Step
from targi.training import LinkPredictionDataModule, LinkPredictionModule, compose_config
from targi.training.trainer import build_trainer, silence_lightning

CPU = torch.device("cpu")


def print_timing(case: str, seconds: float) -> None:
    """Print a JSON line. The peak memory is that of the process, so it includes the graph and earlier cases."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"case": case, "seconds": seconds, "peak": peak}), flush=True)


def time_call(case: str, function: Callable[[], object]) -> None:
    """Print the median of up to 9 calls within about two seconds. The warm-up call counts only if no other follows."""
    durations: list[float] = []
    while len(durations) < 10 and sum(durations) < (5 if len(durations) < 2 else 2):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    print_timing(case, statistics.median(durations[1:] or durations))


def time_structures(name: str) -> None:
    """Time the relation graphs, the L-WD scores and each sampler."""
    graph = targi.load_graph(graphs.prepare_graph_directory(name) / "train.txt")
    time_call("six relation graphs", lambda: build_relation_graphs(graph))
    time_call("co-occurrence graph", lambda: compute_affinity(graph))
    time_call("L-WD scores", lambda: compute_type_scores(graph))
    heads, relations, _ = torch.as_tensor(
        np.random.default_rng(0).choice(graph.both_ways(graph.facts), 10_000).T.copy()
    )
    known = KnownFacts.from_graph(graph, CPU)
    for sampler_name in ("uniform", "lwd", "relation", "mixture"):
        sampler = instantiate(compose_config([f"sampler={sampler_name}"])["sampler"], _convert_="all")
        tables = sampler.prepare(graph, CPU)

        def draw_negatives(sampler=sampler, tables=tables) -> None:
            step = Step(heads.repeat(10), relations.repeat(10), heads.repeat(10), 0, 1, None, known)
            known.among(heads, relations, sampler.sample(tables, step).view(10, -1).T)

        time_call(f"100,000 filtered negatives, {sampler_name}", draw_negatives)


def time_predictor(name: str) -> None:
    """Time single and batched queries to a prepared `Predictor`."""
    predictor = targi.Predictor(graphs.prepare_graph_directory(name) / "train.txt")
    queries = graphs.prepare_graph_directory(name) / "queries.tsv"
    durations = []
    for line in queries.read_text("utf-8").splitlines():
        head, relation, tail = (None if label == "?" else label for label in line.split("\t"))
        start = time.perf_counter()
        predictor.predict(head, relation, tail)
        durations.append(time.perf_counter() - start)
    print_timing("one further query, median", statistics.median(durations))
    print_timing("one further query, mean", statistics.mean(durations))
    time_call("1,000 queries in a batch", lambda: predictor.answer(queries))


def time_training(name: str) -> None:
    """Time the preparation of a re-split, and a step inside the Trainer once all are prepared."""
    path_override = (
        f"dataset.path={locate_benchmark(name) if name in graphs.REAL_GRAPHS else graphs.prepare_graph_directory(name)}"
    )
    for model in ("targi", "ingram", "evidence", "ultra", "complex", "rotate"):
        is_embedding_model = model in ("complex", "rotate")
        if is_embedding_model and name in graphs.REAL_GRAPHS:  # an inductive set
            continue
        module = datamodule = loader = None
        gc.collect()  # a Trainer and its module refer to each other, and hold the graph
        split_count = 1 if is_embedding_model else 4
        config = compose_config(
            ["dataset=folder", path_override, f"model={model}", f"resplits.count={split_count}", "steps_per_epoch=20"]
        )
        if not is_embedding_model:
            config["sampler"] = compose_config(["sampler=mixture"])["sampler"]  # ARNS's final mix
        module = LinkPredictionModule.from_config(config)
        datamodule = LinkPredictionDataModule.from_config(config)
        module.adapt_to_data(datamodule)
        loader = datamodule.train_dataloader(module)
        start = time.perf_counter()
        for index in range(split_count):
            loader.get_split(index)
        print_timing(f"preparing a re-split, {model}", (time.perf_counter() - start) / split_count)
        end_times: list[float] = []

        class StepTimer(Callback):
            def on_train_batch_end(self, *_, end_times=end_times) -> None:
                end_times.append(time.perf_counter())

        with silence_lightning():
            options = config["trainer"] | {"max_epochs": 3, "limit_val_batches": 0, "accelerator": "cpu"}
            build_trainer(options, module, [StepTimer()]).fit(module, loader)
        print_timing(f"training step, {model}", float(np.mean(np.diff(end_times)[20:])))


def time_ranking(name: str) -> None:
    """Time rule mining and the ranking of every test query, which is the figure compared with ULTRA."""
    dataset = read_dataset(graphs.find_dataset_directory(name))
    model = targi.load_model()

    def rank_test_queries() -> None:
        uncached_graph = Graph(dataset.known.facts, dataset.known.entities, dataset.known.relations)
        evaluate_splits(create_scorer(model, uncached_graph), dataset, ("test",))

    time_call(f"mining and ranking {2 * len(dataset.test):,} test queries", rank_test_queries)


if __name__ == "__main__":
    {"api": time_predictor, "structure": time_structures, "training": time_training, "ranking": time_ranking}[
        sys.argv[1]
    ](sys.argv[2])
