"""The catalogue of public benchmarks that `dataset=NAME` selects. It is read from `benchmarks.yaml`."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml


class Benchmark(NamedTuple):
    """One entry of the catalogue."""

    directory: str  # relative to the data directory
    credit: str  # the authors and the licence, which are printed on download


@cache
def load_catalogue() -> dict[str, Benchmark]:
    """Return the benchmarks by name."""
    families = yaml.safe_load(Path(__file__).with_name("benchmarks.yaml").read_bytes())
    return {
        name: Benchmark(directory, family["credit"])
        for family in families
        for name, directory in family["directories"].items()
    }
