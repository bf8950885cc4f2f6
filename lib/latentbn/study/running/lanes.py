"""Run notebooks side by side. Each has its own kernel, so a thread only has to wait for it."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from threading import Event

import psutil
from joblib import cpu_count
from papermill.iorw import local_file_io_cwd

_THREAD_LIMITS = {"OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"}


@contextmanager
def _cores_shared(jobs: int) -> Iterator[None]:
    """Kernels started in this block take their share of the cores, unless the user set a limit."""
    unset = _THREAD_LIMITS - set(os.environ)
    os.environ.update(dict.fromkeys(unset, str(max(cpu_count() // jobs, 1))))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def run_lanes(lanes: list[list[Path]], run: Callable[[Path], int], jobs: int) -> int:
    """The sum of `run` over all notebooks: `jobs` lanes at a time, and each lane in its order.

    The first error, or Ctrl-C, stops the other lanes too.
    """
    if (jobs := min(jobs, len(lanes))) <= 1:
        return sum(map(run, sorted(chain(*lanes))))
    stopped, not_kernels = Event(), set(psutil.Process().children())

    def in_turn(lane: list[Path]) -> int:
        return sum(map(run, takewhile(lambda _: not stopped.is_set(), lane)))

    # Papermill's working folder is global, and lanes would restore it out of turn.
    with local_file_io_cwd(), _cores_shared(jobs), ThreadPoolExecutor(jobs) as pool:
        running = [pool.submit(in_turn, lane) for lane in lanes]
        try:
            return sum(lane.result() for lane in as_completed(running))
        finally:
            stopped.set()
            logging.disable()  # Papermill would report each kernel that we stop as a fault.
            while wait(running, timeout=0.1).not_done:
                for kernel in set(psutil.Process().children()) - not_kernels:
                    with suppress(psutil.NoSuchProcess):
                        kernel.kill()
            logging.disable(logging.NOTSET)
