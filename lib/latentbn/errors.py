"""The package's own error and warning, and checks of common arguments."""

from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """Something given to latentbn cannot be used. The message names the cause and the remedy."""


class LatentbnWarning(UserWarning):
    """A result was computed, but needs care in reading."""


def require_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of `choices`."""
    if value not in list(choices):
        raise InputError(f"Unknown {argument} {value!r}. Choose {', '.join(map(str, choices))}.")


def require_count(argument: str, value: object, least: int, most: int | None = None) -> None:
    """Refuse a value that is not a whole number in range."""
    if not isinstance(value, Integral) or int(value) < least or (most and int(value) > most):
        bounds = f"from {least} to {most:,}" if most else f"of at least {least}"
        raise InputError(f"{argument} must be a whole number {bounds}, not {value!r}.")
