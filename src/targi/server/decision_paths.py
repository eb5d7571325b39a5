"""The default decision file of a graph.

Graphs with the same name can be served from one directory, so a hidden file next to each decision file records the
source that owns it. The owner is a location and not a digest, because users edit their facts.
"""

import glob
import hashlib
import os
import re
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from targi.errors import TargiError
from targi.files import read_json, write_json
from targi.graph.graph import Graph
from targi.io.databases.source import get_url_scheme, redact_source
from targi.io.label_matching import LabelMatcher
from targi.io.lists import read_decision_rows

DECISION_FILE_SUFFIX = ".reviewed.csv"
DEFAULT_GRAPH_NAME = "graph"
MIN_MATCHED_FRACTION = 0.5  # of the rows of a file without an owner, for a graph to claim it


class SourceIdentity(NamedTuple):
    """What identifies a graph's source. It contains no password."""

    location: str  # a URL, or a path or glob relative to the working directory
    query_digest: str  # of the SQL query, if any

    @classmethod
    def from_source(cls, source: str, query: str | None) -> SourceIdentity:
        """Identify the FACTS argument of a command, with its `--query`."""
        location = redact_source(source) if _is_url(source) else os.path.relpath(os.path.expanduser(source))
        return cls(location, hashlib.sha256(" ".join(query.split()).encode()).hexdigest() if query else "")

    @property
    def graph_name(self) -> str:
        """The name of the file, directory or database."""
        path = re.split("[?;]", self.location)[0] if _is_url(self.location) else os.path.abspath(self.location)
        name = Path(path).name
        return DEFAULT_GRAPH_NAME if not name or glob.has_magic(name) else name

    @property
    def exists(self) -> bool:
        """Whether the source is still at its location."""
        return _is_url(self.location) or os.path.exists(self.location) or bool(glob.glob(self.location, recursive=True))

    def refers_to(self, other: SourceIdentity) -> bool:
        """Return whether both identify the same source, possibly through a symbolic link."""
        is_same_location = os.path.realpath(self.location) == os.path.realpath(other.location)
        return is_same_location and self.query_digest == other.query_digest


def get_default_decision_path(source: SourceIdentity, number: int = 1) -> Path:
    """Return `NAME.reviewed.csv`, or from the second graph of that name, `NAME.2.reviewed.csv` and so on."""
    infix = f".{number}" if number > 1 else ""
    return Path(f"{_get_stem(source)}{infix}{DECISION_FILE_SUFFIX}")


def claim_decision_path(source: SourceIdentity, graph: Graph) -> Path:
    """Return the decision file of `source` in the working directory, and record that `source` owns it.

    That is the file that it already owns; or else a file whose owner is unrecorded or has moved, if its rows match
    `graph`; or else a new file.
    """
    if not os.access(Path(), os.W_OK):
        raise TargiError(f"cannot write decisions to {Path.cwd()}; choose a file elsewhere with --reviewed")
    with FileLock(f".{get_default_decision_path(source)}.lock"):
        owners = {path: _read_owner(path) for path in _list_decision_paths(source)}
        for path, owner in owners.items():
            if owner is not None and owner.refers_to(source):
                return path
        unowned_paths = [path for path, owner in owners.items() if owner is None or not owner.exists]
        claimed_path = _select_matching_path(unowned_paths, source, graph)
        if claimed_path is None:
            paths = (get_default_decision_path(source, number) for number in count(1))
            claimed_path = next(path for path in paths if path not in owners)
        write_json(_get_owner_path(claimed_path), source._asdict())
        return claimed_path


def _is_url(source: str) -> bool:
    return get_url_scheme(source) is not None


def _get_stem(source: SourceIdentity) -> str:
    return source.graph_name.partition(".")[0]


def _get_owner_path(decision_path: Path) -> Path:
    return Path(f".{decision_path}.source")


def _list_decision_paths(source: SourceIdentity) -> list[Path]:
    """Return the paths for graphs of this name that exist or have an owner, by ascending number."""
    name_pattern = rf"{re.escape(_get_stem(source))}(?:\.([0-9]+))?{re.escape(DECISION_FILE_SUFFIX)}"
    matches = (re.fullmatch(rf"\.?{name_pattern}(?:\.source)?", name) for name in os.listdir())
    numbers = {int(match[1] or 1) for match in matches if match}
    return [get_default_decision_path(source, number) for number in sorted(numbers)]


def _read_owner(decision_path: Path) -> SourceIdentity | None:
    owner_path = _get_owner_path(decision_path)
    if not owner_path.exists():
        return None
    match read_json(owner_path):
        case {"location": str(location), "query_digest": str(query_digest)}:
            return SourceIdentity(location, query_digest)
    raise TargiError(f"{owner_path} does not name the graph that {decision_path} belongs to; delete it")


def _select_matching_path(paths: list[Path], source: SourceIdentity, graph: Graph) -> Path | None:
    """Return the one of `paths` whose rows match `graph` best, or None if too few do.

    A graph in the working directory needs only one matching row, as it may have been edited since the review.
    """
    matcher = LabelMatcher(graph)
    fractions = {path: _compute_matched_fraction(path, matcher) for path in paths}
    best_path = max(fractions, key=fractions.__getitem__, default=None)
    if best_path is None or not fractions[best_path]:
        return None
    is_local = Path(source.location).parent == Path()
    return best_path if is_local or fractions[best_path] >= MIN_MATCHED_FRACTION else None


def _compute_matched_fraction(path: Path, matcher: LabelMatcher) -> float:
    """Return the fraction of the rows whose labels are all in the graph. A file without rows matches any graph."""
    matches = [matcher.match_triple(row.fact) for row in read_decision_rows(path if path.exists() else None)]
    if not matches:
        return 1
    return sum(all(match.is_known) for match in matches) / len(matches)
