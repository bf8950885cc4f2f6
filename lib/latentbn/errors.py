"""The package's errors and its warning, checks of common arguments, and parts of messages.

A message names an argument as in Python: between backticks, or bare in an opening such as
"alpha must" or "Unknown head". The command line shows its flag instead.
"""

import sys
import traceback
import warnings
from collections.abc import Collection
from itertools import islice
from numbers import Integral
from typing import Any

_PACKAGE = __file__.removesuffix("errors.py")


class InputError(ValueError):
    """Something given to latentbn cannot be used. The message names the cause and the remedy.

    Examples
    --------
    >>> import latentbn as lb
    >>> lb.weights([1.0, 2.0], "even")
    Traceback (most recent call last):
    latentbn.errors.InputError: Unknown normalisation 'even'. Choose softmax, proportional.
    """


class WriteError(InputError, OSError):
    """A file could not be written."""


class LaterFormatError(InputError):
    """A saved file is from a later release."""


class RejectedError(InputError):
    """The model itself raised an error for the inputs that it was tried on."""


class NoGradientError(InputError):
    """The model's features cannot be differentiated by its inputs."""

    def __init__(self) -> None:
        super().__init__(
            "These features have no gradient by the inputs, as with token numbers or saved "
            "activations. This needs a Keras or PyTorch model whose inputs are measurements."
        )


class LatentbnWarning(UserWarning):
    """A result was computed, but needs care in reading.

    Examples
    --------
    >>> import warnings
    >>> import latentbn as lb
    >>> with warnings.catch_warnings(action="error", category=lb.LatentbnWarning):
    ...     shares = lb.weights([1.0, 2.0])  # In this block, such a warning stops the program.
    """


def warn(message: str) -> None:
    """Give a `LatentbnWarning`, at the line from which the user called into the package."""
    frames = enumerate(traceback.walk_stack(sys._getframe()), start=1)
    ours = [level for level, (frame, _) in frames if frame.f_code.co_filename.startswith(_PACKAGE)]
    warnings.warn(message, LatentbnWarning, stacklevel=ours[-1] + 1)


def require_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of `choices`."""
    if value not in list(choices):
        known = ", ".join(map(str, choices))
        raise InputError(f"Unknown {argument} {value!r}. Choose {known}.")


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
    return ", ".join(map(str, islice(parts, most))) + (f" and {rest:,} more" if rest > 0 else "")
