"""An in-process server on a free loopback port, and an HTTP client for it."""

import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import requests

from targi import Predictor
from targi.server.app import BackgroundServer, create_listener
from targi.server.decisions import DecisionFile
from targi.server.state import ServerState

TOKEN = "secret"
INPUT_NOTE = "A note on <the> file."
TIMEOUT_SECONDS = 120


class ApiClient(requests.Session):
    """A session that sends the bearer token and takes paths relative to `base_url`."""

    def __init__(self, base_url, token=TOKEN):
        super().__init__()
        self.base_url = base_url
        self.trust_env = False  # ignores proxy settings
        self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, url, **options):
        return super().request(method, self.base_url + url, timeout=TIMEOUT_SECONDS, **options)

    def post_decision(self, fact, decision, **extra_fields):
        head, relation, tail = fact
        item = {"head": head, "relation": relation, "tail": tail, "decision": decision, **extra_fields}
        return self.post("/api/decisions", json={"decisions": [item]})

    def wait_until_up_to_date(self):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (status := self.get("/api/status").json())["up_to_date"]:
            assert time.monotonic() < deadline, status
            time.sleep(0.05)


@contextmanager
def run_server(graph, decisions_path, prepare=True):
    """Serve `graph`, and yield an `ApiClient` and the `ServerState`."""
    decision_file = DecisionFile(Path(decisions_path), graph)
    state = ServerState("facts.csv", graph, [INPUT_NOTE], decision_file, partial(Predictor, graph))
    listener = create_listener("127.0.0.1", 0)
    with BackgroundServer(state, listener, "127.0.0.1", TOKEN):
        if prepare:
            state.prepare()
        yield ApiClient(f"http://127.0.0.1:{listener.getsockname()[1]}"), state
