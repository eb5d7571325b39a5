"""Decoding of an input file as text, with a limit on the line length."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from targi.errors import TargiError
from targi.graph import limits
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions

BLOCK_SIZE = limits.MAX_LINE_LENGTH  # in characters; no larger, so that an overlong line cannot fit inside a block


class TextFile:
    """An input file as text. The encoding is that of its byte order mark, else `options.encoding`, else UTF-8."""

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self._file = file
        self._options = options
        with file.open() as stream:
            detected = json.detect_encoding(stream.read(4))  # detects UTF-8, -16 and -32 in any text, not only JSON
        self._has_detected_encoding = detected != "utf-8"
        self.encoding = detected if self._has_detected_encoding else options.encoding or detected

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        """Open the text with universal newlines. A decoding error within the block becomes a `TargiError`."""
        try:
            with self._file.open() as binary, io.TextIOWrapper(cast(BinaryIO, binary), self.encoding) as stream:
                yield stream
        except UnicodeError as error:
            raise TargiError(self._describe_decoding_error(error)) from error

    def _describe_decoding_error(self, error: UnicodeError) -> str:
        """Return the cause of `error`, with advice that the user has not followed yet."""
        message = f"{self._file.name} is not {self.encoding.upper().removesuffix('-SIG')} text"
        if isinstance(error, UnicodeDecodeError):
            if b"\0" in error.object and not self._has_detected_encoding:
                return describe_binary_file(self._file)
            message += f": it contains the byte 0x{error.object[error.start]:02X}"
        if self._has_detected_encoding:
            return f"{message}. Its first bytes declare that encoding, so it is damaged or mixed; save it as UTF-8"
        if codecs.lookup(self.encoding).name != "utf-8":
            return f"{message}. Omit the encoding option if the file is UTF-8, or else specify its actual encoding"
        return (
            f"{message}. Save it as UTF-8, or specify its encoding. For Excel's plain CSV in Western Europe and the "
            f"Americas, pass {self._options.format_option('encoding', 'cp1252')}"
        )

    def read_line(self, stream: io.TextIOWrapper, consumed_length: int = 0) -> str:
        """Read the rest of the current line, of which `consumed_length` characters have already been read."""
        line = stream.readline(limits.MAX_LINE_LENGTH)
        if consumed_length + len(line) >= limits.MAX_LINE_LENGTH:
            raise TargiError(
                f"{self._file.name} has a line that exceeds the limit of {limits.MAX_LINE_LENGTH:,} characters"
            )
        return line

    def read_blocks(self, stream: io.TextIOWrapper) -> Iterator[str]:
        """Yield blocks of about `BLOCK_SIZE` characters. Each consists of complete lines and ends in a newline."""
        while block := stream.read(BLOCK_SIZE):
            partial_line_length = len(block) - block.rfind("\n") - 1
            block += self.read_line(stream, partial_line_length)
            yield block if block.endswith("\n") else f"{block}\n"


def describe_binary_file(file: InputFile) -> str:
    """Return the error message for a file that was opened as text, but contains NUL bytes."""
    if extension := file.detect_extension():
        return f"{file.name} contains NUL bytes, so it is not text; give it the extension of its content, {extension}"
    return (
        f"{file.name} contains NUL bytes, so it is not text; give it its format's extension, such as .xlsx, or "
        "convert it to CSV or Parquet"
    )
