"""String operations on labels: Unicode normalisation, IRI shortening and near-duplicate detection."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

# An IRI, optionally in angle brackets. Group 1 is its local name: the last path segment or the fragment.
IRI_ENDING = re.compile(r"<?[a-z][a-z0-9+.-]*://[^/\s]*\S*?[/#]([^/#\s>]+)[/#]?>?", re.IGNORECASE)
# A number with its sign and decimal point, or a dotted version number.
SIGNED_NUMBER = re.compile(r"(?<!\w)-?\d+(?:\.\d+)?|\d+(?:\.\d+)+")


def normalize_label(label: str) -> str:
    """Replace no-break spaces, strip surrounding whitespace and leading byte order marks, and convert to NFC."""
    return unicodedata.normalize("NFC", label.replace("\xa0", " ").strip().lstrip("\ufeff"))


def shorten_iri(label: str) -> str:
    """Return the percent-decoded local name of an IRI, and any other label unchanged."""
    match = "://" in label and IRI_ENDING.fullmatch(label)
    return unquote(match[1]) if match else label


def group_spelling_variants(texts: Iterable[str]) -> list[list[int]]:
    """Return the indices of each group of `texts` that are equal, or differ only in case, spacing or punctuation.

    Signs and decimal points are significant, so `1.5`, `-15` and `15` are not variants.
    """
    texts_by_key = defaultdict(list)
    for index, text in enumerate(texts):
        key = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
        texts_by_key[key].append((index, text))
    groups = defaultdict(list)
    for key, similar_texts in texts_by_key.items():
        if key and len(similar_texts) > 1:
            for index, text in similar_texts:
                punctuated_numbers = [number for number in SIGNED_NUMBER.findall(text) if not number.isdecimal()]
                groups[key, *punctuated_numbers].append(index)
    return [group for group in groups.values() if len(group) > 1]
