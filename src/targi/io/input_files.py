"""Expansion of a path into input files: the matches of a glob, the members of an archive, or a table's part files."""

import glob
import io
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path, PurePath
from typing import IO, NamedTuple, TextIO

from targi.errors import TargiError
from targi.io.readers.signatures import PARQUET_SIGNATURE, match_signature
from targi.io.table import DEFAULT_RELATION

STANDARD_INPUT = "-"
COMPRESSION_EXTENSIONS = (".gz", ".gzip", ".bz2", ".xz", ".zst")
PARQUET_EXTENSIONS = (".parquet", ".pq", ".parq")
# In `facts.parquet.gzip`, as pandas documents it, the last extension names the codec of the pages inside the file.
_PARQUET_CODEC_EXTENSIONS = (*COMPRESSION_EXTENSIONS, ".snappy", ".zstd", ".brotli", ".br", ".lz4")
ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tgz")
DOCUMENTATION_PREFIXES = ("readme", "license", "licence", "notice", "citation", "changelog")
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
# xopen's optional decompressors each define their own exception. They are matched by name to avoid importing them.
_DECOMPRESSOR_ERROR_NAMES = ("IsalError", "ZstdError")
_ZIP_ENCRYPTED_FLAG = 0x1
_ZIP_METHOD_NAMES = {9: "Deflate64", 95: "XZ", 98: "PPMd"}  # Windows uses Deflate64 for large files


class InputFile(NamedTuple):
    """A file on disk or in an archive, which may be compressed."""

    name: str  # for messages
    path: PurePath  # on disk, or within its archive
    open_raw: Callable[[], IO[bytes]]  # opens the file without decompressing it

    @property
    def is_compressed(self) -> bool:
        """Whether the file as a whole is compressed."""
        if self.path.suffix.lower() not in COMPRESSION_EXTENSIONS:
            return False
        if self.suffix not in PARQUET_EXTENSIONS:
            return True
        with _convert_read_errors(self.name), self.open_raw() as raw_file:
            return raw_file.read(len(PARQUET_SIGNATURE)) != PARQUET_SIGNATURE

    @property
    def suffix(self) -> str:
        """The format's extension: `.csv` for `facts.CSV.gz`."""
        return get_format_extension(self.path)

    @property
    def stem(self) -> str:
        """The file name without extensions. Spark's part files take the name of their directory."""
        is_part_file = self.path.name.startswith("part-") and self.path.parent.name
        return get_uncompressed_stem(self.path.parent if is_part_file else self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content. It can be opened more than once."""
        with _convert_read_errors(self.name), self.open_raw() as raw_file:
            if not self.is_compressed:
                yield raw_file
                return
            from xopen import xopen

            with xopen(raw_file, "rb", threads=0) as file:
                yield file

    def detect_extension(self) -> str:
        """Return the extension that the start of the decompressed content identifies, or an empty string."""
        with self.open() as stream:
            return match_signature(stream)


def is_partitioned_table(directory: Path, extensions: Collection[str]) -> bool:
    """Return whether `directory` is one table in part files, which Spark and Dask name like a file: `x.parquet/`."""
    return get_format_extension(directory) in extensions and not any(directory.glob("train.*"))


def get_uncompressed_stem(path: PurePath) -> str:
    """Return the file name without its format and compression extensions."""
    return _strip_compression_extension(path).stem


def get_format_extension(path: PurePath) -> str:
    """Return the lower-case extension that precedes any compression extension."""
    return _strip_compression_extension(path).suffix.lower()


def find_input_files(pattern: str, extensions: Collection[str]) -> Iterator[InputFile]:
    """Yield the files that a path or glob refers to. Each is readable only until the next one is requested.

    Args:
        pattern: A file, an archive, a partitioned table, a glob that matches any of those, or `-` for standard input.
        extensions: The extensions of data files. Other members of an archive or a partitioned table are ignored.
    """
    for file in find_source_files(pattern, extensions):
        yield from expand_archive(file, extensions)


def find_source_files(pattern: str, extensions: Collection[str]) -> Iterator[InputFile]:
    """Yield what `find_input_files` does, but archives instead of their members."""
    if pattern == STANDARD_INPUT:
        yield _read_standard_input(sys.stdin)
        return
    pattern_path = Path(pattern).expanduser()
    with _convert_read_errors(pattern):
        matches = [] if pattern_path.exists() else sorted(map(Path, glob.glob(str(pattern_path), recursive=True)))
        for path in matches or [pattern_path]:
            if not path.is_dir():
                yield _make_input_file(path)
            elif is_partitioned_table(path, extensions):
                for part in sorted(path.rglob("*")):
                    if part.is_file() and _is_data_file(part.relative_to(path), extensions):
                        yield _make_input_file(part)
            elif not matches:
                raise TargiError(f"{path} is a directory; pass one file in it, or a quoted glob such as '{path}/*.csv'")


def _make_input_file(path: Path) -> InputFile:
    """Return the file at `path`. A pipe can be read only once, so its content is buffered."""
    if path.is_file() or not path.exists():
        return InputFile(str(path), path, lambda: path.open("rb"))
    return _buffer_pipe(str(path), path, path.read_bytes())


@cache
def _read_standard_input(stream: TextIO | None) -> InputFile:
    """Return the content of `stream`. It is cached, because some commands read their input more than once."""
    if stream is None or stream.isatty():
        raise TargiError("`-` reads standard input, but nothing is piped to it")
    with _convert_read_errors("standard input"):
        return _buffer_pipe("standard input", PurePath(DEFAULT_RELATION), stream.buffer.read())


def _buffer_pipe(name: str, path: PurePath, content: bytes) -> InputFile:
    """Return a file that can be opened repeatedly. If `path` has no extension, add that of the content's signature."""
    file = InputFile(name, path, partial(io.BytesIO, content))
    if path.suffix:
        return file
    compression = file.detect_extension()
    if compression not in COMPRESSION_EXTENSIONS:
        return file._replace(path=path.with_suffix(compression))
    extension = file._replace(path=path.with_suffix(compression)).detect_extension()
    return file._replace(path=path.with_name(path.name + extension + compression))


def expand_archive(file: InputFile, extensions: Collection[str]) -> Iterator[InputFile]:
    """Yield the data files in `file` if it is an archive, and otherwise `file` itself."""
    if file.suffix not in ARCHIVE_EXTENSIONS:
        yield file
        return
    with _open_archive(file) as (member_names, open_member):
        has_one_member = len(member_names) == 1
        data_names = [name for name in member_names if has_one_member or _is_data_file(PurePath(name), extensions)]
        if not data_names:
            raise TargiError(f"{file.name} contains no file with a supported extension, such as .csv or .parquet")
        for name in sorted(data_names):
            yield InputFile(f"{file.name}: {name}", PurePath(name), partial(open_member, name))


@contextmanager
def _open_archive(file: InputFile) -> Iterator[tuple[list[str], Callable[[str], IO[bytes]]]]:
    """Yield the names of the regular files in a ZIP or tar archive, and a function that opens one."""
    if file.suffix == ".zip":
        with file.open() as stream, zipfile.ZipFile(stream) as zip_archive:
            members = zip_archive.infolist()
            if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
                raise TargiError(f"{file.name} is password-protected; extract it first")
            names = [member.filename for member in members if not member.is_dir()]
            yield names, partial(_open_zip_member, zip_archive)
    else:
        with file.open() as stream, tarfile.open(fileobj=stream) as tar_archive:
            yield [member.name for member in tar_archive if member.isfile()], partial(_open_tar_member, tar_archive)


def _open_zip_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        return archive.open(name)
    except NotImplementedError as error:
        method = archive.getinfo(name).compress_type
        method_name = _ZIP_METHOD_NAMES.get(method, method)
        raise zipfile.BadZipFile(
            f"its compression method ({method_name}) is not supported; extract the archive first"
        ) from error


def _open_tar_member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    stream = archive.extractfile(name)
    assert stream is not None  # `name` is a regular file
    return stream


def _is_data_file(path: PurePath, extensions: Collection[str]) -> bool:
    """Return whether `path` has one of `extensions`, and is neither hidden nor documentation."""
    is_hidden = any(part.startswith((".", "_")) for part in path.parts)
    is_documentation = path.name.lower().startswith(DOCUMENTATION_PREFIXES)
    return get_format_extension(path) in extensions and not is_hidden and not is_documentation


def _strip_compression_extension(path: PurePath) -> PurePath:
    is_parquet = path.stem.lower().endswith(PARQUET_EXTENSIONS)
    extensions = _PARQUET_CODEC_EXTENSIONS if is_parquet else COMPRESSION_EXTENSIONS
    return path.with_suffix("") if path.suffix.lower() in extensions else path


@contextmanager
def _convert_read_errors(name: str) -> Iterator[None]:
    """Re-raise I/O and decompression errors as a `TargiError` that names the file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, READ_ERRORS) or type(error).__name__ in _DECOMPRESSOR_ERROR_NAMES:
            raise TargiError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error
        raise
