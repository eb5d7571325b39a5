"""Change sets, run against real stores where one is embeddable, with labels that try to end their quotes."""

import json
import sqlite3
from contextlib import closing

import pyoxigraph
import pytest
from applying import apply_decisions
from support import read_facts, write_file

from targi.io.rdf_results import convert_label_to_iri

HOSTILE_LABELS = [
    "http://e.org/a> } ; DROP ALL ; INSERT DATA { <http://e.org/b",
    "x'); DROP TABLE facts; --",
    'say "hi" `now`',
    "http://e.org/it's#a;b",
    "?variable # }",
    "Zoë",
]


def write_hostile_graph(labels):
    """Write a cycle through `labels`, and return its facts, the accepted ones and the rejected ones."""
    facts = [(head, labels[index % 2], labels[index - 1]) for index, head in enumerate(labels)]
    records = [dict(zip(("head", "relation", "tail"), fact, strict=True)) for fact in facts]
    write_file(json.dumps(records), "facts.json")
    return set(facts), {fact[::-1] for fact in facts}, set(facts[1:])


def test_sparql_update_gives_the_amended_graph():
    labels = [*HOSTILE_LABELS, "http://e.org/\\u003E \\"]
    facts, accepted, rejected = write_hostile_graph(labels)
    store = pyoxigraph.Store()
    for graph_name in (pyoxigraph.DefaultGraph(), pyoxigraph.NamedNode("http://e.org/graph")):
        store.extend(pyoxigraph.Quad(*map(convert_label_to_iri, fact), graph_name) for fact in facts)
    statements = set(store)
    store.update(apply_decisions("facts.json", "none.ru").read_text())
    assert set(store) == statements

    store.update(apply_decisions("facts.json", "changes.ru", accepted, rejected).read_text())
    labels_by_iri = {convert_label_to_iri(label): label for label in labels}
    assert len(labels_by_iri) == len(labels)
    assert {tuple(labels_by_iri[term] for term in quad.triple) for quad in store} == facts - rejected | accepted


def test_sparql_update_uses_the_iris_of_an_rdf_file():
    content = '@prefix : <http://e.org/> . :a :knows :b; :name "Ada" . :b :knows :c .'
    accepted, rejected = ([tuple(f"http://e.org/{name}" for name in ("a", "knows", tail))] for tail in "cb")
    store = pyoxigraph.Store()
    store.load(content, pyoxigraph.RdfFormat.TURTLE)
    store.update(apply_decisions(write_file(content, "facts.ttl"), "changes.ru", accepted, rejected).read_text())
    assert set(store) == set(pyoxigraph.parse(content.replace(":b;", ":c;"), pyoxigraph.RdfFormat.TURTLE))


def test_sql_for_an_exported_table_gives_the_amended_graph():
    facts, accepted, rejected = write_hostile_graph(HOSTILE_LABELS)
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE facts (head, relation, tail)")
        connection.executemany("INSERT INTO facts VALUES (?, ?, ?)", facts)
        connection.executescript(apply_decisions("facts.json", "changes.sql", accepted, rejected).read_text())
        assert set(connection.execute("SELECT * FROM facts")) == facts - rejected | accepted


def test_database_gets_sql_and_is_not_modified(capsys):
    with closing(sqlite3.connect("firms.sqlite")) as connection:
        connection.executescript(
            "CREATE TABLE firm (id INTEGER PRIMARY KEY, name TEXT);"
            "CREATE TABLE person (id INTEGER PRIMARY KEY, name TEXT, firm_id INTEGER REFERENCES firm);"
            "INSERT INTO firm VALUES (1, 'Nettico'), (2, 'Quorvex');"
            "INSERT INTO person VALUES (1, 'Ada', 1), (2, 'Orvel', 2);"
        )
        facts = read_facts("firms.sqlite")
        accepted_fact = (*facts[0][:2], facts[1][2])
        change_set = apply_decisions("firms.sqlite", "changes.sql", [accepted_fact], facts[:1])
        assert read_facts("firms.sqlite") == facts
        connection.executescript(change_set.read_text())
    assert read_facts("firms.sqlite") == [accepted_fact, facts[1]]
    with pytest.raises(SystemExit):
        apply_decisions("firms.sqlite", "copy.sqlite")
    assert "--out changes.sql" in capsys.readouterr().err


def test_cypher_quotes_names_and_strings():
    source = write_file(":START_ID(User),:END_ID(Film),:TYPE\n1,a,saw` x\n2,b,saw` x\n")
    accepted = [("User:1", "saw` x", 'Film:"}) \\')]
    output = apply_decisions(source, "changes.cypher", accepted, [("User:1", "saw` x", "Film:a")])
    head = 'MATCH (head:`User`) WHERE head.`id` IN ["1", 1]'
    assert output.read_text().splitlines()[1:] == [
        f'{head} MATCH (tail:`Film`) WHERE tail.`id` IN ["a"] MATCH (head)-[fact:`saw`` x`]->(tail) DELETE fact;',
        r'MERGE (node:`Film` {`id`: "\"}) \\"});',
        head + r' MATCH (tail:`Film`) WHERE tail.`id` IN ["\"}) \\"] MERGE (head)-[:`saw`` x`]->(tail);',
    ]


@pytest.mark.parametrize("output", ["changes.cypher", "changes.sql"])
def test_label_without_a_safe_quoting_is_an_error(output, capsys):
    source = write_file("head,relation,tail\na,knows,b\n")
    with pytest.raises(SystemExit):
        apply_decisions(source, output, [("a", r"x\u0060", "b")])
    assert "u0060" in capsys.readouterr().err.splitlines()[-1]
