"""The `Dataset` type, which holds training graphs, an inference graph and targets, and its reader."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from targi.data.layouts import BenchmarkPaths, find_benchmark_paths, has_benchmark_files, list_unread_files
from targi.data.sources import is_filesystem_path
from targi.data.splits.connected import hold_out_facts
from targi.data.splits.undirected import EdgePairing
from targi.errors import TargiError, join_truncated
from targi.files import read_json
from targi.graph.attributes import FactAttributes
from targi.graph.explanation import Triple
from targi.graph.graph import Graph
from targi.graph.nodes import NodeTable
from targi.io.databases import redact_source
from targi.io.formats import READERS_BY_EXTENSION, TableSource
from targi.io.input_files import STANDARD_INPUT, is_partitioned_table
from targi.io.load import GraphReadResult, attach_nodes, read_graph, read_nodes, read_triples
from targi.io.options import ReadKeywords, ReadOptions
from targi.io.triples import format_skipped_note

NO_TRIPLES = np.empty((0, 3), np.int64)
MAX_LISTED_LABELS = 10  # in the note about unscored targets
MAX_LISTED_FILES = 50  # in the note about unread files


@dataclass(frozen=True)
class Dataset:
    """The graphs and targets of a link-prediction benchmark. A *split* is `"valid"` or `"test"`.

    Attributes:
        name: The name shown in messages and results.
        train: The training graphs. In the transductive setting, the only one has the same facts as `known`.
        known: The inference graph: the facts that a model sees when it predicts the targets.
        valid: `[V, 3]` the validation targets, indexed as in `known`.
        test: `[T, 3]` the test targets, indexed as in `known`.
        notes: Messages for the user about rows that were skipped or held out.
        leaks: A message for each graph that contains some of the targets.
        readings: The results of reading the training graph's file and the inference graph's.
        unscored: By split, the labels of the further targets whose entity or relation has no known fact.
        is_valid_held_out: Whether `valid` was held out of the known facts, because the source had no such targets.
        unscored_notes: The `notes` that are about `unscored`.
    """

    name: str
    train: Sequence[Graph]
    known: Graph
    valid: np.ndarray
    test: np.ndarray
    notes: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    readings: Sequence[GraphReadResult] = ()
    unscored: Mapping[str, Sequence[Triple]] = field(default_factory=dict)
    is_valid_held_out: bool = False
    unscored_notes: Sequence[str] = ()

    def get_targets(self, split: str) -> np.ndarray:
        """Return the targets `[T, 3]` of `split` that can be scored."""
        return {"valid": self.valid, "test": self.test}[split]

    def has_targets(self, split: str) -> bool:
        """Return whether `split` has any target, including those that cannot be scored."""
        return len(self.get_targets(split)) > 0 or split in self.unscored

    def get_reading_notes(self) -> list[str]:
        """Return the `notes` other than the `unscored_notes`."""
        return [note for note in self.notes if note not in self.unscored_notes]

    def build_filter_graph(self) -> Graph:
        """Return the inference graph with all targets added: the true facts that filtered ranking excludes."""
        return self.known.with_added_facts(self.valid, self.test)

    def find_seen_relations(self, labels: Sequence[str] | None = None) -> np.ndarray:
        """Return a boolean mask of the relation `labels`, by default those of `known`, that a training graph has."""
        seen_labels = {label for graph in self.train for label in graph.relations}
        return np.array([label in seen_labels for label in (self.known.relations if labels is None else labels)])

    def compute_hashes(self) -> dict[str, str]:
        """Return a SHA-256 hash of `train`, `known`, `valid`, `test`, and any `unscored`, `nodes` and `attributes`."""
        contents = {
            "train": "".join(graph.compute_facts_digest() for graph in self.train).encode(),
            "known": self.known.compute_facts_digest().encode(),
            "valid": self.known.encode_triples(self.valid).tobytes(),
            "test": self.known.encode_triples(self.test).tobytes(),
        }
        hashes = {part: sha256(content).hexdigest() for part, content in contents.items()}
        if self.unscored:
            hashes["unscored"] = sha256(repr(self.unscored).encode()).hexdigest()
        if self.known.nodes:
            hashes["nodes"] = self.known.nodes.compute_digest()
        graphs = [*self.train, self.known, self.known.with_facts(self.valid), self.known.with_facts(self.test)]
        attribute_digests = [graph.compute_attributes_digest() for graph in graphs]
        if any(attribute_digests):
            hashes["attributes"] = sha256(",".join(attribute_digests).encode()).hexdigest()
        return hashes

    def count_reversed_targets(self, targets: np.ndarray) -> int:
        """Count the `targets` `(h, r, t)` for which `(t, s, h)` is a known fact, for any relation `s`."""
        heads, _, tails = self.known.facts.T
        entity_count = self.known.num_entities
        return int(np.isin(targets[:, 2] * entity_count + targets[:, 0], heads * entity_count + tails).sum())

    def describe_shortcuts(self) -> list[str]:
        """Return a list of one warning if any targets are reversed facts or repeat across splits, else an empty one."""
        split = "test" if len(self.test) else "valid"
        targets = self.get_targets(split)
        counts = {
            "have their reverse as a known fact": self.count_reversed_targets(targets),
            "are validation targets too": int(self.known.with_facts(self.valid).contains_triples(self.test).sum()),
        }
        findings = " and ".join(f"{count:,} {description}" for description, count in counts.items() if count)
        if not findings:
            return []
        target_count = len(targets) + len(self.unscored.get(split, ()))
        split_name = "test" if split == "test" else "validation"
        return [f"Of the {target_count:,} {split_name} targets, {findings}, which inflates these metrics."]

    def reject_leaks(self) -> Dataset:
        """Return this dataset, or raise a `TargiError` if any target is a fact of one of its graphs."""
        if self.leaks:
            raise TargiError(f"{self.leaks[0]}. That would inflate every metric; remove it from one of the files")
        return self

    def with_validation_targets(self, fraction: float) -> Dataset:
        """If there are no validation targets, hold out `fraction` of the known facts, from the training graphs too."""
        if len(self.valid):
            return self
        known, valid = hold_out_facts(self.known, fraction, np.random.default_rng(0))
        if not len(valid):
            raise TargiError(f"{self.name} is too sparse to validate on: every fact is needed to keep it connected")
        note = f"{self.name} has no validation targets, so {len(valid):,} of its facts are held out"
        train = [remove_triples(graph, self.known, valid) for graph in self.train]
        return replace(self, train=train, known=known, valid=valid, notes=[*self.notes, note], is_valid_held_out=True)

    def with_fewer_validation_targets(self, is_kept: np.ndarray) -> Dataset:
        """Keep the validation targets in the mask `is_kept` `[V]`, and make the others known and training facts again.

        This applies only to a dataset of one graph, from which the targets were held out.
        """
        is_kept = EdgePairing(self.known.with_facts(self.valid)).mask_complete_pairs(is_kept)
        known = self.known.with_added_facts(self.valid[~is_kept])
        note = f"The initial model was trained on some of those facts, so validation uses only {is_kept.sum():,}"
        return replace(self, train=[known], known=known, valid=self.valid[is_kept], notes=[*self.notes, note])

    def restore_held_out_facts(self) -> Dataset:
        """Return the dataset for testing, in which any held-out validation targets are known facts again.

        A dataset with no test targets is returned unchanged.
        """
        if not self.is_valid_held_out or not self.has_targets("test"):
            return self
        return replace(self, known=self.known.with_added_facts(self.valid), valid=NO_TRIPLES, is_valid_held_out=False)

    def with_isolated_entities(self) -> Dataset:
        """Index the entities that have no known fact, so that they are candidates and their targets are scored.

        Targets whose relation has no known fact remain in `unscored`.
        """
        labels = [label for triples in self.unscored.values() for head, _, tail in triples for label in (head, tail)]
        known = self.known.with_isolated_entities(labels)
        entity_to_index = known.entity_to_index
        relation_to_index = known.relation_to_index
        targets = {"valid": self.valid, "test": self.test}
        unscored = {}
        for split, triples in self.unscored.items():
            indexed = [
                (entity_to_index[head], relation_to_index[relation], entity_to_index[tail])
                for head, relation, tail in triples
                if relation in relation_to_index
            ]
            targets[split] = np.concatenate([targets[split], np.array(indexed, np.int64).reshape(-1, 3)])
            if remaining := [triple for triple in triples if triple[1] not in relation_to_index]:
                unscored[split] = remaining
        dataset = replace(self, known=known, valid=targets["valid"], test=targets["test"], unscored=unscored)
        return dataset if unscored else replace(dataset, notes=self.get_reading_notes(), unscored_notes=())


def load_path(
    path: str,
    columns: list[str] | None,
    valid_share: float,
    nodes: TableSource | None = None,
    **options: Unpack[ReadKeywords],
) -> Dataset:
    """Load the dataset of `dataset=folder` for training. The parameters are that config's keys.

    Args:
        path: A benchmark directory, or any path or URL that `load_graph` accepts.
        columns: The head, relation and tail columns, or `None` to infer them.
        valid_share: The fraction of the facts to hold out, if there are no validation targets.
        nodes: A node table. By default, the benchmark directory's own is used.
        **options: Further fields of `ReadOptions`.
    """
    dataset = read_dataset(str(path), ReadOptions(columns, **options, caller="training"), nodes)
    return dataset.reject_leaks().with_validation_targets(valid_share)


def is_benchmark_directory(source: str | os.PathLike[str], options: ReadOptions | None = None) -> bool:
    """Return whether `source` is a benchmark directory, as opposed to a directory of tables or any other source.

    If `options` has a `mapping`, a directory is one of tables whatever their names.
    """
    path = Path(source).expanduser()
    if (options and options.mapping) or not is_filesystem_path(source) or not os.path.isdir(path):
        return False
    return has_benchmark_files(path) and not is_partitioned_table(path, READERS_BY_EXTENSION)


def read_dataset(
    source: str | os.PathLike[str], options: ReadOptions | None = None, nodes: TableSource | None = None
) -> Dataset:
    """Read a benchmark directory, or a source of facts as a dataset with no targets. Leaks are recorded, not raised.

    Args:
        source: A directory in a layout from `targi.data.layouts`, or any path or URL that `load_graph` accepts.
        options: How to parse the files.
        nodes: A node table. By default, the benchmark directory's own is used.
    """
    options = options or ReadOptions()
    location = os.fspath(source)
    if is_filesystem_path(location):
        path = Path(location).expanduser()
        if not path.exists() and not glob.glob(str(path), recursive=True):
            raise TargiError(f"{path} does not exist")
        if is_benchmark_directory(location, options):
            return _read_benchmark_directory(path.absolute(), options, nodes)
        name = path.absolute().name
    elif location == STANDARD_INPUT:
        name = "standard input"
    else:
        name = Path(redact_source(location).partition("?")[0]).name  # the database's name
    reading = read_graph(location, options, nodes)
    graph = reading.graph
    return Dataset(name, [graph], graph, NO_TRIPLES, NO_TRIPLES, reading.notes, readings=[reading])


def remove_triples(graph: Graph, source_graph: Graph, triples: np.ndarray) -> Graph:
    """Return `graph` without the `triples` `[T, 3]`, which are indexed as in `source_graph` and matched by label.

    If any fact is removed, the result is reindexed.
    """
    reindexed = graph.reindex_triples(triples, source_graph.entities, source_graph.relations)
    removed = reindexed[_mask_known_facts(graph, reindexed)]
    if not len(removed):
        return graph
    return graph.extract_subgraph(~graph.with_facts(removed).contains_triples(graph.facts))


def _read_benchmark_directory(directory: Path, options: ReadOptions, nodes: TableSource | None) -> Dataset:
    paths = find_benchmark_paths(directory)
    graph_paths = dict.fromkeys(path for path in (paths.train, paths.known) if path)
    readings = {path: read_graph(path, replace(options, relation=directory.name)) for path in graph_paths}
    notes = [note for reading in readings.values() for note in reading.notes]
    graphs = {path: reading.graph for path, reading in readings.items()}
    if node_table := _read_node_table(nodes, paths.nodes, options, list(graphs.values()), notes):
        graphs = {path: attach_nodes(graph, node_table) for path, graph in graphs.items()}
    if paths.undirected_relations:
        labels = _read_relation_labels(paths.undirected_relations)
        graphs = {
            path: replace(graph, undirected_relations=graph.undirected_relations | labels)
            for path, graph in graphs.items()
        }
    notes += _describe_unread_files(paths, nodes)

    known = graphs[paths.known]
    target_files = {
        split: _read_targets(path, known, graphs)
        for split, path in (("valid", paths.valid), ("test", paths.test))
        if path
    }
    unscored_notes = []
    for target_file in target_files.values():
        notes += target_file.notes + target_file.unscored_notes
        unscored_notes += target_file.unscored_notes
        known = known.with_attributes(target_file.targets, target_file.attributes)
    graphs[paths.known] = known

    def strip_directories(note: str) -> str:
        """Notes are saved in results, which must not reveal local paths."""
        for path in filter(None, paths):
            note = note.replace(str(path), path.name)
        return note

    return Dataset(
        name=directory.name,
        train=[graphs[paths.train]] if paths.train else [],
        known=known,
        valid=target_files["valid"].targets if paths.valid else NO_TRIPLES,
        test=target_files["test"].targets if paths.test else NO_TRIPLES,
        notes=list(map(strip_directories, notes)),
        leaks=[leak for target_file in target_files.values() for leak in target_file.leaks],
        readings=list(readings.values()),
        unscored={split: target_file.unscored for split, target_file in target_files.items() if target_file.unscored},
        unscored_notes=list(map(strip_directories, unscored_notes)),
    )


def _read_relation_labels(path: Path) -> frozenset[str]:
    labels = read_json(path)
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise TargiError(f"{path} must contain a JSON list of relation labels")
    return frozenset(labels)


def _describe_unread_files(paths: BenchmarkPaths, nodes: TableSource | None) -> list[str]:
    """Return a note for each directory of the benchmark that has further data files. `nodes` replaces `paths.nodes`."""
    if nodes is not None:
        paths = paths._replace(nodes=Path(nodes).expanduser() if isinstance(nodes, str | os.PathLike) else None)
    notes = []
    for directory in dict.fromkeys(path.parent for path in (paths.train, paths.known) if path):
        if names := [path.name for path in list_unread_files(directory, filter(None, paths))]:
            notes.append(f"These files in {directory.name} are not read: {join_truncated(names, MAX_LISTED_FILES)}")
    return notes


def _read_node_table(
    source: TableSource | None, default_path: Path | None, options: ReadOptions, graphs: list[Graph], notes: list[str]
) -> NodeTable:
    """Read the user's `source`, or else the directory's own table. An error in the latter only adds to `notes`."""
    selected_source = default_path if source is None else source
    if selected_source is None:
        return NodeTable()
    entities = dict.fromkeys(label for graph in graphs for label in graph.entities)
    try:
        return read_nodes(selected_source, options, entities, notes)
    except TargiError as error:
        if source is not None:
            raise
        notes.append(f"Not used as a node table: {error}")
        return NodeTable()


class _TargetFile(NamedTuple):
    """One split's contribution to the `Dataset` fields of the same names."""

    targets: np.ndarray
    attributes: FactAttributes  # of `targets`, for the inference graph's attribute table
    unscored: list[Triple]
    leaks: list[str]
    notes: list[str]  # without the `unscored_notes`
    unscored_notes: list[str]


def _read_targets(path: Path, known: Graph, graphs: dict[Path, Graph]) -> _TargetFile:
    """Read one split's targets, indexed as in `known`, and check them against each of `graphs` for leaks."""
    table = read_triples(known, path, as_facts=True)
    leaks = []
    for graph_path, graph in graphs.items():
        leaked_rows = np.flatnonzero(_mask_known_facts(graph, table.to_graph_indices(graph)))
        if len(leaked_rows):
            leaks.append(
                f"{len(leaked_rows):,} of the targets in {path}, such as {table.get_labels(leaked_rows[0])}, "
                f"are also facts in {graph_path.name}"
            )

    triples = table.to_graph_indices(known)
    is_indexed = (triples >= 0).all(axis=1)
    target_graph = Graph(NO_TRIPLES, known.entities, known.relations).with_added_facts(triples[is_indexed])
    target_graph = target_graph.with_attributes(triples[is_indexed], table.attributes.select_rows(is_indexed))
    targets = target_graph.facts
    unscored = sorted({table.get_labels(row) for row in np.flatnonzero(~is_indexed).tolist()})

    notes = list(table.notes)
    if duplicate_count := len(triples) - len(targets) - len(unscored):
        notes.append(format_skipped_note(path.name, duplicate_count, "repeats of a fact"))
    unscored_notes = []
    if unscored:
        unknown_labels = sorted({table.get_labels(row)[column] for row, column in np.argwhere(triples < 0)})
        unscored_notes.append(
            f"{path.name}: {len(unscored):,} targets count as misses, as no known fact has their names: "
            f"{join_truncated(unknown_labels, MAX_LISTED_LABELS)}"
        )
    return _TargetFile(targets, target_graph.fact_attributes, unscored, leaks, notes, unscored_notes)


def _mask_known_facts(graph: Graph, triples: np.ndarray) -> np.ndarray:
    """As `Graph.contains_triples`, for `triples` in which -1 marks an unknown label."""
    is_known: np.ndarray = (triples >= 0).all(axis=1) & graph.contains_triples(triples)
    return is_known
