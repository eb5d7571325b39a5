"""`targi apply` keeps everything in the user's files except the decided rows, and never harms an existing file."""

import gzip
import io
import json
import shutil
import sys
import tarfile
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyoxigraph
import pytest
import xlsxwriter
from applying import (
    REGISTER,
    REGISTER_ACCEPTED,
    REGISTER_CORRECTED,
    REGISTER_REJECTED,
    apply_decisions,
    write_decisions,
)
from pyarrow import parquet
from support import read_facts, write_file

FACTS = "head,relation,tail\na,knows,b\nb,knows,c\nc,likes,a\n"
ACCEPTED = [("a", "knows", "c")]
REJECTED = [("a", "knows", "b")]
CORRECTED = "head,relation,tail\nb,knows,c\nc,likes,a\na,knows,c\n"


def capture_apply_error(capsys, source, output, accepted=ACCEPTED, *flags):
    """Run `targi apply`, which must fail and leave no file behind, and return its message."""
    decisions = write_decisions(accepted, REJECTED)
    files_before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(SystemExit):
        apply_decisions(source, output, accepted, REJECTED, *flags)
    assert Path(decisions) in files_before
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == files_before
    return capsys.readouterr().err.splitlines()[-1]


def test_only_decided_rows_change():
    output = apply_decisions(write_file(REGISTER), "out.csv", REGISTER_ACCEPTED, REGISTER_REJECTED)
    assert output.read_bytes() == REGISTER_CORRECTED.encode()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            'head,relation,tail,note\r\na,knows,b,"x\r\n\r\ny"\r\n\r\n# c\nb, knows ,c,"a,knows,b\n"\r\nc,likes,a,',
            'head,relation,tail,note\r\n\r\n# c\nb, knows ,c,"a,knows,b\n"\r\nc,likes,a,\r\na,knows,c,\r\n',
        ),
        (
            '"tail","n","head","relation"\n"b",1,"a","knows"\n"c",2,"b","knows"\n',
            '"tail","n","head","relation"\n"c",2,"b","knows"\n"c",,"a","knows"\n',
        ),
        ("head, relation, tail\na, knows, b\nb, knows, c\n", "head, relation, tail\nb, knows, c\na, knows, c\n"),
        (
            'head\trelation\ttail\tnote\na\tknows\tb\t"5\nb\tknows\tc\t6"\n',
            'head\trelation\ttail\tnote\nb\tknows\tc\t6"\na\tknows\tc\t\n',
        ),
        ("a knows b .\nb knows c .\nd knows c .\n", "b knows c .\nd knows c .\na knows c .\n"),
    ],
)
def test_added_rows_follow_the_layout(content, expected):
    assert apply_decisions(write_file(content), "out.csv", ACCEPTED, REJECTED).read_bytes() == expected.encode()


def test_row_count_line_is_updated():
    source = write_file("3\n0 1 0\n1 2 0\n2 0 1\n", "train2id.txt")
    assert apply_decisions(source, "out.txt", [("0", "1", "2")]).read_text() == "4\n0 1 0\n1 2 0\n2 0 1\n0 2 1\n"


def test_bytes_that_do_not_round_trip_are_kept():
    content = b"head,relation,tail,note\na,knows,b,\nb,knows,c,\x87\x90\n"  # cp932 encodes this character as 81 e0
    output = apply_decisions(write_file(content), "out.csv", [], REJECTED, "--encoding", "cp932")
    assert output.read_bytes() == content.replace(b"a,knows,b,\n", b"")


def test_rows_outside_a_filter_are_removed_too():
    source = write_file("head,relation,tail,weight\na,knows,b,1\na,knows,b,5\nb,knows,c,1\nc,knows,a,5\n")
    output = apply_decisions(source, "out.csv", [], REJECTED, "--where", "weight >= 4")
    assert output.read_text() == "head,relation,tail,weight\nb,knows,c,1\nc,knows,a,5\n"


def test_id_spaces_are_not_written():
    header = ":START_ID(User),:END_ID(Film),:TYPE\n"
    source = write_file(f"{header}1,1,saw\n1,2,saw\n2,1,saw\n")
    output = apply_decisions(source, "out.csv", [("User:2", "saw", "Film:2")], [("User:1", "saw", "Film:2")])
    assert output.read_text() == f"{header}1,1,saw\n2,1,saw\n2,2,saw\n"


def test_undirected_edge_is_one_record():
    edges = [{"source": 1, "target": 2, "relation": "near"}, {"source": 2, "target": 3, "relation": "near"}]
    source = write_file(json.dumps({"directed": False, "edges": edges}), "graph.json")
    output = apply_decisions(source, "out.json", [("3", "near", "1")], [("2", "near", "1")])
    assert json.loads(output.read_text())["edges"] == [edges[1], {"source": 1, "target": 3, "relation": "near"}]


def test_undirected_row_keeps_the_direction_that_is_not_rejected():
    header = "Source,Target,Type,Label,Note\n"
    source = write_file(f"{header}a,b,Undirected,knows,x\nb,c,Directed,knows,y\nc,d,Undirected,near,z\n")
    output = apply_decisions(source, "out.csv", [("a", "near", "d")], REJECTED)
    expected_rows = "b,a,Directed,knows,x\nb,c,Directed,knows,y\nc,d,Undirected,near,z\na,d,Undirected,near,\n"
    assert output.read_text() == header + expected_rows


def test_parquet_keeps_types_metadata_and_other_list_items():
    fields = [("head", pa.int32()), ("relation", pa.dictionary(pa.int8(), pa.string())), ("tail", pa.list_(pa.int64()))]
    schema = pa.schema([*fields, pa.field("price", pa.decimal128(5, 2), nullable=False)], {"origin": "survey"})
    rows = [[1, "knows", [2, 3, 4], Decimal("1.50")], [2, "knows", [3], Decimal("2.00")]]
    table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
    parquet.write_table(table, "facts.parquet", compression="zstd")
    apply_decisions("facts.parquet", "out.parquet", [("4", "likes", "1")], [("1", "knows", "3"), ("2", "knows", "3")])
    output = parquet.ParquetFile("out.parquet")
    expected_rows = [[1, "knows", [2, 4], Decimal("1.50")], [4, "likes", [1], None]]
    assert [list(row.values()) for row in output.read().to_pylist()] == expected_rows
    assert output.schema_arrow.types == parquet.read_schema("facts.parquet").types
    assert output.schema_arrow.metadata == {b"origin": b"survey"}
    assert output.metadata.row_group(0).column(0).compression == "ZSTD"


def test_json_keeps_other_members_list_items_and_numbers():
    content = (
        '{"title": "Zoë", "price": 0.10000000000000000001, "edges": ['
        '{"head": "a", "relation": "knows", "tail": ["b", "d"], "score": 1.50}, '
        '{"head": "b", "relation": "knows", "tail": "c", "score": 1e3}]}\n'
    )
    output = apply_decisions(write_file(content, "facts.json"), "out.json", ACCEPTED, REJECTED)
    added_record = '{"head": "a", "relation": "knows", "tail": "c"}'
    assert output.read_text() == content.replace('"b", "d"', '"d"').replace("}]}", f"}}, {added_record}]}}")


def test_sif_line_keeps_its_other_tails():
    source = write_file("a knows b d e\nlone\nb knows c\n", "facts.sif")
    assert apply_decisions(source, "out.sif", [], REJECTED).read_text() == "a knows d e\nlone\nb knows c\n"


@pytest.mark.parametrize("has_formula", [False, True])
def test_workbook_keeps_other_sheets_columns_and_references(has_formula):
    with xlsxwriter.Workbook("facts.xlsx") as workbook:
        notes = workbook.add_worksheet("Notes")
        notes.write_formula("A1", "='The facts'!D3" if has_formula else "=1+6", value=7)
        sheet = workbook.add_worksheet("The facts")
        headers = [{"header": name} for name in ("head", "relation", "tail", "count")]
        sheet.add_table("A1:D3", {"columns": headers, "data": [["a", "knows", "b", 6], ["b", "knows", "c", 7]]})
    apply_decisions("facts.xlsx", "out.xlsx", [("=1+1", "knows", "c")], REJECTED)
    workbook = openpyxl.load_workbook("out.xlsx", data_only=True)
    empty_rows = [(None,) * 4] * has_formula  # so that the formula still refers to the same cell
    expected_rows = [*empty_rows, ("b", "knows", "c", 7), ("=1+1", "knows", "c", None)]
    assert list(workbook["The facts"].values)[1:] == expected_rows
    assert workbook["The facts"].tables["Table1"].ref == f"A1:D{3 + has_formula}"
    assert workbook["Notes"]["A1"].value == 7


@pytest.mark.parametrize("extension", ["ttl", "trig", "nq", "rdf", "jsonld"])
def test_rdf_keeps_every_other_statement(extension):
    def parse_statements(content, syntax):
        dataset = pyoxigraph.Dataset(pyoxigraph.parse(content, syntax, base_iri="http://base.org/x/y/z"))
        dataset.canonicalize(pyoxigraph.CanonicalizationAlgorithm.UNSTABLE)
        return set(dataset)

    syntax = pyoxigraph.RdfFormat.from_extension(extension)
    statements = ':a :knows :b; :age 07; :name "Ada"@en; :address [ :city :c ] . :b :knows :c .'
    statements = f":g {{ {statements} }} :h {{ :a :knows :b }}" if syntax.supports_datasets else statements
    trig = f"@prefix : <http://e.org/> . {statements}"
    content = pyoxigraph.serialize(pyoxigraph.parse(trig, pyoxigraph.RdfFormat.TRIG), format=syntax)
    accepted, rejected = ([tuple(f"http://e.org/{label}" for label in facts[0])] for facts in (ACCEPTED, REJECTED))
    output = apply_decisions(write_file(content, f"facts.{extension}"), f"out.{extension}", accepted, rejected)
    expected = trig.replace(":a :knows :b;", ":a :knows :c;").replace(":a :knows :b", "")
    assert parse_statements(output.read_bytes(), syntax) == parse_statements(expected, pyoxigraph.RdfFormat.TRIG)


def test_turtle_keeps_its_header_and_relative_iris():
    content = "# Licence\n@prefix : <#> .\n<a> <knows> <b>, <d>; :age 7; :home <../up>, </root> .\n<b> <knows> <c> .\n"
    output = apply_decisions(write_file(content, "facts.ttl"), "out.ttl", ACCEPTED, REJECTED).read_text()
    expected = content.replace("<b>, <d>", "<c>, <d>")
    statements = [
        set(pyoxigraph.parse(text, pyoxigraph.RdfFormat.TURTLE, base_iri="http://e.org/x/y/z"))
        for text in (output, expected)
    ]
    assert statements[0] == statements[1]
    assert output.startswith("# Licence\n@prefix : <#> .\n")


def test_several_files_become_a_directory_or_an_archive():
    write_file("head,relation,tail\nc,likes,a\na,knows,b\n", "in/a.csv")
    write_file("tail;relation;head\nb;knows;a\nc;knows;b\n", "in/more/b.csv")
    expected = {"a.csv": "head,relation,tail\nc,likes,a\n", "more/b.csv": "tail;relation;head\nc;knows;b\nc;knows;a\n"}
    directory = apply_decisions("in/**/*.csv", "out", ACCEPTED, REJECTED)
    assert {name: (directory / name).read_text() for name in expected} == expected
    with zipfile.ZipFile(apply_decisions("in/**/*.csv", "out.zip", ACCEPTED, REJECTED)) as archive:
        assert {name: archive.read(name).decode() for name in archive.namelist()} == expected


def test_directory_of_tables_gets_its_foreign_keys_and_junction_rows_edited():
    contents = {
        "README.md": "Text",
        "firm.csv": "id,name\n1,Nettico\n2,Quorvex\n",
        "person.csv": 'id;name;firm_id;note\r\n1;Ada;1;"a; b"\r\n2;Orvel;2;\r\n3;Tamsk;2;c\r\n',
        "visits.csv": "person_id,firm_id\n1,2\n2,1\n3,1\n",
    }
    for name, content in contents.items():
        write_file(content, f"tables/{name}")
    facts = read_facts("tables")
    employment, visit = (next(fact for fact in facts if fact[::2] == ("person:1", f"firm:{firm}")) for firm in (1, 2))
    other_employment = ("person:3", employment[1], "firm:2")
    accepted = [(*employment[:2], "firm:2"), (*visit[:2], "firm:1")]
    directory = apply_decisions("tables", "out", accepted, [employment, other_employment, visit])
    assert {path.name: path.read_bytes().decode() for path in directory.iterdir()} == contents | {
        "person.csv": 'id;name;firm_id;note\r\n1;Ada;2;"a; b"\r\n2;Orvel;2;\r\n3;Tamsk;;c\r\n',
        "visits.csv": "person_id,firm_id\n2,1\n3,1\n1,1\n",
    }


def test_partitioned_table_keeps_its_partitions():
    table = pa.table({"head": ["a", "b", "c"], "relation": ["knows", "knows", "likes"], "tail": ["b", "c", "a"]})
    parquet.write_to_dataset(table, "facts.parquet", ["relation"], basename_template="part-{i}.parquet")
    apply_decisions("facts.parquet", "out.parquet", ACCEPTED, REJECTED)
    assert read_facts("out.parquet") == read_facts(write_file(CORRECTED))


def test_archive_keeps_its_other_members():
    members = {"README": "Text", "facts.csv": FACTS, "nodes.csv": "id,name\na,Ada\n"}
    with zipfile.ZipFile("graph.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with zipfile.ZipFile(apply_decisions("graph.zip", "out.zip", ACCEPTED, [("Ada", "knows", "b")])) as archive:
        assert {name: archive.read(name).decode() for name in archive.namelist()} == members | {"facts.csv": CORRECTED}


def test_output_extension_selects_the_compression():
    output = apply_decisions(write_file(FACTS), "out.csv.gz", ACCEPTED, REJECTED)
    assert gzip.decompress(output.read_bytes()).decode() == CORRECTED


def test_compressed_tar_archive_is_decompressed():
    with tarfile.open("facts.tgz", "w:gz") as archive:
        archive.add(write_file(FACTS))
    with tarfile.open(apply_decisions("facts.tgz", "out.tar", ACCEPTED, REJECTED), "r:") as archive:
        assert archive.extractfile("facts.csv").read().decode() == CORRECTED


def test_standard_input_and_output(monkeypatch, capfd):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FACTS.encode())))
    apply_decisions("-", "-", ACCEPTED, REJECTED)
    assert capfd.readouterr().out == CORRECTED


def test_copy_of_a_private_file_is_private():
    Path(write_file(FACTS)).chmod(0o400)
    assert apply_decisions("facts.csv", "out.csv", ACCEPTED).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("output", ["facts.csv", "link.csv", "decisions/reviewed.json"])
def test_input_is_never_replaced(output, capsys):
    Path("link.csv").symlink_to(write_file(FACTS))
    assert output in capture_apply_error(capsys, "facts.csv", output, ACCEPTED, "--overwrite")


def test_existing_output_needs_overwrite(capsys):
    shutil.copy(write_file(FACTS), "out.csv")
    assert "--overwrite" in capture_apply_error(capsys, "facts.csv", "out.csv")
    assert apply_decisions("facts.csv", "out.csv", ACCEPTED, REJECTED, "--overwrite").read_text() == CORRECTED


def test_output_must_not_join_the_input_or_change_its_format(capsys):
    write_file(FACTS)
    assert "*.csv" in capture_apply_error(capsys, "*.csv", "out.csv")
    assert "must end in .csv" in capture_apply_error(capsys, "facts.csv", "out.parquet")


@pytest.mark.parametrize(
    ("name", "content", "fact", "flags"),
    [
        ("knows.csv", "source,target\na,b\nb,c\n", ("a", "likes", "c"), []),
        ("facts.csv", FACTS, ("a", "knows", "東京"), ["--encoding", "cp1252"]),
        ("facts.nt", "<e:a> <e:p> <e:b> .\n", ("e:a", "e:p", "not an IRI"), []),
        ("facts.sif", "a knows b\nb knows c\n", ("a", "knows", "two words"), []),
    ],
)
def test_fact_that_the_file_cannot_contain_is_an_error(name, content, fact, flags, capsys):
    assert fact[2] in capture_apply_error(capsys, write_file(content, name), f"out/{name}", [fact], *flags)


def test_text_in_an_integer_column_is_an_error(capsys):
    parquet.write_table(pa.table({"head": [1, 2], "relation": ["knows"] * 2, "tail": [2, 3]}), "facts.parquet")
    assert "int64" in capture_apply_error(capsys, "facts.parquet", "out.parquet", [("1", "knows", "Ada")])


def test_format_without_an_editor_needs_a_change_set(capsys):
    content = 'graph [ directed 1 node [ id 0 label "a" ] node [ id 1 label "b" ] edge [ source 0 target 1 ] ]'
    assert "--out changes.cypher" in capture_apply_error(capsys, write_file(content, "knows.gml"), "out.gml")


def test_usage_error_omits_the_password(capsys):
    with pytest.raises(SystemExit):
        apply_decisions("facts.csv", "out.csv", [], [], "postgresql://ada:secret@127.0.0.1/graph")
    message = capsys.readouterr().err
    assert "ada@127.0.0.1" in message
    assert "secret" not in message
