"""Identification of a format from the first bytes of a file, for pipes and for extensions that several formats use."""

import codecs
import re
from typing import IO

PARQUET_SIGNATURE = b"PAR1\x15"  # the magic number, and the first byte of a page header
_SEARCH_BYTES = 1 << 16
_LEADING_COMMENTS = rb"\s*+(?:#.*\n\s*)*+"
_EXTENSION_BY_SIGNATURE = {  # the first match applies
    rb"\x1f\x8b": ".gz",
    rb"BZh\d1AY": ".bz2",
    rb"\xfd7zXZ": ".xz",
    rb"\x28\xb5\x2f\xfd": ".zst",
    PARQUET_SIGNATURE: ".parquet",
    rb"(?s)PK\x03\x04.*xl/work(?:book|sheets)": ".xlsx",
    rb"PK\x03\x04": ".zip",
    rb"(?s).{257}ustar *\0": ".tar",
    rb'\s*+(?:\{\s*"|\[\s*[\[{"])': ".json",
    rb"(?s)\s*+(?:<[?!].*)?<graphml[\s>]": ".graphml",
    rb"(?s)\s*+(?:<[?!].*)?<gexf[\s>]": ".gexf",
    rb"\s*+<(?:\?xml|!--|!DOCTYPE|[\w:.-]+\s[^<>]*xmlns)": ".rdf",
    _LEADING_COMMENTS + rb"(?i:@?prefix\s+[\w.-]*:|@?base)\s*<": ".trig",
    _LEADING_COMMENTS + rb"(?:<[^\s>]+>|_:\S+)[ \t]+<[^\s>]+>[ \t].*\.[ \r]*(?:\n|\Z)": ".nq",
    _LEADING_COMMENTS + rb"(?:Prefix|Ontology) ?\(": ".ofn",
    _LEADING_COMMENTS + rb"(?:Prefix|Ontology): .*<": ".omn",
    rb"format-version: ": ".obo",
}


def match_signature(stream: IO[bytes]) -> str:
    """Return the extension that the first bytes of `stream` identify, or an empty string."""
    start = stream.read(_SEARCH_BYTES).removeprefix(codecs.BOM_UTF8)
    return next((extension for pattern, extension in _EXTENSION_BY_SIGNATURE.items() if re.match(pattern, start)), "")
