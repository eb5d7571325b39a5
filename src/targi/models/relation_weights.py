"""The base class of a user's model that has weights for each relation, as R-GCN does."""

from abc import abstractmethod

from torch import Tensor, nn

from targi.graph.graph import Graph
from targi.models.fitted import FittedModel


class RelationWeightModel[PreparedT, EncodedT](FittedModel[PreparedT, EncodedT]):
    """Has `weight_count` weights for each directed relation of the training graphs, and looks them up by label.

    Relation indices differ between graphs, so a table in one graph's order is wrong on any other graph.
    This model runs on every graph whose relations are among its labels, which are saved with its weights.

    Args:
        weight_count: The number of weights for one direction of one relation.
    """

    def __init__(self, weight_count: int) -> None:
        super().__init__(entity_width=0, relation_width=2 * weight_count)
        self.weight_count = weight_count

    @abstractmethod
    def create_relation_weights(self, count: int) -> Tensor:
        """Return initial weights `[count, weight_count]` for `count` directed relations."""

    def get_relation_indices(self, graph: Graph) -> Tensor:
        """Return the index `[2R]` of the weights of each of the graph's directed relations. Call it in `prepare`.

        Raises:
            IncompatibleModelError: If the graph has a relation that the model has no weights for.
        """
        return self.get_weight_indices(graph).relations

    def get_relation_weights(self, indices: Tensor) -> Tensor:
        """Return the weights `[2R, weight_count]` in the graph's order, given its `get_relation_indices` `[2R]`."""
        return self.relations.weight.view(-1, self.weight_count).index_select(0, indices)

    def fresh_rows(self, table: nn.Embedding, count: int) -> Tensor:
        return self.create_relation_weights(2 * count).reshape(count, 2 * self.weight_count)
