"""A seeded property of every format: no decisions change nothing, and any others give exactly the amended graph."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import tarfile
import uuid
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import networkx
import openpyxl
import pandas as pd
import pyarrow as pa
import pyoxigraph
import pytest
from applying import apply_decisions
from pyarrow import parquet
from support import read_facts

COLUMNS = ["head", "relation", "tail"]
SIMPLE_LABELS = [f"entity{index}" for index in range(8)]
HOSTILE_LABELS = ["Ada", "@ada", "-12", "007", 'say "hi"', "a,b;c|d", "Zoë", "<b>&amp;", "O'Neil \\", "x_x0041_"]
NEW_LABELS = ["=SUM(1)", "# note", "'=quoted", '"open', "ü, 1"]
IRI_PREFIX = "http://example.org/"


def format_delimited(facts, newline="\n", header=True, **dialect):
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator=newline, **dialect)
    writer.writerows([[*COLUMNS, "comment"], *([*fact, "two\nlines"] for fact in facts)] if header else facts)
    return buffer.getvalue()


def encode_csv(facts):
    return format_delimited(facts).encode()


def convert_to_records(facts):
    return [dict(zip(COLUMNS, fact, strict=True)) | {"comment": "text"} for fact in facts]


def encode_json(value):
    return json.dumps(value, indent=2).encode()


def encode_parquet(facts):
    buffer = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(convert_to_records(facts)), buffer, row_group_size=7)
    return buffer.getvalue()


def encode_xlsx(facts):
    workbook = openpyxl.Workbook()
    for row in [COLUMNS, *facts]:
        workbook.active.append([cell.replace("_x", "_x005F_x") for cell in row])
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def encode_ods(facts):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    padding = '<table:table-cell table:number-columns-repeated="1021"/>'
    rows = ["".join(cell.format(escape(text)) for text in row) + padding for row in [COLUMNS, *facts]]
    namespaces = [
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    ]
    content = (
        f'<office:document-content {" ".join(namespaces)}><office:body><office:spreadsheet><table:table table:name="A">'
        + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        + f'<table:table-row table:number-rows-repeated="1000000">{padding}</table:table-row>'
        + "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    mimetype = "application/vnd.oasis.opendocument.spreadsheet"
    return encode_zip({"mimetype": mimetype, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def encode_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encode_tar(facts):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        content = gzip.compress(encode_csv(facts))
        member = tarfile.TarInfo("graph/facts.csv.gz")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def create_rdf_encoder(extension):
    def encode_rdf(facts):
        triples = [pyoxigraph.Triple(*map(pyoxigraph.NamedNode, fact)) for fact in facts]
        return pyoxigraph.serialize(triples, format=pyoxigraph.RdfFormat.from_extension(extension))

    return encode_rdf


def create_pandas_encoder(orient):
    return lambda facts: pd.DataFrame(convert_to_records(facts)).to_json(orient=orient).encode()


def encode_cytoscape(facts):
    edges = [{"data": {"source": head, "interaction": relation, "target": tail}} for head, relation, tail in facts]
    return encode_json({"elements": {"edges": edges}})


def encode_apoc(facts):
    nodes = [{"type": "node", "id": head, "labels": ["Person"]} for head, _, _ in facts]
    edges = [
        {"type": "relationship", "label": relation, "start": {"id": head}, "end": {"id": tail}}
        for head, relation, tail in facts
    ]
    return "\n".join(map(json.dumps, nodes + edges)).encode()


def create_network_encoder(write_network, relation_field):
    def encode_network(facts):
        network = networkx.MultiDiGraph()
        for head, relation, tail in facts:
            network.add_edge(head, tail, **{relation_field: relation})
        buffer = io.BytesIO()
        write_network(network, buffer)
        return buffer.getvalue()

    return encode_network


def encode_stix(facts):
    objects = [{"type": "malware", "id": f"malware--{uuid.UUID(int=0)}", "name": "Quorvex"}]
    for index, fact in enumerate(facts):
        fields = dict(zip(("source_ref", "relationship_type", "target_ref"), fact, strict=True))
        objects.append({"type": "relationship", "id": f"relationship--{uuid.UUID(int=index)}", **fields})
    return encode_json({"type": "bundle", "id": f"bundle--{uuid.UUID(int=0)}", "objects": objects})


ENCODERS = {
    "facts.csv": encode_csv,
    "quoted.csv": lambda facts: format_delimited(facts, "\r\n", quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "big_endian.tsv": lambda facts: f"\ufeff{format_delimited(facts, '\r', delimiter='\t')}".encode("utf-16-be"),
    "unterminated.tsv": lambda facts: format_delimited(facts, header=False, delimiter="\t").rstrip().encode(),
    "spaces.txt": lambda facts: format_delimited(facts, header=False, delimiter=" ").encode(),
    "facts.csv.gz": lambda facts: gzip.compress(encode_csv(facts)),
    "facts.csv.bz2": lambda facts: bz2.compress(encode_csv(facts)),
    "facts.parquet.xz": lambda facts: lzma.compress(encode_parquet(facts)),
    "facts.zip": lambda facts: encode_zip({"a.csv": encode_csv(facts[:12]), "b.parquet": encode_parquet(facts[9:])}),
    "facts.tgz": encode_tar,
    "facts.parquet": encode_parquet,
    "facts.xlsx": encode_xlsx,
    "facts.ods": encode_ods,
    "facts.jsonl": lambda facts: "\n".join(map(json.dumps, convert_to_records(facts))).encode(),
    "lists.jsonl": lambda facts: "\n".join(json.dumps(convert_to_records(facts[i::3])) for i in range(3)).encode(),
    "apoc.json": encode_apoc,
    "records.json": lambda facts: encode_json(convert_to_records(facts)),
    "arrays.json": lambda facts: encode_json({"triples": facts}),
    "facts.cyjs": encode_cytoscape,
    **{f"{orient}.json": create_pandas_encoder(orient) for orient in ("split", "columns", "index", "table")},
    "stix.json": encode_stix,
    "facts.graphml": create_network_encoder(networkx.write_graphml, "relation"),
    "keys.graphml": create_network_encoder(networkx.write_graphml, "key"),
    "facts.gexf": create_network_encoder(networkx.write_gexf, "relation"),
    "labels.gexf": create_network_encoder(networkx.write_gexf, "label"),
    "facts.sif": lambda facts: "".join(f"{' '.join(fact)}\n" for fact in facts).encode(),
    **{f"rdf.{name}": create_rdf_encoder(name) for name in ("nt", "nq", "ttl", "trig", "n3", "rdf", "jsonld")},
}


def draw_facts(generator, count, heads, tails, prefix):
    relations = ["knows", "likes"]
    return [tuple(prefix + generator.choice(labels) for labels in (heads, relations, tails)) for _ in range(count)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ENCODERS)
def test_applied_decisions_give_exactly_the_amended_graph(name, seed):
    generator = random.Random(f"{name} {seed}")
    prefix = IRI_PREFIX if name.startswith("rdf.") else ""
    has_simple_labels = bool(prefix) or name.endswith(".sif")
    labels = SIMPLE_LABELS if has_simple_labels else HOSTILE_LABELS
    facts = [(prefix + label, f"{prefix}knows", prefix + labels[0]) for label in labels]
    facts += draw_facts(generator, 20, labels, labels, prefix)
    facts += generator.sample(facts, 5)
    content = ENCODERS[name](facts)
    Path(name).write_bytes(content)
    assert set(read_facts(name)) == set(facts)

    apply_decisions(name, f"unchanged/{name}")
    assert Path("unchanged", name).read_bytes() == content

    rejected = set(generator.sample(facts, 3 * seed))
    new_labels = ["new"] if has_simple_labels else NEW_LABELS
    accepted = draw_facts(generator, 3, labels, labels, prefix) + draw_facts(generator, 3, new_labels, labels, prefix)
    accepted = set(accepted) - rejected
    apply_decisions(name, f"corrected/{name}", accepted, rejected)
    assert set(read_facts(f"corrected/{name}")) == set(facts) - rejected | accepted
    assert Path(name).read_bytes() == content
