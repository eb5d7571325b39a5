"""Mined path rules as Horn clauses, such as `works_at(X, A) & based_in(A, Y) => lives_in(X, Y)`, with exact counts."""

from numpy import ndarray

from targi.evidence.path_enumeration import decode_path
from targi.evidence.rule_counts import MAX_EXACT_GROUNDINGS, RuleCounts, count_path_rule
from targi.graph.graph import Graph


class RuleFormatter:
    """Formats and counts the path rules of one graph. A rule is a directed `relation` and an encoded `path` type.

    It is thread-safe without a lock, because every thread would store the same value in its caches.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._path_base = graph.num_directed_relations + 1
        self._exact_counts: dict[tuple[int, int], RuleCounts | None] = {}
        self._sources: dict[int, ndarray] = {}

    def get_body_relations(self, relation: int, path: int) -> list[int]:
        """Return the path's directed relations from the predicted fact's head to its tail.

        If `relation` is an inverse relation, `path` starts at the fact's tail, and is therefore reversed.
        """
        body_relations = decode_path(path, self._path_base)
        if relation < self.graph.num_relations:
            return body_relations
        return [self.graph.invert_relations(body_relation) for body_relation in reversed(body_relations)]

    def format_rule(self, relation: int, path: int) -> str:
        """Return the rule as a clause over the variables X (the head), A, B and Y (the tail)."""
        body_relations = self.get_body_relations(relation, path)
        variables = ["X", *"AB"[: len(body_relations) - 1], "Y"]
        body = " & ".join(
            self.format_atom(variables[index], body_relation, variables[index + 1])
            for index, body_relation in enumerate(body_relations)
        )
        return f"{body} => {self.format_atom('X', relation % self.graph.num_relations, 'Y')}"

    def format_atom(self, source: str, relation: int, target: str) -> str:
        """Return `relation(source, target)`, with the arguments swapped if `relation` is an inverse relation."""
        head, tail = (source, target) if relation < self.graph.num_relations else (target, source)
        return f"{self.graph.get_relation_name(relation)}({head}, {tail})"

    def count_rule(self, relation: int, path: int, mined_support: float, mined_groundings: float) -> RuleCounts:
        """Return the rule's exact counts, or its mined counts if it has too many groundings to count exactly."""
        if (relation, path) not in self._exact_counts:
            self._exact_counts[relation, path] = self._count_exactly(relation, path, mined_groundings)
        counts = self._exact_counts[relation, path]
        return counts or RuleCounts(round(mined_support), round(mined_groundings), is_exact=False)

    def _count_exactly(self, relation: int, path: int, mined_groundings: float) -> RuleCounts | None:
        body_relations = decode_path(path, self._path_base)
        first_step_count = self.graph.relation_sizes[body_relations[0] % self.graph.num_relations]
        if max(mined_groundings, first_step_count) > MAX_EXACT_GROUNDINGS:
            return None
        return count_path_rule(self.graph, body_relations, relation, self._get_sources(body_relations[0]))

    def _get_sources(self, relation: int) -> ndarray:
        """Return the entities that have the directed `relation`."""
        if relation not in self._sources:
            adjacency = self.graph.adjacency
            self._sources[relation] = adjacency.entity[adjacency.relation == relation]
        return self._sources[relation]
