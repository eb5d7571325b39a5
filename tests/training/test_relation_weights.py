"""Models with weights for each relation or entity, on graphs that number those differently."""

import numpy as np
import pytest
import torch
from support import build_graph, build_random_graph, instantiate_component

from targi import TargiError
from targi.data.dataset import NO_TRIPLES, Dataset
from targi.evaluation.dense import DenseScorer
from targi.models.base import Model
from targi.models.relation_weights import RelationWeightModel
from targi.training import LinkPredictionDataModule, LinkPredictionModule
from targi.training.model_checks import find_index_bound_weights

GRAPH = build_random_graph(0, entities=40, relations=8, facts=200)
WITHOUT_FIRST_RELATION = GRAPH.extract_subgraph(GRAPH.facts[:, 1] > 0)


class IndexedModel(Model):
    """Scores by a vector for each relation index, taken from `get_relation_vectors`."""

    def __init__(self, table_size=100, basis_count=3):
        super().__init__()
        self.coefficients = torch.nn.Parameter(torch.randn(table_size, basis_count))
        self.bases = torch.nn.Parameter(torch.randn(basis_count, 4))

    def get_relation_vectors(self, graph, relations):
        return (self.coefficients @ self.bases)[relations]

    def score_all(self, graph, heads, relations):
        features = torch.as_tensor(graph.degrees[:, None] ** np.arange(4.0), dtype=torch.float32)
        return self.get_relation_vectors(graph, relations) @ features.T


class UndirectedIndexedModel(IndexedModel):
    def get_relation_vectors(self, graph, relations):
        return super().get_relation_vectors(graph, relations % graph.num_relations)


class EntityIndexedModel(Model):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(100, 4, sparse=True)

    def score_all(self, graph, heads, relations):
        return self.table(heads) @ self.table(torch.arange(graph.num_entities)).T


class LabelledModel(RelationWeightModel):
    """Every entity's score is the weight of the query's directed relation."""

    def __init__(self):
        super().__init__(weight_count=1)

    def create_relation_weights(self, count):
        return torch.arange(float(count))[:, None]

    def prepare(self, graph):
        return self.get_relation_indices(graph), graph.num_entities

    def score_all(self, prepared, heads, relations):
        relation_indices, entity_count = prepared
        return self.get_relation_weights(relation_indices)[relations].repeat(1, entity_count)


def adapt_model(model, inference_graph):
    dataset = Dataset("toy", [GRAPH], inference_graph, NO_TRIPLES, NO_TRIPLES)
    LinkPredictionModule(model).adapt_to_data(LinkPredictionDataModule(dataset))


@pytest.mark.parametrize(
    ("model_class", "expected"),
    [
        (IndexedModel, {"coefficients": "relations"}),
        (UndirectedIndexedModel, {"coefficients": "relations"}),
        (EntityIndexedModel, {"table.weight": "entities"}),
    ],
)
def test_lookup_tables_are_detected(model_class, expected):
    assert find_index_bound_weights(model_class(), GRAPH) == expected


@pytest.mark.parametrize("name", ["targi", "ingram", "ultra"])
def test_label_free_models_have_no_lookup_table(name):
    assert find_index_bound_weights(instantiate_component("model", name), GRAPH) == {}


def test_indexed_model_is_rejected_only_where_the_numbering_differs():
    adapt_model(IndexedModel(), GRAPH)
    with pytest.raises(TargiError, match=r"IndexedModel\.coefficients .*RelationWeightModel"):
        adapt_model(IndexedModel(), WITHOUT_FIRST_RELATION)


def test_shared_relations_keep_their_weights_under_another_numbering():
    model = LabelledModel()
    adapt_model(model, WITHOUT_FIRST_RELATION)
    queries = np.array([[0, 0], [0, 6], [0, 7], [0, 13]])  # r1, r7, and their inverses
    scores = DenseScorer(model, WITHOUT_FIRST_RELATION).score_queries(queries)
    assert scores[:, 1].tolist() == [2, 14, 3, 15]


def test_relation_without_weights_is_rejected_by_name():
    with pytest.raises(TargiError, match=r"1 of this graph's 2 relations \(likes\)"):
        adapt_model(LabelledModel(), build_graph("a r0 b", "a likes b"))
