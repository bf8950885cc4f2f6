"""Progress bars for long work."""

import os
import sys
import warnings
from collections.abc import Iterable
from multiprocessing import current_process
from typing import Any, TypeVar

from tqdm import TqdmWarning, tqdm

with warnings.catch_warnings():
    # ART and pgmpy import this, and its first import in a notebook warns of missing widgets.
    warnings.simplefilter("ignore", TqdmWarning)
    import tqdm.auto as _auto  # noqa: F401

T = TypeVar("T")
# Set by the notebook runner, whose notebooks are read afterwards and should hold no bars.
TO_TERMINAL = "LATENTBN_PROGRESS_TO_TERMINAL"


def progress(items: Iterable[T] | None, label: str, total: int | None = None) -> Iterable[T]:
    """Show a bar once the work has taken two seconds, on a terminal or in a live notebook."""
    stream = sys.__stderr__ if os.environ.get(TO_TERMINAL) else sys.stderr
    watched = stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)
    # A log file gets a line every half minute, not a redrawn bar.
    delay, interval = (2, 0.2) if watched else (30, 30)
    style: Any = {"leave": False, "file": stream, "delay": delay, "mininterval": interval}
    # Workers share the terminal, where the bar of the process that waits for them stands.
    return tqdm(items, label, total, disable=current_process().name != "MainProcess", **style)
