"""The `Graph` type: an immutable set of triples over indexed entities and relations.

Shapes use `N` for the number of entities, `R` for relations and `F` for facts. A *directed relation* is an index
below `2R`, where `r + R` is the inverse of relation `r`, so a head query is a tail query on the inverse relation.
An *edge* is a fact or its inverse, and a *query* is a row whose first two columns are a head and a directed relation.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from targi.arrays import build_label_index, expand_ranges, find_label_indices
from targi.errors import TargiError
from targi.graph.attributes import AttributedTriples, FactAttributes
from targi.graph.explanation import Triple
from targi.graph.limits import MAX_RELATION_PAIRS
from targi.graph.names import NameResolver
from targi.graph.nodes import NodeTable
from targi.kernels.layout import Adjacency

if TYPE_CHECKING:  # SciPy is imported on first use, because its import takes longer than reading most files
    from scipy import sparse

    from targi.io.schema.layout import TableLayout

Labels = Sequence[str] | np.ndarray


@dataclass(frozen=True, eq=False)
class Graph:
    """An immutable knowledge graph of `F` distinct facts over `N` entities and `R` relations.

    Create one with `load_graph` or `Graph.from_triples`. Methods take and return triples as integer arrays `[T, 3]` of
    head, relation and tail indices. Relation index `r + num_relations` is the inverse of relation `r`, which gives `2R`
    directed relations. Derived arrays are cached, so do not modify any array in place. Graphs compare by identity; use
    `compute_digest` to compare their contents.

    Attributes:
        facts: `[F, 3]` the head, relation and tail index of each fact. No fact uses an inverse relation.
        entities: `[N]` the label of each entity, which is its id in the source file.
        relations: `[R]` the label of each relation.
        nodes: Names, types and descriptions by label. It may also list isolated entities, which are in no fact and have
            no index until `with_isolated_entities` adds one.
        layout: The column layout of the source file, if any. Files of queries with no header are read the same way.
        undirected_relations: The labels of the relations that the source declares undirected. Each of their edges is a
            fact in both directions, and hold-out splits keep the two together.
        attribute_table: The storage behind `fact_attributes`, or `None` if the source has no attributes of facts.
    """

    facts: np.ndarray
    entities: np.ndarray
    relations: np.ndarray
    nodes: NodeTable = field(default_factory=NodeTable)
    layout: TableLayout | None = None
    undirected_relations: frozenset[str] = frozenset()
    attribute_table: AttributedTriples | None = None

    @classmethod
    def from_triples(
        cls, triples: np.ndarray, entities: Labels, relations: Labels, attributes: FactAttributes | None = None
    ) -> Graph:
        """Build a graph with sorted labels and no repeated facts, so that the order of the input has no effect.

        Args:
            triples: `[T, 3]` indices into `entities`, `relations` and `entities`.
            entities: The distinct entity labels.
            relations: The distinct relation labels.
            attributes: The attributes of `triples`. A repeated fact keeps its largest weight, and the shortest interval
                that covers all its times.
        """
        entity_labels, entity_indices = _sort_labels(entities)
        relation_labels, relation_indices = _sort_labels(relations)
        empty = cls(np.empty((0, 3), np.int64), entity_labels, relation_labels)
        keys = empty._encode_columns(
            entity_indices[triples[:, 0]], relation_indices[triples[:, 1]], entity_indices[triples[:, 2]]
        )
        if not attributes or not len(keys):
            return empty._with_fact_keys(keys)
        table = empty._build_attribute_table(keys, attributes)
        return replace(empty, facts=table.triples, attribute_table=table)

    # Sizes and counts

    @property
    def num_entities(self) -> int:
        """The number of entities, `N`."""
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        """The number of relations, `R`, without inverses."""
        return len(self.relations)

    @property
    def num_directed_relations(self) -> int:
        """The number of relations with their inverses, `2R`."""
        return 2 * len(self.relations)

    @cached_property
    def degrees(self) -> np.ndarray:
        """`[N]` the number of facts of each entity, as head or tail. A self-loop counts twice."""
        return np.bincount(self.facts[:, [0, 2]].ravel(), minlength=self.num_entities)

    @cached_property
    def relation_sizes(self) -> np.ndarray:
        """`[R]` the number of facts of each relation."""
        return np.bincount(self.facts[:, 1], minlength=self.num_relations)

    @cached_property
    def has_self_loops(self) -> np.ndarray:
        """`[2R]` whether each directed relation links any entity to itself."""
        loop_relations = self.facts[self.facts[:, 0] == self.facts[:, 2], 1]
        return np.tile(np.bincount(loop_relations, minlength=self.num_relations) > 0, 2)

    @cached_property
    def statistics_cache(self) -> dict[object, object]:
        """The cached results of the functions in `targi.graph.statistics`, by function."""
        return {}

    # Labels, names and types

    @cached_property
    def entity_to_index(self) -> dict[str, int]:
        """The index of each entity label."""
        return build_label_index(self.entities)

    @cached_property
    def relation_to_index(self) -> dict[str, int]:
        """The index of each relation label."""
        return build_label_index(self.relations)

    @cached_property
    def entity_names(self) -> NameResolver:
        """Converts between entities and their display names."""
        return NameResolver("entity", self.entity_to_index, self.nodes)

    @cached_property
    def relation_names(self) -> NameResolver:
        """Converts between relations and their display names."""
        return NameResolver("relation", self.relation_to_index, self._relation_nodes)

    @cached_property
    def _relation_nodes(self) -> NodeTable:
        """The rows of the node table that describe relations.

        Entities and relations are often numbered separately, so a row whose label could be an entity's is the entity's.
        Only an IRI or a CURIE, such as `schema:name`, denotes the same thing in both roles.
        """
        labels = [label for label in self.relations if label in self.nodes.rows]
        labels = [label for label in labels if ":" in label or label not in self.entity_to_index]
        if any(map(str.isdecimal, labels)) and any(map(str.isdecimal, self.entities)):
            labels = [label for label in labels if not label.isdecimal()]
        return NodeTable({label: self.nodes[label] for label in labels})

    def find_entity(self, text: str, directed_relations: Sequence[int] | np.ndarray, suggest: bool = True) -> int:
        """As `entity_names.find_index`, for the head of a query with any of `directed_relations`.

        If several id spaces have the id `text`, only those with a head of one of those relations are considered.
        """

        def is_expected(id_space: str) -> bool:
            return not self._relations_by_id_space.get(id_space, set()).isdisjoint(directed_relations)

        return self.entity_names.find_index(text, suggest, is_expected)

    @cached_property
    def _relations_by_id_space(self) -> dict[str, set[int]]:
        """The directed relations that have a head in each id space. Entities in none are under `""`."""
        offsets = self.adjacency.group_offsets
        relations: dict[str, set[int]] = {}
        for label, start, stop in zip(self.entities, offsets[:-1], offsets[1:], strict=True):
            id_space, _ = self.nodes.split_label(label)
            relations.setdefault(id_space, set()).update(self.adjacency.relation[start:stop].tolist())
        return relations

    @cached_property
    def entities_by_type(self) -> dict[str, np.ndarray]:
        """The sorted entity indices of each type in the node table. An array is empty if no member has an index."""
        members: dict[str, list[int]] = {}
        for label, node in self.nodes.rows.items():
            for type_name in node.types:
                entities = members.setdefault(type_name, [])
                if label in self.entity_to_index:
                    entities.append(self.entity_to_index[label])
        return {type_name: np.sort(np.array(entities, np.int64)) for type_name, entities in members.items()}

    @cached_property
    def type_set_indices(self) -> np.ndarray:
        """`[N]` an index for each entity's set of types. Two entities get the same one if their sets are equal."""
        indices: dict[frozenset[str], int] = {}
        return np.array(
            [indices.setdefault(frozenset(self.nodes[label].types), len(indices)) for label in self.entities]
        )

    def list_isolated_entities(self) -> list[str]:
        """Return the labels in the node table that have no entity index, and are not a relation's."""
        relation_rows = self._relation_nodes.rows
        return [label for label in self.nodes.rows if label not in self.entity_to_index and label not in relation_rows]

    def get_entity_name(self, entity: int) -> str:
        """Return the display name of the entity with this index."""
        return self.entity_names.get_display_name(self.entities[entity])

    def get_relation_name(self, directed_relation: int) -> str:
        """Return the display name of a relation. An inverse relation has the name of its forward relation."""
        return self.relation_names.get_display_name(self.relations[directed_relation % self.num_relations])

    def get_triple_labels(self, triples: np.ndarray) -> list[Triple]:
        """Return the head, relation and tail labels of `triples` `[T, 3]`, each in the forward direction."""
        heads, relations, tails = self.canonicalize_triples(triples).T
        return list(zip(self.entities[heads], self.relations[relations], self.entities[tails], strict=True))

    def get_triple_names(self, triples: np.ndarray) -> list[Triple]:
        """Return the head, relation and tail display names of `triples` `[T, 3]`, each in the forward direction."""
        get_entity_name = self.entity_names.get_display_name
        get_relation_name = self.relation_names.get_display_name
        return [
            (get_entity_name(head), get_relation_name(relation), get_entity_name(tail))
            for head, relation, tail in self.get_triple_labels(triples)
        ]

    def format_position(self, directed_relation: int) -> str:
        """Describe where a directed relation's head stands in a fact: `the head of NAME` or `the tail of NAME`."""
        side = "head" if directed_relation < self.num_relations else "tail"
        return f"the {side} of {self.get_relation_name(directed_relation)}"

    def format_triples(self, triples: np.ndarray) -> str:
        """Format the distinct `triples` `[T, 3]` for an explanation, as `relation(head, tail); ...`."""
        distinct_names = dict.fromkeys(self.get_triple_names(triples))
        return "; ".join(f"{relation}({head}, {tail})" for head, relation, tail in distinct_names)

    def reindex_triples(self, triples: np.ndarray, entities: Labels, relations: Labels) -> np.ndarray:
        """Convert triples from another indexing to this graph's, by matching labels.

        Args:
            triples: `[T, 3]` indices into `entities`, `relations` and `entities`.
            entities: The other indexing's entity labels.
            relations: Its relation labels.

        Returns:
            `[T, 3]` this graph's indices, with -1 for a label that it does not have.
        """
        entity_map = find_label_indices(entities, self.entity_to_index)
        relation_map = find_label_indices(relations, self.relation_to_index)
        return np.column_stack([entity_map[triples[:, 0]], relation_map[triples[:, 1]], entity_map[triples[:, 2]]])

    # Attributes

    @cached_property
    def fact_attributes(self) -> FactAttributes:
        """The weights and times of `facts`, each `[F]` or `None`."""
        return self.find_attributes(self.facts)

    def find_attributes(self, triples: np.ndarray) -> FactAttributes:
        """Return the attributes of `triples` `[T, 3]`, in either direction, with NaN for those that have none.

        Held-out targets keep their attributes here, so a model must read `fact_attributes` instead.
        """
        table = self.attribute_table
        if table is None:
            return FactAttributes()
        if triples is table.triples:
            return table.attributes
        table_keys = self.encode_triples(table.triples)
        keys = self.encode_triples(self.canonicalize_triples(triples))
        rows = table_keys.searchsorted(keys).clip(max=len(table_keys) - 1)
        attributes = table.attributes.select_rows(rows)
        for values in attributes.columns.values():
            values[table_keys[rows] != keys] = np.nan
        return attributes

    def with_attributes(self, triples: np.ndarray, attributes: FactAttributes) -> Graph:
        """Return a graph with the same facts that also records the `attributes` of `triples` `[T, 3]`.

        The triples need not be facts. If one is repeated, or already has attributes, they merge as in `from_triples`.
        """
        if not attributes or not len(triples):
            return self
        keys = self.encode_triples(self.canonicalize_triples(triples))
        if table := self.attribute_table:
            attributes = FactAttributes.concatenate([table.attributes, attributes], [len(table.triples), len(keys)])
            keys = np.concatenate([self.encode_triples(table.triples), keys])
        return replace(self, attribute_table=self._build_attribute_table(keys, attributes))

    def _build_attribute_table(self, keys: np.ndarray, attributes: FactAttributes) -> AttributedTriples:
        order = np.argsort(keys)
        sorted_keys = keys[order]
        offsets = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
        merged_attributes = attributes.select_rows(order).merge_repeated_rows(offsets)
        return AttributedTriples(self.decode_keys(sorted_keys[offsets]), merged_attributes)

    # Direction

    @cached_property
    def is_undirected(self) -> np.ndarray:
        """`[R]` whether each relation is in `undirected_relations`."""
        return np.array([label in self.undirected_relations for label in self.relations], bool)

    def invert_relations[Indices: (int, np.ndarray)](self, relations: Indices) -> Indices:
        """Return the inverse of a directed relation, or of each in an array."""
        inverses: Indices = (relations + self.num_relations) % self.num_directed_relations
        return inverses

    def invert_triples(self, triples: np.ndarray) -> np.ndarray:
        """Return `(t, inverse of r, h)` for each `(h, r, t)` of `triples` `[T, 3]`."""
        return np.column_stack([triples[:, 2], self.invert_relations(triples[:, 1]), triples[:, 0]])

    def both_ways(self, triples: np.ndarray) -> np.ndarray:
        """Return `[2T, 3]` the `triples` `[T, 3]` as tail queries, followed by their inverses as head queries."""
        return np.concatenate([triples, self.invert_triples(triples)])

    def canonicalize_triples(self, triples: np.ndarray) -> np.ndarray:
        """Return `triples` `[T, 3]` in the forward direction, by inverting those that use an inverse relation."""
        return np.where(triples[:, 1:2] < self.num_relations, triples, self.invert_triples(triples))

    # Integer keys

    def encode_triples(self, triples: np.ndarray) -> np.ndarray:
        """Return `[T]` the key `(head * 2R + relation) * N + tail` of each triple. Keys sort as the triples do."""
        return self._encode_columns(triples[:, 0], triples[:, 1], triples[:, 2])

    def _encode_columns(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        keys: np.ndarray = (
            heads.astype(np.int64) * self.num_directed_relations + relations
        ) * self.num_entities + tails
        return keys

    def decode_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the triples `[T, 3]` for `keys` `[T]` from `encode_triples`."""
        triples = np.empty((len(keys), 3), np.int64)
        heads, relations, tails = triples.T
        np.divmod(keys, self.num_entities, out=(heads, tails))
        np.divmod(heads, self.num_directed_relations, out=(heads, relations))
        return triples

    @cached_property
    def edge_keys(self) -> np.ndarray:
        """`[2F]` the sorted keys of the facts and their inverses."""
        return np.sort(self.encode_triples(self.both_ways(self.facts)))

    # Adjacency

    @cached_property
    def adjacency(self) -> Adjacency:
        """The edges in compressed sparse form, with one group for each (head, directed relation) that has a tail."""
        edges = self.decode_keys(self.edge_keys)
        is_group_start = np.diff(self.edge_keys // self.num_entities, prepend=-1) > 0
        group_starts = np.flatnonzero(is_group_start)
        reverse_groups = (np.cumsum(is_group_start) - 1)[np.argsort(self.encode_triples(self.invert_triples(edges)))]
        group_heads = edges[group_starts, 0]
        return Adjacency(
            group_offsets=np.searchsorted(group_heads, np.arange(self.num_entities + 1)).astype(np.int32),
            entity=group_heads.astype(np.int32),
            relation=edges[group_starts, 1].astype(np.int32),
            edge_offsets=np.append(group_starts, len(edges)).astype(np.int32),
            target=edges[:, 2].astype(np.int32),
            reverse_group=reverse_groups.astype(np.int32),
        )

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """`[N, 2R]` the number of edges of each directed relation that start at each entity."""
        from scipy import sparse

        adjacency = self.adjacency
        edge_counts = np.diff(adjacency.edge_offsets).astype(np.float64)
        shape = self.num_entities, self.num_directed_relations
        return sparse.csr_array((edge_counts, adjacency.relation, adjacency.group_offsets), shape=shape)

    def build_adjacency_matrix(self) -> sparse.csr_array:
        """Return `[N, N]` the number of facts between two entities, in either direction, with sorted indices."""
        from scipy import sparse

        edges = self.both_ways(self.facts)
        shape = self.num_entities, self.num_entities
        return sparse.csr_array((np.ones(len(edges)), (edges[:, 0], edges[:, 2])), shape=shape)

    def shuffle_groups_by_relation(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return, for each directed relation, the indices of its groups in `adjacency`, in random order."""
        relations = self.adjacency.relation
        shuffled = rng.permutation(len(relations))
        # NumPy uses a radix sort for 16-bit integers.
        by_relation = shuffled[np.argsort(relations[shuffled].astype(np.int16), kind="stable")]
        group_counts = np.bincount(relations, minlength=self.num_directed_relations)
        return np.split(by_relation, np.cumsum(group_counts)[:-1])

    def validate_relation_pair_count(self) -> None:
        """Check the graph's size before building a `[2R, 2R]` matrix of the directed relations that share an entity.

        Raises:
            TargiError: If a lower bound on the number of such pairs exceeds `MAX_RELATION_PAIRS`.
        """
        if self.num_directed_relations**2 <= MAX_RELATION_PAIRS:
            return
        adjacency = self.adjacency
        relation_counts = np.diff(adjacency.group_offsets)  # [N]
        min_pair_counts = np.zeros(self.num_directed_relations, np.int32)
        np.maximum.at(min_pair_counts, adjacency.relation, relation_counts[adjacency.entity])
        if min_pair_counts.sum() > MAX_RELATION_PAIRS:
            hub_name = self.get_entity_name(int(relation_counts.argmax()))
            raise TargiError(
                f"the graph is past the limit of {MAX_RELATION_PAIRS:,} pairs of relations that share an entity: "
                f"{hub_name!r} alone has {min_pair_counts.max():,} relations, in either direction. "
                "Are the columns in order?"
            )

    # Lookup

    def contains_triples(self, triples: np.ndarray) -> np.ndarray:
        """Return a boolean mask `[T]` of the `triples` `[T, 3]` that are facts or inverses of facts."""
        keys = self.encode_triples(triples)
        return np.searchsorted(self.edge_keys, keys, side="right") > np.searchsorted(self.edge_keys, keys)

    def find_answers(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find all known answers to `queries` `[Q, 2+]`, whose first columns are a head and a directed relation.

        Returns:
            For each answer, the row of its query and its entity index, sorted by both.
        """
        query_rows, edge_indices = expand_ranges(*self.find_answer_ranges(queries))
        return query_rows, self.edge_keys[edge_indices] % self.num_entities

    def find_answer_ranges(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start `[Q]` and stop `[Q]` indices in `edge_keys` of the known answers to `queries` `[Q, 2+]`."""
        min_keys = self._encode_columns(queries[:, 0], queries[:, 1], np.zeros(len(queries), np.int64))
        return self.edge_keys.searchsorted(min_keys), self.edge_keys.searchsorted(min_keys + self.num_entities)

    def count_answers(self, queries: np.ndarray) -> np.ndarray:
        """Return `[Q]` the number of known answers to each of `queries` `[Q, 2+]`."""
        starts, stops = self.find_answer_ranges(queries)
        counts: np.ndarray = stops - starts
        return counts

    def get_query_answers(self, entity: int, relation: int) -> np.ndarray:
        """Return the sorted known tails of one head `entity` and directed `relation`, as a view of `adjacency`."""
        min_key = (int(entity) * self.num_directed_relations + int(relation)) * self.num_entities
        start, stop = self.edge_keys.searchsorted([min_key, min_key + self.num_entities])
        return self.adjacency.target[start:stop]

    # Derived graphs

    def with_facts(self, facts: np.ndarray) -> Graph:
        """Return a graph with the same indices, node table and attributes, and these distinct `facts` `[T, 3]`."""
        return replace(self, facts=facts)

    def with_added_facts(self, *triples: np.ndarray) -> Graph:
        """Return a graph that also has the `triples`, each `[T, 3]`. Its facts are sorted and deduplicated."""
        return self._with_fact_keys(self.encode_triples(np.concatenate([self.facts, *triples])))

    def _with_fact_keys(self, keys: np.ndarray) -> Graph:
        """Return a graph whose facts are the distinct `keys`, which are sorted in place."""
        keys.sort()
        duplicates = np.flatnonzero(keys[1:] == keys[:-1])
        return self.with_facts(self.decode_keys(np.delete(keys, duplicates) if len(duplicates) else keys))

    def with_isolated_entities(self, extra_labels: Labels = ()) -> Graph:
        """Return a graph that also indexes the node table's isolated entities and any new `extra_labels`.

        The new entities follow the existing ones, whose indices do not change.
        """
        new_labels = {label for label in extra_labels if label not in self.entity_to_index}
        new_labels.update(self.list_isolated_entities())
        if not new_labels:
            return self
        return replace(self, entities=np.append(self.entities, np.array(sorted(new_labels), object)))

    def extract_subgraph(self, selection: np.ndarray) -> Graph:
        """Return a graph of `facts[selection]`, reindexed over the entities and relations that those facts use.

        Args:
            selection: A boolean mask `[F]`, or an array of row indices.
        """
        facts = self.facts[selection]
        entities, entity_indices = np.unique(facts[:, [0, 2]].ravel(), return_inverse=True)
        relations, relation_indices = np.unique(facts[:, 1], return_inverse=True)
        reindexed = np.column_stack([entity_indices[::2], relation_indices, entity_indices[1::2]])
        subgraph = replace(
            self,
            facts=reindexed,
            entities=self.entities[entities],
            relations=self.relations[relations],
            attribute_table=None,
        )
        return subgraph.with_attributes(reindexed, self.fact_attributes.select_rows(selection))

    def with_sorted_labels(self) -> Graph:
        """Return a graph that is reindexed as by `from_triples`, with sorted labels and sorted, distinct facts."""
        graph = Graph.from_triples(self.facts, self.entities, self.relations, self.fact_attributes)
        return replace(graph, nodes=self.nodes, layout=self.layout, undirected_relations=self.undirected_relations)

    def drop_unused_labels(self) -> Graph:
        """Return a graph that is reindexed without the entities and relations that no fact uses."""
        return self.extract_subgraph(np.ones(len(self.facts), bool))

    # Hashes

    def compute_digest(self) -> str:
        """Return a hexadecimal SHA-256 hash of the facts, the labels and the node table, without attributes."""
        if not self.nodes:
            return self.compute_facts_digest()
        return hashlib.sha256((self.compute_facts_digest() + self.nodes.compute_digest()).encode()).hexdigest()

    def compute_facts_digest(self) -> str:
        """Return a hexadecimal SHA-256 hash of the labels and of the facts, in any order."""
        labels = "\n".join([*self.entities, *self.relations]).encode()
        return hashlib.sha256(np.sort(self.encode_triples(self.facts)).tobytes() + labels).hexdigest()

    def compute_attributes_digest(self) -> str:
        """Return a hexadecimal SHA-256 hash of the facts' and entities' attributes, or `""` if there are none.

        It supplements `compute_digest`, which identifies the facts that the attributes belong to.
        """
        content = self.nodes.compute_attributes_digest().encode()
        if self.fact_attributes:
            content += self.fact_attributes.select_rows(np.argsort(self.encode_triples(self.facts))).to_bytes()
        return hashlib.sha256(content).hexdigest() if content else ""


def _sort_labels(labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted labels, and the new index of each of `labels`."""
    unsorted = np.array(labels, dtype=object)
    order = np.argsort(unsorted, kind="stable")
    return unsorted[order], np.argsort(order).astype(np.int32)
