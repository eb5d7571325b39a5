"""Explanations of predicted triples, from the same rule matches that the reranker's features are pooled from.

An explanation cites up to two rules, each with its counts and example facts. If no rule is confident, it cites the
tail's type. If there is no rule at all, it also cites a short path between the two entities.
"""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.evidence.mined_graph import FACT_COUNT, HEAD_COUNT, PSEUDOCOUNT
from targi.evidence.path_enumeration import MAX_PATH_LENGTH
from targi.evidence.query_engine import EvidenceEngine
from targi.evidence.rule_counts import RuleCounts, count_constant_rule, intersect_sorted
from targi.evidence.rule_formatter import RuleFormatter
from targi.evidence.rule_matches import NO_RULE, PEERS, RULE_KINDS, RuleMatches
from targi.graph.explanation import Explanation, Ground

type DirectedEdge = tuple[int, int, int]  # head, directed relation, tail

MAX_EXAMPLES = 2  # the paths or facts that one clause shows
MAX_CITED_RULES = 2
MAX_MATCHES = 20  # the matches that are examined for one triple; many of them may cite the same facts
MAX_RECOUNTED_RULES = 4  # the search for rules stops once this many, with different facts, have exact counts
# Multiplies a rule's confidence when rules are ordered. A path through one other entity is the most informative to a
# reader. A longer path, or one that only restates the fact, is less so.
KIND_PREFERENCE = {"path_1": 0.6, "path_2": 1.0, "path_3": 0.85, "peers": 0.55, "siblings": 0.5}
# A rule below either threshold is *weak*, and is cited first only if all rules are.
MIN_GROUNDINGS = 5
MIN_CONFIDENCE = 0.1  # if the first rule is below this, type evidence is cited as well


class TailMatch(NamedTuple):
    """A rule match, restricted to one of the entities that it predicts. Its counts may come from a sample."""

    kind: int  # an index into RULE_KINDS
    key: int  # the path type, or a constant rule's shared group
    support: float
    grounding_count: float


class ExplanationClause(NamedTuple):
    """One sentence of an explanation: a claim, the facts that illustrate it and, for a rule, its counts."""

    text: str
    edges: list[DirectedEdge]
    counts: RuleCounts | None = None


class _RankedRule(NamedTuple):
    is_weak: bool
    preference: float
    confidence: float
    clause: ExplanationClause


class RuleExplainer:
    """Explains triples from the rules and statistics of one engine. It is thread-safe."""

    def __init__(self, engine: EvidenceEngine) -> None:
        self.engine = engine
        self.graph = engine.graph
        self.mined = engine.mined
        self.formatter = RuleFormatter(self.graph)

    def explain_triples(self, triples: ndarray) -> list[Explanation]:
        """Explain why each tail answers its query.

        Args:
            triples: `[T, 3]` with directed relations. If a triple is a known fact, it is neither cited nor counted in
                its own explanation.
        """
        explanations = {}
        unique_triples = sorted(set(map(tuple, triples.tolist())), key=lambda triple: (triple[1], triple[0]))
        for query, query_triples in groupby(unique_triples, key=lambda triple: triple[:2]):
            with self.engine.match_rules(*query) as matches:
                for triple in query_triples:
                    explanations[triple] = self._explain_triple(triple, _find_tail_matches(matches, triple[2]))
        return [explanations[tuple(triple)] for triple in triples.tolist()]

    def _explain_triple(self, triple: DirectedEdge, matches: list[TailMatch]) -> Explanation:
        rules = self._select_rules(triple, matches)
        if not rules:
            clauses = self._cite_type_evidence(*triple) + self._cite_proximity(*triple)
        elif rules[0].confidence < MIN_CONFIDENCE:
            clauses = [rules[0].clause, *self._cite_type_evidence(*triple)]
        else:
            clauses = [rule.clause for rule in rules]
        return self._join_clauses(clauses)

    def _join_clauses(self, clauses: list[ExplanationClause]) -> Explanation:
        if not clauses:
            return Explanation("No rule or type evidence points to it.", [])
        sentences = []
        grounds = []
        for text, edges, counts in clauses:
            triples = np.array(edges)
            facts = list(dict.fromkeys(self.graph.get_triple_labels(triples)))
            if counts is None:
                sentences.append(f"{text}: {self.graph.format_triples(triples)}.")
                grounds.append(Ground(text, facts))
            else:
                sentences.append(f"{text} {counts}: {self.graph.format_triples(triples)}.")
                grounds.append(Ground(text, facts, counts.support, counts.grounding_count, not counts.is_exact))
        all_facts = list(dict.fromkeys(fact for ground in grounds for fact in ground.facts))
        return Explanation(" ".join(sentences), all_facts, grounds)

    def _select_rules(self, triple: DirectedEdge, matches: list[TailMatch]) -> list[_RankedRule]:
        """Return the rules to cite, ordered by their exact counts.

        A second rule must cite a fact that is not yet cited, and have at least half the confidence of the first.
        """
        rules: list[_RankedRule] = []
        cited_edges = {triple, self._invert_edge(triple)}
        for match in matches:
            cite_rule = self._cite_path_rule if match.kind < PEERS else self._cite_constant_rule
            clause = cite_rule(match, *triple)
            if cited_edges.issuperset(clause.edges):
                continue
            counts = self._count_rule(match, *triple)
            if not counts.support:
                continue
            # With a symmetric relation, the same path also exists with the ends of its edges swapped.
            edges = clause.edges + [(tail, relation, head) for head, relation, tail in clause.edges]
            cited_edges.update(edges, map(self._invert_edge, edges))
            confidence = counts.smoothed_confidence
            rules.append(
                _RankedRule(
                    is_weak=counts.grounding_count < MIN_GROUNDINGS or confidence < MIN_CONFIDENCE,
                    preference=confidence * KIND_PREFERENCE[RULE_KINDS[match.kind]],
                    confidence=confidence,
                    clause=clause._replace(counts=counts),
                )
            )
            has_weak_rule = any(rule.is_weak for rule in rules)
            if len(rules) >= (MAX_RECOUNTED_RULES if has_weak_rule else MAX_CITED_RULES):
                break
        rules.sort(key=lambda rule: (rule.is_weak, -rule.preference))
        return [rule for rule in rules[:MAX_CITED_RULES] if rule.confidence >= rules[0].confidence / 2]

    def _cite_path_rule(self, match: TailMatch, head: int, relation: int, tail: int) -> ExplanationClause:
        body_relations = self.formatter.get_body_relations(relation, match.key)
        source, target = (head, tail) if relation < self.graph.num_relations else (tail, head)
        example_count = MAX_EXAMPLES if len(body_relations) < MAX_PATH_LENGTH else 1
        edges = [
            (path[index], body_relation, path[index + 1])
            for path in islice(self._find_paths([source], body_relations, target), example_count)
            for index, body_relation in enumerate(body_relations)
        ]
        return ExplanationClause(self.formatter.format_rule(relation, match.key), edges)

    def _cite_constant_rule(self, match: TailMatch, head: int, relation: int, tail: int) -> ExplanationClause:
        head_variable, tail_variable = ("X", "Y") if relation < self.graph.num_relations else ("Y", "X")
        constant = int(self.mined.adjacency.entity[match.key])
        body_relation = int(self.mined.adjacency.relation[match.key])
        constant_name = self.graph.get_entity_name(constant)
        if match.kind == PEERS:
            body = self.formatter.format_atom(constant_name, body_relation, head_variable)
            conclusion = self.formatter.format_atom(head_variable, relation, self.graph.get_entity_name(tail))
            edge = (constant, body_relation, head)
        else:
            body = self.formatter.format_atom(constant_name, body_relation, tail_variable)
            conclusion = self.formatter.format_atom(self.graph.get_entity_name(head), relation, tail_variable)
            edge = (constant, body_relation, tail)
        return ExplanationClause(f"{body} => {conclusion}", [edge])

    def _count_rule(self, match: TailMatch, head: int, relation: int, tail: int) -> RuleCounts:
        """Return the counts of the matched rule, exact where possible, without the triple that is being explained."""
        if match.kind < PEERS:
            counts = self.formatter.count_rule(relation, match.key, match.support, match.grounding_count)
            is_known = self._has_edge(head, relation, tail)
            return RuleCounts(counts.support - is_known, counts.grounding_count - is_known, counts.is_exact)
        adjacency = self.mined.adjacency
        members = adjacency.target[adjacency.edge_offsets[match.key] : adjacency.edge_offsets[match.key + 1]]
        if match.kind == PEERS:
            known_heads = self.graph.get_query_answers(tail, self.graph.invert_relations(relation))
            exact_counts = count_constant_rule(members, known_heads, head)
        else:
            exact_counts = count_constant_rule(members, self.graph.get_query_answers(head, relation), tail)
        return exact_counts or RuleCounts(round(match.support), round(match.grounding_count), is_exact=False)

    def _cite_type_evidence(self, head: int, relation: int, tail: int) -> list[ExplanationClause]:
        """Cite the other facts in which `tail` is a tail of `relation` or, if there are none, its best L-WD type."""
        inverse = self.graph.invert_relations(relation)
        is_known = self._has_edge(head, relation, tail)
        known_heads = self.graph.get_query_answers(tail, inverse)
        if len(known_heads) <= is_known:
            return self._cite_implied_type(head, relation, tail, is_known)
        other_heads = [other for other in known_heads[: MAX_EXAMPLES + 1].tolist() if other != head]
        fact_count = self.mined.relation_stats[inverse, FACT_COUNT] - is_known
        text = (
            f"{self.graph.get_entity_name(tail)} is already {self.graph.format_position(inverse)} "
            f"in {len(known_heads) - is_known:,} of {fact_count:,.0f} facts"
        )
        return [ExplanationClause(text, [(tail, inverse, other) for other in other_heads[:MAX_EXAMPLES]])]

    def _cite_implied_type(self, head: int, relation: int, tail: int, is_known: bool) -> list[ExplanationClause]:
        """Cite the relation of `tail` whose heads are most often tails of `relation`, if there is one."""
        implications = self.mined.implications
        adjacency = self.mined.adjacency
        inverse = self.graph.invert_relations(relation)
        entries = slice(*implications.offsets[relation : relation + 2])
        premises = implications.relation[entries]
        head_counts = self.mined.relation_stats[premises, HEAD_COUNT]
        grounding_counts = head_counts - is_known
        supports = implications.confidence[entries] * head_counts - is_known

        tail_relations = adjacency.relation[slice(*adjacency.group_offsets[tail : tail + 2])]
        mask = np.isin(premises, tail_relations) & (premises != inverse)
        mask &= supports > 0.5  # at least 1, allowing for rounding
        if head == tail:  # a self-loop must not be its own premise
            mask &= premises != relation
        if not mask.any():
            return []
        best = np.argmax(mask * supports / (grounding_counts + PSEUDOCOUNT))
        premise = int(premises[best])
        text = (
            f"Of {grounding_counts[best]:,.0f} entities that are {self.graph.format_position(premise)}, "
            f"as {self.graph.get_entity_name(tail)} is, "
            f"{supports[best]:,.0f} are also {self.graph.format_position(inverse)}"
        )
        examples = self.graph.get_query_answers(tail, premise)[:MAX_EXAMPLES].tolist()
        return [ExplanationClause(text, [(tail, premise, other) for other in examples])]

    def _cite_proximity(self, head: int, relation: int, tail: int) -> list[ExplanationClause]:
        """Cite a direct edge, or else the common neighbours of lowest degree. The random-walk features see these."""
        head_edges = self._get_edges(head)
        tail_edges = self._get_edges(tail)
        linking_relations = head_edges[head_edges[:, 2] == tail, 1].tolist()
        other_relations = [other for other in linking_relations if other != relation]
        if other_relations and head != tail:
            return [ExplanationClause("They are already linked", [(head, other_relations[0], tail)])]
        neighbours, head_indices, tail_indices = np.intersect1d(head_edges[:, 2], tail_edges[:, 2], return_indices=True)
        order = np.argsort(self.mined.degrees[neighbours], kind="stable")
        selected = order[(neighbours[order] != head) & (neighbours[order] != tail)][:MAX_EXAMPLES]
        edge_pairs = np.stack([head_edges[head_indices[selected]], tail_edges[tail_indices[selected]]], axis=1)
        edges = edge_pairs.reshape(-1, 3).tolist()
        return [ExplanationClause("They share a neighbour", edges)] if edges else []

    def _find_paths(self, prefix: list[int], relations: list[int], target: int) -> Iterator[list[int]]:
        """Yield the entities of each simple path that extends `prefix` along `relations` and ends at `target`."""
        if len(relations) == 1:
            if self._has_edge(prefix[-1], relations[0], target):
                yield [*prefix, target]
            return
        next_entities = self.graph.get_query_answers(prefix[-1], relations[0])
        if len(relations) == 2:  # meet in the middle
            target_neighbours = self.graph.get_query_answers(target, self.graph.invert_relations(relations[1]))
            next_entities = intersect_sorted(next_entities, target_neighbours)
        for entity in next_entities.tolist():
            if entity not in prefix and entity != target:
                yield from self._find_paths([*prefix, entity], relations[1:], target)

    def _has_edge(self, head: int, relation: int, tail: int) -> bool:
        answers = self.graph.get_query_answers(head, relation)
        index = answers.searchsorted(answers.dtype.type(tail))  # with the same dtype, NumPy does not copy `answers`
        return bool(index < len(answers) and answers[index] == tail)

    def _get_edges(self, entity: int) -> ndarray:
        """Return the `[degree, 3]` directed edges that leave `entity`."""
        adjacency = self.mined.adjacency
        start, stop = adjacency.edge_offsets[adjacency.group_offsets[entity : entity + 2]]
        return self.graph.decode_keys(self.graph.edge_keys[start:stop])

    def _invert_edge(self, edge: DirectedEdge) -> DirectedEdge:
        head, relation, tail = edge
        return tail, self.graph.invert_relations(relation), head


def _find_tail_matches(matches: RuleMatches, tail: int) -> list[TailMatch]:
    """Return up to `MAX_MATCHES` of the matches that predict `tail`, in descending order of preference."""
    segments = matches.segments
    offsets = segments.offsets[: segments.segment_count[0] + 1]
    entries = np.flatnonzero(segments.entity[: offsets[-1]] == tail)
    match_indices = np.searchsorted(offsets, entries, side="right") - 1
    is_rule = matches.records["kind"][match_indices] != NO_RULE
    entries = entries[is_rule]
    match_indices = match_indices[is_rule]

    kinds = matches.records["kind"][match_indices]
    grounding_counts = matches.records["grounding_count"][match_indices]
    supports = matches.records["support"][match_indices] * np.where(kinds == PEERS, segments.weight[entries], 1)
    kind_preferences = np.array([KIND_PREFERENCE[name] for name in RULE_KINDS])
    preferences = supports / (grounding_counts + PSEUDOCOUNT) * kind_preferences[kinds]
    preferences *= np.where(grounding_counts < MIN_GROUNDINGS, MIN_CONFIDENCE, 1)  # demotes a weak rule
    order = np.argsort(-preferences, kind="stable")[:MAX_MATCHES]
    columns = (kinds, segments.key[match_indices], supports, grounding_counts)
    return list(map(TailMatch, *(column[order].tolist() for column in columns), strict=True))
