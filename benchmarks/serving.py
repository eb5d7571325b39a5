"""The figures of docs/serving.md: `python benchmarks/serving.py GRAPH [REQUESTS]`, over loopback, on one connection."""

import http.client
import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import graphs
import numpy as np
import pandas as pd

TRIPLE_COLUMNS = ["head", "relation", "tail"]


def time_server(name: str, requests: str = "100000") -> None:
    """Print the latency and the memory of `targi serve`, for queries and for decisions."""
    directory = graphs.prepare_graph_directory(name).absolute()
    queries, facts = (
        pd.read_csv(directory / file, sep="\t", names=TRIPLE_COLUMNS, dtype=str).to_dict("records")
        for file in ("queries.tsv", "valid.txt")
    )
    paths = [
        f"/api/predict?{urlencode({column: label for column, label in query.items() if label != '?'})}"
        for query in queries
    ]
    command = [Path(sys.executable).with_name("targi"), "serve", directory / "train.txt", "--port", "0"]
    start = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        subprocess.Popen(command, stdout=subprocess.PIPE, cwd=temporary_directory) as server,
    ):
        address = urlsplit(server.stdout.readline().decode().strip())
        connection = http.client.HTTPConnection(address.netloc)
        headers = {
            "Authorization": f"Bearer {address.query.removeprefix('token=')}",
            "Content-Type": "application/json",
        }

        def time_request(path: str, body: dict | None = None) -> float:
            request_start = time.perf_counter()
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            assert response.read()
            assert response.status == 200
            return 1e3 * (time.perf_counter() - request_start)

        def print_latencies(case: str, latencies: list[float]) -> None:
            memory_mb = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.pid)])) / 1e3
            median, percentile_99, maximum = np.percentile(latencies, [50, 99, 100])
            print(
                f"{case}: median {median:.1f} ms, 99% {percentile_99:.0f}, max {maximum:.0f}; {memory_mb:.0f} MB",
                flush=True,
            )

        try:
            time_request(paths[0])
            print(f"ready after {time.monotonic() - start:.0f} s")
            latencies = [time_request(path) for path in paths]
            for case, part in (("a query", latencies), ("for tails", latencies[::2]), ("for heads", latencies[1::2])):
                print_latencies(case, part)
            stream = cycle(paths[::2])
            for part in range(1, 5):
                print_latencies(
                    f"quarter {part} of {requests}", [time_request(path) for path in islice(stream, int(requests) // 4)]
                )
            latencies = []
            for fact in facts[:200]:  # the server mines the updated graph in the background meanwhile
                latencies.append(time_request("/api/decisions", {"decisions": [fact | {"decision": "accepted"}]}))
                time.sleep(0.1)
            print_latencies("a decision", latencies)
        finally:
            server.terminate()


if __name__ == "__main__":
    time_server(*sys.argv[1:])
