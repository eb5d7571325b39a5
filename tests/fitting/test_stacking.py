"""Unit tests of the ensemble's sources, its reranker and the statistics of source selection."""

import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import build_graph, build_random_graph

from targi import TargiError
from targi.ensemble.model import build_source
from targi.ensemble.reranker import Reranker
from targi.ensemble.reranker_cpu import PackedStackingWeights, compute_corrections
from targi.ensemble.sources import language_model, nearest_neighbors, text
from targi.ensemble.sources.language_model import (
    EmbeddingTimeoutError,
    TextEmbeddings,
    embed_texts,
    load_language_model,
)
from targi.ensemble.sources.nearest_neighbors import InnerProductIndex
from targi.ensemble.sources.text import TextSource
from targi.fitting.reranker_training import QueryMetrics
from targi.fitting.settings import load_fit_config
from targi.fitting.source_training import _find_local_maximum, is_recipe_applicable
from targi.graph.nodes import Node, NodeTable


def save_static_language_model(directory, words):
    """Save a sentence-transformers model that averages one-hot word vectors."""
    pytest.importorskip("sentence_transformers")
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    tokenizer = Tokenizer(WordLevel({word: index for index, word in enumerate(["?", *words])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, torch.eye(len(words) + 1))]).save(directory)


def test_language_model_embeddings_are_cached_and_saved_with_the_source():
    model_path = str(Path("language_model").absolute())
    save_static_language_model(model_path, ["volcano", "library", "quarry"])
    names = {"a": "volcano", "b": "the volcano", "c": "library", "d": "quarry"}
    nodes = NodeTable({label: Node(name) for label, name in names.items()})
    graph = replace(build_graph("a r b", "c r d"), nodes=nodes)
    source = TextSource(model_path)
    index = source.build_index(graph)
    assert index.neighbors[0, :2].tolist() == [0, 1]

    encoder = Mock()
    cached_index = TextSource(model_path).build_index(graph, encoder)
    encoder.encode.assert_not_called()
    np.testing.assert_array_equal(cached_index.vectors, index.vectors)

    shutil.rmtree(model_path)
    shutil.rmtree("cache")
    restored = TextSource(model_path)
    restored.load_state_dict(source.state_dict())
    np.testing.assert_array_equal(restored.prepare(graph).space.vectors, index.vectors)
    with pytest.raises(TargiError, match="--text-model"):
        restored.prepare(build_graph("a r unseen"))


def test_prompt_is_applied_stored_and_part_of_the_cache_key():
    model_path = str(Path("language_model").absolute())
    save_static_language_model(model_path, ["volcano", "query"])
    graph = build_graph("volcano r library")
    plain_source = TextSource(model_path)
    prompted_source = build_source(TextSource(model_path, "query ").get_config())
    plain_source.build_index(graph)
    prompted_source.build_index(graph)
    np.testing.assert_allclose(plain_source.vectors.array[1], [0, 1, 0])
    np.testing.assert_allclose(prompted_source.vectors.array[1], [0, 0.5**0.5, 0.5**0.5], atol=1e-3)


def test_language_model_runs_on_the_device_of_its_source(monkeypatch):
    load = Mock(return_value=Mock(encode=lambda texts, **_: np.eye(len(texts))))
    monkeypatch.setattr(text, "load_language_model", load)
    TextSource("stub").to("meta").build_index(build_graph("a r b"))
    load.assert_called_once_with("stub", "meta", may_download=False)


def test_truncated_language_model_gives_one_line():
    save_static_language_model("language_model", ["volcano"])
    weights_path = Path("language_model/model.safetensors")
    weights_path.write_bytes(weights_path.read_bytes()[:-4])
    with pytest.raises(TargiError, match="damaged") as error_info:
        load_language_model("language_model", "cpu", may_download=True)
    assert "\n" not in str(error_info.value)


@pytest.mark.slow
def test_only_an_uncached_language_model_causes_requests():
    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    repository = Path("home/hub/models--local--cached")
    revision = "0" * 40
    save_static_language_model(str(repository / "snapshots" / revision), ["volcano"])
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
    code = """
from targi import TargiError
from targi.ensemble.sources.language_model import load_language_model
for may_download in (False, True):
    assert load_language_model("local/cached", "cpu", may_download=may_download).encode(["volcano"]).shape == (1, 2)
try:
    load_language_model("local/absent", "cpu", may_download=True)
except TargiError:
    pass
"""
    requested_paths = []
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        opt_outs = ("HF_", "TRANSFORMERS_", "SENTENCE_TRANSFORMERS_", "DISABLE_TELEMETRY", "DO_NOT_TRACK")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(opt_outs)}
        environment |= {"HF_HOME": "home", "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        subprocess.run([sys.executable, "-c", code], env=environment | {"no_proxy": "127.0.0.1"}, check=True)
        server.shutdown()
    assert requested_paths
    assert [path for path in requested_paths if "local/absent" not in path] == []


def test_embedding_timeout_caches_the_finished_batches(monkeypatch):
    def encode_lengths(texts, **_):
        encoded_texts.extend(texts)
        return np.array([[len(item)] for item in texts])

    encoded_texts = []
    encoder = Mock(encode=encode_lengths)
    texts = ["a", "bb", "ccc", "a"]
    stored = TextEmbeddings(np.empty(0, np.int64), np.empty((0, 0), np.float16))
    monkeypatch.setattr(language_model, "TEXTS_PER_DEADLINE_CHECK", 2)
    with pytest.raises(EmbeddingTimeoutError):
        embed_texts("stub", texts, stored, lambda: encoder, deadline=0)
    assert len(encoded_texts) == 2
    assert embed_texts("stub", texts, stored, lambda: encoder).tolist() == [[1], [2], [3], [1]]
    assert sorted(encoded_texts) == ["a", "bb", "ccc"]


def test_inner_product_search_is_exact_by_scan_and_approximate_by_ivf(monkeypatch):
    rng = np.random.default_rng(0)
    cluster_centers = rng.normal(size=(40, 16))
    vectors = (cluster_centers.repeat(50, 0) + 0.3 * rng.normal(size=(2000, 16))).astype(np.float32)
    queries = vectors[::40].copy()
    expected = np.argsort(-queries @ vectors.T)[:, :5]
    np.testing.assert_array_equal(InnerProductIndex(vectors).search_top_k(queries, 5), expected)
    monkeypatch.setattr(nearest_neighbors, "MAX_EXACT_SEARCH_SIZE", 1000)
    assert (InnerProductIndex(vectors).search_top_k(queries, 5) == expected).mean() > 0.95


@pytest.fixture
def reranker():
    """A reranker with random weights, whose 150 hidden units need padding in the kernel."""
    torch.manual_seed(0)
    reranker = Reranker(column_count=7, relation_count=2, fold_count=3, width=50).requires_grad_(False)
    for weight in (*reranker.parameters(), reranker.mean, reranker.scale):
        weight.normal_()
    return reranker


@pytest.fixture
def reranker_inputs():
    features = 4 * torch.randn(5, 9, 7, generator=torch.Generator().manual_seed(1))
    is_padding = torch.arange(9) >= torch.tensor([9, 1, 4, 0, 7])[:, None]
    return features, is_padding, torch.tensor([0, 4, 3, 1, 1])


def test_reranker_kernel_matches_reference_implementation(reranker, reranker_inputs):
    features, is_padding, relation_rows = reranker_inputs
    expected = reranker(features, is_padding, relation_rows).mean(2) * ~is_padding
    weights = PackedStackingWeights.from_reranker(reranker)
    actual = compute_corrections(weights, relation_rows.numpy(), features.numpy(), ~is_padding.numpy())
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-2)


def test_halve_corrections_scales_every_output(reranker, reranker_inputs):
    expected = reranker(*reranker_inputs) / 2
    reranker.halve_corrections()
    torch.testing.assert_close(reranker(*reranker_inputs), expected)


def create_metrics(reciprocal_ranks, relative_loss=0.0):
    return QueryMetrics(np.array(reciprocal_ranks), np.array([1, 1, 2]), np.full(3, relative_loss))


def test_mrr_gain_and_standard_error_match_manual_calculation():
    gain, standard_error = create_metrics([1.0, 1.0, 1.0]).compute_mrr_gain(create_metrics([0.5, 1.0, 0.5]))
    assert gain == pytest.approx(0.25)
    assert standard_error == pytest.approx(0.125**0.5 / 4)


@pytest.mark.parametrize(
    ("reciprocal_ranks", "relative_loss", "expected"),
    [([1.0, 1.0, 1.0], -1.0, True), ([1.0, 1.0, 1.0], 1.0, False), ([0.5, 0.5, 0.5], -1.0, False)],
)
def test_selection_requires_both_mrr_and_loss_to_improve(reciprocal_ranks, relative_loss, expected):
    metrics = create_metrics(reciprocal_ranks, relative_loss)
    assert metrics.is_significantly_better(create_metrics([0.5, 1.0, 0.5]), min_z_score=2) is expected


@pytest.mark.parametrize(
    ("source_name", "fact_count", "expected"),
    [("rotations", 400, True), ("rotations", 100, False), ("embeddings", 100, True)],
)
def test_recipe_requires_its_minimum_density(source_name, fact_count, expected):
    recipe = load_fit_config()["trained"][source_name]
    assert is_recipe_applicable(recipe, build_random_graph(0, 20, 5, fact_count)) is expected


@pytest.mark.parametrize(("max_entities", "expected"), [(19, False), (20, True)])
def test_recipe_requires_its_maximum_entity_count(max_entities, expected):
    assert is_recipe_applicable({"most_entities": max_entities}, build_random_graph(0, 20, 5, 400)) is expected


@pytest.mark.parametrize(
    ("values", "expected_index"),
    [([1], 0), ([0, 1, 2, 1, 0], 2), ([9, 1, 2, 3, 4], 4), ([0, 3, 2, 1, 9], 1), ([4, 3, 2, 1, 0], 0)],
)
def test_hyperparameter_search_climbs_from_the_middle_choice(values, expected_index):
    assert _find_local_maximum(values.__getitem__, len(values)) == expected_index
