"""The CPU time and memory that a block of code takes."""

import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Cost:
    """What a block of code took. Memory is the peak of its own allocations, if they were traced."""

    cpu_seconds: float = float("nan")
    peak_megabytes: float = float("nan")


@contextmanager
def measured(memory: bool = False) -> Iterator[Cost]:
    """Fill in a `Cost` when the block ends."""
    cost, started = Cost(), time.process_time()
    if memory:
        tracemalloc.start()
    try:
        yield cost
    finally:
        cost.cpu_seconds = time.process_time() - started
        if memory:
            cost.peak_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
