"""Finds the files of a benchmark directory in the InGram, ILPC, ULTRA, GraIL or transductive layout."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from targi.errors import TargiError
from targi.io.formats import READERS_BY_EXTENSION
from targi.io.input_files import ARCHIVE_EXTENSIONS, DOCUMENTATION_PREFIXES, get_format_extension, get_uncompressed_stem

INDUCTIVE_SUFFIX = "_ind"  # GraIL keeps the training graph in NAME, and the inference graph and targets in NAME_ind
UNDIRECTED_RELATIONS_FILE = "undirected_relations.json"  # a list of labels, which `targi split` writes

# The file stems of each part, in order of preference.
TRAIN_STEMS = ("train", "transductive_train")
VALID_STEMS = ("valid", "dev", "validation", "val")
TEST_STEMS = ("test",)
INGRAM_STEMS = ("msg",)
INFERENCE_STEMS = ("inference", "inference_graph")  # ILPC's and ULTRA's
INFERENCE_VALID_STEMS = ("inference_validation", "inference_valid", "inf_valid")
INFERENCE_TEST_STEMS = ("inference_test", "inf_test")


class BenchmarkPaths(NamedTuple):
    """The file of each part of a benchmark, or `None` if it has none."""

    train: Path | None
    nodes: Path | None
    known: Path  # the inference graph; in the transductive layout, the same file as `train`
    valid: Path | None
    test: Path | None
    undirected_relations: Path | None


def has_benchmark_files(directory: Path) -> bool:
    """Return whether `directory` has a benchmark's graph, or both its files of targets."""
    stems = {_get_stem(path) for path in _list_readable_files(directory)}
    has_targets = not stems.isdisjoint(VALID_STEMS) and not stems.isdisjoint(TEST_STEMS)
    return has_targets or not stems.isdisjoint(TRAIN_STEMS + INGRAM_STEMS + INFERENCE_STEMS)


def find_benchmark_paths(directory: Path) -> BenchmarkPaths:
    """Detect the layout of an absolute `directory`. For GraIL's layout, it may be either of the two directories."""
    train_directory = directory
    stems: tuple[tuple[str, ...], ...]
    if _find_file(directory, INGRAM_STEMS):
        stems = INGRAM_STEMS, VALID_STEMS, TEST_STEMS
    elif _find_file(directory, INFERENCE_STEMS):
        stems = INFERENCE_STEMS, INFERENCE_VALID_STEMS, INFERENCE_TEST_STEMS
    else:  # GraIL or transductive
        stems = TRAIN_STEMS, VALID_STEMS, TEST_STEMS
        base_directory = directory.with_name(directory.name.removesuffix(INDUCTIVE_SUFFIX))
        inductive_directory = base_directory.with_name(base_directory.name + INDUCTIVE_SUFFIX)
        if base_directory.is_dir() and inductive_directory.is_dir():
            train_directory = base_directory
            directory = inductive_directory
    train = _find_file(train_directory, TRAIN_STEMS)
    nodes = _find_file(directory, ("nodes",))
    known, valid, test = (_find_file(directory, part_stems) for part_stems in stems)
    if known is None:
        raise TargiError(
            f"{directory} has no msg.txt, inference.txt or train.txt. To read other files, pass one, or a quoted glob"
        )
    undirected_path = directory / UNDIRECTED_RELATIONS_FILE
    return BenchmarkPaths(train, nodes, known, valid, test, undirected_path if undirected_path.is_file() else None)


def list_unread_files(directory: Path, read_paths: Iterable[Path]) -> list[Path]:
    """Return the data files in `directory` other than `read_paths`.

    A data file has the extension of a format or an archive, or the stem of a file of targets.
    """
    resolved_paths = {path.resolve() for path in read_paths}
    extensions = {*READERS_BY_EXTENSION, *ARCHIVE_EXTENSIONS}
    target_stems = VALID_STEMS + TEST_STEMS + INFERENCE_VALID_STEMS + INFERENCE_TEST_STEMS
    return [
        path
        for path in sorted(directory.glob("[!._]*"))
        if (get_format_extension(path) in extensions or _get_stem(path) in target_stems)
        and not path.name.lower().startswith(DOCUMENTATION_PREFIXES)
        and path.resolve() not in resolved_paths
    ]


def _find_file(directory: Path, stems: tuple[str, ...]) -> Path | None:
    """Return the one file with the first of `stems` that occurs, in any readable format, compressed or not."""
    readable_paths = _list_readable_files(directory)
    for stem in stems:
        paths = [path for path in readable_paths if _get_stem(path) == stem]
        if len(paths) > 1:
            raise TargiError(f"{directory} holds both {paths[0].name} and {paths[1].name}; keep one")
        if paths:
            return paths[0]
    return None


def _list_readable_files(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.glob("*.*")) if get_format_extension(path) in READERS_BY_EXTENSION]


def _get_stem(path: Path) -> str:
    return get_uncompressed_stem(path).lower()
