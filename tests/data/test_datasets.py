"""Splits, synthetic graphs and benchmark directories."""

from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from support import build_graph, build_random_graph, get_directed_triples, write_facts

from targi import TargiError
from targi.data.dataset import NO_TRIPLES, Dataset, load_path, read_dataset
from targi.data.pretraining import load_combined_dataset, split_augmented_graph
from targi.data.schemas import generate_schema_graph
from targi.data.splits.connected import hold_out_facts
from targi.data.splits.subgraphs import sample_subgraph
from targi.data.synthetic import load_synthetic_dataset

KNOWN_FACTS = ["a r b", "b r c", "c r d", "d s a", "a s c"]


def get_fact_labels(graph):
    return set(graph.get_triple_labels(graph.facts))


def count_components(graph):
    return connected_components(graph.build_adjacency_matrix())[0]


@pytest.mark.parametrize("seed", range(20))
def test_holdout_preserves_components_entities_and_relations(seed):
    graph = build_random_graph(seed, entities=25, relations=6, facts=35)
    known, targets = hold_out_facts(graph, 0.9, np.random.default_rng(seed))
    assert len(targets) > 0
    assert get_directed_triples(known.with_added_facts(targets)) == get_directed_triples(graph)
    assert not known.contains_triples(targets).any()
    assert count_components(known) == count_components(graph)
    assert known.degrees.all()
    assert known.relation_sizes.all()


def test_sampled_subgraph_is_bounded_and_induced(world):
    subgraph = sample_subgraph(world, 400, np.random.default_rng(0))
    entities = set(subgraph.entities)
    assert 100 < len(subgraph.facts) <= 400
    assert get_fact_labels(subgraph) == {fact for fact in get_fact_labels(world) if {fact[0], fact[2]} <= entities}


def test_synthetic_dataset_is_seeded_and_inductive():
    dataset = load_synthetic_dataset(100, 0)
    assert dataset.compute_hashes() == load_synthetic_dataset(100, 0).compute_hashes()
    assert dataset.compute_hashes() != load_synthetic_dataset(100, 1).compute_hashes()
    assert set(dataset.train[0].entities).isdisjoint(dataset.known.entities)
    assert len(set(dataset.known.entities)) == dataset.known.num_entities


@pytest.mark.parametrize("seed", range(8))
def test_augmented_split_has_no_leak_and_no_isolated_entity(seed):
    rng = np.random.default_rng(seed)
    known, targets = split_augmented_graph(generate_schema_graph(rng), 0.25, rng)
    assert known.degrees.all()
    assert not known.contains_triples(targets).any()


def test_combined_dataset_removes_targets_from_every_training_graph():
    graph = build_graph(*KNOWN_FACTS)
    other_graph = build_graph("b r d", "x r y")
    targets = np.array([[1, 0, 3]])  # b r d
    parts = {
        "one": Dataset("one", [graph], graph, targets, NO_TRIPLES),
        "two": Dataset("two", [other_graph], other_graph, NO_TRIPLES, NO_TRIPLES),
    }
    training_facts = set().union(*map(get_fact_labels, load_combined_dataset(parts, {}, 0).train))
    assert training_facts == get_fact_labels(graph) | {("x", "r", "y")}


@pytest.mark.parametrize(
    "paths",
    [
        ("d/train.txt", "d/msg.txt", "d/valid.txt", "d/test.txt"),
        ("d/train.txt", "d/inference.txt", "d/inference_validation.txt", "d/inference_test.txt"),
        ("d/train.txt", "d_ind/train.txt", "d_ind/valid.txt", "d_ind/test.txt"),
    ],
    ids=["ingram", "ilpc", "grail"],
)
def test_inductive_layout_is_detected(paths):
    for path, facts in zip(paths, (["x r y"], KNOWN_FACTS, ["b r d"], ["b s d"]), strict=True):
        write_facts(path, facts)
    dataset = read_dataset(Path("d"))
    assert dataset.train[0].entities.tolist() == ["x", "y"]
    assert dataset.find_seen_relations().tolist() == [True, False]
    assert dataset.known.get_triple_labels(dataset.valid) == [("b", "r", "d")]
    assert dataset.known.get_triple_labels(dataset.test) == [("b", "s", "d")]


@pytest.mark.parametrize(("target", "leaking_file"), [("a r b", "msg.txt"), ("b r d", "train.txt")])
def test_target_in_known_or_training_facts_is_rejected(target, leaking_file):
    write_facts("d/train.txt", ["b r d"])
    write_facts("d/msg.txt", KNOWN_FACTS)
    write_facts("d/test.txt", [target])
    with pytest.raises(TargiError, match=leaking_file):
        load_path("d", None, 0.1)


def test_targets_with_unknown_labels_are_unscored_and_reported():
    write_facts("d/train.txt", KNOWN_FACTS)
    write_facts("d/test.txt", ["b r d", "b r d", "zed r a", "a new b"])
    dataset = read_dataset(Path("d"))
    assert dataset.known.get_triple_labels(dataset.test) == [("b", "r", "d")]
    assert dataset.unscored == {"test": [("a", "new", "b"), ("zed", "r", "a")]}
    duplicate_note, unscored_note = dataset.notes
    assert "1 repeat" in duplicate_note
    assert unscored_note.startswith("test.txt: 2 ")
    assert unscored_note.endswith("new, zed")
    assert dataset.get_reading_notes() == [duplicate_note]


def test_indexing_isolated_entities_scores_their_targets_and_drops_the_note():
    write_facts("d/train.txt", KNOWN_FACTS)
    write_facts("d/test.txt", ["b r d", "zed r a"])
    dataset = read_dataset(Path("d")).with_isolated_entities()
    assert dataset.known.get_triple_labels(dataset.test) == [("b", "r", "d"), ("zed", "r", "a")]
    assert dataset.unscored == {}
    assert dataset.notes == []


def test_held_out_validation_facts_are_not_in_the_training_graph(world_file, world):
    dataset = load_path(world_file, None, 0.1)
    (training_graph,) = dataset.train
    assert len(dataset.valid) == round(len(world.facts) / 10)
    assert get_fact_labels(training_graph).isdisjoint(dataset.known.get_triple_labels(dataset.valid))
