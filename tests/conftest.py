import os

from targi.cli.main import OPENMP_SPIN_SETTING

os.environ.setdefault(*OPENMP_SPIN_SETTING)  # before torch loads

import numpy as np
import pytest
import torch
from support import write_facts

from targi.data.synthetic import generate_synthetic_graph

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
if not torch.cuda.is_available():  # before Triton is imported
    os.environ["TRITON_INTERPRET"] = "1"
if "TARGI_DATA" in os.environ:  # tests change their working directory
    os.environ["TARGI_DATA"] = os.path.abspath(os.environ["TARGI_DATA"])


@pytest.fixture(scope="session")
def world():
    return generate_synthetic_graph(300, np.random.default_rng(7))


@pytest.fixture(scope="session")
def world_file(world, tmp_path_factory):
    return write_facts(tmp_path_factory.mktemp("world") / "facts.tsv", world.get_triple_labels(world.facts))


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
