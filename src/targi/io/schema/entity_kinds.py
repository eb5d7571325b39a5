"""The kind of entity that a column's name denotes: `movieId` contains movies, and `source` states no kind."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal


def _parse_vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Two kinds of agent, such as `student` and `teacher`, may share the ids of one table of people.
AGENT_KINDS = _parse_vocabulary(
    "user person people customer client member student teacher employee author actor artist director player patient "
    "doctor reviewer reader visitor voter account profile developer researcher buyer shopper"
)
OBJECT_KINDS = _parse_vocabulary(
    "movie film item product book song track album playlist game anime video show recipe joke article paper document "
    "post comment question page tag genre category topic keyword skill course job project repo repository order "
    "invoice store shop business restaurant hotel venue event group team club forum company firm organization "
    "organisation school university department brand city town country place location airport airline drug compound "
    "gene protein disease symptom phenotype pathway ingredient app ad campaign device session"
)
# Relational nouns that imply the kind of the other column: beside an agent, and beside anything else.
_AGENT_RELATIONS = _parse_vocabulary(
    "friend follower followee followed following manager boss supervisor spouse trustee"
)
_OBJECT_RELATIONS = _parse_vocabulary(
    "parent child related similar neighbor neighbour next previous other cited citing"
)
# Words that give a column's direction or position, and no kind.
_DIRECTIONS = _parse_vocabulary(
    "head tail subject object subj obj sub source target src dst dest destination tgt from to start end origin left "
    "right first second in out sender receiver recipient caller callee winner loser home away trustor truster rater "
    "ratee ancestor descendant predecessor successor"
)
_GENERIC_WORDS = _parse_vocabulary(
    "id idx index key no nr num number code name label node vertex entity col column field var unnamed data"
)
_NON_KINDS = _DIRECTIONS | _GENERIC_WORDS | _AGENT_RELATIONS | _OBJECT_RELATIONS
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_ID_COLUMN_NAME = re.compile(r"\w.*([ _.-](id|Id|ID)|[a-z](Id|ID))(\.\d)?")
_QUALIFIED_ID_NAME = re.compile(r"(?P<kind>[A-Z][A-Za-z]{2,})\.id(\.\d)?")  # LDBC's; pandas numbers a repeated name


def is_id_column_name(name: str) -> bool:
    """Return whether `name` is that of a foreign key, such as `movieId`, `user_id`, `Town.id` or `userid`."""
    is_concatenated = name.lower().endswith("id") and is_known_kind(name[:-2])
    return is_concatenated or _ID_COLUMN_NAME.fullmatch(name) is not None


def is_known_kind(kind: str) -> bool:
    """Return whether `kind` is a common noun for a kind of entity."""
    return kind.lower() in AGENT_KINDS or kind.lower() in OBJECT_KINDS


def parse_qualified_id_name(name: str) -> str:
    """Return the type in a column name such as `Town.id`, or an empty string."""
    match = _QUALIFIED_ID_NAME.fullmatch(name)
    return extract_kind(name) and match["kind"] if match else ""


def split_words(name: str) -> list[str]:
    """Split a name at punctuation, digits and changes of case. `userid` and `fromnode` count as two words."""
    words = []
    for word in _WORD.findall(name):
        match = re.fullmatch(r"(.+?)(nodeid|node|id)", word, re.IGNORECASE)
        stem = match[1].lower() if match else ""
        is_compound = is_known_kind(stem) or stem in _NON_KINDS
        words.append(word[: len(stem)] if is_compound else word)
    return words


def extract_kind(name: str) -> str:
    """Return the words of a column name that state a kind: `user` for `from_user_id`, and none for `source`."""
    return "_".join(word for word in split_words(name) if len(word) > 1 and word.lower() not in _NON_KINDS)


def extract_kinds(head_name: str, tail_name: str) -> tuple[str, str]:
    """Return the kinds of two columns. A relational noun takes the other column's kind, as in `user_id,friend_id`."""

    def extract_relative_kind(name: str, other_name: str) -> str:
        other_kind = extract_kind(other_name)
        relations = _AGENT_RELATIONS if other_kind.lower() in AGENT_KINDS else _OBJECT_RELATIONS
        is_relational = any(word.lower() in relations for word in split_words(name))
        return extract_kind(name) or (other_kind if is_relational else "")

    return extract_relative_kind(head_name, tail_name), extract_relative_kind(tail_name, head_name)


def compare_kinds(head_kind: str, tail_kind: str) -> Literal["same", "different", "unknown"]:
    """Return whether two results of `extract_kinds` denote the same kind of entity."""
    kinds = {head_kind.lower(), tail_kind.lower()}
    if len(kinds) == 1:
        return "same"
    return "different" if all(map(is_known_kind, kinds)) and not kinds <= AGENT_KINDS else "unknown"


def find_matching_kind(kind: str, known_kinds: Iterable[str]) -> str | None:
    """Return the one of `known_kinds` that equals `kind` apart from case, punctuation and an English plural."""

    def list_forms(text: str) -> set[str]:
        word = re.sub(r"[\W_]", "", text.casefold()).replace("people", "person")
        return {word, f"{word}s", f"{word}es", re.sub("y$", "ies", word)} if word else set()

    forms = list_forms(kind)
    matches = [known for known in sorted(known_kinds) if forms & list_forms(known)]
    return kind if kind in matches else next(iter(matches), None)


def unify_type_spellings(type_counts: Counter[str]) -> dict[str, str]:
    """Map each type to the commonest of the spellings that differ from it only in case. IRIs are case-sensitive."""
    spellings: dict[str, str] = {}
    by_preference = sorted(type_counts, key=lambda name: (-type_counts[name], name.isupper(), name))
    return {
        name: name if ":" in name or "/" in name else spellings.setdefault(name.casefold(), name)
        for name in by_preference
    }
