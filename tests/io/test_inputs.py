"""Tests of the files in `inputs`, which are synthetic stand-ins for exports that are easy to misread."""

import csv
import re
import shlex
from pathlib import Path

import pytest
from support import read_source

from targi import TargiError
from targi.data.dataset import read_dataset
from targi.graph.nodes import Node
from targi.io.options import ReadOptions

INPUT_DIRECTORY = Path(__file__).with_name("inputs")
EXPECTED_ROWS = list(csv.DictReader((INPUT_DIRECTORY / "expected.tsv").read_text("utf-8").splitlines(), delimiter="\t"))


def parse_suggested_options(message):
    """Return each command-line option in an error message, as keyword arguments of `ReadOptions`."""
    options = [shlex.split(option) for option in re.findall(r"--[\w-]+(?: '[^']*'| [\w,]+)?", message)]
    return [{flag[2:].replace("-", "_"): next(iter(value), True)} for flag, *value in options]


def read_counts(path, **options):
    graph = read_dataset(path, ReadOptions(**options, caller="command")).known
    return [len(graph.facts), graph.num_entities, graph.num_relations]


@pytest.mark.parametrize("row", EXPECTED_ROWS, ids=lambda row: row["file"])
def test_input_gives_expected_counts_directly_or_with_each_suggested_option(row):
    path = INPUT_DIRECTORY / row["file"]
    if not row["facts"]:
        with pytest.raises(TargiError, match=re.escape(row["file"])):
            read_counts(path)
        return
    try:
        all_counts = [read_counts(path)]
    except TargiError as error:
        if row["may_stop"] != "yes":
            raise
        all_counts = [read_counts(path, **options) for options in parse_suggested_options(str(error))]
    assert set(map(tuple, all_counts)) == {(int(row["facts"]), int(row["entities"]), int(row["relations"]))}


def test_types_that_differ_in_case_are_one():
    nodes = read_source(INPUT_DIRECTORY / "case_types.csv", INPUT_DIRECTORY / "case_types.nodes.csv").graph.nodes
    assert [node.types for node in nodes.rows.values()] == [("Person",)] * 4 + [("Town",)] * 2


def test_neptune_label_is_the_type():
    nodes = read_source(INPUT_DIRECTORY / "neptune.zip").graph.nodes
    assert list(nodes.rows.values()) == [Node(types=("firm",))] * 3 + [Node(types=("town",))] * 2
    assert nodes.attributes["founded"].values["v1"] == 1911


def test_numbered_relation_does_not_take_the_name_of_an_entity():
    graph = read_source(INPUT_DIRECTORY / "numbered_triples.tsv", INPUT_DIRECTORY / "entities.dict").graph
    assert graph.get_entity_name(3) == "Quessa"
    assert graph.get_relation_name(3) == "3"


def test_false_rows_are_counted():
    (note,) = read_source(INPUT_DIRECTORY / "labelled_true_false.csv").notes
    assert "left out: 3 " in note
