"""The encoder that TARGI and InGram share: random input features, graph attention, and a DistMult decoder.

Equation numbers are those of TARGI (Ding et al., AAAI 2025).
"""

import math
from abc import abstractmethod
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from targi.errors import TargiError, validate_choice, validate_integer
from targi.graph.graph import Graph
from targi.kernels.attention import AttentionGraph, compute_attention
from targi.kernels.candidates import dot_candidates
from targi.kernels.constants import LEAKY_RELU_SLOPE
from targi.models.base import Model


class EncoderOptions(TypedDict):
    """The arguments of `AttentionEncoder`, which its subclasses forward."""

    dim: int
    entity_width: int
    entity_layers: int
    relation_width: int
    relation_layers: int
    heads: int
    update: str
    features: str
    draws: int


class EncoderGraphs(NamedTuple):
    """The result of `AttentionEncoder.prepare`."""

    entity_graph: AttentionGraph
    relation_graph: AttentionGraph
    entity_count: int
    directed_relation_count: int


class EncoderEmbeddings(NamedTuple):
    """The embeddings of all feature draws, concatenated so that a DistMult score is the mean of the draws' scores."""

    entities: Tensor  # [N, draws * dim]
    relations: Tensor  # [2R, draws * dim], divided by the number of draws


def apply_activation(inputs: Tensor) -> Tensor:
    """Apply the leaky ReLU that the attention operator also uses."""
    return functional.leaky_relu(inputs, LEAKY_RELU_SLOPE)


def create_linear(input_width: int, output_width: int, block_count: int = 1, bias: bool = True) -> nn.Linear:
    """Return `block_count` Glorot-initialised linear maps, fused into one layer with concatenated outputs."""
    layer = nn.Linear(input_width, block_count * output_width, bias)
    nn.init.normal_(layer.weight, std=math.sqrt(2 / (input_width + output_width)))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def create_attention_vector(width: int, head_count: int) -> nn.Parameter:
    """Return the initial attention vector `[1, width]`, in which each head has `width / head_count` channels."""
    if width % head_count:
        raise TargiError(
            "model.entity_width and model.relation_width must be multiples of model.heads, "
            f"got width {width} and model.heads={head_count}"
        )
    return nn.Parameter(torch.randn(1, width) * math.sqrt(head_count / width))


class EntityAttentionLayer(nn.Module):
    """Attention over an entity's edges, conditioned on their relations (equations 5 to 9).

    Args:
        input_width: The width of the input entity vectors.
        width: The width of the output.
        relation_width: The width of the relation vectors.
        head_count: The number of attention heads.
        update: `residual` or `paper`; see `AttentionEncoder`.
    """

    def __init__(self, input_width: int, width: int, relation_width: int, head_count: int, update: str) -> None:
        super().__init__()
        self.head_count = head_count
        self.nodes = create_linear(input_width, width, block_count=3, bias=False)  # query, key and value
        self.labels = create_linear(relation_width, width, block_count=2)  # a relation's key and value
        self.vector = create_attention_vector(width, head_count)
        self.residual = create_linear(input_width, width)
        self.mean_relation = create_linear(relation_width, width, bias=False) if update == "paper" else None

    def forward(self, entities: Tensor, relations: Tensor, graph: AttentionGraph) -> Tensor:
        """Map `entities` `[N, input_width]` and `relations` `[2R, relation_width]` to new entities `[N, width]`."""
        zero_bias = entities.new_zeros(len(relations), self.head_count)
        messages = compute_attention(self.nodes(entities), self.labels(relations), self.vector, zero_bias, graph)
        residual = self.residual(entities)
        if self.mean_relation is None:
            return functional.leaky_relu_(residual.add_(messages), LEAKY_RELU_SLOPE)
        return apply_activation(residual + graph.average_labels(self.mean_relation(relations))) + messages


class AttentionEncoder(Model[EncoderGraphs, EncoderEmbeddings]):
    """Embeds relations and then entities, from random features. It has no weights for any single label.

    A subclass defines `build_relation_graph`, and appends a layer to `relation_layers` for each of the
    `relation_layer_widths`. The papers' input projections are linear, so they are folded into the first layers.

    Args:
        dim: The width of the random input features and of the final embeddings.
        entity_width: The width of the entity layers.
        entity_layers: The number of entity layers.
        relation_width: The width of the relation layers.
        relation_layers: The number of relation layers.
        heads: The number of attention heads.
        update: `residual` applies the activation after the residual sum, as InGram does. `paper` is equation 9.
        features: `fixed` draws features at one scale. `glorot` scales them by the graph's size, as the papers do.
        draws: The number of seeded feature draws whose scores are averaged in evaluation mode.
    """

    def __init__(
        self,
        *,
        dim: int,
        entity_width: int,
        entity_layers: int,
        relation_width: int,
        relation_layers: int,
        heads: int,
        update: str,
        features: str,
        draws: int,
    ) -> None:
        super().__init__()
        self.dim = validate_integer("model.dim", dim)
        self.head_count = validate_integer("model.heads", heads)
        self.draws = validate_integer("model.draws", draws)
        self.features = validate_choice("model.features", features, ("glorot", "fixed"))
        validate_choice("model.update", update, ("residual", "paper"))
        self.relation_layer_widths = _list_layer_widths("relation", dim, relation_width, relation_layers)
        self.relation_layers = nn.ModuleList()
        self.entity_layers = nn.ModuleList(
            EntityAttentionLayer(input_width, width, relation_width, heads, update)
            for input_width, width in _list_layer_widths("entity", dim, entity_width, entity_layers)
        )
        self.entity_out = create_linear(entity_width, dim)
        self.relation_out = create_linear(relation_width, dim)

    @abstractmethod
    def build_relation_graph(self, graph: Graph) -> AttentionGraph:
        """Return the graph over directed relations that `relation_layers` run on."""

    def prepare(self, graph: Graph) -> EncoderGraphs:
        # An entity attends to the tails of its triples, whose messages arrive along the inverse relation.
        targets, relations, sources = graph.decode_keys(graph.edge_keys).T
        labels = graph.invert_relations(relations)
        entity_graph = AttentionGraph.from_edges(targets, sources, labels, graph.num_entities, self.device)
        relation_graph = self.build_relation_graph(graph)
        return EncoderGraphs(entity_graph, relation_graph, graph.num_entities, graph.num_directed_relations)

    def encode(self, prepared: EncoderGraphs) -> EncoderEmbeddings:
        """Embed one new feature draw in training mode, and the same `draws` seeded ones in evaluation mode."""
        if self.training:
            return self._embed_graph(prepared, None)
        generator = torch.Generator().manual_seed(0)
        entities, relations = zip(*(self._embed_graph(prepared, generator) for _ in range(self.draws)), strict=True)
        return EncoderEmbeddings(torch.cat(entities, 1), torch.cat(relations, 1) / self.draws)

    def score_all(self, encoded: EncoderEmbeddings, heads: Tensor, relations: Tensor) -> Tensor:
        return _embed_queries(encoded, heads, relations) @ encoded.entities.T

    def score(self, encoded: EncoderEmbeddings, heads: Tensor, relations: Tensor, candidates: Tensor) -> Tensor:
        return dot_candidates(_embed_queries(encoded, heads, relations), encoded.entities, candidates)

    def _embed_graph(self, graphs: EncoderGraphs, generator: torch.Generator | None) -> EncoderEmbeddings:
        relations = self._draw_features(graphs.directed_relation_count, generator)
        for layer in self.relation_layers:
            relations = layer(relations, graphs.relation_graph)
        entities = self._draw_features(graphs.entity_count, generator)
        for layer in self.entity_layers:
            entities = layer(entities, relations, graphs.entity_graph)
        return EncoderEmbeddings(self.entity_out(entities), self.relation_out(relations))

    def _draw_features(self, node_count: int, generator: torch.Generator | None) -> Tensor:
        """Return normal features `[node_count, dim]`. Seeded ones are drawn on the CPU, so that all devices agree."""
        noise = torch.randn(node_count, self.dim, generator=generator, device="cpu" if generator else self.device)
        fan_sum = node_count + self.dim if self.features == "glorot" else 2 * self.dim
        return noise.to(self.dummy_buffer) * math.sqrt(4 / fan_sum)


def _embed_queries(encoded: EncoderEmbeddings, heads: Tensor, relations: Tensor) -> Tensor:
    return encoded.entities.index_select(0, heads) * encoded.relations.index_select(0, relations)


def _list_layer_widths(option_prefix: str, dim: int, width: int, layer_count: int) -> list[tuple[int, int]]:
    """Validate the options, and return each layer's input and output width."""
    validate_integer(f"model.{option_prefix}_width", width)
    validate_integer(f"model.{option_prefix}_layers", layer_count)
    return [(width if layer else dim, width) for layer in range(layer_count)]
