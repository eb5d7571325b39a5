"""The catalogue of public benchmarks, and downloads from a loopback server."""

import hashlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import compose_overrides, get_benchmark_directory, instantiate_component

from targi import TargiError
from targi.data import benchmarks
from targi.data.benchmarks import PinnedFile, locate_benchmark
from targi.data.catalogue import Benchmark, load_catalogue
from targi.data.dataset import read_dataset

CONTENT = b"a\tr\tb\n"
URL_PATH = "/owner/repository/abc/t.txt"
CACHED_DIRECTORY = Path("cache/data/toy")


def test_every_catalogue_entry_has_a_config_and_pinned_files():
    assert len(load_catalogue()) == 40
    for name, benchmark in load_catalogue().items():
        assert compose_overrides(f"dataset={name}")["dataset"]["folder"] == benchmark.directory
        assert len(benchmarks._list_pinned_files(benchmark.directory)) in (3, 4)


@pytest.mark.parametrize(
    ("name", "directory", "expected_sizes"),
    [("umls", "umls", (135, 46, 5216)), ("nell23k", "NELL23k", (22925, 200, 25445)), ("hm1k", "HM-1k", None)],
)
def test_named_benchmark_is_tested_on_its_published_graph(name, directory, expected_sizes):
    published = read_dataset(get_benchmark_directory(directory))
    dataset = instantiate_component("dataset", name)
    known = dataset.restore_held_out_facts().known
    assert len(dataset.valid) > 0
    assert known.compute_facts_digest() == published.known.compute_facts_digest()
    if expected_sizes:
        assert (known.num_entities, known.num_relations, len(known.facts)) == expected_sizes


def test_nl50_has_its_published_sizes():
    get_benchmark_directory("NL-50")
    dataset = instantiate_component("dataset", "nl50")
    assert (len(dataset.train[0].facts), len(dataset.known.facts), len(dataset.test)) == (17578, 2576, 859)


class BenchmarkFileHandler(http.server.BaseHTTPRequestHandler):
    """Responds with each of the server's `error_statuses`, and then with 200. The body stops at its `max_bytes`."""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        self.send_response(self.server.error_statuses.pop(0) if self.server.error_statuses else 200)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()
        self.wfile.write(CONTENT[: self.server.max_bytes])


@pytest.fixture
def server(monkeypatch):
    """Serve the benchmark `toy`, whose one file is pinned by its Git blob hash, on the loopback interface."""
    blob_hash = hashlib.sha1(b"blob 6\0" + CONTENT).hexdigest()
    pinned_file = PinnedFile("toy/train.txt", "owner/repository", "abc", "t.txt", blob_hash, sha256="unknown")
    with http.server.HTTPServer(("127.0.0.1", 0), BenchmarkFileHandler) as http_server:
        http_server.requested_paths = []
        http_server.error_statuses = []
        http_server.max_bytes = None
        monkeypatch.setattr(benchmarks, "BACKOFF_SECONDS", 0.01)
        monkeypatch.setattr(benchmarks, "_list_pinned_files", lambda directory: [pinned_file])
        monkeypatch.setitem(load_catalogue(), "toy", Benchmark("toy", "a test. Licence: MIT"))
        monkeypatch.setattr(benchmarks, "user_cache_path", lambda name: Path("cache"))
        monkeypatch.setattr(benchmarks, "ORIGIN", f"http://127.0.0.1:{http_server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield http_server
        http_server.shutdown()


def test_benchmark_is_downloaded_once_and_its_licence_is_printed(server, capsys):
    assert locate_benchmark("toy") == CACHED_DIRECTORY
    assert locate_benchmark("toy") == CACHED_DIRECTORY
    assert server.requested_paths == [URL_PATH]
    assert "Licence: MIT" in capsys.readouterr().err


def test_modified_file_fails_its_checksum(server):
    (locate_benchmark("toy") / "train.txt").write_text("changed")
    with pytest.raises(TargiError, match=r"toy/train\.txt .* checksum"):
        locate_benchmark("toy")


def test_download_retries_and_concurrent_jobs_fetch_once(server):
    server.error_statuses = [429, 503]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(locate_benchmark, ["toy"] * 4)) == {CACHED_DIRECTORY}
    assert server.requested_paths == [URL_PATH] * 3


def test_interrupted_download_leaves_no_file(server):
    server.max_bytes = 3
    with pytest.raises(TargiError, match=r"(?i)incomplete"):
        locate_benchmark("toy")
    assert [path for path in Path().rglob("*") if path.is_file() and path.name != ".lock"] == []


def test_connection_error_names_the_url_and_the_destination(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(TargiError, match=rf"127.0.0.1:\d+{URL_PATH} .* cache/data/toy/train.txt"):
        locate_benchmark("toy")
