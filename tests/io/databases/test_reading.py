import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

from targi.cli.main import main
from targi.errors import TargiError
from targi.io.databases import is_relational_source, redact_source
from targi.io.load import read_graph
from targi.io.options import ReadOptions

FIRM_FACTS = {
    ("firm:1", "firm.town_id", "town:1"),
    ("firm:2", "firm.town_id", "town:1"),
    ("firm:2", "firm.parent_id", "firm:1"),
    ("firm:3", "firm.parent_id", "firm:1"),
    ("product:1", "product.maker_id", "firm:1"),
    ("product:2", "product.maker_id", "firm:3"),
    ("product:1", "sale", "town:1"),
    ("product:2", "sale", "town:1"),
}


def read_source(source, **options):
    return read_graph(str(source), ReadOptions(**options))


def get_facts(result):
    return set(map(tuple, result.graph.get_triple_labels(result.graph.facts)))


def get_mapping(result):
    return result.layouts[0].to_summary()["tables"]


def write_tables(**tables):
    directory = Path("tables")
    directory.mkdir(exist_ok=True)
    for name, text in tables.items():
        (directory / f"{name}.csv").write_text(text.replace(" / ", "\n") + "\n")
    return directory


def test_rows_are_entities_and_keys_are_facts(database, firms_script):
    database.run_script(firms_script)
    result = read_source(database.source)
    graph = result.graph
    assert get_facts(result) == FIRM_FACTS
    assert graph.nodes["firm:1"].name == "Nettico"
    assert graph.nodes["product:2"].name == "Corvel"
    assert graph.nodes["town:1"].types == ("town",)
    assert graph.nodes.attributes["population"].values == {"town:1": 900, "town:2": 40}
    assert graph.nodes.attributes["founded"].values == {"town:1": 86400}
    assert "password_hash" not in graph.nodes.attributes
    sale = list(map(tuple, graph.get_triple_labels(graph.facts))).index(("product:1", "sale", "town:1"))
    assert graph.fact_attributes.weight[sale] == 2.5
    assert graph.fact_attributes.start[sale] == 60
    assert np.isnan(graph.fact_attributes.weight).sum() == 6


def test_composite_and_unique_keys_are_resolved(database):
    database.run_script("""
    CREATE TABLE room (site TEXT, number TEXT, code TEXT UNIQUE, PRIMARY KEY (site, number));
    CREATE TABLE device (id INTEGER PRIMARY KEY, n TEXT, s TEXT, spare TEXT REFERENCES room (code),
        FOREIGN KEY (n, s) REFERENCES ROOM (Number, Site));
    INSERT INTO room VALUES ('a,b', 'c', 'R1'), ('a', 'b,c', 'R2');
    INSERT INTO device VALUES (1, 'c', 'a,b', 'R2'), (2, 'c', NULL, NULL);
    """)
    assert get_facts(read_source(database.source)) == {
        ("device:1", "device.n+s", "room:a%2Cb,c"),
        ("device:1", "device.spare", "room:a,b%2Cc"),
    }


def test_keys_that_normalization_would_merge_stay_distinct(database):
    keys = ["a", "a ", "a\nb", "a\x1fb", "e\u0301", "é", "NULL"]
    database.run_script(
        "CREATE TABLE t (id TEXT PRIMARY KEY, next TEXT REFERENCES t);"
        + "".join(f"INSERT INTO t VALUES ('{key}', 'a');" for key in keys)
    )
    assert len(read_source(database.source).graph.entities) == len(keys)


def test_table_with_a_surrogate_key_is_a_junction_unless_it_has_data(sqlite):
    sqlite.run_script("""
    CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (id INTEGER PRIMARY KEY);
    CREATE TABLE link (id INTEGER PRIMARY KEY, x REFERENCES a, y REFERENCES b, rating);
    CREATE TABLE ticket (id INTEGER PRIMARY KEY, x REFERENCES a, y REFERENCES b, subject);
    CREATE TABLE supply (x REFERENCES a, y REFERENCES b, z REFERENCES b);
    INSERT INTO a VALUES (1); INSERT INTO b VALUES (1), (2); INSERT INTO link VALUES (7, 1, 2, 5);
    INSERT INTO ticket VALUES (7, 1, 2, 'Late'); INSERT INTO supply VALUES (1, 1, 2);
    """)
    mapping = get_mapping(read_source(sqlite.source))
    assert mapping["link"]["rows"] == "facts"
    assert mapping["ticket"]["rows"] == "entities"
    assert mapping["supply"]["key"] == ["x", "y", "z"]


def test_sqlite_values_of_any_storage_class_match_their_keys(sqlite):
    sqlite.run_script("""
    PRAGMA encoding = 'UTF-16'; PRAGMA foreign_keys = OFF;
    CREATE TABLE town (id INTEGER PRIMARY KEY, photo BLOB);
    CREATE TABLE firm (id BLOB PRIMARY KEY, town REAL REFERENCES town);
    INSERT INTO town VALUES (1, X'FFD8');
    INSERT INTO firm VALUES (X'FF00', 1.0), (X'01', 9), (X'02', 0), (X'03', '');
    """)
    result = read_source(sqlite.source)
    assert get_facts(result) == {("firm:FF00", "firm.town", "town:1"), ("firm:01", "firm.town", "town:9")}
    assert any("'9'" in note for note in result.notes)


def test_keys_are_inferred_in_a_database_that_declares_none(sqlite, firms_script):
    for clause in ("REFERENCES town", "REFERENCES firm", "REFERENCES product"):
        firms_script = firms_script.replace(clause, "")
    sqlite.run_script(firms_script)
    assert get_facts(read_source(sqlite.source)) == FIRM_FACTS


@pytest.mark.parametrize("references", [("", ""), ("REFERENCES entities", "REFERENCES relations")])
def test_relation_comes_from_a_table_of_relations(sqlite, references):
    entity, relation = references
    sqlite.run_script(f"""
    CREATE TABLE entities (id INTEGER PRIMARY KEY, name); CREATE TABLE relations (id INTEGER PRIMARY KEY, name);
    CREATE TABLE triples (tail_id {entity}, relation_id {relation}, head_id {entity});
    INSERT INTO entities VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Cy');
    INSERT INTO relations VALUES (1, 'knows'), (2, 'likes');
    INSERT INTO triples VALUES (2, 1, 1), (1, 2, 2), (2, 2, 1);
    """)
    assert get_facts(read_source(sqlite.source)) == {
        ("entities:1", "knows", "entities:2"),
        ("entities:2", "likes", "entities:1"),
        ("entities:1", "likes", "entities:2"),
    }


def test_table_of_triples_is_read_as_a_file_is(database):
    database.run_script("""
    CREATE TABLE edges (source TEXT, target TEXT, relation TEXT); CREATE TABLE nodes (id TEXT, name TEXT);
    INSERT INTO edges VALUES ('a', 'NULL', 'knows'); INSERT INTO nodes VALUES ('a', 'Ada'), ('NULL', 'Nul');
    """)
    result = read_source(database.source)
    assert get_facts(result) == {("a", "knows", "NULL")}
    assert result.graph.nodes["a"].name == "Ada"


def test_query_is_the_source(database, firms_script):
    database.run_script(firms_script)
    query = """WITH f AS (SELECT * FROM firm) SELECT f.name AS head, 'in' AS relation, t.name AS tail, t.id, f.id
        FROM f JOIN town t ON t.id = town_id WHERE f.name LIKE '%co' -- a comment;"""
    result = read_source(database.source, query=query)
    assert get_facts(result) == {("Nettico", "in", "Pellmoor"), ("Elvaco", "in", "Pellmoor")}


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM sale RETURNING product_id, town_id",
        "SELECT 1) AS q; COMMIT; DELETE FROM sale; SELECT * FROM (SELECT 1",
        "SELECT nothing FROM firm",
    ],
)
def test_query_cannot_write(database, firms_script, query):
    database.run_script(firms_script)
    with pytest.raises(TargiError):
        read_source(database.source, query=query)
    assert get_facts(read_source(database.source)) == FIRM_FACTS


def test_postgresql_function_cannot_write(postgresql, firms_script):
    postgresql.run_script(
        f"{firms_script} CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'DELETE FROM sale; SELECT 1'"
    )
    with pytest.raises(TargiError, match="read-only"):
        read_source(postgresql.source, query="SELECT f() AS source, 2 AS target")


def test_postgresql_schemas_partitions_and_types_are_read(postgresql, monkeypatch):
    postgresql.run_script("""
    CREATE SCHEMA archive;
    CREATE TABLE archive.firm (id uuid PRIMARY KEY, logo bytea, tags text[], extra jsonb);
    CREATE TABLE firm (id numeric PRIMARY KEY, old uuid REFERENCES archive.firm) PARTITION BY HASH (id);
    CREATE TABLE firm_0 PARTITION OF firm FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO archive.firm VALUES ('00000000-0000-0000-0000-00000000000a', '\\xff', '{a}', '{}');
    INSERT INTO firm VALUES (12345678901234567890123, '00000000-0000-0000-0000-00000000000a');
    """)
    monkeypatch.setenv("PGPASSWORD", postgresql.password)
    result = read_source(redact_source(postgresql.source).replace("postgresql:", "postgresql+psycopg2:"))
    assert get_facts(result) == {
        ("firm:12345678901234567890123", "firm.old", "archive.firm:00000000-0000-0000-0000-00000000000a")
    }


def test_sqlite_file_is_neither_created_nor_changed(sqlite, firms_script):
    with pytest.raises(TargiError):
        read_source("sqlite:///missing.db")
    assert not Path("missing.db").exists()
    with closing(sqlite3.connect("firms")) as writer:
        writer.executescript(f"PRAGMA journal_mode = WAL; {firms_script} BEGIN; DELETE FROM sale;")
        content = Path("firms").read_bytes()
        assert get_facts(read_source("sqlite:///firms")) == FIRM_FACTS
        assert get_facts(read_source("firms")) == FIRM_FACTS
        assert Path("firms").read_bytes() == content


@pytest.mark.parametrize("content", [b"", b"SQLite format 3\0" + bytes(200), b"head,relation,tail\n" * 99])
def test_invalid_sqlite_file_is_rejected(content):
    Path("x.db").write_bytes(content)
    with pytest.raises(TargiError, match=r"x\.db"):
        read_source("x.db")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("postgresql://ada:pw@db.invalid:5432/x", "postgresql://ada@db.invalid:5432/x"),
        (
            "postgresql:/ada:p@w/?#:@db.invalid/x?application_name=a@b",
            "postgresql:/ada@db.invalid/x?application_name=a@b",
        ),
        ("postgres://db.invalid:5432/x?password=p@w&sslmode=require", "postgres://db.invalid:5432/x?sslmode=require"),
        ("postgres://db.invalid/x?user=a&sslpassword=p&w", "postgres://db.invalid/x?user=a"),
        ("redshift+driver://ada:123/pw@db.invalid", "redshift+driver://ada@db.invalid"),
        ("host=db.invalid password=pw", "host=db.invalid"),
        ("postgresql://db.invalid:5432/x?user=a@b", "postgresql://db.invalid:5432/x?user=a@b"),
        ("C:/data/a:b@c.csv", "C:/data/a:b@c.csv"),
        ("data/foreign_key=1/part-?", "data/foreign_key=1/part-?"),
    ],
)
def test_redaction_removes_only_the_password(source, expected):
    assert redact_source(source) == expected


def test_url_that_was_converted_to_a_path_is_rejected(sqlite, firms_script):
    sqlite.run_script(firms_script)
    Path(sqlite.source).rename("firms.db")
    with pytest.raises(TargiError, match="as a path"):
        read_source(Path("sqlite:////firms.db"))


def test_password_in_an_option_that_takes_a_file_is_not_printed(sqlite, firms_script, capsys):
    sqlite.run_script(firms_script)
    with pytest.raises(SystemExit):
        main(["predict", sqlite.source, "--among", "postgresql://ada:s3cret@/x"])
    assert "postgresql:/ada@/x" in capsys.readouterr().err


def test_password_is_in_no_result_or_error(postgresql, firms_script):
    postgresql.run_script(firms_script)
    source = postgresql.source
    result = read_source(source)
    texts = [repr(result.notes), repr(result.layouts)]
    wrong_password = source.replace("#%zz", "")
    malformed = source.replace("@/postgres", "@[/postgres")
    for invalid_source in (wrong_password, malformed, source.replace("postgresql", "mysql", 1)):
        with pytest.raises(TargiError) as error:
            read_source(invalid_source)
        texts += traceback.format_exception(error.value)
    assert "s3cr" not in "".join(texts)


def test_directory_keys_come_from_names_and_values():
    directory = write_tables(
        customers="customerID,companyName,contactName / ALFKI,Alfreds,Maria / ANATR,Ana,Ana",
        employees="employeeID,lastName,firstName,title,reportsTo / 1,Davolio,Nancy,Rep,2 / 2,Fuller,Andrew,Boss,NULL",
        shippers="shipperID,companyName / 1,Speedy / 2,United",
        regions="regionID,regionDescription / 1,Eastern / 2,Western",
        products="productID,productName,unitsInStock / 1,Chai,2 / 2,Chang,1 / 3,Syrup,2",
        orders="orderID,customerID,employeeID,shipVia,freight / 10248,ALFKI,1.0,2,32.4 / 10249,ANATR,,1,11.6",
        order_details="orderID,productID,unitPrice,quantity / 10248,1,14,12 / 10248,3,9.8,10",
        README="Not,a,table",
        **{"tables.reviewed": "head,relation,tail,decision / a,r,b,rejected"},
    )
    result = read_source(directory)
    assert get_facts(result) == {
        ("employees:1", "employees.reportsTo", "employees:2"),
        ("orders:10248", "orders.customerID", "customers:ALFKI"),
        ("orders:10249", "orders.customerID", "customers:ANATR"),
        ("orders:10248", "orders.employeeID", "employees:1"),
        ("orders:10248", "orders.shipVia", "shippers:2"),
        ("orders:10249", "orders.shipVia", "shippers:1"),
        ("orders:10248", "order_details", "products:1"),
        ("orders:10248", "order_details", "products:3"),
    }
    assert result.graph.nodes["employees:1"].name == "Nancy Davolio"
    assert result.graph.nodes["customers:ALFKI"].name == "Alfreds"
    assert np.nansum(result.graph.fact_attributes.weight) == 22


def test_ids_without_a_table_have_a_separate_type():
    directory = write_tables(
        movies="movieId,title / 1,Toy Story / 2,Jumanji / 3,Heat",
        links="movieId,imdbId,budget / 1,0114709,30 / 2,0113497,65 / 3,0113277,60",
        ratings="userId,movieId,rating / 1,1,4.0 / 1,3,2.5 / 2,3,5",
        genres="movie_id,genre / 1,Comedy / 1,Family / 2,Family",
    )
    result = read_source(directory, weight_column="rating")
    assert get_facts(result) == {
        ("user:1", "ratings", "movies:1"),
        ("user:1", "ratings", "movies:3"),
        ("user:2", "ratings", "movies:3"),
        ("movies:1", "genres", "genre:Comedy"),
        ("movies:1", "genres", "genre:Family"),
        ("movies:2", "genres", "genre:Family"),
    }
    assert result.graph.nodes["user:2"].types == ("user",)
    assert result.graph.nodes["movies:3"].name == "Heat"
    assert result.graph.nodes.attributes["budget"].values["movies:2"] == 65


def test_name_without_matching_values_is_no_key():
    directory = write_tables(
        town="id,name / 1,Pellmoor / 2,Varnwick",
        firm="id,name,town_id,old_town_id,rank / 1,Nettico,1,71,1 / 2,Elvaco,2,71,2",
    )
    assert set(read_source(directory).graph.relations) == {"firm.town_id"}


@pytest.mark.parametrize(("value", "expected"), [("2", "2"), ("2.0", "2"), ("02", "02"), ("99", "99"), ("x", "x")])
def test_integer_keys_match_only_equal_values(value, expected):
    directory = write_tables(town="id / 2 / 1 / 0", firm=f"id,town_id / 1,0 / 2,1 / 3, / 4,{value}")
    assert get_facts(read_source(directory)) == {
        ("firm:1", "firm.town_id", "town:0"),
        ("firm:2", "firm.town_id", "town:1"),
        ("firm:4", "firm.town_id", f"town:{expected}"),
    }


def test_composite_key_is_inferred_for_files():
    directory = write_tables(
        orders="id,note / 1,Urgent / 2,Late",
        lines="order_id,line_no,price / 1,1,5 / 1,2,6 / 2,1,7",
        returns="id,order_id,line_no / 8,1,2",
    )
    assert ("returns:8", "returns.order_id+line_no", "lines:1,2") in get_facts(read_source(directory))


def test_directory_of_graph_files_keeps_their_labels():
    directory = write_tables(edges="source,target,relation / a,b,knows", nodes="id,name / a,Ada / b,Bo")
    (directory / "more.tsv").write_text("b\tknows\tc\nc\tknows\ta\n")
    result = read_source(directory)
    assert get_facts(result) == {("a", "knows", "b"), ("b", "knows", "c"), ("c", "knows", "a")}
    assert result.graph.nodes["a"].name == "Ada"


def test_directory_has_tables_of_parquet_parts():
    import pyarrow as pa
    from pyarrow import parquet

    directory = write_tables(towns="code,name / P,Pellmoor / V,Varnwick")
    (directory / "firms.parquet").mkdir()
    for index, town in enumerate("PV"):
        table = pa.table({"id": [index], "town": [town], "revenue": [1e20]})
        parquet.write_table(table, directory / "firms.parquet" / f"part-{index}.parquet")
    assert get_facts(read_source(directory)) == {
        ("firms:0", "firms.town", "towns:P"),
        ("firms:1", "firms.town", "towns:V"),
    }
    assert not is_relational_source(str(directory / "firms.parquet"), ReadOptions())


def test_mapping_file_overrides_the_schema(sqlite, firms_script):
    sqlite.run_script(firms_script)
    Path("mapping.yaml").write_text("""
    tables:
      product: ignored
      sale: ignored
      town: {type: City, key: name, name: [name, id]}
      firm:
        references:
          parent_id: null
          town_id: {relation: based_in}
    """)
    result = read_source(sqlite.source, mapping="mapping.yaml")
    assert get_facts(result) == {("firm:1", "based_in", "City:Pellmoor"), ("firm:2", "based_in", "City:Pellmoor")}
    assert result.graph.nodes["City:Pellmoor"].name == "Pellmoor 1"


def test_mapping_file_declares_keys_and_attributes():
    directory = write_tables(a="x,no / p,1 / q,2", b="u,v,w / 1,1,9 / 1,2,8")
    Path("mapping.yaml").write_text(
        "tables: {a: {key: no}, b: {head: v, weight: w, relation: r, references: {u: a, v: {type: V}}}}"
    )
    result = read_source(directory, mapping="mapping.yaml")
    assert get_facts(result) == {("V:1", "r", "a:1"), ("V:2", "r", "a:1")}
    assert sorted(result.graph.fact_attributes.weight) == [8, 9]


def test_inspected_mapping_is_a_valid_mapping_file(sqlite, firms_script):
    sqlite.run_script(firms_script)
    mapping = get_mapping(read_source(sqlite.source))
    Path("mapping.yaml").write_text(yaml.safe_dump({"tables": mapping}))
    result = read_source(sqlite.source, mapping="mapping.yaml")
    assert get_facts(result) == FIRM_FACTS
    assert get_mapping(result) == mapping


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tables: {frim: ignored}", "frim"),
        ("tables: {firm: {keys: id}}", "keys"),
        ("tables: {firm: {name: nom}}", "nom"),
        ("tables: {firm: {ignore: id}}", "firm.id"),
        ("tables: {firm: {references: {town_id: city}}}", "city"),
        ("tables: {firm: {references: {town_id: sale}}}", "sale"),
        ("tables: {town: facts}", "two foreign keys"),
        ("tables: [", "mapping.yaml"),
    ],
)
def test_invalid_mapping_file_is_rejected(sqlite, firms_script, text, cause):
    sqlite.run_script(firms_script)
    Path("mapping.yaml").write_text(text)
    with pytest.raises(TargiError, match=cause):
        read_source(sqlite.source, mapping="mapping.yaml")


def test_reading_imports_no_pandas(sqlite, firms_script):
    sqlite.run_script(firms_script)
    directory = write_tables(town="id,name / 1,Pellmoor", firm="id,town_id / 1,1 / 2,1.0 / 3,4")
    code = "import sys, targi.io.load as io; [*map(io.load_graph, sys.argv[1:])]; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, sqlite.source, directory], check=False).returncode == 0
