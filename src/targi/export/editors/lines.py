"""`LineEditor`, which copies a text file byte for byte, except for the lines that it is told to replace."""

import codecs
import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count, islice
from typing import IO, BinaryIO, cast

from targi.export.edits import raise_unsupported_fact
from targi.io.input_files import InputFile

_ENCODINGS_BY_BYTE_ORDER_MARK = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class LineEditor:
    """A cursor that moves forward through the lines of a file, and writes the edited file.

    Args:
        name: The file's name in messages.
        stream: Its content after any byte order mark.
        encoding: An encoding that adds no byte order mark.
        output: The stream to write to.
    """

    def __init__(self, name: str, stream: IO[bytes], encoding: str, output: IO[bytes]) -> None:
        self._name = name
        self._encoding = encoding
        self._output = output
        # Some encodings do not round-trip, so lines are split as Latin-1, which does, wherever that finds their ends.
        split_encoding = "latin-1" if "\r\n".encode(encoding) == b"\r\n" else encoding
        text = io.TextIOWrapper(cast(BinaryIO, stream), split_encoding, newline="")
        first_line = text.readline()
        self._newline = first_line[len(first_line.rstrip("\r\n")) :] or "\n"
        self._lines = (line.encode(split_encoding) for line in chain([first_line], text))
        self._lookahead: deque[bytes] = deque()
        self._line_number = 1
        self._last_written_line = b""

    def copy_until(self, line_number: int | None) -> None:
        """Copy the lines before `line_number`, or all the remaining lines if it is None."""
        for line in self._take_lines(None if line_number is None else max(line_number - self._line_number, 0)):
            self._output.write(line)
            self._last_written_line = line

    def peek_lines(self) -> Iterator[str]:
        """Yield the lines from the cursor on, each ending in `\\n`, without moving the cursor."""
        for index in count():
            if index == len(self._lookahead):
                self._lookahead.extend(islice(self._lines, 1))
            if index == len(self._lookahead):
                return
            yield self._lookahead[index].decode(self._encoding).rstrip("\r\n") + "\n"

    def replace_lines(self, line_count: int, lines: Iterable[str]) -> None:
        """Skip `line_count` lines, and write `lines`, each with the file's line ending."""
        deque(self._take_lines(line_count), maxlen=0)
        for line in lines:
            previous_line = self._last_written_line.decode(self._encoding)
            prefix = self._newline if previous_line and not previous_line.endswith(("\n", "\r")) else ""
            try:
                self._last_written_line = f"{prefix}{line}{self._newline}".encode(self._encoding)
            except UnicodeEncodeError as error:
                cause = f"the encoding {self._encoding} has no {error.object[error.start]!r}"
                raise_unsupported_fact(self._name, [line], cause)
            self._output.write(self._last_written_line)

    def append_lines(self, lines: Iterable[str]) -> None:
        """Copy the rest of the file, and write `lines` after it."""
        self.copy_until(None)
        self.replace_lines(0, lines)

    def _take_lines(self, line_count: int | None) -> Iterator[bytes]:
        buffered_lines = (self._lookahead.popleft() for _ in range(len(self._lookahead)))
        self._line_number += line_count or 0
        return islice(chain(buffered_lines, self._lines), line_count)


@contextmanager
def open_line_editor(file: InputFile, encoding: str, output: IO[bytes]) -> Iterator[LineEditor]:
    """Copy the byte order mark of `file`, if any, and yield an editor of its lines. The mark overrides `encoding`."""
    with file.open() as stream:
        start = stream.read(4)
    mark = next((mark for mark in _ENCODINGS_BY_BYTE_ORDER_MARK if start.startswith(mark)), b"")
    encoding = _ENCODINGS_BY_BYTE_ORDER_MARK.get(mark, codecs.lookup(encoding).name.removesuffix("-sig"))
    with file.open() as stream:
        output.write(stream.read(len(mark)))
        yield LineEditor(file.name, stream, encoding, output)
