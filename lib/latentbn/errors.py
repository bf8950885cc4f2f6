"""The package's own error and warning, checks of common arguments, and lists in messages."""

from collections.abc import Collection
from itertools import islice
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """Something given to latentbn cannot be used. The message names the cause and the remedy."""


class LatentbnWarning(UserWarning):
    """A result was computed, but needs care in reading."""


def require_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of `choices`."""
    if value not in list(choices):
        raise InputError(f"Unknown {argument} {value!r}. Choose {', '.join(map(str, choices))}.")


def require_count(argument: str, value: Any, least: int = 1, most: int | None = None) -> None:
    """Refuse a value that is not a whole number in range."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most and value > most):
        bounds = f"from {least} to {most:,}" if most else f"{least} or more"
        raise InputError(f"{argument} must be a whole number, {bounds}, not {value!r}.")


def listed(parts: Collection[object], most: int, total: int | None = None) -> str:
    """The first `most` parts, and how many of the `total` are left.

    >>> listed("abc", 2), listed("abc", 3), listed("a", 1, total=1_500)
    ('a, b and 1 more', 'a, b, c', 'a and 1,499 more')
    """
    rest = (total or len(parts)) - most
    return ", ".join(map(str, islice(parts, most))) + f" and {rest:,} more" * (rest > 0)
