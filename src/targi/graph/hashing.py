"""Hashes of labels that, unlike Python's `hash`, are the same in every process."""

import hashlib

import numpy as np
from numpy import ndarray


def hash_texts(texts: ndarray | list[str]) -> ndarray:
    """Return `[T, 4]` four independent 64-bit hashes of each text: the quarters of its SHA-256 digest."""
    digests = b"".join(hashlib.sha256(text.encode()).digest() for text in texts)
    return np.frombuffer(digests, "<i8").reshape(-1, 4)
