"""End-to-end tests of `targi fit` and of the ensemble that it saves."""

import json
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from support import build_graph, capture_command_error, read_facts, run_command, write_facts

from targi import Predictor, TargiError, evaluate, fit, load_model
from targi.data.dataset import read_dataset
from targi.ensemble.model import Ensemble
from targi.ensemble.sources.base import CandidateSource
from targi.errors import IncompatibleModelError
from targi.evaluation.dense import DenseScorer
from targi.evaluation.sparse import create_scorer
from targi.fitting import pipeline, source_training
from targi.fitting.reranker_training import QueryMetrics
from targi.fitting.settings import load_fit_config
from targi.graph.graph import Graph
from targi.models.evidence import EvidenceModel

TOPICS = "glacier volcano harbour orchard library foundry meadow theatre quarry lagoon".split()  # noqa: SIM905
BOOK_COUNT = 300
READER_COUNT = 40


class CompletedFit(NamedTuple):
    data_directory: Path
    model_directory: Path
    prepared_graphs: list[Graph]  # every graph that a source or the evidence model received during the fit


def generate_library(shuffle_titles=False):
    """Return facts and a node table in which a book's title determines its shelf, and its readers are random."""
    rng = np.random.default_rng(0)
    topics = rng.integers(len(TOPICS), size=BOOK_COUNT)
    facts = [(f"b{book}", "shelf", f"s{topic}") for book, topic in enumerate(topics)]
    facts += [(f"p{rng.integers(READER_COUNT)}", "read", f"b{book}") for book in np.arange(BOOK_COUNT).repeat(2)]
    titles = [f"The {TOPICS[topic]}, volume {book}" for book, topic in enumerate(topics)]
    if shuffle_titles:
        titles = rng.permutation(titles)
    rows = [(f"b{book}", title, "book") for book, title in enumerate(titles)]
    rows += [(f"s{topic}", f"Shelf {topic}", "shelf") for topic in range(len(TOPICS))]
    rows.append(("new", "The volcano, a reprint", "book"))  # an isolated entity, which belongs on shelf s1
    return sorted(set(facts)), pd.DataFrame(rows, columns=["id", "name", "type"])


def write_library_benchmark(directory, shuffle_titles=False):
    facts, nodes = generate_library(shuffle_titles)
    facts = np.random.default_rng(0).permutation(facts).tolist()
    for split, split_facts in (("test", facts[:100]), ("valid", facts[100:300]), ("train", facts[300:])):
        write_facts(directory / f"{split}.txt", split_facts)
    nodes.to_csv(directory / "nodes.tsv", sep="\t", index=False)
    return directory


def shorten_training(monkeypatch, train_models=True):
    config = load_fit_config()
    config["weighing"]["steps"] = 100
    small_model = ["negatives=32", "model.dim=16"]
    config["trained"]["embeddings"] |= {"overrides": ["model=complex", *small_model], "choices": ["model.n3=0.03"]}
    config["trained"]["rotations"] |= {"overrides": ["model=rotate", *small_model], "least_density": 0}
    if not train_models:
        config["trained"] = {}
    monkeypatch.setattr(pipeline, "load_fit_config", lambda: config)
    monkeypatch.setattr(source_training, "MIN_TRIAL_STEPS", 2)
    monkeypatch.setattr(source_training, "MIN_FINAL_STEPS", 2)


def record_prepared_graphs(monkeypatch, cls, graphs):
    original_prepare = cls.prepare

    def prepare(self, graph):
        graphs.append(graph)
        return original_prepare(self, graph)

    monkeypatch.setattr(cls, "prepare", prepare)


def get_labelled_facts(graph):
    return set(graph.get_triple_labels(graph.facts))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A fit that selects every source, whatever its gain."""
    data_directory = write_library_benchmark(tmp_path_factory.mktemp("library"))
    model_directory = tmp_path_factory.mktemp("fitted") / "model"
    prepared_graphs = []
    with pytest.MonkeyPatch.context() as monkeypatch:
        shorten_training(monkeypatch)
        monkeypatch.setattr(QueryMetrics, "is_significantly_better", lambda *_: True)
        for cls in (*CandidateSource.__subclasses__(), EvidenceModel):
            record_prepared_graphs(monkeypatch, cls, prepared_graphs)
        fit(data_directory, model_directory)
    return CompletedFit(data_directory, model_directory, prepared_graphs)


def test_sources_never_receive_validation_or_test_targets(fitted):
    dataset = read_dataset(fitted.data_directory).with_isolated_entities()
    targets = np.concatenate([dataset.valid, dataset.test])
    target_labels = set(dataset.known.get_triple_labels(targets))
    assert len(fitted.prepared_graphs) >= 9
    for graph in fitted.prepared_graphs:
        assert get_labelled_facts(graph).isdisjoint(target_labels)
    assert not load_model(fitted.model_directory).is_memorised(dataset.known, targets).any()


def test_config_lists_the_sources_and_contains_no_data_path(fitted):
    config_text = (fitted.model_directory / "config.json").read_text()
    stacks = json.loads(config_text)["options"]["stacks"]
    assert stacks["known"] == ["counts", "types", "text", "embeddings", "rotations"]
    assert stacks["isolated"] == ["counts", "types", "text"]
    assert list(load_model(fitted.model_directory).sources) == stacks["known"]
    assert str(fitted.data_directory) not in config_text


def test_fitted_model_outperforms_the_default_model(fitted):
    default_results = evaluate(fitted.data_directory)
    fitted_results = evaluate(fitted.data_directory, fitted.model_directory)
    assert default_results["test"]["queries"] == 200
    assert fitted_results["test"]["queries"] == 200
    assert fitted_results["valid"] is None  # those targets were used for model selection
    default_mrr = default_results["test"]["by_relation"]["shelf"]["mrr"]
    assert fitted_results["test"]["by_relation"]["shelf"]["mrr"] > default_mrr + 0.3


def test_evaluation_rejects_targets_that_were_used_for_fitting(fitted):
    shutil.copytree(fitted.data_directory, "leaked")
    Path("leaked/valid.txt").replace("leaked/test.txt")
    with pytest.raises(TargiError, match="200 of the 200"):
        evaluate("leaked", fitted.model_directory)


def test_saved_node_table_is_used_when_none_is_given(fitted):
    shutil.copytree(fitted.data_directory, "without_nodes", ignore=shutil.ignore_patterns("nodes.tsv"))
    expected_mrr = evaluate(fitted.data_directory, fitted.model_directory)["test"]["mrr"]
    actual_mrr = evaluate("without_nodes", fitted.model_directory)["test"]["mrr"]
    assert actual_mrr == pytest.approx(expected_mrr, abs=0.03)


def test_sparse_scoring_matches_dense_scoring(fitted):
    dataset = read_dataset(fitted.data_directory).with_isolated_entities()
    graph = dataset.known
    queries = graph.both_ways(dataset.test)
    isolated_head_count = (graph.degrees[queries[:, 0]] == 0).sum()
    assert 0 < isolated_head_count < len(queries)  # so that both stacks are used

    model = load_model(fitted.model_directory)
    sparse = create_scorer(model, graph)
    dense = DenseScorer(model, graph, sparse.prepared)
    filter_graph = dataset.build_filter_graph()
    expected_ranks = dense.compute_ranks(queries, filter_graph)
    np.testing.assert_array_equal(sparse.compute_ranks(queries, filter_graph), expected_ranks)
    expected_scores = dense.find_top_answers(queries, 60).score
    np.testing.assert_allclose(sparse.find_top_answers(queries, 60).score, expected_scores, atol=1e-4)


def test_isolated_entities_are_predicted_and_explained_by_text(fitted):
    directory = fitted.data_directory
    predictor = Predictor(directory / "train.txt", fitted.model_directory, nodes=directory / "nodes.tsv")
    graph = predictor.graph

    top_answer = predictor.predict("The volcano, a reprint", "shelf", explain=True).iloc[0]
    assert top_answer["tail"] == "s1"
    assert top_answer["probability"] > 0.3
    assert top_answer["reason"]["source"] == "text"

    explanation = predictor.explain("new", "shelf", "s1")
    assert explanation.source == "text"
    assert "The volcano, a reprint" in explanation.text
    assert "The volcano, volume" in explanation.text
    assert explanation.facts
    assert set(explanation.facts) <= get_labelled_facts(graph)

    heads = predictor.predict(relation="shelf", tail="s1", top=8)["head"]
    isolated_heads = [head for head in heads if not graph.degrees[graph.entity_to_index[head]]]
    assert isolated_heads
    assert all("volcano" in graph.nodes[head].name for head in isolated_heads)


@pytest.mark.parametrize("source_name", ["embeddings", "rotations"])
def test_embedding_explanations_cite_known_facts_that_differ_in_one_entity(fitted, source_name):
    graph = read_dataset(fitted.data_directory).known
    source = load_model(fitted.model_directory).sources[source_name].prepare(graph)
    facts = graph.facts[:20]
    explanations = [source.explain_triple(*fact) for fact in facts.tolist()]
    assert any(explanation.facts for explanation in explanations)
    for fact, explanation in zip(graph.get_triple_labels(facts), explanations, strict=True):
        assert set(explanation.facts) <= get_labelled_facts(graph)
        for cited_fact in explanation.facts:
            assert len(set(fact) - set(cited_fact)) == 1


def test_fitted_model_accepts_new_entities_and_relations(fitted):
    facts, nodes = generate_library()
    nodes.loc[len(nodes)] = "later", "The harbour, again", "book"
    new_facts = [("later", "shelf", "s2"), ("p1", "read", "later"), ("p1", "wrote", "b1"), ("p2", "wrote", "later")]
    updated_facts = [fact for fact in facts if fact[0] != "b7"] + new_facts
    predictor = Predictor(pd.DataFrame(updated_facts), fitted.model_directory, nodes=nodes)
    queries = pd.DataFrame([("?", "read", "later"), ("p3", "wrote", "?"), ("b7", "shelf", "?")])
    answers = predictor.answer(queries, top=1)
    assert answers["head"][0].startswith("p")
    assert ("b7", "shelf", answers["tail"][2]) in facts

    predictor.save_mined("mined")
    reloaded = Predictor(predictor.graph, fitted.model_directory, "mined")
    assert reloaded.predict("b7").equals(predictor.predict("b7"))


def test_saved_node_table_gives_types_and_isolated_entities(fitted, capsys):
    facts_path = fitted.data_directory / "train.txt"
    query = "--head", "The volcano, a reprint", "--relation", "shelf", "--type", "shelf", "--top", 1
    run_command("predict", facts_path, "--model", fitted.model_directory, *query, "--out", "links.csv")
    assert pd.read_csv("links.csv")[["head", "tail"]].to_numpy().tolist() == [["new", "s1"]]
    assert "other entities" not in capsys.readouterr().err


def test_embeddings_and_saved_names_are_unused_if_ids_mean_other_entities(fitted):
    facts = read_facts(fitted.data_directory / "train.txt")
    books = [f"b{book}" for book in range(BOOK_COUNT)]
    new_labels = dict(zip(books, np.random.default_rng(0).permutation(books).tolist(), strict=True))
    relabelled_facts = [[new_labels.get(label, label) for label in fact] for fact in facts]
    predictor = Predictor(pd.DataFrame(relabelled_facts), fitted.model_directory)
    assert not predictor.graph.nodes
    assert sum("other entities" in note for note in predictor.notes) == 1

    queries = predictor.graph.facts[:5, :2]
    proposal = predictor.model.prepare(predictor.graph).sources["embeddings"].propose_candidates(queries)
    assert proposal.entities.size == 0
    assert not proposal.compute_features(np.zeros((5, 3), int)).any()


def test_fitted_model_rejects_a_graph_with_no_common_relation(fitted):
    with pytest.raises(IncompatibleModelError, match="shelf"):
        Predictor(build_graph("a r b"), fitted.model_directory)


@pytest.mark.parametrize(("shuffle_titles", "expected", "min_gain"), [(False, "kept", 0.05), (True, "dropped", 0)])
def test_text_source_is_selected_only_if_informative(shuffle_titles, expected, min_gain, monkeypatch):
    shorten_training(monkeypatch, train_models=False)
    report = fit(write_library_benchmark(Path("library"), shuffle_titles), "model")
    results = report.query("queries == 'known'").set_index("source")
    assert results["verdict"]["text"] == expected
    assert results["mrr"]["result"] >= results["mrr"]["rules"] + min_gain


def test_interrupt_saves_the_sources_selected_so_far(monkeypatch, capsys):
    splits = []

    def interrupt_training(split, *_):
        splits.append(split)
        raise KeyboardInterrupt

    shorten_training(monkeypatch)
    monkeypatch.setattr(pipeline, "train_source", interrupt_training)
    facts, nodes = generate_library()
    nodes.to_csv("nodes.csv", index=False)
    with pytest.raises(SystemExit) as exit_info:
        run_command("fit", write_facts("facts.tsv", facts), "model", "--nodes", "nodes.csv")
    assert exit_info.value.code == 128 + signal.SIGINT
    output = capsys.readouterr()
    assert "Stopped early" in output.err
    assert "zero-shot" in output.out
    assert "text" in load_model("model").sources

    (split,) = splits
    assert len(split.targets) > 200
    assert not split.graph.contains_triples(split.targets).any()


def test_exhausted_time_budget_still_saves_a_model(world_file, world):
    Path("model").mkdir()
    fit(world_file, "model", minutes=0.001)  # into an empty directory
    report = fit(world_file, "model", minutes=0.001)  # over an earlier fit
    assert list(report["verdict"][2:4]) == ["no time", "no time"]
    assert isinstance(load_model("model"), Ensemble)
    assert len(Predictor(world, "model").predict(world.entities[0])) == 10


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("facts.tsv model", "of its 2 facts"),
        ("facts.tsv model --minutes 0", "--minutes"),
        ("facts.tsv .", ". exists"),
        ("facts.tsv facts.tsv/model", "cannot write facts.tsv/model"),
        (
            "facts.tsv model --structure-only --text-model x",
            "--text-model 'x' cannot be combined with --structure-only",
        ),
        ("facts.tsv model --text-prompt x", "requires --text-model"),
        ("facts.tsv new/model --device cuda:99", "--device 'cuda:99'"),
    ],
)
def test_invalid_arguments_print_one_error_and_write_nothing(arguments, expected_text, capsys):
    write_facts("facts.tsv", ["a r b", "b r c"])
    assert expected_text in capture_command_error(capsys, "fit", *arguments.split())
    assert list(Path().iterdir()) == [Path("facts.tsv")]
