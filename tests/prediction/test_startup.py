"""Start-up time: lazy imports, parallel compilation, the cache, and reuse of rules after a review."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import build_graph, build_random_graph

import targi
from targi import cache
from targi.ensemble.sources import text
from targi.prediction import predictor

FACTS_PATH = Path(__file__).parents[2] / "examples" / "facts.csv"


def run_python(code, **environment):
    """Run `code` in a new process, and return the last line that it prints."""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[-1]


@pytest.fixture
def calibrated_graphs(monkeypatch):
    """Treat every graph as large, and record each graph that is calibrated."""
    graphs = []
    fit_calibration = predictor.fit_holdout_calibration

    def record_calibration(model, graph, *arguments):
        graphs.append(graph)
        return fit_calibration(model, graph, *arguments)

    monkeypatch.setattr(predictor, "fit_holdout_calibration", record_calibration)
    monkeypatch.setattr(predictor, "MIN_FACTS_TO_KEEP_RULES", 0)
    monkeypatch.setattr(cache, "MIN_CACHED_SIZE", 0)
    return graphs


@pytest.fixture
def graph():
    return build_random_graph(0, entities=20, facts=80)


def list_cache_entries():
    return sorted(Path("cache/targi/prepared").glob("*"))


def test_importing_the_package_imports_no_numerical_library():
    code = "import sys, targi; print(sorted({'numba', 'numpy', 'pandas', 'scipy', 'torch'} & sys.modules.keys()))"
    assert run_python(code) == "[]"


@pytest.mark.parametrize("name", targi.__all__)
def test_lazy_export_resolves_to_its_definition(name):
    exported = getattr(targi, name)
    assert callable(exported)
    assert exported.__name__ == name
    assert name in dir(targi)


def test_unknown_export_raises_attribute_error():
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = targi.no_such_name


def test_commands_with_the_default_model_import_no_torch():
    Path("candidates.csv").write_text("head,relation,tail\nAda Baren,citizen_of,Jun Baren\n")
    code = f"""
import sys
from targi.cli.main import main
import targi.server.app
main(["predict", {str(FACTS_PATH)!r}, "--head", "Ada Baren", "--explain"])
main(["score", {str(FACTS_PATH)!r}, "candidates.csv"])
main(["rules", {str(FACTS_PATH)!r}])
print("torch" in sys.modules)
"""
    assert run_python(code) == "False"


def test_default_model_equals_the_loaded_torch_model(graph):
    default = targi.Predictor(graph)
    loaded = targi.Predictor(graph, targi.load_model())
    assert default.model.compute_fingerprint() == loaded.model.compute_fingerprint()
    pd.testing.assert_frame_equal(default.predict(search=50), loaded.predict(search=50), check_exact=True)


@pytest.mark.slow
def test_precompilation_leaves_no_kernel_for_a_prediction_to_compile(tmp_path):
    code = f"""
import targi
from numba.core import event
from targi.prediction.precompile import precompile_kernels
precompile_kernels(lambda done, total: None)
with event.install_recorder("numba:compile") as recorder:
    targi.Predictor({str(FACTS_PATH)!r}).predict(head="Ada Baren", explain=True)
print(len(recorder.buffer))
"""
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path / "numba"), OMP_NUM_THREADS="2") == "0"


def test_cached_graph_gives_the_same_predictions(graph, calibrated_graphs):
    computed = targi.Predictor(graph).predict(search=50, explain=True)
    cached = targi.Predictor(graph).predict(search=50, explain=True)
    assert len(calibrated_graphs) == 1
    pd.testing.assert_frame_equal(computed, cached, check_exact=True)
    assert computed.attrs == cached.attrs


def test_cache_is_private_and_holds_no_label(graph, calibrated_graphs):
    facts = [[f"confidential {label}" for label in fact] for fact in graph.get_triple_labels(graph.facts)]
    targi.Predictor(build_graph(*facts))
    (entry,) = list_cache_entries()
    assert stat.S_IMODE(entry.parent.stat().st_mode) == 0o700
    assert b"confidential" not in entry.read_bytes()


def test_cache_is_keyed_by_facts_missing_fraction_and_model(graph, calibrated_graphs):
    targi.Predictor(graph)
    targi.Predictor(graph.with_facts(graph.facts[1:]))
    targi.Predictor(graph, missing=0.2)
    targi.Predictor(graph, targi.load_model(shortlist=8))
    assert len(calibrated_graphs) == 4
    assert len(list_cache_entries()) == 4


def test_damaged_entry_is_replaced(graph, calibrated_graphs):
    targi.Predictor(graph)
    (entry,) = list_cache_entries()
    content = entry.read_bytes()
    entry.write_bytes(content[:100])
    targi.Predictor(graph)
    assert len(calibrated_graphs) == 2
    assert entry.stat().st_size == len(content)


def test_lru_entry_is_evicted(graph, calibrated_graphs, monkeypatch):
    targi.Predictor(graph, missing=0.1)
    (first_entry,) = list_cache_entries()
    targi.Predictor(graph, missing=0.2)
    (second_entry,) = set(list_cache_entries()) - {first_entry}
    os.utime(first_entry, (0, 0))
    os.utime(second_entry, (1, 1))
    targi.Predictor(graph, missing=0.1)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2.5 * first_entry.stat().st_size)
    targi.Predictor(graph, missing=0.3)
    assert first_entry.exists()
    assert not second_entry.exists()


def test_cache_can_be_disabled_or_unwritable(graph, calibrated_graphs, monkeypatch):
    monkeypatch.setenv("TARGI_NO_CACHE", "1")
    targi.Predictor(graph)
    assert not Path("cache").exists()
    monkeypatch.delenv("TARGI_NO_CACHE")
    Path("cache").touch()  # a file, so that no directory can be created
    assert len(targi.Predictor(graph).predict(search=10)) == 10


def test_text_index_is_loaded_from_the_cache(world, monkeypatch):
    monkeypatch.setattr(cache, "MIN_CACHED_SIZE", 0)
    computed = text.TextSource(None).build_index(world)
    monkeypatch.delattr(text.NgramMatrices, "from_texts")
    monkeypatch.delattr(text.NgramMatrices, "compute_lsa_vectors")
    monkeypatch.delattr(text, "_find_nearest_neighbors")
    loaded = text.TextSource(None).build_index(world)
    np.testing.assert_array_equal(loaded.vectors, computed.vectors)
    np.testing.assert_array_equal(loaded.neighbors, computed.neighbors)
    assert (loaded.ngrams.names != computed.ngrams.names).nnz == 0


@pytest.mark.parametrize("damage", ["empty", "truncated", "zeroed"])
def test_damaged_arrays_are_computed_again(damage):
    values = np.arange(cache.MIN_CACHED_SIZE)
    cache.load_or_compute_arrays("doubling", values, lambda: {"doubled": 2 * values})
    (entry,) = list_cache_entries()
    content = entry.read_bytes()
    zeroed = content[:1000] + bytes(1000) + content[2000:]
    entry.write_bytes({"empty": b"", "truncated": content[:1000], "zeroed": zeroed}[damage])
    assert cache.load_or_compute_arrays("doubling", values, lambda: {"recomputed": values}).keys() == {"recomputed"}


def test_review_recalibrates_only_above_the_change_threshold(world, calibrated_graphs):
    relation = world.relation_sizes.argmax()
    facts = world.get_triple_labels(world.facts[world.facts[:, 1] == relation])
    head, relation_label, tail = facts[0]
    accepted = head, relation_label, "A new entity"
    reviewed = targi.Predictor(world).with_review({facts[0]: "rejected", accepted: "accepted"})
    assert len(calibrated_graphs) == 1
    known_facts = set(reviewed.graph.get_triple_labels(reviewed.graph.facts))
    assert known_facts == {*world.get_triple_labels(world.facts), accepted} - {facts[0]}
    assert {tail, "A new entity"}.isdisjoint(reviewed.predict(head, relation_label, top=50)["tail"])
    reviewed.with_review(dict.fromkeys(facts[: len(facts) // 50], "rejected"))
    assert len(calibrated_graphs) == 2
