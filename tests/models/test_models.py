"""The interface that every model implements, the baselines, the losses, and saved models."""

import json
import math
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    build_graph,
    build_random_graph,
    compose_overrides,
    get_benchmark_directory,
    instantiate_component,
    requires_gpu,
)

from targi import TargiError, evaluate, load_model
from targi.evaluation.dense import DenseScorer
from targi.graph.graph import Graph
from targi.graph.limits import MAX_RELATION_PAIRS
from targi.graph.statistics.inverse_relations import InverseRelations
from targi.models.directory import PRETRAINED_DIRECTORY, write_config
from targi.models.losses import LogisticLoss, MarginLoss, SoftmaxLoss
from targi.models.protocols import FittedToGraph
from targi.serialization.models import save_model

MODEL_NAMES = ["targi", "ingram", "evidence", "popularity", "lwd", "pagerank", "ultra", "nbfnet", "complex", "rotate"]


def list_queries(graph):
    return np.array(list(product(range(graph.num_entities), range(graph.num_directed_relations))))


def score_all_queries(model, graph):
    return DenseScorer(model, graph).score_queries(list_queries(graph))


def build_model(name, graph, *overrides):
    model = instantiate_component("model", name, *overrides)
    if isinstance(model, FittedToGraph):
        model.fit_labels([graph])
    return model


def build_and_save_model(name, graph=None):
    """Save a new model in the directory `saved`, and return it."""
    model = build_model(name, graph)
    options = compose_overrides(f"model={name}")["model"]
    del options["_target_"]
    save_model(model, options, Path("saved"))
    return model


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize(
    "graph", [build_random_graph(0), build_graph("a r b"), build_graph("a r a"), build_graph("a r b", "c s d")]
)
def test_scores_are_finite_consistent_and_unchanged_by_saving(name, graph):
    model = build_and_save_model(name, graph).eval()
    heads, relations = torch.as_tensor(list_queries(graph).T.copy())
    with torch.no_grad():
        encoded = model.encode(model.prepare(graph))
        scores = model.score_all(encoded, heads, relations)
        candidates = torch.randint(graph.num_entities, (len(heads), 3))
        torch.testing.assert_close(model.score(encoded, heads, relations, candidates), scores.gather(1, candidates))
    assert scores.shape == (len(heads), graph.num_entities)
    assert scores.isfinite().all()
    assert score_all_queries(load_model("saved"), graph).equal(score_all_queries(model, graph))


@requires_gpu
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_gpu_scores_match_cpu_scores(name):
    graph = build_random_graph(0)
    model = build_model(name, graph)
    expected = score_all_queries(model, graph)
    torch.testing.assert_close(score_all_queries(model.cuda(), graph).cpu(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("overrides", ["targi model.draws=2", "ingram model.draws=2", "ultra", "nbfnet", "rotate"])
def test_reference_backend_scores_match_numba_scores(overrides):
    graph = build_random_graph(0)
    name, *options = overrides.split()
    model = build_model(name, graph, *options)
    numba_scores = score_all_queries(model, graph)
    reference_scores = score_all_queries(model.double(), graph)  # float64 selects the reference implementations
    torch.testing.assert_close(reference_scores.float(), numba_scores, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [("popularity", [0, 0, 2, 1]), ("pagerank model.restart=0.5 model.steps=2", [0.625, 0.125, 0.25, 0])],
)
def test_baseline_matches_worked_values(overrides, expected):
    graph = build_graph("a r c", "b r c", "b r d")
    model = instantiate_component("model", *overrides.split())
    assert model.score_all(model.prepare(graph), torch.tensor([0]), torch.tensor([0])).tolist() == [expected]


def test_losses_match_worked_values():
    arguments = torch.tensor([[1.0]]), torch.tensor([[0.5, -2, 9]]), torch.tensor([[True, True, False]])
    assert MarginLoss(margin=2)(*arguments).item() == 0.75
    assert SoftmaxLoss(over="all")(*arguments).item() == pytest.approx(math.log(1 + math.exp(-0.5) + math.exp(-3)))
    negative_loss = (math.log1p(math.exp(0.5)) + math.log1p(math.exp(-2))) / 2
    assert LogisticLoss()(*arguments).item() == pytest.approx(math.log1p(math.exp(-1)) + negative_loss)


@pytest.mark.parametrize(
    "class_path", ["os.system", "this.s", "targi.serialization.models.shutil", "targi.models.none.X", "untrusted.Model"]
)
def test_model_directory_cannot_run_code(class_path, monkeypatch):
    Path("untrusted.py").write_text("open('executed', 'w')")
    monkeypatch.syspath_prepend(".")
    build_and_save_model("popularity")
    config = {"format_version": 1, "class": class_path, "options": {"command": "touch executed"}}
    Path("saved/config.json").write_text(json.dumps(config))
    with pytest.raises(TargiError, match="--import"):
        load_model("saved")
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("filename", "content", "reported_value"),
    [
        ("weights.safetensors", "junk", "saved"),
        ("config.json", "[]", "saved"),
        ("config.json", '{"format_version": 999}', "999"),
    ],
)
def test_corrupt_or_newer_model_is_rejected(filename, content, reported_value):
    build_and_save_model("targi")
    Path("saved", filename).write_text(content)
    with pytest.raises(TargiError, match=reported_value):
        load_model("saved")


def test_evidence_scores_are_invariant_to_labels_and_fact_order(world):
    rng = np.random.default_rng(0)
    model = load_model()
    entity_map = rng.permutation(world.num_entities)
    relation_map = rng.permutation(world.num_relations)
    directed_relation_map = np.append(relation_map, relation_map + world.num_relations)
    entity_labels = [f"{index:05}" for index in entity_map]
    relation_labels = [f"{index:05}" for index in relation_map]
    relabelled = Graph.from_triples(rng.permutation(world.facts), entity_labels, relation_labels)
    queries = rng.permutation(list_queries(world))[:300]
    mapped_queries = np.column_stack([entity_map[queries[:, 0]], directed_relation_map[queries[:, 1]]])
    scores = DenseScorer(model, relabelled).score_queries(mapped_queries)[:, entity_map]
    torch.testing.assert_close(scores, DenseScorer(model, world).score_queries(queries), rtol=1e-4, atol=1e-3)


def test_evidence_scores_are_independent_of_the_batch(world):
    scorer = DenseScorer(load_model(), world)
    queries = np.random.default_rng(0).permutation(list_queries(world))[:40]
    unbatched_scores = torch.cat([scorer.score_queries(query[None]) for query in queries])
    torch.testing.assert_close(unbatched_scores, scorer.score_queries(queries), rtol=1e-4, atol=1e-4)


def test_pretrained_model_is_small_and_accurate_on_nl_100():
    assert sum(path.stat().st_size for path in PRETRAINED_DIRECTORY.iterdir()) < 1_000_000
    assert evaluate(get_benchmark_directory("NL-100"))["valid"]["mrr"] > 0.5


def test_weights_for_other_feature_columns_are_rejected():
    build_and_save_model("evidence")
    config = json.loads(Path("saved/config.json").read_text())
    config["columns"][3] = "unknown_column"
    write_config(Path("saved"), config)
    with pytest.raises(TargiError, match="unknown_column"):
        load_model("saved")


@pytest.mark.parametrize("name", ["targi", "ingram", "evidence", "lwd", "ultra"])
def test_graph_with_too_many_relation_pairs_is_rejected(name):
    entity_pairs = np.random.default_rng(0).integers(5, size=(30_000, 2))
    triples = np.insert(entity_pairs, 1, np.arange(30_000) // 3, 1)
    graph = Graph.from_triples(triples, list("abcde"), [str(index) for index in range(10_000)])
    with pytest.raises(TargiError, match=f"{MAX_RELATION_PAIRS:,}"):
        instantiate_component("model", name).prepare(graph)
    with pytest.raises(TargiError, match=f"{MAX_RELATION_PAIRS:,}"):
        InverseRelations(graph)  # a Predictor builds this before it prepares any model


def test_forked_pool_works_after_an_encoder_has_run(world_file):
    build_and_save_model("targi")
    code = f"""
import multiprocessing, targi
predictor = targi.Predictor({str(world_file)!r}, "saved")
def predict_tails(_):
    return list(targi.Predictor(predictor.graph, "saved").predict(relation="speaks", top=3)["tail"])
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(predict_tails, [0]).get(60) == [predict_tails(0)]
"""
    subprocess.run([sys.executable, "-c", code], check=True)
