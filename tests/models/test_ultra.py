"""ULTRA and NBFNet against an edge-by-edge implementation of their equations, and ULTRA's own checkpoints."""

import os
import pickle
from itertools import product
from pathlib import Path

import pytest
import torch
from support import (
    build_random_graph,
    capture_command_error,
    get_directed_triples,
    instantiate_component,
    read_results,
    run_command,
    run_training,
    write_facts,
)
from torch.nn import functional

from targi import Predictor, load_model
from targi.cli.train import add_model_override

WIDTH = 32
LAYER_COUNT = 2
PATTERN_COLUMNS = [(0, 0), (2, 2), (0, 2), (2, 0)]  # the columns that two triples share in H-H, T-T, H-T and T-H


@pytest.fixture
def checkpoint_weights():
    """Write `ultra.pth` with random weights, named and shaped as ULTRA's own code saves them, and return them."""
    torch.manual_seed(0)
    weights = {f"relation_model.layers.{layer}.relation.weight": torch.randn(4, WIDTH) for layer in range(LAYER_COUNT)}
    shapes = {"entity_model.mlp.0": (2 * WIDTH, 2 * WIDTH), "entity_model.mlp.2": (1, 2 * WIDTH)}
    for network, layer in product(("entity", "relation"), range(LAYER_COUNT)):
        prefix = f"{network}_model.layers.{layer}"
        shapes |= {f"{prefix}.linear": (WIDTH, 2 * WIDTH), f"{prefix}.layer_norm": (WIDTH,)}
        if network == "entity":
            shapes |= {f"{prefix}.relation_projection.{index}": (WIDTH, WIDTH) for index in (0, 2)}
    for prefix, shape in shapes.items():
        weights |= {f"{prefix}.weight": torch.randn(shape) / 4, f"{prefix}.bias": torch.randn(shape[0]) / 4}
    torch.save({"model": weights, "optimizer": {}}, "ultra.pth")
    return weights


def compute_reference_scores(weights, graph, head, relation):
    """Return ULTRA's scores `[N]` for one query."""

    def get_parameters(prefix):
        return weights[f"{prefix}.weight"], weights[f"{prefix}.bias"]

    def apply_mlp(prefix, inputs):
        hidden = functional.linear(inputs, *get_parameters(f"{prefix}.0")).relu()
        return functional.linear(hidden, *get_parameters(f"{prefix}.2"))

    def run_bellman_ford(network, node_count, edges, start, query_vector, get_label_vectors):
        boundary = torch.zeros(node_count, WIDTH).index_put((torch.tensor(start),), query_vector)
        states = boundary
        for layer in range(LAYER_COUNT):
            prefix = f"{network}_model.layers.{layer}"
            messages = boundary.clone()
            label_vectors = get_label_vectors(prefix)
            for node, label, neighbour in edges:
                messages[node] += label_vectors[label] * states[neighbour]
            update = functional.linear(torch.cat([states, messages], 1), *get_parameters(f"{prefix}.linear"))
            states = states + functional.layer_norm(update, (WIDTH,), *get_parameters(f"{prefix}.layer_norm")).relu()
        return states

    triples = get_directed_triples(graph)
    relation_edges = {
        (left[1], pattern, right[1])
        for left, right in product(triples, triples)
        for pattern, (left_column, right_column) in enumerate(PATTERN_COLUMNS)
        if left[left_column] == right[right_column]
    }
    relation_states = run_bellman_ford(
        "relation",
        graph.num_directed_relations,
        relation_edges,
        relation % graph.num_relations,
        torch.ones(WIDTH),
        lambda prefix: weights[f"{prefix}.relation.weight"],
    )
    query_vector = relation_states[relation]
    entity_states = run_bellman_ford(
        "entity",
        graph.num_entities,
        triples,
        head,
        query_vector,
        lambda prefix: apply_mlp(f"{prefix}.relation_projection", relation_states),
    )
    return apply_mlp("entity_model.mlp", torch.cat([entity_states, query_vector.expand_as(entity_states)], 1))[:, 0]


def test_checkpoint_scores_match_the_equations(checkpoint_weights):
    graph = build_random_graph(1, 20, 6, 25)
    queries = [(3, 7), (0, 1), (3, 7), (5, 1)]
    expected = torch.stack([compute_reference_scores(checkpoint_weights, graph, *query) for query in queries])
    model = load_model("ultra.pth")
    scores = model.score_all(model.encode(model.prepare(graph)), *torch.tensor(queries).T)
    torch.testing.assert_close(scores.detach(), expected, rtol=1e-4, atol=1e-4)


def test_checkpoint_predicts_and_can_be_fine_tuned(checkpoint_weights):
    graph = build_random_graph(0)
    write_facts("facts.tsv", graph.get_triple_labels(graph.facts))
    run_command("predict", "facts.tsv", "--model", "ultra.pth", "--head", "e1", "--relation", "r0", "--out", "out.csv")
    assert len(Path("out.csv").read_text().splitlines()) > 5
    tuned = load_model(run_training("run", "init=ultra.pth"))
    assert tuned.layer_count == LAYER_COUNT
    assert tuned.patterns == ["H-H", "T-T", "H-T", "T-H"]
    assert "ultra softmax" in Path("run/config.yaml").read_text()
    assert read_results("run")["steps"] == 12


def test_calibration_uses_fewer_queries_for_a_costly_model(checkpoint_weights, world, monkeypatch):
    monkeypatch.setattr("targi.models.paths.UNIT_COST_MULTIPLICATIONS", 1)
    assert Predictor(world, "ultra.pth").trust()["queries"].sum() == 300  # a tenth of the default number


@pytest.mark.parametrize("value", ["ultra.pth", "'ultra.pth'", 'ultra.pth,"ultra.pth"', "choice(ultra.pth,ultra.pth)"])
def test_init_selects_the_model_group_in_any_hydra_syntax(value, checkpoint_weights):
    assert add_model_override([f"init={value}"]) == ["model=ultra", f"init={value}"]


@pytest.mark.parametrize("value", ["null", "ultra.pth,null", "ultra.pth,pretrained", "a(b"])
def test_ambiguous_init_selects_no_model_group(value, checkpoint_weights):
    assert add_model_override([f"init={value}"]) == [f"init={value}"]


class DirectoryCreatingPickle:
    """Creates the directory `executed` if it is unpickled."""

    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    "overwrite_checkpoint",
    [
        lambda path: torch.save({"model": DirectoryCreatingPickle()}, path),
        lambda path: path.write_bytes(pickle.dumps(DirectoryCreatingPickle())),
        lambda path: torch.save({"model": {"other": torch.ones(1)}}, path),
        lambda path: torch.save(torch.ones(2), path),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
        lambda path: path.write_bytes(b""),
    ],
)
def test_invalid_checkpoint_is_rejected_and_runs_no_code(overwrite_checkpoint, checkpoint_weights, capsys):
    overwrite_checkpoint(Path("ultra.pth"))
    write_facts("facts.tsv", ["a r b", "b r c"])
    message = capture_command_error(capsys, "predict", "facts.tsv", "--model", "ultra.pth")
    assert "ultra.pth" in message
    assert "ULTRA" in message
    assert not Path("executed").exists()


def test_para_and_loop_patterns_add_labelled_edges():
    graph = build_random_graph(0, 5)
    model = instantiate_component("model", "ultra", "model.patterns=[H-H,PARA,LOOP]")
    triple_pairs = list(product(get_directed_triples(graph), repeat=2))
    para_edges = {(left[1], 1, right[1]) for left, right in triple_pairs if left[::2] == right[::2]}
    loop_edges = {(left[1], 2, right[1]) for left, right in triple_pairs if left[::2] == right[::-2]}
    nodes, neighbours, labels = model.prepare(graph).relations.list_edges()
    edges = torch.stack([nodes, labels, neighbours], 1)[labels > 0]
    assert set(map(tuple, edges.tolist())) == para_edges | loop_edges


def test_nbfnet_label_vectors_are_affine_in_the_query():
    graph = build_random_graph(0)
    model = instantiate_component("model", "nbfnet", "model.layers=2")
    model.fit_labels([graph])
    inverse_of_r1 = torch.tensor([4])
    query_vectors, label_vectors = model.encode_relations(model.prepare(graph).relations, inverse_of_r1)
    _, inverse_r1_weights = model.relations.weight[1].chunk(2)
    forward_r2_weights, _ = model.relations.weight[2].chunk(2)
    expected_query = inverse_r1_weights[:WIDTH]
    second_layer_map = forward_r2_weights[WIDTH:].view(2, WIDTH + 1, WIDTH)[1]
    assert query_vectors[0].equal(expected_query)
    torch.testing.assert_close(label_vectors[0, 1, 2], expected_query @ second_layer_map[:-1] + second_layer_map[-1])
