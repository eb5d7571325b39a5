import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from targi.errors import TargiError
from targi.io.databases import generate_sql_change_set, plan_table_changes
from targi.io.load import read_graph
from targi.io.options import ReadOptions

HOSTILE_LABELS = [
    "O'Brien",
    "'); DROP TABLE facts; --",
    "back\\",
    "\\'; DELETE FROM facts; --",
    'a "b" $$ :c $1 ? %s /* é 🙂',
    "\\! echo",
    "NULL",
    "007",
    "o'brien",
]


def read_facts(database):
    graph = read_graph(database.source, ReadOptions()).graph
    return set(map(tuple, graph.get_triple_labels(graph.facts)))


def generate_script(database, added=(), removed=(), **options):
    return "".join(generate_sql_change_set(database.source, ReadOptions(**options), added, removed))


def check_amendment(database, added=(), removed=()):
    expected = (read_facts(database) - set(removed)) | set(added)
    database.run_script(generate_script(database, added, removed))
    assert read_facts(database) == expected


def quote_label(label):
    return "'" + label.replace("'", "''") + "'"


def test_no_decisions_change_nothing(database, firms_script):
    database.run_script(firms_script)
    check_amendment(database)


def test_foreign_keys_and_junction_rows_are_changed(database, firms_script):
    database.run_script(firms_script)
    added = [
        ("firm:3", "firm.town_id", "town:9"),
        ("product:1", "product.maker_id", "firm:2"),
        ("product:5", "sale", "town:2"),
        ("product:5", "product.maker_id", "firm:1"),
    ]
    removed = [
        ("product:1", "product.maker_id", "firm:1"),
        ("firm:3", "firm.parent_id", "firm:1"),
        ("product:2", "sale", "town:1"),
    ]
    check_amendment(database, added, removed)


def test_hostile_keys_and_identifiers_are_quoted(database):
    table = '"t ""; --\'"'
    database.run_script(
        f'CREATE TABLE {table} ("i""d" TEXT PRIMARY KEY, "select" TEXT REFERENCES {table});'
        f'CREATE TABLE "a\\b" ("x y" TEXT REFERENCES {table}, ":z" TEXT REFERENCES {table});'
        + "".join(f"INSERT INTO {table} VALUES ({quote_label(key)}, NULL);" for key in [*HOSTILE_LABELS[::2], "a\nb "])
        + f"UPDATE {table} SET \"select\" = 'NULL';"
    )
    labels = [f"t \"; --':{key}" for key in [*HOSTILE_LABELS, "a%0Ab%20"]]
    junction_facts = [(head, "a\\b", tail) for head, tail in zip(labels, reversed(labels), strict=True)]
    relation = "t \"; --'.select"
    check_amendment(
        database, [*junction_facts, *((label, relation, labels[1]) for label in labels)], read_facts(database)
    )
    check_amendment(database, removed=[*junction_facts[::2], junction_facts[-1], (labels[3], relation, labels[1])])


def test_table_of_triples_gets_exactly_the_amended_graph(database):
    collation = "COLLATE NOCASE" if database.error_type is sqlite3.Error else ""
    database.run_script(
        f"CREATE TABLE facts (tail TEXT {collation}, note TEXT, relation TEXT, head TEXT {collation});"
        "INSERT INTO facts VALUES ('b', 'x', 'r', ' a '), ('b', NULL, 'r', 'a'), ('b', NULL, 'r', 'A');"
    )
    check_amendment(database, removed=[("a", "r", "b")])
    generator = np.random.default_rng(0)
    for _ in range(2):
        facts = sorted(read_facts(database))
        added = {tuple(triple) for triple in generator.choice(HOSTILE_LABELS, (30, 3)).tolist()} - set(facts)
        check_amendment(database, sorted(added), facts[::2])


def test_composite_key_keeps_its_shared_column(database):
    database.run_script("""
    CREATE TABLE team (tenant INTEGER, id INTEGER, PRIMARY KEY (tenant, id));
    CREATE TABLE person (tenant INTEGER, id INTEGER, team INTEGER, PRIMARY KEY (tenant, id),
        FOREIGN KEY (tenant, team) REFERENCES team);
    INSERT INTO team VALUES (1, 1), (2, 2); INSERT INTO person VALUES (1, 1, 1), (1, 2, NULL);
    """)
    with pytest.raises(TargiError, match=r"person\.tenant"):
        generate_script(database, [("person:1,2", "person.tenant+team", "team:2,2")])
    check_amendment(
        database, [("person:1,2", "person.tenant+team", "team:1,1")], [("person:1,1", "person.tenant+team", "team:1,1")]
    )


def test_relation_column_takes_new_relations(sqlite):
    sqlite.run_script("""
    CREATE TABLE node (id BLOB PRIMARY KEY);
    CREATE TABLE edge (id INTEGER PRIMARY KEY, a BLOB REFERENCES node, b BLOB REFERENCES node, type TEXT NOT NULL);
    INSERT INTO node VALUES (X'FF'), (X'00'); INSERT INTO edge VALUES (1, X'FF', X'00', 'r'), (2, X'FF', X'00', 's');
    """)
    check_amendment(sqlite, [("node:00", "it's", "node:FF")], [("node:FF", "r", "node:00")])


@pytest.mark.parametrize(
    ("added", "removed", "cause"),
    [
        ([("firm:1", "firm.town_id", "town:2")], [], "one value"),
        ([("firm:3", "firm.town_id", "town:1"), ("firm:3", "firm.town_id", "town:2")], [], "one value"),
        ([], [("product:1", "product.maker_id", "firm:1")], "NOT NULL"),
        ([("firm:9", "firm.town_id", "town:1")], [], "NOT NULL"),
        ([("product:2", "sale", "town:007")], [], "integers"),
        ([("product:2", "sale", "firm:1")], [], "no foreign key"),
        ([("product:2", "new", "town:1")], [], "no foreign key"),
        ([], [("product:2", "sale", "town:2")], "no row"),
        ([("firm:1", "firm.parent_id", "firm:2")], [], "unique"),
    ],
)
def test_change_that_the_schema_cannot_hold_is_rejected(sqlite, firms_script, added, removed, cause):
    sqlite.run_script(
        f"{firms_script} UPDATE firm SET parent_id = 2 WHERE id = 3; CREATE UNIQUE INDEX u ON firm (parent_id)"
    )
    with pytest.raises(TargiError, match=cause):
        generate_script(sqlite, added, removed)


def test_deletion_that_would_cascade_is_rejected(sqlite, firms_script):
    sqlite.run_script(
        f"{firms_script} CREATE TABLE refund (p, t, FOREIGN KEY (p, t) REFERENCES sale ON DELETE CASCADE);"
    )
    Path("mapping.yaml").write_text("tables: {refund: ignored}")
    with pytest.raises(TargiError, match="refund"):
        generate_script(sqlite, removed=[("product:1", "sale", "town:1")], mapping="mapping.yaml")


def test_query_has_no_change_set(sqlite, firms_script):
    sqlite.run_script(firms_script)
    with pytest.raises(TargiError, match="query"):
        generate_script(sqlite, query="SELECT * FROM sale")


def test_stale_change_set_is_rolled_back(database, firms_script):
    database.run_script(firms_script)
    script = generate_script(database, [("firm:3", "firm.town_id", "town:1")], [("product:2", "sale", "town:1")])
    database.run_script("UPDATE firm SET town_id = 2 WHERE id = 3")
    expected = read_facts(database)
    with pytest.raises(database.error_type):
        database.run_script(script)
    assert read_facts(database) == expected


def test_change_set_is_atomic_in_a_shell_that_continues_after_errors(sqlite, firms_script):
    sqlite.run_script(f"{firms_script} CREATE TRIGGER t BEFORE UPDATE ON firm BEGIN SELECT raise(ABORT, 'no'); END;")
    expected = read_facts(sqlite)
    added = [("firm:3", "firm.town_id", "town:1"), ("product:1", "sale", "town:2")]
    with closing(sqlite3.connect(sqlite.source, autocommit=True)) as connection:
        for statement in generate_script(sqlite, added, [("product:2", "sale", "town:1")]).split(";\n"):
            with suppress(sqlite3.Error):
                connection.execute(statement)
    assert read_facts(sqlite) == expected


def test_changes_of_a_directory_locate_their_lines(tmp_path):
    (tmp_path / "town.csv").write_text("id,name\n1,Pellmoor\n2,Varnwick\n")
    (tmp_path / "firm.csv").write_text("id,town_id\n1,2\n\n2,1\n")
    added = [("firm:2", "firm.town_id", "town:2"), ("a", "b", "c")]
    plan = plan_table_changes(str(tmp_path), ReadOptions(), added, [("firm:2", "firm.town_id", "town:1")])
    (change,) = plan.changes
    file, line_number = change.table.locate_row(change.rows[0])
    assert file.name == str(tmp_path / "firm.csv")
    assert line_number == 4
    assert change.values == {"town_id": "2"}
    assert plan.unmapped_added == [("a", "b", "c")]
