"""User-facing exceptions, argument validation and helpers for error messages."""

import math
import sys
from collections.abc import Collection, Sequence
from typing import NoReturn

# Torch's allocators raise a plain RuntimeError, which only its message identifies.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")


class TargiError(Exception):
    """An error that the user can fix. Commands print it as one line, without a traceback."""


class IncompatibleModelError(TargiError):
    """The model cannot run on the given graph. A sweep skips a job that raises this."""


def validate_integer(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` if it is an `int` (not a `bool`) of at least `minimum`.

    Raises:
        TargiError: Otherwise. The message refers to the value as `name`.
    """
    if type(value) is not int or value < minimum:
        raise TargiError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return value


def validate_number(
    name: str, value: object, minimum: float = 0.0, maximum: float = math.inf, *, exclusive: bool = False
) -> float:
    """Return `value` as a float if it is a finite `int` or `float` between `minimum` and `maximum`.

    Args:
        name: The parameter's name, for the error message.
        value: The value to check.
        minimum: The lower bound.
        maximum: The upper bound.
        exclusive: Whether to reject the bounds themselves.

    Raises:
        TargiError: If `value` has another type or is out of range.
    """
    if (type(value) is int or type(value) is float) and math.isfinite(value):
        is_in_range = minimum < value < maximum if exclusive else minimum <= value <= maximum
        if is_in_range:
            return float(value)
    bounds = f"above {minimum:g}" if exclusive else f"of at least {minimum:g}"
    if maximum != math.inf:
        bounds += f" and below {maximum:g}" if exclusive else f" and at most {maximum:g}"
    raise TargiError(f"{name} must be a number {bounds}, not {value!r}")


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`.

    Raises:
        TargiError: Otherwise. The message refers to the value as `name`.
    """
    if not isinstance(value, str) or value not in choices:
        raise TargiError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def join_truncated(items: Sequence[str], max_items: int = 5, total_count: int = 0) -> str:
    """Join the first `max_items` of `items` for a message, as in `a, b and 3 more`.

    Args:
        items: The strings to list.
        max_items: The maximum number to show.
        total_count: The length of the full list, if `items` is only its beginning.
    """
    omitted_count = max(total_count, len(items)) - max_items
    text = ", ".join(items[:max_items])
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation in Python, NumPy or torch."""
    if isinstance(error, MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)


def describe_out_of_memory(error: BaseException) -> str:
    """Return the user-facing message for an error that satisfies `is_out_of_memory`."""
    device = "the GPU" if "CUDA" in str(error) else "this machine"
    return f"{device} has too little memory for that input"


def exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    """Print `message` to stderr as one line and exit the process."""
    from targi.terminal import print_note  # Rich is slow to import

    print_note(f"error: {' '.join(message.splitlines())}")
    sys.exit(exit_code)
