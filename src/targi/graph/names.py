"""Display names for entities and relations, and the lookup of a name that a user types.

A *label* is the unique id from the source file. A *name* comes from the node table, or is the label with any IRI
shortened, and need not be unique. In an *id space*, the label is `Type:id`, and the id alone may be ambiguous.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from targi.errors import TargiError, join_truncated
from targi.graph.labels import normalize_label, shorten_iri
from targi.graph.nodes import NodeTable

MAX_SUGGESTIONS = 3
MIN_SUGGESTION_SIMILARITY = 50  # RapidFuzz's score out of 100; less similar names are unrelated
MAX_LISTED_MATCHES = 10  # in the error for an ambiguous name
MAX_DESCRIPTION_LENGTH = 60  # characters of each match's description in that error


class UnknownNameError(TargiError):
    """No entity or relation has the requested name."""


class IsolatedEntityError(TargiError):
    """The requested `text` names the entity `label`, which is in the node table but has no index in the graph."""

    def __init__(self, text: str, label: str) -> None:
        super().__init__(text, label)
        self.text = text
        self.label = label

    def __str__(self) -> str:
        return f"{self.text!r} is in the node table but in no fact, so the graph says nothing about it"


class NameResolver:
    """Converts between the labels, names and indices of a graph's entities or relations. Its tables are built lazily.

    Args:
        kind: `"entity"` or `"relation"`.
        label_to_index: The index of each label.
        nodes: The node table, which supplies the names.
    """

    def __init__(self, kind: str, label_to_index: Mapping[str, int], nodes: NodeTable) -> None:
        self.kind = kind
        self.label_to_index = label_to_index
        self.nodes = nodes

    def get_name(self, label: str) -> str:
        """Return the name of `label`, which need not be unique. A numeric id means nothing without its id space."""
        if name := self.nodes[label].name:
            return name
        _, local_id = self.nodes.split_label(label)
        return shorten_iri(local_id) if any(map(str.isalpha, local_id)) else label

    def get_display_name(self, label: str) -> str:
        """Return the name of `label`. If that could mean another label, the result includes the full label."""
        name = self.get_name(label)
        if name == label:
            return name
        if all(index.get(name, [label]) == [label] for index in (self._labels_by_name, self._labels_by_id)):
            return name
        return self._get_qualified_name(label) if self.nodes[label].name else label

    def find_index(self, text: str, suggest: bool = True, is_expected: Callable[[str], bool] | None = None) -> int:
        """Return the index of the entity or relation that `text` refers to.

        Args:
            text: A label, an id without its id space, a name or a display name. Labels and ids are case-sensitive; for
                names, an exact match is preferred.
            suggest: Whether an `UnknownNameError` lists similar names, which requires a scan of all names.
            is_expected: Whether an id space fits the caller's context. It decides between matches in several.

        Raises:
            UnknownNameError: If nothing matches.
            IsolatedEntityError: If the only match is in the node table, and has no index.
            TargiError: If several labels match.
        """
        text = normalize_label(str(text))
        if text in self.label_to_index:
            return self.label_to_index[text]
        matches = self._labels_by_name.get(text, [])
        if text in self._labels_by_id:
            matches = list(dict.fromkeys(self._labels_by_id[text] + matches))
            if is_expected and len(matches) > 1:
                matches = [label for label in matches if is_expected(self.nodes.split_label(label)[0])] or matches
        matches = matches or self._labels_by_alias.get(text.casefold(), [])
        if not matches and self.kind == "entity":
            matches = [text] if text in self.nodes.rows else self._isolated_labels_by_name.get(text.casefold(), [])
        if not matches:
            suggestions = self._format_suggestions(text) if suggest else ""
            raise UnknownNameError(f"no fact has the {self.kind} {text!r}{suggestions}")
        if len(matches) > 1:
            descriptions = join_truncated([self._describe_label(label) for label in matches], MAX_LISTED_MATCHES)
            raise TargiError(f"{text!r} could be {descriptions}; give the id of the {self.kind} that you mean")
        if matches[0] not in self.label_to_index:
            raise IsolatedEntityError(text, matches[0])
        return self.label_to_index[matches[0]]

    def _get_qualified_name(self, label: str) -> str:
        return f"{self.get_name(label)} ({label})"

    def _describe_label(self, label: str) -> str:
        node = self.nodes[label]
        types = ", ".join(map(shorten_iri, node.types))
        name = node.name if self.nodes.split_label(label)[0] else ""  # matches by id have different names
        details = "; ".join(filter(None, [name, types, node.description[:MAX_DESCRIPTION_LENGTH]]))
        return f"{label} ({details})" if details else label

    @cached_property
    def _labels_by_name(self) -> dict[str, list[str]]:
        return _group_labels((self.get_name(label), label) for label in self.label_to_index)

    @cached_property
    def _labels_by_id(self) -> dict[str, list[str]]:
        """The labels that are in an id space, with or without an index, by their id within it."""
        pairs = ((self.nodes.split_label(label)[1], label) for label in sorted(self.nodes.rows))
        return _group_labels((local_id, label) for local_id, label in pairs if local_id != label)

    @cached_property
    def _labels_by_alias(self) -> dict[str, list[str]]:
        """Labels by their case-folded name, qualified name and short IRI. A label that is its own name has no alias."""
        named_labels = [label for label in self.label_to_index if self.get_name(label) != label]
        alias_functions = self.get_name, self._get_qualified_name, shorten_iri
        pairs = ((get_alias(label).casefold(), label) for label in named_labels for get_alias in alias_functions)
        return _group_labels(dict.fromkeys(pairs))

    @cached_property
    def _isolated_labels_by_name(self) -> dict[str, list[str]]:
        """The node table's labels that have no index, by case-folded name."""
        labels = (label for label in self.nodes.rows if label not in self.label_to_index)
        return _group_labels((self.get_name(label).casefold(), label) for label in labels)

    def _format_suggestions(self, text: str) -> str:
        """Return the suffix of an error message that lists the names most similar to `text`, or an empty string."""
        from rapidfuzz import process, utils

        choices = self._labels_by_name | {label: [label] for label in self.label_to_index if self.nodes[label].name}
        matches = process.extract(
            shorten_iri(text),
            choices.keys(),
            processor=utils.default_process,
            limit=MAX_SUGGESTIONS,
            score_cutoff=MIN_SUGGESTION_SIMILARITY,
        )
        names = dict.fromkeys(repr(self.get_display_name(choices[match[0]][0])) for match in matches)
        return f"; closest: {', '.join(names)}" if names else ""


def _group_labels(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    labels_by_key = defaultdict(list)
    for key, label in pairs:
        labels_by_key[key].append(label)
    return dict(labels_by_key)
