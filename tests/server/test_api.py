"""The JSON API, its middleware and the `targi serve` command, over loopback."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from serving import ApiClient, run_server
from support import TARGI_EXECUTABLE, capture_command_error, write_file

from targi import Predictor, load_graph
from targi.files import PROJECT_ROOT
from targi.io.lists import read_decision_rows
from targi.io.writers import to_records

FACTS_PATH = PROJECT_ROOT / "examples/facts.csv"
GRAPH = load_graph(FACTS_PATH)
KNOWN_FACTS = GRAPH.get_triple_labels(GRAPH.facts)
QUERY = {"head": "Ada Baren", "relation": "citizen_of"}
TRIPLE = QUERY | {"tail": "Dorenland"}
UNKNOWN_FACT_DECISION = {"head": "unknown", "relation": "unknown", "tail": "unknown", "decision": "accepted"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_server(GRAPH, tmp_path_factory.mktemp("server") / "reviewed.csv") as client_and_state:
        yield client_and_state


@pytest.fixture
def client(server):
    return server[0]


@pytest.fixture
def state(server):
    return server[1]


def get_top_rows(client):
    return client.get("/api/predict", params=QUERY | {"top": 3}).json()["rows"]


def test_invalid_queries_get_per_row_errors(client):
    queries = [
        QUERY,
        {"head": "Nobody", "relation": "speaks"},
        7,
        ["?", "works_at", "Baren Ltd"],
        {"relation": "\ud800"},
    ]
    rows = client.post("/api/predict", json={"queries": queries, "top": 1}).json()["rows"]
    assert [row["query"] for row in rows] == [1, 2, 3, 4, 5]
    assert [bool(row["error"]) for row in rows] == [False, True, True, False, True]


@pytest.mark.parametrize(("path", "key"), [("/api/predict", "queries"), ("/api/score", "triples")])
def test_batch_of_only_invalid_rows_gets_per_row_errors(client, path, key):
    (row,) = client.post(path, json={key: [7]}).json()["rows"]
    assert row["error"]


def test_score_agrees_with_predict_and_explain(client):
    incomplete_row, row = client.post("/api/score", json={"triples": [QUERY, TRIPLE], "explain": True}).json()["rows"]
    assert "tail" in incomplete_row["error"]
    assert row["probability"] == pytest.approx(get_top_rows(client)[0]["probability"])
    assert row["why"] == client.get("/api/explain", params=TRIPLE).json()["why"]


def test_trust_equals_the_predictor_table(client, state):
    assert client.get("/api/trust").json()["rows"] == to_records(state.predictor.trust())


def test_status_reports_readiness_and_graph_size(client):
    sizes = {"facts": len(GRAPH.facts), "entities": GRAPH.num_entities, "relations": GRAPH.num_relations}
    assert client.get("/api/status").json() == {"ready": True, "up_to_date": True, "error": None} | sizes


def test_openapi_schema_lists_the_routes(client):
    assert {"/api/predict", "/api/score", "/api/decisions"} <= client.get("/openapi.json").json()["paths"].keys()


@pytest.mark.parametrize(
    ("path", "options", "expected_status", "expected_text"),
    [
        ("/api/status", {"headers": {"Authorization": None}}, 401, "Authorization"),
        ("/?token=wrong", {"headers": {"Authorization": "Bearer é"}}, 401, "Authorization"),
        ("/api/status", {"headers": {"Host": "elsewhere.example"}}, 403, "Host"),
        ("/api/status", {"headers": {"Host": "192.0.2.1"}}, 403, "Host"),
        ("/api/score", {"headers": {"Origin": "http://127.0.0.1:1"}, "json": {}}, 403, "Origin"),
        ("/api/score", {"headers": {"Origin": "null"}, "json": {}}, 403, "Origin"),
        ("/api/score", {"data": b" " * 1_000_001}, 413, "1,000,000"),
        ("/api/score", {"data": iter([b"{}"])}, 411, "Content-Length"),
        ("/api/score", {"json": {"triples": [7] * 1001}}, 422, "triples: "),
        ("/api/predict", {"json": {"queries": [7] * 100, "top": 1000}}, 400, "20,000"),
        ("/api/predict?head=a&top=1001", {}, 422, "top: "),
        ("/api/predict?head=Ada Barn&relation=speaks", {}, 400, "'Ada Baren'"),
        ("/api/predict?head=Ada Baren&type=no_such_type", {}, 400, "type"),
        ("/api/decisions", {"json": {"decisions": [UNKNOWN_FACT_DECISION]}}, 400, "'unknown'"),
        ("/api/nothing", {}, 404, "Not Found"),
    ],
)
def test_invalid_request_gets_error_status_and_writes_nothing(
    client, state, path, options, expected_status, expected_text
):
    method = "POST" if {"json", "data"} & options.keys() else "GET"
    response = client.request(method, path, **options)
    assert response.status_code == expected_status
    assert expected_text in response.json()["error"]
    assert not state.decisions.path.exists()


def test_decisions_update_concurrent_predictions_and_downloads():
    accepted_fact = ("Ada Baren", "citizen_of", "Dorenland")
    rejected_prediction = ("Ada Baren", "citizen_of", "Renrenland")
    with run_server(GRAPH, "reviewed.csv") as (client, state), ThreadPoolExecutor(8) as executor:
        rows_before = to_records(state.predictor.predict(**QUERY, top=3))
        stop_event = threading.Event()

        def poll_predictions():
            thread_client = ApiClient(client.base_url)
            responses = []
            while not stop_event.wait(0.1):
                responses.append(get_top_rows(thread_client))
            return [*responses, get_top_rows(thread_client)]

        # While the Predictor is replaced, every response comes from either the old one or the new one.
        futures = [executor.submit(poll_predictions) for _ in range(8)]
        try:
            client.post_decision(accepted_fact, "accepted")
            client.wait_until_up_to_date()
        finally:
            stop_event.set()
        rows_after = to_records(Predictor(FACTS_PATH, reviewed="reviewed.csv").predict(**QUERY, top=3))
        assert rows_before != rows_after
        for responses in (future.result() for future in futures):
            assert all(rows in (rows_before, rows_after) for rows in responses)
            assert responses[-1] == rows_after

        # Rejecting a prediction or accepting a known fact leaves the graph unchanged.
        previous_graph = state.predictor.graph
        client.post_decision(rejected_prediction, "rejected")
        client.post_decision(KNOWN_FACTS[0], "accepted")
        client.wait_until_up_to_date()
        assert state.predictor.graph is previous_graph
        assert "Renrenland" not in [row["tail"] for row in get_top_rows(client)]

        # Downloads include a decision without waiting for a new Predictor.
        client.post_decision(KNOWN_FACTS[1], "rejected")
        Path("corrected.csv").write_bytes(client.get("/corrected.csv").content)
        corrected_graph = load_graph("corrected.csv")
        corrected_facts = corrected_graph.get_triple_labels(corrected_graph.facts)
        assert set(corrected_facts) ^ set(KNOWN_FACTS) == {accepted_fact, KNOWN_FACTS[1]}
        accepted_lines = client.get("/accepted.csv").content.decode("utf-8-sig").splitlines()
        assert accepted_lines == ["head,relation,tail", ",".join(accepted_fact)]


def test_confirmed_decisions_survive_sigkill():
    command = [TARGI_EXECUTABLE, "serve", FACTS_PATH, "--port", "0"]
    confirmed_facts = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TARGI_TOKEN": "t"}) as process:
        try:
            base_url, _, token = process.stdout.readline().strip().partition("/?token=")
            assert base_url.startswith("http://127.0.0.1:")
            assert token == "t"
            client = ApiClient(base_url, token)
            with suppress(requests.RequestException):
                for fact in KNOWN_FACTS:
                    client.post_decision(fact, "accepted").raise_for_status()
                    confirmed_facts.append(fact)
                    if len(confirmed_facts) == 20:
                        threading.Timer(0.02, process.send_signal, [signal.SIGKILL]).start()
        finally:
            process.kill()
    assert 20 <= len(confirmed_facts) < len(KNOWN_FACTS)
    assert set(confirmed_facts) <= {row.fact for row in read_decision_rows("facts.reviewed.csv")}


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("facts.csv --reviewed facts.csv", "inputs"),
        ("*.csv", "inputs"),
        ("facts.csv --reviewed other.csv", "header"),
        ("facts.csv --reviewed x.xlsx", ".tsv"),
        ("facts.csv --reviewed no/x.csv", "no/x.csv"),
        ("facts.csv --port 99999", "port 99999"),
    ],
)
def test_serve_rejects_invalid_arguments(arguments, expected_text, capsys):
    write_file("a,r,b\n", "facts.csv")
    write_file("a,r,b\n", "other.csv")
    assert expected_text in capture_command_error(capsys, "serve", *arguments.split())
    assert Path("other.csv").read_text() == "a,r,b\n"
