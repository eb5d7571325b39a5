"""Parsing of XML with Expat, which loads no external entity or DTD and limits the expansion of internal entities."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree
from xml.parsers import expat

from targi.errors import TargiError
from targi.io.input_files import InputFile

_TRUNCATION_ERRORS = {
    expat.errors.codes[message]
    for message in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_PARTIAL_CHAR,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}
_CHUNK_SIZE = 1 << 20


def parse_xml(file: InputFile, format_name: str) -> ElementTree.Element:
    """Return the root element, which must be named after the format. Namespaces are removed from all tags."""
    with _convert_xml_errors(file, format_name), file.open() as stream:
        root = ElementTree.parse(stream).getroot()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != format_name.lower():
        raise TargiError(f"cannot read {file.name} as {format_name}: its root element is <{root.tag}>")
    return root


def validate_xml(file: InputFile, format_name: str) -> str:
    """Check in constant memory that `file` is complete and well-formed, and return the name of its root element."""
    parser = expat.ParserCreate()
    root_names = []

    def record_root(name: str, attributes: dict[str, str]) -> None:
        root_names.append(name)
        parser.StartElementHandler = None

    parser.StartElementHandler = record_root
    with _convert_xml_errors(file, format_name), file.open() as stream:
        while chunk := stream.read(_CHUNK_SIZE):
            parser.Parse(chunk)
        parser.Parse(b"", True)
    return root_names[0]


@contextmanager
def _convert_xml_errors(file: InputFile, format_name: str) -> Iterator[None]:
    try:
        yield
    except (ElementTree.ParseError, expat.ExpatError) as error:
        cause = f"the file is incomplete ({error})" if error.code in _TRUNCATION_ERRORS else str(error)
        raise TargiError(f"cannot read {file.name} as {format_name}: {cause}") from error
    except (LookupError, ValueError) as error:  # an unknown or multi-byte encoding in the XML declaration
        raise TargiError(f"cannot read {file.name} as {format_name}: {error}; save it as UTF-8") from error
