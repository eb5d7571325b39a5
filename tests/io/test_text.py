"""Tests of delimited text, label normalization and input limits."""

import csv
import gzip
import json
import random
import re
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter
from support import read_facts, read_source, write_file

from targi import TargiError
from targi.graph import limits
from targi.io.formats import READERS_BY_EXTENSION
from targi.io.input_files import COMPRESSION_EXTENSIONS
from targi.io.readers import text_file
from targi.io.readers.delimited import open_delimited
from targi.io.readers.networks import open_sif

EDGE_CASE_LABELS = [
    "NA",
    "nan",
    "null",
    "007",
    "7",
    "1.0",
    "1e5",
    "True",
    "O'Neil",
    '5" disk',
    "São Paulo",
    "東京",
    "a, b; c",
]
FACTS = [(head, "next", tail) for head, tail in pairwise(EDGE_CASE_LABELS)]
STRUCTURED_EXTENSIONS = [
    *(extension for extension, reader in READERS_BY_EXTENSION.items() if reader not in (open_delimited, open_sif)),
    ".zip",
    ".tar.gz",
    *(f".csv{extension}" for extension in COMPRESSION_EXTENSIONS),
]
SIMPLE_FACTS = [("a", "likes", "b"), ("b", "likes", "c"), ("c", "knows", "a")]


@pytest.mark.parametrize("separator", "\t,; ")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("header", [[], [("Subject", "PREDICATE", "object")]])
def test_spreadsheet_export_preserves_labels(separator, quoting, header):
    with open("facts.txt", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(header + FACTS)
    assert read_facts("facts.txt") == sorted(FACTS)


def test_quotes_in_tab_separated_dump_are_literal():
    facts = [*FACTS, ('"Weird Al" Y', "next", '"open')]
    assert read_facts(write_file("".join("\t".join(fact) + "\n" for fact in facts))) == sorted(facts)


def test_all_formats_give_same_graph():
    frame = pd.DataFrame(FACTS, columns=["source", "type", "target"]).assign(extra=1)
    frame.to_parquet("facts.parquet")
    frame.to_json("facts.jsonl", orient="records", lines=True)
    frame.to_excel("facts.xlsx", index=False, startrow=2, startcol=1)
    write_file(gzip.compress(frame.to_csv().encode()), "facts.csv.gz")
    write_file("\n".join(map(json.dumps, FACTS)), "arrays.jsonl")
    for source in (frame, "facts.parquet", "facts.jsonl", "facts.xlsx", "facts.csv.gz", "arrays.jsonl"):
        assert read_facts(source) == sorted(FACTS)


def test_numbers_are_read_as_displayed():
    with xlsxwriter.Workbook("facts.xlsx") as workbook:
        workbook.add_worksheet().write_row(0, 0, [7, "r", 1.5])
    assert read_facts("facts.xlsx") == [("7", "r", "1.5")]
    assert read_facts(write_file('{"head": 1.0, "relation": "r", "tail": 1e5}', "facts.jsonl")) == [("1.0", "r", "1e5")]


@pytest.mark.parametrize(
    "text",
    [
        "a,likes,b\nb,likes,c\nc,knows,a",
        "\ufeffa;likes;b\r\n\r\n;;\r\nb;likes;c\r\nc;knows;a\r\n",
        "a likes b\rb  likes c \rc knows a\r",
        "My export,,\n,,\nHead,Relation,Tail\na,likes,b\nb,likes,c\nc,knows,a\n",
        'id,TAIL,note,relation,head\n1,b,x,likes,a\n2,c,,likes,b\n3,a,"two\nlines",knows,c\n',
        "sep=;\nhead;relation;tail\n a ; likes ; b;\nb;likes;c\nhead;relation;tail\nc;knows;a\n",
        "# my facts\na likes b\n# two more\nb likes c\nc knows a\n",
        "# people, likes, and more\na,likes,b\nb,likes,c\nc,knows,a\n",
        "# exported today\na\tlikes\tb\t\nb\tlikes\tc\nc\tknows\ta\n",
        'a, "likes", b\nb, likes, "c"\nc, knows, a\n',
        "#head,relation,tail\na,likes,b\nb,likes,c\nc,knows,a\n",
        "% a comment\n% another one\na likes b\nb likes c\nc knows a\n",
        "a,likes,b,0.5\nb,likes,c,1e-3\nc,knows,a,2\n",
        ",0,1,2\n0,a,likes,b\n1,b,likes,c\n2,c,knows,a\n",
        "person,Relation,other\na,likes,b\nb,likes,c\nc,knows,a\n",
        f'head,relation,tail,note\na,likes,b,{"x" * 200_000}\nb,likes,c,"{"y" * 200_000}"\nc,knows,a\n',
        *("a\tlikes\tb\nb\tlikes\tc\nc\tknows\ta\n".encode(name) for name in ("utf-16", "utf-16-le", "utf-32")),
        "subject,predicate,object,source\na,likes,b,web\nb,likes,c,web\nc,knows,a,workbook\n",
    ],
    ids=lambda text: str(text)[:25],
)
def test_irregular_files_give_same_graph(text):
    assert read_facts(write_file(text)) == SIMPLE_FACTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,r,b\nb,r\nc,r,a\n", r"facts.csv, line 2: .*tail.*\['b', 'r', ''\].*--skip-incomplete"),
        ("a,r,b\n\nb,,c\n", "line 3: the relation .*--skip-incomplete"),
        ("a,r,b\nSmith, J,r,c\nc,r,a\n", "line 2: expected 3 fields, found 4"),
        ("a r b\nNew York r c\n", "line 2: expected 3 fields, found 4"),
        ('a,r,b\nb,r,"c\nc,r,a\n', "line 2: .*quote"),
        ('a,r,"b\nb,r,c"\nc,r,a\n', r"line 1: .*'b\\nb,r,c'"),
        ("a,b;c,d;e\nf,g;h,i;j\n", "--separator comma or --separator semicolon"),
        ("drug,effect,gene\na,r,b\nb,r,c\n", "--columns drug,effect,gene.*1,2,3"),
        ("a,r,b\nhead,relation,tail\nb,r,c\n", r"line 2: \['head', 'relation', 'tail'\]"),
        ("", "no facts"),
        ("head,relation,tail\n", "no facts"),
        ("é,r,b\n".encode("cp1252"), "UTF-8.*--encoding cp1252"),
        (b"\x01\x02\x03\x04\x00", "NUL"),
        ('head,relation,tail,note\na,r,b,"open\nb,r,c,x\nc,r,a,"closed" here\n', "line 2: .*quote"),
        ("Gene|1 binds Gene|2\nGene|2 binds Gene|3\nGene|3 binds Gene|1\n", "--separator space or --separator bar"),
        (f"a,r,{'b' * 10_001}\n", "line 1: .*10,000"),
        ("x" * 2_000_000, "1,000,000"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_invalid_or_ambiguous_file_error_names_cause(text, message):
    with pytest.raises(TargiError, match=message):
        read_source(write_file(text))


@pytest.mark.parametrize("name", [f"x{extension}" for extension in STRUCTURED_EXTENSIONS])
def test_corrupt_file_error_names_file(name):
    with pytest.raises(TargiError, match=name):
        read_source(write_file("{not what it says", name))


def test_columns_option_resolves_ambiguous_header():
    path = write_file("drug,effect,gene\na,r,b\nb,r,c\n")
    assert read_facts(path, columns=["Gene", "effect", "drug"]) == [("b", "r", "a"), ("c", "r", "b")]
    assert ("drug", "effect", "gene") in read_facts(path, columns=["1", "2", "3"])
    with pytest.raises(TargiError, match=r"x, y, z.*\['drug', 'effect', 'gene'\]"):
        read_source(path, columns=["x", "y", "z"])


def test_missing_data_frame_cell_is_empty():
    with pytest.raises(TargiError, match="line 2: the tail"):
        read_source(pd.DataFrame([("a", "r", "b"), ("b", "r", None)]))


def test_equivalent_unicode_labels_are_merged():
    assert read_facts(write_file("São Paulo,r,b\nSa\u0303o\xa0Paulo,r,c\n")) == [
        ("São Paulo", "r", "b"),
        ("São Paulo", "r", "c"),
    ]


def test_duplicate_fact_is_dropped_and_counted():
    result = read_source(write_file("a,r,b\nb,r,c\na,r,b\n"))
    assert len(result.graph.facts) == 2
    (note,) = result.notes
    assert re.findall(r"\d+", note) == ["1"]


@pytest.mark.parametrize("limit", ["MAX_FACTS", "MAX_ENTITIES", "MAX_RELATIONS", "MAX_ROWS"])
def test_input_over_limit_is_rejected(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 50)
    with pytest.raises(TargiError, match="limit of 50"):
        read_source(write_file("".join(f"a{i},r{i},a{i + 1}\n" for i in range(60))))


@pytest.mark.parametrize("name", ["facts.csv.gz", "facts.jsonl.gz", "facts.sif.gz"])
@pytest.mark.parametrize("row_count", [0, 500])
def test_skipped_row_limit_applies_before_end_of_file(name, row_count, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SKIPPED_ROWS", 1000)
    content = ('["a", "r", "b"]\n' if "json" in name else "a r b\n") * row_count + "\n" * 5_000_000
    with pytest.raises(TargiError, match="limit of 1,000 "):
        read_source(write_file(gzip.compress(content.encode())[:-8], name))  # truncated: reading to the end would fail


@pytest.mark.parametrize("seed", range(12))
def test_result_is_independent_of_block_size(seed, monkeypatch):
    """Arrow parses regular blocks and `csv` the others, so this also compares the two parsers."""
    rng = random.Random(seed)
    separator = "\t,; "[seed % 4]
    labels = [*EDGE_CASE_LABELS[: rng.choice([8, 13])], *(f"e{index}" for index in range(40))]
    facts = [(rng.choice(labels), rng.choice("rs"), rng.choice(labels)) for _ in range(600)]
    with open("facts.txt", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["head", "relation", "tail", "note"])
        for fact in facts:
            writer.writerow([*fact, "two\nlines" if rng.random() < 0.05 else "n"])
            file.write(rng.choices(["", "\n", "# a comment\n"], [50, 1, 1])[0])
    monkeypatch.setattr(text_file, "BLOCK_SIZE", rng.choice([1, 50, 300]))
    assert read_facts("facts.txt") == sorted(set(facts))
    line_count = Path("facts.txt").read_text("utf-8").count("\n")
    write_file(Path("facts.txt").read_bytes() + f"a{separator}r\n".encode(), "facts.txt")
    with pytest.raises(TargiError, match=f"line {line_count + 1}: the tail"):
        read_source("facts.txt")


def test_hashtag_is_label_not_comment():
    assert read_facts(write_file("#cats,about,pets\n#note\n#dogs,about,pets\n")) == [
        ("#cats", "about", "pets"),
        ("#dogs", "about", "pets"),
    ]


def test_float_ids_are_converted_only_if_they_match_other_column():
    assert read_facts(write_file("head,relation,tail\n1,r,2.0\n2,r,3.0\n")) == [("1", "r", "2"), ("2", "r", "3")]
    assert read_facts(write_file("head,relation,tail\napp,version,2.0\n")) == [("app", "version", "2.0")]
