"""Models that have weights for the labels of their training graph."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    TINY_RUN_OVERRIDES,
    build_graph,
    build_random_graph,
    capture_command_error,
    get_benchmark_directory,
    instantiate_component,
    read_results,
    read_weights,
    run_command,
    run_subprocess,
    run_training,
    write_facts,
)

from targi import Predictor, TargiError, evaluate, load_model
from targi.evaluation.dense import DenseScorer
from targi.models.protocols import ModelLabels

SHORT_RUN_OVERRIDES = "steps_per_epoch=4", "trainer.max_epochs=2", "threads=1", "dataset=folder"
LEAKED_TARGETS_PATTERN = r"\d+ of the \d+ targets"

GRADIENT_RECORDER_SOURCE = """
import torch
from pytorch_lightning import Callback


class EntityGradientRecorder(Callback):
    gradients = []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.gradients.append(pl_module.model.entities.weight.grad.to_dense())

    def on_train_end(self, trainer, pl_module):
        torch.save(torch.stack(self.gradients), f"rank_{trainer.global_rank}.pt")
"""


def build_fitted_model(name, graph, *overrides):
    """Return a model with the labels of `graph`, and weights that are large enough to give distinct scores."""
    model = instantiate_component("model", name, *overrides)
    model.fit_labels([graph])
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return model


def to_complex(vectors):
    return torch.complex(*vectors.detach().chunk(2, -1))


def train_on_path(run_directory, dataset_path, *overrides):
    paths = f"dataset.path={dataset_path}", f"hydra.run.dir={run_directory}"
    run_command("train", *SHORT_RUN_OVERRIDES, *paths, *overrides)
    return Path(run_directory)


@pytest.fixture
def random_facts():
    """Write random facts over 40 entities and 3 relations to `facts.tsv`, and return their labels."""
    graph = build_random_graph(0, 40, 3, 500)
    facts = graph.get_triple_labels(graph.facts)
    write_facts("facts.tsv", facts)
    return facts


def test_complex_matches_its_equations():
    graph = build_graph("a r b", "b s c")
    model = build_fitted_model("complex", graph, "model.dim=3", "model.n3=0.1", "model.relation_prediction=2")
    entities = to_complex(model.entities.weight)
    relations = to_complex(model.relations.weight.view(4, 6))
    all_scores = torch.einsum("hd,rd,td->hrt", entities, relations, entities.conj()).real
    head, relation, tail = torch.tensor([[2], [3], [1]])  # the inverse of s is 3 in the graph and in the weights

    scores = model.compute_training_scores(model.encode(model.prepare(graph)), head, relation, tail, None)

    n3_norm = sum((vector.abs() ** 3).sum() for vector in (entities[2], relations[3], entities[1]))
    relation_cross_entropy = -all_scores[2, :, 1].log_softmax(0)[3]
    torch.testing.assert_close(scores.positive, all_scores[2, 3, 1].view(1, 1))
    torch.testing.assert_close(scores.negative, all_scores[2, 3][None])
    torch.testing.assert_close(scores.penalty, 0.1 * n3_norm + 2 * relation_cross_entropy)


def test_rotate_matches_its_equations_in_both_directions():
    graph = build_graph("a r b", "b r c")
    model = build_fitted_model("rotate", graph, "model.dim=4", "model.margin=6")
    entities = to_complex(model.entities.weight) * 6 / 4
    rotation = torch.exp(1j * math.pi * model.relations.weight[0].detach())
    expected = 6 - (entities[:, None] * rotation - entities).abs().sum(2)
    scores = model.score_all(model.encode(model.prepare(graph)), torch.arange(6) % 3, torch.arange(6) // 3)
    torch.testing.assert_close(scores, torch.cat([expected, expected.T]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["complex", "rotate", "targi"])
def test_training_scores_match_score_all(name):
    graph = build_random_graph(0)
    model = instantiate_component("model", name) if name == "targi" else build_fitted_model(name, graph)
    encoded = model.encode(model.prepare(graph))
    heads, relations, tails = torch.as_tensor(graph.facts[:5].T.copy())
    scores = model.score_all(encoded, heads, relations)
    for negatives in (torch.randint(12, (5, 3)), torch.tensor([7, 1, 7, 0])):
        positive, negative, _ = model.compute_training_scores(encoded, heads, relations, tails, negatives)
        expected = scores.gather(1, tails[:, None]), scores.gather(1, negatives.expand(5, -1))
        torch.testing.assert_close((positive, negative), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["complex", "rotate"])
def test_weights_follow_labels_when_indices_change(name):
    training_graph = build_graph("a q b", "b r c", "c s d", "d r e")
    subgraph = build_graph("e r c", "c s d")
    model = build_fitted_model(name, training_graph)
    expected = DenseScorer(model, training_graph).score_queries(np.array([[2, 1], [4, 5]]))[:, 2:]
    scores = DenseScorer(model, subgraph).score_queries(np.array([[0, 0], [2, 3]]))
    torch.testing.assert_close(scores, expected)


def test_nbfnet_runs_on_new_entities_and_fewer_relations():
    training_graph = build_graph("a q a2", "b r c", "c s d")
    new_graph = build_graph("x r y", "y s z")
    model = build_fitted_model("nbfnet", training_graph)
    expected = DenseScorer(model, training_graph).score_queries(np.array([[2, 1], [4, 5]]))[:, 2:]
    scores = DenseScorer(model, new_graph).score_queries(np.array([[0, 0], [2, 3]]))
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "has_entity_weights"), [("complex", True), ("rotate", True), ("nbfnet", False)])
def test_trained_model_predicts_and_reports_unseen_labels(name, has_entity_weights, random_facts, capsys):
    train_on_path("run", "facts.tsv", f"model={name}")
    assert json.loads(Path("run/model/labels.json").read_text())["relations"] == ["r0", "r1", "r2"]

    write_facts("reordered.tsv", random_facts[::-1])
    predictions = Predictor("facts.tsv", "run").predict("e1", "r0", top=3)
    assert len(predictions) == 3
    assert Predictor("reordered.tsv", "run").predict("e1", "r0", top=3).equals(predictions)

    write_facts("extended.tsv", [*random_facts, "Zed likes e1"])
    message = capture_command_error(capsys, "predict", "extended.tsv", "--model", "run")
    assert "4 relations (likes)" in message
    assert ("(Zed)" in message) == has_entity_weights


def test_incompatible_model_fails_a_run_and_is_skipped_in_a_sweep(capsys):
    assert "ComplEx" in capture_command_error(capsys, "train", *TINY_RUN_OVERRIDES, "model=complex")
    assert not list(Path().rglob("*.yaml"))
    run_command("train", "-m", *TINY_RUN_OVERRIDES, "model=complex,pretrained", "hydra.sweep.dir=sweep")
    assert "ComplEx" in capsys.readouterr().err
    assert [path.parent.name.split("_")[1] for path in Path("sweep").glob("*/results.json")] == ["pretrained"]


def test_calibration_holds_out_only_facts_that_were_not_trained_on(random_facts, monkeypatch):
    """The facts are random, so a model can memorise them but cannot predict them."""
    run_command("split", "facts.tsv", "split", "--valid", "0.2")
    overfitting = "steps_per_epoch=60", "trainer.max_epochs=1", "model.n3=0", "negatives=40"
    train_on_path("run", "split", "model=complex", *overfitting)
    monkeypatch.setattr("targi.calibration.holdout.MIN_UNSEEN_FACTS", 100)

    report = Predictor("facts.tsv", "run").trust()
    assert report["hits_at_1"].mean() < 0.15
    assert "default model" not in str(report.attrs)

    # On the training graph there is no such fact, so the default model supplies the probabilities.
    predictions = Predictor("split/train.txt", "run").predict("e1", "r0")
    default_scores = Predictor("split/train.txt").score(predictions)
    assert "default model" in predictions.attrs["notes"][-1]
    assert list(predictions["probability"]) == pytest.approx(list(default_scores["probability"]), rel=1e-3)


def test_targets_among_the_training_facts_are_rejected(random_facts, capsys):
    train_on_path("run", "facts.tsv", "model=complex")
    run_command("split", "facts.tsv", "split", "--seed", "5")
    with pytest.raises(TargiError, match=LEAKED_TARGETS_PATTERN):
        evaluate("split", "run")
    message = capture_command_error(capsys, "train", "init=run", "dataset=folder", "dataset.path=split")
    assert re.search(LEAKED_TARGETS_PATTERN, message)


def test_fine_tuning_keeps_existing_rows_and_validates_on_unseen_facts(random_facts):
    original = load_model(train_on_path("run", "facts.tsv", "model=complex"))
    write_facts("extended.tsv", [*random_facts, *(f"Zed likes e{index}" for index in range(30))])
    tuned = load_model(train_on_path("tuned", "extended.tsv", "init=run", "optimizer.lr=1e-9"))
    assert tuned.labels == (["Zed", *original.labels.entities], ["likes", *original.labels.relations])
    torch.testing.assert_close(tuned.entities.weight[1:], original.entities.weight)
    assert read_results("tuned")["valid"]["queries"] < read_results("run")["valid"]["queries"] / 2


def test_step_updates_only_the_entities_in_its_batch(random_facts):
    one_step = "model=complex", "steps_per_epoch=1", "trainer.max_epochs=1", "resplits.max_queries=2", "negatives=3"
    initial = load_model(train_on_path("initial", "facts.tsv", *one_step, "optimizer.lr=1e-30"))
    updated = load_model(train_on_path("updated", "facts.tsv", *one_step, "optimizer.lr=0.1"))
    changed_row_count = (initial.entities.weight != updated.entities.weight).any(1).sum()
    assert 2 <= changed_row_count <= 2 + 2 + 3  # heads, tails and negatives


@pytest.mark.parametrize(
    "overrides",
    [
        "model=complex sampler=arns",
        "model=complex sampler=cache loss=margin share_negatives=false negatives=4",
        "model=complex loss=softmax optimizer.method=adamw trainer.gradient_clip_val=1",
        "model=rotate sampler=arns +sampler@sampler.samplers.hard=self_adversarial",
        "model=nbfnet sampler=cache loss=logistic",
        "model=ultra sampler=arns loss=sampled_softmax share_negatives=true",
    ],
)
def test_resumed_run_reproduces_the_weights_with_any_sampler_and_loss(overrides, random_facts):
    train_on_path("run", "facts.tsv", "resplits.max_queries=100", *overrides.split())
    expected_weights = read_weights("run")
    last_checkpoint = Path("run/checkpoints/last.ckpt")
    expected_state = torch.load(last_checkpoint)["state_dict"]
    Path("run/results.json").unlink()
    last_checkpoint.unlink()
    run_command("train", "resume=run")
    torch.testing.assert_close(torch.load(last_checkpoint)["state_dict"], expected_state, rtol=0, atol=0)
    assert read_weights("run") == expected_weights


@pytest.mark.slow
def test_ddp_ranks_have_equal_sparse_gradients_under_a_time_limit(random_facts):
    Path("recorder.py").write_text(GRADIENT_RECORDER_SOURCE)
    overrides = "model=complex", "trainer=ddp", "trainer.accelerator=cpu", "+trainer.max_time.minutes=1", "negatives=8"
    recorder = "+callbacks.recorder._target_=recorder.EntityGradientRecorder"
    run_subprocess("train", *SHORT_RUN_OVERRIDES, "dataset.path=facts.tsv", "hydra.run.dir=run", *overrides, recorder)
    assert read_results("run")["steps"] == 8
    gradients = torch.load("rank_0.pt")
    assert gradients.flatten(1).any(1).tolist() == [True] * 8
    assert gradients.equal(torch.load("rank_1.pt"))


def test_time_limit_ends_the_run_and_decays_the_learning_rate():
    run_training("run", "trainer.max_epochs=100000", "+trainer.max_time.seconds=1")
    (parameter_group,) = torch.load("run/checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert read_results("run")["steps"] < 400_000
    assert parameter_group["lr"] < parameter_group["initial_lr"] / 2


@pytest.mark.parametrize(("entity_count", "expected"), [(104, 0.012), (7_000, 0.03), (14_505, 0.06), (40_000, 0.06)])
def test_default_n3_weight_follows_the_entity_count(entity_count, expected):
    model = instantiate_component("model", "complex", "model.dim=1")
    model.set_labels(ModelLabels([str(index) for index in range(entity_count)], ["r"]))
    assert model.n3 == pytest.approx(expected)


def test_complex_learns_kinship_with_its_default_n3_weight():
    get_benchmark_directory("kinship")
    overrides = "dataset=kinship", "model=complex", "negatives=128", "steps_per_epoch=150", "trainer.max_epochs=1"
    run_command("train", *overrides, "hydra.run.dir=run")
    assert read_results("run")["valid"]["mrr"] > 0.8
