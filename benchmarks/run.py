"""Times everything that users call, each in a new process, and prints a Markdown table of seconds and peak memory.

python benchmarks/run.py [--graphs 1e4 NL-50 ...] [--groups commands training ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from targi.cache import DISABLING_VARIABLE
from targi.cli.main import OPENMP_SPIN_SETTING

BENCHMARK_DIRECTORY = Path(__file__).parent
TARGI_EXECUTABLE = str(Path(sys.executable).with_name("targi"))
GRAPHS = ("NL-50", "WK-100", "1e4", "1e5", "1e6", "1e7", "wide")
type Timing = tuple[str, float, int]  # the case, its seconds and its peak bytes


def time_command(case: str, *command: object, expects_failure: bool = False) -> Timing:
    """Run `command`, and exit unless its status agrees with `expects_failure`."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        if bool(status) != expects_failure:
            output.seek(0)
            sys.exit(f"{case} failed: {output.read().decode()[-2000:]}")
    return case, time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run_python(*arguments: str) -> list[str]:
    """Return the lines that a child process prints. It keeps this process small, whose peak memory children inherit."""
    process = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": str(BENCHMARK_DIRECTORY)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return process.stdout.splitlines()


def run_timing_script(name: str, *arguments: str) -> Iterator[Timing]:
    """Yield the timings that the script `name` prints as JSON lines."""
    return (tuple(json.loads(line).values()) for line in run_python(str(BENCHMARK_DIRECTORY / name), *arguments))


def time_readers(graph: str) -> Iterator[Timing]:
    """Time `load_graph` on each file format."""
    excel = ["xlsx"] * (graph != "1e7")  # a sheet holds about a million rows
    for extension in ("csv", "csv.gz", "parquet", "jsonl", "nt", "ttl", *excel):
        (path,) = run_python("-c", f"import graphs; print(graphs.convert_graph({graph!r}, {extension!r}))")
        yield time_command(f"reading .{extension}", sys.executable, "-c", f"import targi; targi.load_graph({path!r})")


def time_commands(graph: str) -> Iterator[Timing]:
    """Time the commands that need no training."""
    directory = Path(run_python("-c", f"import graphs; print(graphs.prepare_graph_directory({graph!r}))")[0])
    facts = directory / "train.txt"
    queries = directory / "queries.tsv"
    head, relation, _ = queries.read_text(encoding="utf-8").splitlines()[0].split("\t")
    with tempfile.TemporaryDirectory() as temporary_directory:
        predict = TARGI_EXECUTABLE, "predict", facts, "--out", f"{temporary_directory}/out.csv"
        yield time_command("inspect", TARGI_EXECUTABLE, "inspect", facts)
        yield time_command(
            "split", TARGI_EXECUTABLE, "split", facts, f"{temporary_directory}/split", "--valid", 0.02, "--test", 0.02
        )
        yield time_command("evaluate, 1,000 queries", TARGI_EXECUTABLE, "evaluate", directory)
        yield time_command("predict, one query", *predict, "--head", head, "--relation", relation)
        with_cache = "env", f"{DISABLING_VARIABLE}=", f"XDG_CACHE_HOME={temporary_directory}", *predict
        time_command("filling the cache", *with_cache, "--head", head, "--relation", relation)
        yield time_command("predict, one query, cached", *with_cache, "--head", head, "--relation", relation)
        yield time_command("predict, 1,000 queries", *predict, "--queries", queries)
        yield time_command("predict, 1,000 queries, explained", *predict, "--queries", queries, "--explain")
        yield time_command("predict, default search", *predict)


def time_fitting(graph: str, minutes: float = 1.5) -> Iterator[Timing]:
    """Time `fit`, prediction with its model, the audit and `rules`."""
    directory = Path(run_python("-c", f"import graphs; print(graphs.prepare_graph_directory({graph!r}))")[0])
    facts = directory / "train.txt"
    queries = directory / "queries.tsv"
    with tempfile.TemporaryDirectory() as temporary_directory:
        model = f"{temporary_directory}/model"
        out = ("--out", f"{temporary_directory}/out.csv")
        yield time_command(f"fit --minutes {minutes}", TARGI_EXECUTABLE, "fit", facts, model, "--minutes", minutes)
        yield time_command(
            "predict, 1,000 queries, fitted",
            TARGI_EXECUTABLE,
            "predict",
            facts,
            "--queries",
            queries,
            "--model",
            model,
            *out,
        )
        yield time_command("score, an audit", TARGI_EXECUTABLE, "score", facts, *out)
        yield time_command("rules", TARGI_EXECUTABLE, "rules", facts, *out)


def time_degenerate_graph(shape: str) -> Iterator[Timing]:
    """Time a search on a worst-case graph. The multigraph exceeds a limit and must be rejected."""
    (path,) = run_python("-c", f"import graphs; print(graphs.write_degenerate_graph({shape!r}))")
    yield time_command(
        "predict, default search", TARGI_EXECUTABLE, "predict", path, expects_failure=shape == "multigraph"
    )


def time_startup(_: str) -> Iterator[Timing]:
    """Time the commands whose cost is mostly imports."""
    yield time_command("--help", TARGI_EXECUTABLE, "--help")
    with tempfile.TemporaryDirectory() as temporary_directory:
        yield time_command(
            "train, built-in graph", TARGI_EXECUTABLE, "train", f"hydra.run.dir={temporary_directory}/run"
        )
        yield time_command("report, one run", TARGI_EXECUTABLE, "report", temporary_directory)


# What each group runs, and on which graphs if not on those of --graphs.
GROUPS: dict[str, tuple[Callable[[str], Iterator[Timing]], tuple[str, ...] | None]] = {
    "reading": (time_readers, None),
    "commands": (time_commands, None),
    "learning": (time_fitting, ("1e5", "1e6")),
    "degenerate": (time_degenerate_graph, ("chain", "star", "multigraph")),
    "api": (partial(run_timing_script, "parts.py", "api"), None),
    "structure": (partial(run_timing_script, "parts.py", "structure"), None),
    "training": (partial(run_timing_script, "parts.py", "training"), None),
    "ranking": (partial(run_timing_script, "parts.py", "ranking"), ("NL-50", "FB-100", "WK-100", "FB15k-237")),
    "startup": (time_startup, ("",)),
    "libraries": (partial(run_timing_script, "libraries.py"), ("NL-50",)),
}


def main() -> None:
    """Print one table for each selected group."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
    options = parser.parse_args()
    os.environ.setdefault(*OPENMP_SPIN_SETTING)
    os.environ[DISABLING_VARIABLE] = "1"
    if {"commands", "learning"} & set(options.groups):  # so that the kernels are compiled and cached
        list(chain(time_commands("1e4"), time_fitting("1e4", minutes=0.5)))
    for group in options.groups:
        time_group, fixed_graphs = GROUPS[group]
        columns = fixed_graphs or options.graphs
        table: dict[str, dict[str, str]] = defaultdict(dict)
        for graph in columns:
            for case, seconds, peak in time_group(graph):
                duration = f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
                table[case][graph] = f"{duration}, {peak / 1e9:.1f} GB"
                print(f"{graph} {case}: {table[case][graph]}", file=sys.stderr)
        rows = [[group, *columns], ["---"] * (len(columns) + 1)]
        rows += [[case, *(cells.get(graph, "") for graph in columns)] for case, cells in table.items()]
        print("".join(f"| {' | '.join(row)} |\n" for row in rows), flush=True)


if __name__ == "__main__":
    main()
