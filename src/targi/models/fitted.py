"""The base class of models that have weights for each relation, and optionally each entity, indexed by label."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from targi.arrays import find_label_indices
from targi.errors import IncompatibleModelError, join_truncated
from targi.graph.graph import Graph
from targi.graph.names import NameResolver
from targi.models.base import Model
from targi.models.persistent_arrays import FactHashSet
from targi.models.protocols import ModelLabels

MAX_LISTED_LABELS = 5  # keeps an error message to one line


class WeightIndices(NamedTuple):
    """The row of a model's weight tables for each entity and directed relation of one graph."""

    entities: Tensor  # [N]; empty if the model has no weights for entities
    relations: Tensor  # [2R] twice the relation's row, plus 1 for its inverse


class FittedModel[PreparedT, EncodedT](Model[PreparedT, EncodedT]):
    """Implements `FittedToGraph` with the embedding tables `entities` and `relations`, which have a row for each label.

    Entity weights can memorise single facts. A model that has them therefore stores a hash of each training fact in
    `trained_on`, so that it is never evaluated on one.

    Args:
        entity_width: The number of weights for each entity. With 0, `entities` is `None`.
        relation_width: The number of weights for each relation, for both directions together.
    """

    def __init__(self, entity_width: int, relation_width: int) -> None:
        super().__init__()
        self.labels = ModelLabels([], [])
        self.trained_on = FactHashSet()
        self.entities = nn.Embedding(0, entity_width, sparse=True) if entity_width else None
        self.relations = nn.Embedding(0, relation_width)

    @abstractmethod
    def fresh_rows(self, table: nn.Embedding, count: int) -> Tensor:
        """Return `count` new rows `[count, table.embedding_dim]` for `self.entities` or `self.relations`."""

    def fit_labels(self, graphs: Sequence[Graph]) -> None:
        entity_graphs = [] if self.entities is None else graphs
        entities = sorted({label for graph in entity_graphs for label in graph.entities})
        relations = sorted({label for graph in graphs for label in graph.relations})
        self.set_labels(ModelLabels(entities, relations))
        for graph in entity_graphs:
            self.trained_on.add_triples(graph, graph.facts)

    def set_labels(self, labels: ModelLabels) -> None:
        if self.entities is not None:
            self._reindex_table(self.entities, self.labels.entities, labels.entities)
        self._reindex_table(self.relations, self.labels.relations, labels.relations)
        self.labels = labels

    def check_labels(self, graph: Graph) -> None:
        self.get_weight_indices(graph)

    def get_weight_indices(self, graph: Graph) -> WeightIndices:
        """Look up the labels of `graph` in the weight tables.

        Raises:
            IncompatibleModelError: If the model has no weights for some of them.
        """
        entity_rows = find_label_indices([] if self.entities is None else graph.entities, self.labels.entities)
        relation_rows = find_label_indices(graph.relations, self.labels.relations)
        descriptions = []
        if (entity_rows < 0).any():
            descriptions.append(_describe_unseen("entities", graph.entities, entity_rows, graph.entity_names))
        if (relation_rows < 0).any():
            descriptions.append(_describe_unseen("relations", graph.relations, relation_rows, graph.relation_names))
        if descriptions:
            raise IncompatibleModelError(
                f"{type(self).__name__} has weights only for the names in its training graph, and has never seen "
                f"{' or '.join(descriptions)}. Train it on these facts, or use a model that runs on any graph"
            )
        return WeightIndices(
            torch.as_tensor(entity_rows, device=self.device),
            torch.as_tensor(get_directed_rows(relation_rows), device=self.device),
        )

    def is_memorised(self, graph: Graph, triples: np.ndarray) -> np.ndarray:
        return self.trained_on.contains_triples(graph, triples)

    def is_used_for_fitting(self, graph: Graph, triples: np.ndarray) -> np.ndarray:
        return self.is_memorised(graph, triples)

    def _reindex_table(self, table: nn.Embedding, old_labels: list[str], new_labels: list[str]) -> None:
        """Give `table` a row for each of `new_labels`: the existing row if there is one, else an initial one."""
        old_rows = torch.as_tensor(find_label_indices(new_labels, old_labels))
        is_existing = old_rows >= 0
        weights = self.fresh_rows(table, len(new_labels))
        weights[is_existing] = table.weight.detach().cpu()[old_rows[is_existing]]
        table.weight = nn.Parameter(weights.to(self.device))
        table.num_embeddings = len(new_labels)


def get_directed_rows(relation_rows: np.ndarray) -> np.ndarray:
    """Map a graph's directed relations `[2R]` to rows of weights, given each relation's index `[R]` among the labels.

    A graph indexes the inverse of `r` as `r + R`. Stored weights interleave the two directions, as rows `2r` and
    `2r + 1`, so that a table can grow by a label without moving the others.
    """
    return np.append(2 * relation_rows, 2 * relation_rows + 1)


def _describe_unseen(plural_noun: str, labels: np.ndarray, rows: np.ndarray, names: NameResolver) -> str:
    """Count the `labels` whose `rows` are negative, and list some of them."""
    unseen_labels = labels[rows < 0]
    display_names = [names.get_display_name(label) for label in unseen_labels[:MAX_LISTED_LABELS]]
    examples = join_truncated(display_names, MAX_LISTED_LABELS, total_count=len(unseen_labels))
    return f"{len(unseen_labels):,} of this graph's {len(labels):,} {plural_noun} ({examples})"
