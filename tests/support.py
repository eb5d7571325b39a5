"""Helpers that several test files share."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.utils import instantiate

from targi.cli.main import main
from targi.graph.graph import Graph
from targi.io.load import read_graph
from targi.io.options import ReadOptions
from targi.training import compose_config

CPU = torch.device("cpu")
TARGI_EXECUTABLE = str(Path(sys.executable).with_name("targi"))
TINY_RUN_OVERRIDES = ["dataset.people=60", "steps_per_epoch=4", "trainer.max_epochs=3", "resplits.count=4", "threads=1"]
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")

# A loopback port that this process has bound and never listens on, so a connection to it reaches no other program.
_CLOSED_SOCKET = socket.socket()
_CLOSED_SOCKET.bind(("127.0.0.1", 0))
CLOSED_ADDRESS = f"127.0.0.1:{_CLOSED_SOCKET.getsockname()[1]}"


@contextmanager
def use_thread_count(count):
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def get_benchmark_directory(name):
    directory = Path(os.environ.get("TARGI_DATA", "no-data")) / name
    if not directory.is_dir():
        pytest.skip(f"needs {name} in $TARGI_DATA")
    return directory


def build_graph(*facts):
    """Build a graph from triples of labels, or from strings such as "a likes b"."""
    rows = [fact.split() if isinstance(fact, str) else fact for fact in facts]
    entities = sorted({row[column] for row in rows for column in (0, 2)})
    relations = sorted({row[1] for row in rows})
    triples = [(entities.index(head), relations.index(relation), entities.index(tail)) for head, relation, tail in rows]
    return Graph.from_triples(np.array(triples), entities, relations)


def build_random_graph(seed, entities=12, relations=3, facts=30):
    rng = np.random.default_rng(seed)
    return build_graph(
        *(
            (f"e{head}", f"r{relation}", f"e{tail}")
            for head, relation, tail in rng.integers([entities, relations, entities], size=(facts, 3))
        )
    )


def get_directed_triples(graph):
    return set(map(tuple, graph.both_ways(graph.facts).tolist()))


def write_file(content, name="facts.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read_source(source, nodes=None, **options):
    return read_graph(source, ReadOptions(**options, caller="command"), nodes)


def read_facts(source, **options):
    graph = read_source(source, **options).graph
    return sorted(graph.get_triple_labels(graph.facts))


def write_facts(path, facts):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join("\t".join(fact.split() if isinstance(fact, str) else fact) + "\n" for fact in facts), "utf-8"
    )
    return path


def compose_overrides(*overrides):
    return compose_config(overrides)


def instantiate_component(group, name, *overrides):
    torch.manual_seed(0)
    return instantiate(compose_overrides(f"{group}={name}", *overrides)[group], _convert_="all")


def run_command(*arguments):
    """Run a command in this process."""
    previous = sys.argv[:]
    try:
        with use_thread_count(torch.get_num_threads()):
            main([str(argument) for argument in arguments])
    finally:
        sys.argv[:] = previous


def capture_command_error(capsys, *arguments):
    """Run a command that must fail, and return the one line that it prints."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as exit_info:
        run_command(*arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert exit_info.value.code == 1
    assert line.startswith("error: ")
    return line


def run_subprocess(*arguments, check=True, **options):
    """Run a command in a new process."""
    process = subprocess.run(
        [TARGI_EXECUTABLE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert not check or process.returncode == 0, process.stderr
    return process


def run_training(directory, *overrides):
    run_command("train", *TINY_RUN_OVERRIDES, *overrides, f"hydra.run.dir={directory}")
    return Path(directory)


def read_results(directory):
    return json.loads((Path(directory) / "results.json").read_text())


def read_weights(directory):
    return (Path(directory) / "model" / "weights.safetensors").read_bytes()


def read_tensorboard_scalars(directory):
    """Return each scalar's values by step."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(directory)).Reload()
    return {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()["scalars"]}
