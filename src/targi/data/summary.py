"""The statistics that `targi inspect` reports about a graph and about a benchmark's targets."""

from collections import Counter
from typing import Literal, NotRequired, TypedDict

import numpy as np
from scipy.sparse.csgraph import connected_components

from targi.data.dataset import Dataset
from targi.errors import TargiError
from targi.graph.attributes import AttributeKind, EntityAttribute, format_values
from targi.graph.graph import Graph
from targi.graph.labels import group_spelling_variants
from targi.graph.statistics.cooccurrence import count_shared_pairs
from targi.graph.statistics.duplicates import find_duplicate_entities
from targi.graph.statistics.inverse_relations import find_inverse_pairs
from targi.graph.statistics.topology import PatternCounts, count_patterns

MAX_LISTED_HUBS = 10
MAX_LISTED_CATEGORIES = 5
# A relation duplicates another if the other also links this fraction, and this number, of its pairs of entities.
MIN_DUPLICATE_OVERLAP = 0.8
MIN_DUPLICATE_SUPPORT = 3


class RelationOverlap(TypedDict):
    """A relation whose facts are mostly repeated by `other`, in the same direction or in the opposite one."""

    kind: Literal["duplicate", "symmetric", "inverse"]
    relation: str
    other: str
    shared: int  # the number of the relation's facts that are repeated
    facts: int  # the number of all its facts


class DuplicateLabels(TypedDict):
    """Labels that probably denote one entity or relation."""

    kind: str  # "relation" or "entity"
    labels: list[str]


class AttributeSummary(TypedDict):
    """One attribute of the facts or the entities."""

    kind: AttributeKind
    count: int  # the number of facts or entities that have a value
    distinct: int
    min: NotRequired[float | str]  # of a number, or of a date in ISO 8601
    max: NotRequired[float | str]
    most_common: NotRequired[dict[str, int]]  # of a category


class RelationPairSummary(PatternCounts):
    """The statistics over pairs of relations. They are empty if the graph exceeds `MAX_RELATION_PAIRS`."""

    overlaps: list[RelationOverlap]
    refusal: NotRequired[str]  # the error message, if the graph exceeds that limit


class GraphSummary(RelationPairSummary):
    """One entry of `graphs` in the output of `targi inspect --json`. Entities and relations are given by label."""

    facts: int
    entities: int
    entities_without_facts: int
    entities_with_facts_and_a_name: int
    relations: int
    self_loops: int
    components: int
    largest_component: int
    median_degree: float
    hubs: dict[str, int]
    facts_by_relation: dict[str, int]
    entities_by_type: dict[str, int]
    probable_duplicates: list[DuplicateLabels]
    undirected_relations: list[str]
    fact_attributes: dict[str, AttributeSummary]
    entity_attributes: dict[str, AttributeSummary]  # of the whole node table


def summarise_graph(graph: Graph, isolated_entity_count: int = 0) -> GraphSummary:
    """Describe the size and structure of `graph`, whose node table lists `isolated_entity_count` further entities."""
    nodes = [graph.nodes[label] for label in graph.entities] if graph.nodes else []
    sizes = graph.relation_sizes
    component_count, component_indices = connected_components(graph.build_adjacency_matrix(), directed=False)
    hubs = np.argsort(-graph.degrees, kind="stable")[:MAX_LISTED_HUBS]
    relations_by_size = np.argsort(-sizes, kind="stable")
    type_counts = Counter(type_name for node in nodes for type_name in node.types)
    return {
        "facts": len(graph.facts),
        "entities": graph.num_entities + isolated_entity_count,
        "entities_without_facts": isolated_entity_count,
        "entities_with_facts_and_a_name": sum(bool(node.name) for node in nodes),
        "relations": graph.num_relations,
        "self_loops": int((graph.facts[:, 0] == graph.facts[:, 2]).sum()),
        "components": int(component_count),
        "largest_component": int(np.bincount(component_indices).max()),
        "median_degree": float(np.median(graph.degrees)),
        "hubs": {graph.entities[hub]: int(graph.degrees[hub]) for hub in hubs},
        **_summarise_relation_pairs(graph),
        "facts_by_relation": {graph.relations[relation]: int(sizes[relation]) for relation in relations_by_size},
        "entities_by_type": dict(type_counts.most_common()),
        "probable_duplicates": _list_duplicates(graph),
        "undirected_relations": list(graph.relations[graph.is_undirected]),
        "fact_attributes": {
            name: _summarise_values(values, kind) for name, (kind, values) in graph.fact_attributes.to_table().items()
        },
        "entity_attributes": {
            name: _summarise_entity_attribute(attribute) for name, attribute in graph.nodes.attributes.items()
        },
    }


def summarise_targets(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Count, for each split that has targets, those with an unseen relation and those that leakage would answer."""
    known = dataset.known
    is_seen = dataset.find_seen_relations()
    splits = [("valid", dataset.valid, dataset.test), ("test", dataset.test, dataset.valid)]
    return {
        split: {
            "targets": len(targets),
            "with a relation not in training": int((~is_seen[targets[:, 1]]).sum()),
            "that are known facts": int(known.contains_triples(targets).sum()),
            "whose reverse is a known fact": dataset.count_reversed_targets(targets),
            "whose reverse is known in the same relation": int(known.contains_triples(targets[:, ::-1]).sum()),
            "also in the other split": int(known.with_facts(other_targets).contains_triples(targets).sum()),
        }
        for split, targets, other_targets in splits
        if len(targets)
    }


def _list_duplicates(graph: Graph) -> list[DuplicateLabels]:
    relation_groups = [list(graph.relations[indices]) for indices in group_spelling_variants(graph.relations)]
    return [
        {"kind": kind, "labels": labels}
        for kind, groups in (("relation", relation_groups), ("entity", find_duplicate_entities(graph)))
        for labels in groups
    ]


def _summarise_entity_attribute(attribute: EntityAttribute) -> AttributeSummary:
    if attribute.kind != "category":
        return _summarise_values(np.array(list(attribute.values.values()), np.float64), attribute.kind)
    counts = Counter(map(str, attribute.values.values()))
    most_common = dict(counts.most_common(MAX_LISTED_CATEGORIES))
    return {"kind": "category", "count": counts.total(), "distinct": len(counts), "most_common": most_common}


def _summarise_values(values: np.ndarray, kind: AttributeKind) -> AttributeSummary:
    """Summarise numbers or dates `[T]`, with NaN for a missing value."""
    values = values[np.isfinite(values)]
    distinct_values = np.unique(values)
    summary: AttributeSummary = {"kind": kind, "count": len(values), "distinct": len(distinct_values)}
    if len(values):
        extremes = distinct_values[[0, -1]]
        summary["min"], summary["max"] = format_values(extremes, kind) if kind == "date" else extremes.tolist()
    return summary


def _summarise_relation_pairs(graph: Graph) -> RelationPairSummary:
    try:
        counts = count_patterns(graph)
    except TargiError as error:
        return {"pairs_by_pattern": {}, "pairs_by_count": {}, "overlaps": [], "refusal": str(error)}
    return {
        "pairs_by_pattern": counts["pairs_by_pattern"],
        "pairs_by_count": counts["pairs_by_count"],
        "overlaps": _list_overlaps(graph),
    }


def _list_overlaps(graph: Graph) -> list[RelationOverlap]:
    """List the relations that are symmetric, or inverses or duplicates of another."""
    sizes = graph.relation_sizes
    counts = count_shared_pairs(graph)[: graph.num_relations, : graph.num_relations].tocoo()
    min_counts = np.maximum(MIN_DUPLICATE_OVERLAP * sizes[counts.row], MIN_DUPLICATE_SUPPORT)
    is_duplicate = (counts.row != counts.col) & (counts.data >= min_counts)
    duplicates = zip(counts.row[is_duplicate], counts.col[is_duplicate], counts.data[is_duplicate], strict=True)
    inverses = zip(*find_inverse_pairs(graph), strict=True)
    rows = [(relation, False, other, support) for relation, other, support in duplicates]
    rows += [(relation, True, other, support) for relation, other, support, _ in inverses]
    return [
        {
            "kind": ("symmetric" if other == relation else "inverse") if is_inverse else "duplicate",
            "relation": graph.relations[relation],
            "other": graph.relations[other],
            "shared": int(support),
            "facts": int(sizes[relation]),
        }
        for relation, is_inverse, other, support in sorted(rows)
    ]
