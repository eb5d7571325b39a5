"""The explanation of a prediction, as text and as structured data."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

Triple = tuple[str, str, str]
TRIPLE_COLUMNS = "head", "relation", "tail"


class GroundDict(TypedDict):
    """A `Ground` as plain data."""

    claim: str
    facts: list[dict[str, str]]  # keyed by `TRIPLE_COLUMNS`
    held: int | None
    cases: int | None
    sampled: bool


class ExplanationDict(TypedDict):
    """An `Explanation` as plain data: the `reason` in JSON and Parquet output."""

    source: str
    grounds: list[GroundDict]


class Ground(NamedTuple):
    """One statement of an explanation, with its evidence. The field names are keys of the output formats.

    Attributes:
        claim: A rule, or another statement about the graph.
        facts: The labels of the facts that it cites.
        held: A rule's support: the number of its groundings whose conclusion is a fact. Otherwise `None`.
        cases: A rule's grounding count. Otherwise `None`.
        sampled: Whether those two counts come from a sample of the groundings.
    """

    claim: str
    facts: list[Triple]
    held: int | None = None
    cases: int | None = None
    sampled: bool = False

    def to_dict(self) -> GroundDict:
        """Convert to plain data."""
        facts = [dict(zip(TRIPLE_COLUMNS, fact, strict=True)) for fact in self.facts]
        return GroundDict(claim=self.claim, facts=facts, held=self.held, cases=self.cases, sampled=self.sampled)


class Explanation(NamedTuple):
    """Why a triple is predicted.

    Attributes:
        text: The explanation in English.
        facts: The labels of every fact that `text` cites.
        grounds: The separate statements of `text`.
        source: The name of the source that contributed most to the prediction.
    """

    text: str
    facts: list[Triple]
    grounds: Sequence[Ground] = ()
    source: str = "rules"

    @classmethod
    def from_claim(cls, claim: str, formatted_facts: str, facts: list[Triple]) -> Explanation:
        """Build an explanation of one `claim`, where `formatted_facts` comes from `Graph.format_triples`."""
        text = f"{claim}: {formatted_facts}." if facts else f"{claim}."
        return cls(text, facts, [Ground(claim, facts)])

    def concatenate_with(self, other: Explanation, prefix: str = "") -> Explanation:
        """Return this explanation followed by `other`, whose text, if any, gets the `prefix`. `source` is kept."""
        other_text = prefix + other.text if other.text else ""
        text = " ".join(filter(None, [self.text, other_text]))
        facts = list(dict.fromkeys(self.facts + other.facts))
        return Explanation(text, facts, [*self.grounds, *other.grounds], self.source)

    def to_dict(self) -> ExplanationDict:
        """Convert to plain data, for JSON and Parquet."""
        return {"source": self.source, "grounds": [ground.to_dict() for ground in self.grounds]}


EMPTY_EXPLANATION = Explanation("", [])
