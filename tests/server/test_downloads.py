"""The download of the corrected graph, which is the output of `targi apply`."""

from contextlib import contextmanager

from applying import REGISTER, REGISTER_ACCEPTED, REGISTER_CORRECTED, REGISTER_REJECTED
from serving import run_server
from support import read_facts, read_source, write_file

from targi.files import escape_spreadsheet_cell


@contextmanager
def serve_file(name, content, accepted=(), rejected=()):
    rows = [(*fact, "accepted") for fact in accepted] + [(*fact, "rejected") for fact in rejected]
    lines = ["head,relation,tail,decision", *(",".join(map(escape_spreadsheet_cell, row)) for row in rows)]
    decisions_path = write_file("\n".join(lines) + "\n", "reviewed.csv")
    with run_server(read_source(write_file(content, name)).graph, decisions_path, prepare=False) as (client, state):
        state.source = name
        yield client


def test_download_is_the_users_file_with_rows_that_were_added_while_serving():
    added_row = "Nettico;knows;Orvel;;;\n"
    with serve_file("facts.csv", REGISTER, REGISTER_ACCEPTED, REGISTER_REJECTED) as client:
        assert client.get("/corrected").content == REGISTER_CORRECTED.encode()
        write_file(REGISTER + added_row)
        expected = REGISTER_CORRECTED.replace("1e-1\n", f"1e-1\n{added_row}")
        assert client.get("/corrected.csv").content == expected.encode()


def test_download_of_turtle_is_turtle():
    content = '@prefix : <http://e.org/> . :a :knows :b; :name "Ada" . :b :knows :c .'
    first_fact, second_fact = read_facts(write_file(content, "facts.ttl"))
    with serve_file('"ë".ttl', content, rejected=[first_fact]) as client:
        response = client.get("/corrected")
        triples = client.get("/corrected.csv").content
    assert response.headers["content-disposition"] == "attachment; filename*=utf-8''%22%C3%AB%22.ttl"
    assert read_facts(write_file(response.content, "corrected.ttl")) == [second_fact]
    assert ':name "Ada"' in response.text
    assert read_facts(write_file(triples, "corrected.csv")) == [second_fact]


def test_download_of_a_format_without_an_editor_is_a_change_set():
    content = 'graph [ directed 1 node [ id 0 label "a" ] node [ id 1 label "b" ] edge [ source 0 target 1 ] ]'
    with serve_file("knows.gml", content, accepted=[("b", "knows", "a")]) as client:
        response = client.get("/corrected")
    assert response.headers["content-disposition"] == 'attachment; filename="changes.cypher"'
    assert "MERGE (head)-[:`knows`]->(tail);" in response.text
