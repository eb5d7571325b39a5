"""Text embeddings from a sentence-transformers model, cached on disk by the hash of each text."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import safetensors.numpy
from numpy import ndarray
from platformdirs import user_cache_path

from targi.arrays import find_label_indices
from targi.errors import TargiError
from targi.files import write_atomically
from targi.graph.hashing import hash_texts

MAX_TOKEN_COUNT = 64  # longer texts are truncated, which bounds the time per text
ENCODER_BATCH_SIZE = 64
TEXTS_PER_DEADLINE_CHECK = 1024


class TextEncoder(Protocol):
    """The part of `SentenceTransformer`, an optional dependency, that is used here."""

    def encode(
        self, texts: list[str], /, *, prompt: str | None, batch_size: int, normalize_embeddings: bool
    ) -> ndarray: ...


class EmbeddingTimeoutError(Exception):
    """Embedding all the texts would not finish before the deadline."""

    def __init__(self, estimated_seconds: float) -> None:
        super().__init__(f"embedding the texts would take {estimated_seconds:.0f} s")
        self.estimated_seconds = estimated_seconds


class TextEmbeddings(NamedTuple):
    """Embeddings indexed by text hash. The field names are the keys of the cache file."""

    keys: ndarray  # [T] text hashes
    vectors: ndarray  # [T, D] float16

    def find_rows(self, keys: ndarray) -> ndarray:
        """Return the row of each of the `keys`, or -1 if it has no embedding."""
        return find_label_indices(keys.tolist(), self.keys.tolist())

    def concatenate_with(self, *others: TextEmbeddings) -> TextEmbeddings:
        parts = [part for part in (self, *others) if len(part.keys)]  # an empty part does not know `D`
        if not parts:
            return self
        keys = np.concatenate([part.keys for part in parts])
        return TextEmbeddings(keys, np.concatenate([part.vectors for part in parts]))


def embed_texts(
    model_name: str,
    texts: list[str],
    stored: TextEmbeddings,
    load_encoder: Callable[[], TextEncoder],
    deadline: float = np.inf,
    prompt: str | None = None,
) -> ndarray:
    """Return the embeddings `[T, D]` of `texts`, computing only those that are neither in `stored` nor cached.

    Args:
        model_name: The language model's name or absolute path, which selects the cache file.
        texts: The texts to embed.
        stored: Embeddings from the same language model.
        load_encoder: Returns the language model. It is called only if a text has no embedding yet.
        deadline: A value of `time.monotonic`.
        prompt: The prefix of each text, or `None` for the model's default.

    Raises:
        EmbeddingTimeoutError: If the rate so far would miss `deadline`. The finished embeddings are cached.
    """
    keys = hash_texts(texts)[:, 0]
    if (stored.find_rows(keys) < 0).any():
        cache_path = _get_cache_path(model_name, prompt)
        cached = _read_cache(cache_path)
        missing_rows = np.flatnonzero(stored.concatenate_with(cached).find_rows(keys) < 0)
        # Sorting by hash makes every prefix a random sample, so that its rate predicts the total time.
        _, unique_indices = np.unique(keys[missing_rows], return_index=True)
        missing_rows = missing_rows[unique_indices]
        computed: list[TextEmbeddings] = []
        try:
            if len(missing_rows):
                encoder = load_encoder()
                start_time = time.monotonic()
                for start in range(0, len(missing_rows), TEXTS_PER_DEADLINE_CHECK):
                    if start:
                        _check_deadline(start_time, start / len(missing_rows), deadline)
                    rows = missing_rows[start : start + TEXTS_PER_DEADLINE_CHECK]
                    batch = [texts[row] for row in rows]
                    vectors = encoder.encode(
                        batch, prompt=prompt, batch_size=ENCODER_BATCH_SIZE, normalize_embeddings=True
                    )
                    computed.append(TextEmbeddings(keys[rows], vectors.astype(np.float16)))
        finally:
            cached = cached.concatenate_with(*computed)
            if computed:
                _write_cache(cache_path, cached)
        stored = stored.concatenate_with(cached)
    embeddings: ndarray = stored.vectors[stored.find_rows(keys)]
    return embeddings


def load_language_model(model_name: str, device: str | None, *, may_download: bool) -> TextEncoder:
    """Load a sentence-transformers model. It uses the network only if `may_download` is true and it is not cached.

    Args:
        model_name: The model's name or directory.
        device: A torch device, or `None` for the fastest one.
        may_download: Whether to download a model that cannot be loaded from local files.
    """
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging
    except ImportError as error:
        raise TargiError(
            f"the language model {model_name} requires the `text` extra; in the clone, run pip install '.[text]'"
        ) from error
    logging.disable_progress_bar()
    # Damaged files raise many types of exception. For the tokenizers library, the type is `Exception` itself.
    try:
        with _disable_hub_telemetry():
            try:
                model = SentenceTransformer(model_name, device=device, local_files_only=True)
            except Exception:
                if not may_download or Path(model_name).is_dir():
                    raise
                model = SentenceTransformer(model_name, device=device)
    except Exception as error:
        hint = "" if may_download else ", which new or changed texts require; `targi fit --text-model` downloads it"
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if isinstance(error, safetensors.SafetensorError):
            cause = f"its weights are damaged or incomplete, so delete it and download it again ({cause})"
        raise TargiError(f"cannot load the language model {model_name}{hint}: {cause}") from error
    with suppress(AttributeError):  # a static embedding model has no length limit, and needs none
        model.max_seq_length = min(model.max_seq_length or MAX_TOKEN_COUNT, MAX_TOKEN_COUNT)
    encoder: TextEncoder = model
    return encoder


@contextmanager
def _disable_hub_telemetry() -> Iterator[None]:
    """With telemetry enabled, the hub's client sends a request even if it is restricted to local files."""
    from huggingface_hub import constants

    was_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled


def _check_deadline(start_time: float, completed_fraction: float, deadline: float) -> None:
    estimated_seconds = (time.monotonic() - start_time) / completed_fraction
    if start_time + estimated_seconds > deadline:
        raise EmbeddingTimeoutError(estimated_seconds)


def _get_cache_path(model_name: str, prompt: str | None) -> Path:
    """A local model may be trained further, so the modification times of its files are part of the cache key."""
    path = Path(model_name)
    modification_times = sorted(file.stat().st_mtime_ns for file in path.rglob("*")) if path.is_absolute() else []
    key = hashlib.sha256(repr((model_name, prompt, modification_times)).encode()).hexdigest()[:16]
    return user_cache_path("targi") / "text" / f"{key}.safetensors"


def _read_cache(path: Path) -> TextEmbeddings:
    try:
        return TextEmbeddings(**safetensors.numpy.load_file(path))
    except OSError, safetensors.SafetensorError:
        return TextEmbeddings(np.empty(0, np.int64), np.empty((0, 0), np.float16))


def _write_cache(path: Path, embeddings: TextEmbeddings) -> None:
    """Errors are ignored, since the cache directory may be read-only."""
    with suppress(TargiError), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(embeddings._asdict()))
