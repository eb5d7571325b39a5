"""What the data loaders yield. Every tensor is already on the module's device."""

from typing import NamedTuple, Protocol

import torch
from numpy import ndarray
from torch import Tensor

from targi.data.dataset import Dataset
from targi.evaluation.estimate import RankEstimator
from targi.graph.graph import Graph
from targi.sampling.base import KnownFacts


class GraphPreprocessor(Protocol):
    """Defines what the loaders derive from each graph. `LinkPredictionModule` implements it."""

    @property
    def device(self) -> torch.device: ...

    @property
    def scores_sparsely(self) -> bool:
        """Whether exact ranking is cheap on any number of entities, so that ranks need no estimate."""

    def prepare_model_inputs(self, graph: Graph) -> object:
        """Return the structures that the model encodes, such as the relation graphs."""

    def prepare_sampler_tables(self, graph: Graph) -> object:
        """Return the tables that the sampler draws from, such as the L-WD scores."""


class TrainingSplit(NamedTuple):
    """One split of a training graph into message-passing facts and targets. It is built once and then cached."""

    model_inputs: object  # derived from the message-passing facts alone
    sampler_tables: object  # derived from the facts and the targets
    queries: Tensor  # [3, 2T] head, directed relation and tail of every target, in both directions
    known_facts: KnownFacts  # the facts and the targets
    validation_facts: KnownFacts | None  # the validation targets within this graph; for a diagnostic, never the loss
    targets_are_facts: bool  # nothing is held out, as for an embedding model


class TrainingBatch(NamedTuple):
    """The queries of one training step, and the split that they are targets of."""

    split: TrainingSplit
    split_index: int
    queries: Tensor  # [3, Q] columns of `split.queries`, in random order
    batch_index: int  # counted from the start of the run
    generator: torch.Generator  # seeded from the seed, rank and `batch_index`; the step continues its stream


class EvaluationSplit(NamedTuple):
    """The inference graph, as one of the validation, test and prediction loaders presents it."""

    dataset: Dataset
    model_inputs: object  # derived from `dataset.known`
    filter_graph: Graph  # all true triples, which filtered ranking excludes
    rank_estimator: RankEstimator | None  # ranks among L-WD-sampled candidates, if the graph is too large for all
    is_estimated: bool  # the candidates or the queries are a sample


class EvaluationBatch(NamedTuple):
    """Consecutive queries of a validation, test or prediction loader."""

    split: EvaluationSplit
    queries: ndarray  # [Q, 3] head, directed relation and true tail; [Q, 2] without the tail in prediction
    query_indices: ndarray  # [Q] each query's index in its split
    is_last: bool
