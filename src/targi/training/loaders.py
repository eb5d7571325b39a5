"""The data loaders. They run in the training process, since their batches share cached tensors on the device."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from targi.data.dataset import Dataset
from targi.data.splits.subgraphs import sample_subgraph
from targi.errors import TargiError
from targi.graph.graph import Graph
from targi.sampling.base import KnownFacts
from targi.training.batches import EvaluationBatch, EvaluationSplit, GraphPreprocessor, TrainingBatch, TrainingSplit
from targi.training.config import ResplitsConfig

MAX_SPLIT_ATTEMPTS = 20  # a sampled subgraph of a sparse graph can be a forest, from which nothing can be held out


class TrainingLoader:
    """Batch `i` uses split `i % split_count` and depends only on the seed, the rank and `i`, so runs resume exactly.

    Args:
        dataset: Its `train` graphs are split.
        preprocessor: Derives the model's inputs and the sampler's tables from each split.
        resplits: How the graphs are split.
        batch_count: The number of batches in an epoch.
        seed: The seed of the splits and of each batch's generator.
        rank: The process's global rank. Each rank has its own splits.
        get_batch_index: Returns the index of the next batch. By default, the loader counts the batches it has yielded.
    """

    def __init__(
        self,
        dataset: Dataset,
        preprocessor: GraphPreprocessor,
        resplits: ResplitsConfig,
        batch_count: int,
        seed: int,
        rank: int = 0,
        get_batch_index: Callable[[], int] | None = None,
    ) -> None:
        if not dataset.train:
            raise TargiError(f"{dataset.name} has no training graph")
        self.dataset = dataset
        self.preprocessor = preprocessor
        self.resplits = resplits
        self.batch_count = batch_count
        self.seed = seed
        self.rank = rank
        self.split_count = max(resplits.count, len(dataset.train))  # every training graph gets a split
        self._get_batch_index = get_batch_index or count().__next__
        self._splits: dict[int, TrainingSplit] = {}
        self._graph_tables: dict[Graph, tuple[object, KnownFacts, KnownFacts | None]] = {}
        self._permutations: dict[int, tuple[int, Tensor]] = {}  # by split: the current pass's index and query order

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[TrainingBatch]:
        for _ in range(self.batch_count):
            yield self.build_batch(self._get_batch_index())

    def build_batch(self, batch_index: int) -> TrainingBatch:
        """Return the batch at `batch_index`, counted from the start of the run."""
        split_index = batch_index % self.split_count
        split = self.get_split(split_index)
        device = split.queries.device
        seed = int(np.random.SeedSequence([self.seed, self.rank, batch_index, 1]).generate_state(1)[0])
        generator = torch.Generator(device if split.queries.is_cuda else "cpu").manual_seed(seed)
        if split.targets_are_facts:
            columns = self._select_from_pass(split, batch_index)
        else:
            permutation = torch.randperm(split.queries.shape[1], generator=generator, device=device)
            columns = permutation[: self.resplits.max_queries]
        return TrainingBatch(split, split_index, split.queries.index_select(1, columns), batch_index, generator)

    def get_split(self, split_index: int) -> TrainingSplit:
        """Return the split at `split_index`, building it on first use."""
        if split_index not in self._splits:
            self._splits[split_index] = self._build_split(split_index)
        return self._splits[split_index]

    def _build_split(self, split_index: int) -> TrainingSplit:
        rng = np.random.default_rng([self.seed, self.rank, split_index])
        source_graph = self.dataset.train[split_index % len(self.dataset.train)]
        full_graph, fact_graph, targets = self._split_graph(source_graph, rng)
        device = self.preprocessor.device
        if full_graph not in self._graph_tables:
            self._graph_tables[full_graph] = (
                self.preprocessor.prepare_sampler_tables(full_graph),
                KnownFacts.from_graph(full_graph, device),
                self._find_validation_facts(full_graph, device),
            )
        sampler_tables, known_facts, validation_facts = self._graph_tables[full_graph]
        return TrainingSplit(
            model_inputs=self.preprocessor.prepare_model_inputs(fact_graph),
            sampler_tables=sampler_tables,
            queries=torch.as_tensor(full_graph.both_ways(targets).T.copy(), device=device),
            known_facts=known_facts,
            validation_facts=validation_facts,
            targets_are_facts=targets is fact_graph.facts,
        )

    def _split_graph(self, source_graph: Graph, rng: np.random.Generator) -> tuple[Graph, Graph, np.ndarray]:
        """Return the graph of facts and targets, the graph of the facts alone, and the targets `[T, 3]`."""
        max_facts = self.resplits.max_facts
        is_too_large = len(source_graph.facts) > max_facts
        for _ in range(MAX_SPLIT_ATTEMPTS):
            graph = sample_subgraph(source_graph, max_facts, rng) if is_too_large else source_graph
            fact_graph, targets = self.resplits.hide(graph, self.resplits.target_share, rng)
            if len(targets):
                # Splits of the whole source graph return that object, so that they share its tables.
                is_full_graph = fact_graph.entities is source_graph.entities
                return source_graph if is_full_graph else fact_graph.with_added_facts(targets), fact_graph, targets
        raise TargiError(f"{self.dataset.name} is too sparse to train on: every fact is needed to keep it connected")

    def _select_from_pass(self, split: TrainingSplit, batch_index: int) -> Tensor:
        """Return `[Q]` query indices. One permutation serves a whole pass, which avoids a shuffle for each batch."""
        query_count = split.queries.shape[1]
        batch_size = self.resplits.max_queries
        visit_index, split_index = divmod(batch_index, self.split_count)
        pass_index, index_in_pass = divmod(visit_index, max(1, query_count // batch_size))
        if split_index not in self._permutations or self._permutations[split_index][0] != pass_index:
            order = np.random.default_rng([self.seed, self.rank, split_index, pass_index]).permutation(query_count)
            self._permutations[split_index] = pass_index, torch.as_tensor(order, device=split.queries.device)
        start = index_in_pass * batch_size
        return self._permutations[split_index][1][start : start + batch_size]

    def _find_validation_facts(self, graph: Graph, device: torch.device) -> KnownFacts | None:
        """Return the validation targets whose labels are all in `graph`, in its numbering."""
        inference_graph = self.dataset.known
        targets = self.dataset.valid
        entities, compact_indices = np.unique(targets[:, [0, 2]], return_inverse=True)
        heads, tails = compact_indices.reshape(-1, 2).T
        compact_targets = np.column_stack([heads, targets[:, 1], tails])
        translated = graph.reindex_triples(
            compact_targets, inference_graph.entities[entities], inference_graph.relations
        )
        translated = translated[(translated >= 0).all(axis=1)]
        return KnownFacts.from_graph(graph.with_facts(translated), device) if len(translated) else None


class EvaluationLoader:
    """Yields one rank's part of the queries. Every rank gets the same number of batches, and no query as padding.

    Args:
        split: The inference graph.
        queries: `[Q, 3]`, or `[Q, 2]` for prediction. With none, there is still one empty batch.
        batch_size: The maximum number of queries in a batch.
        rank: The process's global rank.
        world_size: The number of ranks.
    """

    def __init__(
        self, split: EvaluationSplit, queries: np.ndarray, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> None:
        self.split = split
        self.queries = queries
        self.rank = rank
        self.world_size = world_size
        self._offsets = range(0, max(1, len(queries)), batch_size * world_size)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[EvaluationBatch]:
        for offset in self._offsets:
            stop = min(offset + self._offsets.step, len(self.queries))
            indices = np.arange(offset + self.rank, stop, self.world_size)
            yield EvaluationBatch(self.split, self.queries[indices], indices, is_last=offset == self._offsets[-1])
