"""Pinned probabilities, audit results, rules and trained weights, which a refactoring must not change.

After an intended change, `python tests/golden/test_end_to_end.py` rewrites `end_to_end.json`. The tolerances allow for
the rounding of other processors.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import targi
from targi.cli.main import main

EXPECTED_PATH = Path(__file__).with_name("end_to_end.json")
EXAMPLE_FACTS = Path(__file__).parents[2] / "examples" / "facts.csv"
TRAINING_OVERRIDES = "dataset.people=60", "steps_per_epoch=4", "trainer.max_epochs=2", "resplits.count=2", "threads=1"


def index_by_triple(frame, column):
    return {" | ".join(row[:3]): row[3] for row in frame[["head", "relation", "tail", column]].to_numpy().tolist()}


def compute_prediction_values():
    predictor = targi.Predictor(EXAMPLE_FACTS)
    links = predictor.predict(top=40)
    heads = predictor.predict(relation="works_at", tail="Baren Ltd", top=5)
    audit = predictor.score(relation="works_at")
    rules = predictor.rules("citizen_of", top=5)
    trust = predictor.trust().dropna()
    return {
        "missing": {"fraction": predictor.missing},
        "search": index_by_triple(links, "probability"),
        "head_query": index_by_triple(heads, "probability"),
        "audit_scores": index_by_triple(audit, "score"),
        "audit_probabilities": index_by_triple(audit, "probability"),
        "rules": dict(zip(rules["rule"], rules["confidence"], strict=True)),
        "trust": dict(zip(trust["relation"] + " " + trust["asked_for"], trust["mrr"], strict=True)),
    }


def compute_weight_norms(run_directory):
    """Return the norm of each tensor after a short run with SGD, which unlike Adam does not amplify rounding."""
    optimizer = "optimizer=sgd", "optimizer.lr=1", "optimizer.bfloat16=false"
    main(["train", *TRAINING_OVERRIDES, *optimizer, "trainer.accelerator=cpu", f"hydra.run.dir={run_directory}"])
    weights = safetensors.numpy.load_file(Path(run_directory) / "model" / "weights.safetensors")
    return {name: float(np.linalg.norm(weight)) for name, weight in sorted(weights.items())}


@pytest.fixture(scope="module")
def expected():
    return json.loads(EXPECTED_PATH.read_text("utf-8"))


@pytest.fixture(scope="module")
def prediction_values():
    return compute_prediction_values()


@pytest.mark.parametrize("name", ["missing", "search", "head_query", "audit_scores", "rules", "trust"])
def test_prediction_values_are_unchanged(name, prediction_values, expected):
    assert prediction_values[name] == pytest.approx(expected[name], abs=5e-3)


def test_audit_probabilities_are_unchanged(prediction_values, expected):
    """A rounded input can move a split of the boosted trees, so this bounds the mean difference."""
    probabilities = prediction_values["audit_probabilities"]
    differences = [abs(probabilities[fact] - value) for fact, value in expected["audit_probabilities"].items()]
    assert np.mean(differences) < 0.01


def test_trained_weights_are_unchanged(expected, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr("sys.argv", ["targi"])
    assert compute_weight_norms("run") == pytest.approx(expected["weight_norms"], rel=1e-3, abs=2e-5)


if __name__ == "__main__":
    values = compute_prediction_values()
    with tempfile.TemporaryDirectory() as directory:
        values["weight_norms"] = compute_weight_norms(Path(directory) / "run")
    rounded = {name: {key: round(value, 6) for key, value in part.items()} for name, part in values.items()}
    EXPECTED_PATH.write_text(json.dumps(rounded, indent=1) + "\n", "utf-8")
