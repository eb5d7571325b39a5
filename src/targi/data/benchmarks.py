"""Locates public benchmarks on disk, or downloads them once from pinned commits, and verifies their checksums."""

import csv
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path
from rich.progress import DownloadColumn, Progress

from targi.data.catalogue import load_catalogue
from targi.data.dataset import Dataset, read_dataset
from targi.data.layouts import INDUCTIVE_SUFFIX
from targi.errors import TargiError
from targi.files import write_atomically
from targi.terminal import create_console, print_note

ORIGIN = "https://raw.githubusercontent.com"
BACKOFF_SECONDS = 1.0  # doubles at each retry, unless the server sends Retry-After
RETRY_STATUS_CODES = (429, 500, 502, 503, 504)
TIMEOUT_SECONDS = 30
DOWNLOAD_BLOCK_SIZE = 1 << 16  # bytes between updates of the progress bar
VALID_FRACTION = 0.1  # of the known facts, held out if a benchmark has no validation targets


class PinnedFile(NamedTuple):
    """One row of `sources.tsv`: a benchmark's file, and its published origin."""

    file: str  # relative to the data directory
    github_repository: str
    commit: str
    path: str  # within the repository
    git_blob_sha1: str
    sha256: str  # or "unknown"

    def matches_checksum(self, content: bytes) -> bool:
        """Check `content` against the SHA-256 hash or, if that is unknown, the Git blob hash."""
        if self.sha256 != "unknown":
            return hashlib.sha256(content).hexdigest() == self.sha256
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == self.git_blob_sha1


def load_benchmark(folder: str) -> Dataset:
    """Load a benchmark for training. `folder`, which is a config key, is its `Benchmark.directory`."""
    dataset = replace(read_dataset(locate_benchmark(folder)), name=folder)
    return dataset.reject_leaks().with_validation_targets(VALID_FRACTION)


def locate_benchmark(directory: str) -> Path:
    """Return the path of a benchmark: in `$TARGI_DATA` if it is complete there, and otherwise in the user's cache.

    Args:
        directory: The benchmark's `Benchmark.directory`.

    Raises:
        TargiError: If a file that the cache is missing cannot be downloaded, or a file fails its checksum.
    """
    pinned_files = _list_pinned_files(directory)
    configured_root = os.environ.get("TARGI_DATA")
    if configured_root and not _list_missing_files(pinned_files, Path(configured_root).expanduser()):
        root = Path(configured_root).expanduser()
    else:
        root = user_cache_path("targi") / "data"
        if _list_missing_files(pinned_files, root):
            _download_missing_files(directory, pinned_files, root)
    for pinned_file in pinned_files:
        path = root / pinned_file.file
        if not pinned_file.matches_checksum(path.read_bytes()):
            raise TargiError(
                f"{path} does not match the published file's checksum. Delete it to download it again, "
                "or train on changed files with dataset=folder"
            )
    return root / directory


def resolve_dataset_path(source: str | Path) -> str | Path:
    """Return the directory of a named benchmark, and any other source unchanged. An existing path takes precedence."""
    if str(source) not in load_catalogue() or Path(source).exists():
        return source
    return locate_benchmark(load_catalogue()[str(source)].directory)


def _list_pinned_files(directory: str) -> list[PinnedFile]:
    with Path(__file__).with_name("sources.tsv").open(encoding="utf-8") as file:
        rows = [PinnedFile(**row) for row in csv.DictReader(file, delimiter="\t")]
    pinned_files = [row for row in rows if row.file.rpartition("/")[0] in (directory, directory + INDUCTIVE_SUFFIX)]
    if not pinned_files:
        raise TargiError(f"there is no benchmark {directory!r}")
    return pinned_files


def _list_missing_files(pinned_files: list[PinnedFile], root: Path) -> list[PinnedFile]:
    return [pinned_file for pinned_file in pinned_files if not (root / pinned_file.file).is_file()]


def _download_missing_files(directory: str, pinned_files: list[PinnedFile], root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):  # of several concurrent jobs, one downloads and the others wait
        missing_files = _list_missing_files(pinned_files, root)
        if missing_files:
            credits = {benchmark.directory: benchmark.credit for benchmark in load_catalogue().values()}
            print_note(f"Downloading {directory}, by {credits[directory.removesuffix(INDUCTIVE_SUFFIX)]}.")
        for pinned_file in missing_files:
            _download_file(pinned_file, root / pinned_file.file)


def _download_file(pinned_file: PinnedFile, path: Path) -> None:
    """Download and verify a file. `path` is created only if both succeed."""
    import requests
    from urllib3.util import Retry

    url = f"{ORIGIN}/{pinned_file.github_repository}/{pinned_file.commit}/{pinned_file.path}"
    columns = *Progress.get_default_columns(), DownloadColumn()
    progress = Progress(*columns, console=create_console(stderr=True), transient=True)
    retry = Retry(total=5, connect=1, backoff_factor=BACKOFF_SECONDS, status_forcelist=RETRY_STATUS_CODES)
    content = bytearray()
    try:
        with requests.Session() as session, progress:
            session.mount(ORIGIN, requests.adapters.HTTPAdapter(max_retries=retry))
            response = session.get(url, timeout=TIMEOUT_SECONDS, stream=True, headers={"Accept-Encoding": "identity"})
            response.raise_for_status()
            task = progress.add_task(pinned_file.file, total=int(response.headers.get("Content-Length", 0)) or None)
            for block in response.iter_content(DOWNLOAD_BLOCK_SIZE):
                content += block
                progress.advance(task, len(block))
    except requests.RequestException as error:
        raise TargiError(f"cannot download {url} ({error}). Fetch it elsewhere and save it as {path}") from error
    if not pinned_file.matches_checksum(bytes(content)):
        raise TargiError(f"{url} arrived incomplete or changed. Try again, or save the published file as {path}")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
