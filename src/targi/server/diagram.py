"""The layout of the diagram on a review card, in SVG units.

The target fact's head is at the top and its tail at the bottom. The target fact takes the leftmost vertical lane, and
each further lane shows one chain of supporting facts.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from targi.graph.explanation import Triple

LANE_WIDTH = 132  # when all lanes are in use; the stylesheet's card column is as wide as three lanes
BOX_HEIGHT = 26
ARROW_HEIGHT = 46
ENDPOINT_BOX_MARGIN = 2
INNER_BOX_MARGIN = 8
MAX_EVIDENCE_LANES = 2  # in addition to the target fact's lane
MAX_PATH_LENGTH = 3  # facts
MIN_LEVEL_COUNT = 2  # leaves room for one entity between the head and the tail


class DiagramArrow(NamedTuple):
    """A vertical arrow from a fact's head to its tail."""

    x: float
    start_y: float
    end_y: float
    relation: str
    is_target: bool = False


class DiagramBox(NamedTuple):
    """An entity's box."""

    center_x: float
    top_y: float
    width: float
    entity: str
    is_endpoint: bool = False  # whether the entity is the target fact's head or tail


class Diagram(NamedTuple):
    """The shapes that the template renders as SVG."""

    width: int
    height: int
    lane_width: float
    boxes: list[DiagramBox]
    arrows: list[DiagramArrow]


class FactChain(NamedTuple):
    """The contents of one lane. `facts[i]` joins `entities[i]` and `entities[i + 1]`, in either direction."""

    entities: list[str]  # from top to bottom
    facts: list[Triple]


def build_diagram(target_fact: Triple, supporting_facts: Sequence[Triple]) -> Diagram:
    """Lay out `target_fact` beside up to `MAX_EVIDENCE_LANES` chains of `supporting_facts`."""
    head, _, tail = target_fact
    chains = [FactChain([head, tail], [target_fact]), *_select_chains(head, tail, list(supporting_facts))]
    level_count = max(MIN_LEVEL_COUNT, *(len(chain.facts) for chain in chains))
    width = LANE_WIDTH * (1 + MAX_EVIDENCE_LANES)
    lane_width = width / len(chains)
    tail_y = level_count * (BOX_HEIGHT + ARROW_HEIGHT)
    boxes = [
        DiagramBox(width / 2, 0, width - ENDPOINT_BOX_MARGIN, head, is_endpoint=True),
        DiagramBox(width / 2, tail_y, width - ENDPOINT_BOX_MARGIN, tail, is_endpoint=True),
    ]
    arrows = []
    for lane_index, (entities, facts) in enumerate(chains):
        x = (lane_index + 0.5) * lane_width
        starts_at_head = entities[0] == head
        is_complete_path = starts_at_head and entities[-1] == tail
        spacing = tail_y / (len(facts) if is_complete_path else 2)  # a single incident fact spans half the height
        top_y = 0 if starts_at_head else tail_y - spacing
        for i, (fact_head, relation, _) in enumerate(facts):
            upper_y = top_y + i * spacing + BOX_HEIGHT
            lower_y = top_y + (i + 1) * spacing
            start_y, end_y = (upper_y, lower_y) if fact_head == entities[i] else (lower_y, upper_y)
            arrows.append(DiagramArrow(x, start_y, end_y, relation, is_target=lane_index == 0))
        boxes += [
            DiagramBox(x, top_y + i * spacing, lane_width - INNER_BOX_MARGIN, entity)
            for i, entity in enumerate(entities)
            if entity not in (head, tail)
        ]
    return Diagram(width, tail_y + BOX_HEIGHT, lane_width, boxes, arrows)


def _select_chains(head: str, tail: str, facts: list[Triple]) -> list[FactChain]:
    """Select edge-disjoint paths from `head` to `tail`, and then single facts that are incident to either."""
    chains: list[FactChain] = []
    while len(chains) < MAX_EVIDENCE_LANES:
        path = next(_find_paths(FactChain([head], []), tail, facts), None)
        if path is None:
            break
        chains.append(path)
        facts = [fact for fact in facts if fact not in path.facts]
    for fact in facts:
        endpoints = {fact[0], fact[2]}
        for neighbor in endpoints - {head, tail}:
            if head in endpoints:
                chains.append(FactChain([head, neighbor], [fact]))
            elif tail in endpoints:
                chains.append(FactChain([neighbor, tail], [fact]))
    return chains[:MAX_EVIDENCE_LANES]


def _find_paths(prefix: FactChain, tail: str, facts: list[Triple]) -> Iterator[FactChain]:
    """Yield the simple undirected paths that extend `prefix` to `tail`, by depth-first search."""
    for fact in facts:
        fact_head, _, fact_tail = fact
        for source, destination in ((fact_head, fact_tail), (fact_tail, fact_head)):
            if source == prefix.entities[-1] and destination not in prefix.entities:
                path = FactChain([*prefix.entities, destination], [*prefix.facts, fact])
                if destination == tail:
                    yield path
                elif len(path.facts) < MAX_PATH_LENGTH:
                    yield from _find_paths(path, tail, facts)
