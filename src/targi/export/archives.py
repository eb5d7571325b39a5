"""Copying of compressed files and of archives in which some members are replaced."""

import copy
import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO

from targi.io.input_files import COMPRESSION_EXTENSIONS, InputFile


def get_compression(path: PurePath) -> str | None:
    """Return the compression that the extension of `path` selects, such as "gz", or None."""
    extension = path.suffix.lower().replace(".tgz", ".gz").replace(".gzip", ".gz")
    return extension.removeprefix(".") if extension in COMPRESSION_EXTENSIONS else None


def get_file_compression(file: InputFile) -> str | None:
    """Return the compression of `file` as a whole. The extension of a Parquet file may name only its codec."""
    return get_compression(file.path) if file.is_compressed or file.suffix == ".tgz" else None


@contextmanager
def open_compressed(path: Path, compression: str | None) -> Iterator[IO[bytes]]:
    """Open `path` for writing with `compression`, whatever its extension."""
    from xopen import xopen

    with path.open("wb") as file:
        if compression is None:
            yield file
        else:
            with xopen(file, "wb", threads=0, format=compression) as compressed_file:
                yield compressed_file


def copy_archive(file: InputFile, replacements: Mapping[PurePath, Path], output: IO[bytes]) -> None:
    """Copy a ZIP or tar archive with all its members, in order.

    Args:
        file: The archive.
        replacements: The files that contain the new content of some members, by member name.
        output: The stream to write to.
    """
    with file.open() as stream:
        (_copy_zip if file.suffix == ".zip" else _copy_tar)(stream, replacements, output)


def _copy_zip(stream: IO[bytes], replacements: Mapping[PurePath, Path], output: IO[bytes]) -> None:
    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(output, "w") as destination:
        destination.comment = source.comment
        for member in source.infolist():
            replacement = replacements.get(PurePath(member.filename))
            new_member = copy.copy(member)
            new_member.file_size = os.path.getsize(replacement) if replacement else member.file_size
            content = replacement.open("rb") if replacement else source.open(member)
            with content, destination.open(new_member, "w") as new_content:
                shutil.copyfileobj(content, new_content)


def _copy_tar(stream: IO[bytes], replacements: Mapping[PurePath, Path], output: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream) as source, tarfile.open(fileobj=output, mode="w|") as destination:
        for member in source:
            if replacement := replacements.get(PurePath(member.name)):
                new_member = member.replace()
                new_member.size = os.path.getsize(replacement)
                new_member.pax_headers = {key: value for key, value in member.pax_headers.items() if key != "size"}
                with replacement.open("rb") as content:
                    destination.addfile(new_member, content)
            else:
                destination.addfile(member, source.extractfile(member) if member.isfile() else None)
