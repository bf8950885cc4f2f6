"""Processes that are ours: their settings, how many fit, and the workers that share long work.

Workers pay most for ART's own attacks, whose loops in Python keep one process to about one core.
"""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import joblib
import psutil
from joblib.parallel import LokyBackend, get_active_backend
from threadpoolctl import threadpool_limits

from latentbn.errors import LatentbnWarning, warn

WORKER_BYTES = 1_500_000_000  # a framework, a model and a batch
Calls = Mapping[int, Callable[[], Any]]


def claim_process() -> None:
    """Run Keras on TensorFlow, and keep GPUs from multiplying in TF32.

    TF32 has ten bits of mantissa, so its rounding is far coarser than the slack on cuts.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    if tf := sys.modules.get("tensorflow"):
        tf.config.experimental.enable_tensor_float_32_execution(False)


def room_for(bytes_each: int) -> int:
    """How many processes can work at once: one per core, or fewer where memory is short."""
    return max(1, min(joblib.cpu_count(), psutil.virtual_memory().available // bytes_each))


def _uses_gpu() -> bool:
    tf, torch = sys.modules.get("tensorflow"), sys.modules.get("torch")
    return bool(
        (tf and tf.config.get_visible_devices("GPU")) or (torch and torch.cuda.is_initialized())
    )


class _OneThreadEach(LokyBackend):
    MAX_NUM_THREADS_VARS = (*LokyBackend.MAX_NUM_THREADS_VARS, "TF_NUM_INTRAOP_THREADS")


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would otherwise stay for ever, with its model in memory."""

    def watch(process: psutil.Process) -> None:
        process.wait()
        os._exit(1)

    threading.Thread(target=watch, args=(psutil.Process(parent),), daemon=True).start()


def _called(number: int, call: Callable[[], Any]) -> tuple[int, Any, list[str]]:
    """BLAS rounds by its number of threads, so it gets one wherever the call runs."""
    with threadpool_limits(1, "blas"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LatentbnWarning)
        result = call()
    return number, result, [str(it.message) for it in caught if it.category is LatentbnWarning]


def _arriving(waiting: dict[int, Any], backend: Any, n_jobs: int | None) -> Iterator[Any]:
    parallel = joblib.Parallel(n_jobs, backend, return_as="generator_unordered", batch_size=1)
    for number, result, notes in parallel([joblib.delayed(_called)(*it) for it in waiting.items()]):
        del waiting[number]
        yield number, result, notes


def _results(calls: Calls, is_long: bool, working_bytes: int) -> Iterator[Any]:
    waiting, (backend, n_jobs) = dict(calls), get_active_backend()
    if type(backend) is LokyBackend:  # joblib's default
        if n_jobs is None and is_long and not _uses_gpu():
            n_jobs = room_for(WORKER_BYTES + working_bytes)
        if len(calls) > 1 and backend.effective_n_jobs(n_jobs or 1) > 1:
            # joblib replaces a worker that has grown, which loses no work and bounds the memory.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            workers = _OneThreadEach(
                inner_max_num_threads=1, initializer=_end_with, initargs=(os.getpid(),)
            )
            # A model that cannot travel, or a worker that dies, leaves the rest to this process.
            # An error in the work itself then comes again.
            with suppress(Exception):
                yield from _arriving(waiting, workers, n_jobs)
        yield from _arriving(waiting, None, 1)
    elif hasattr(backend, "client") and backend.effective_n_jobs(-1) == 1:
        # joblib would do the work of a Dask cluster with one thread here instead.
        counting_two = type("OneWorker", (type(backend),), {"effective_n_jobs": lambda *_: 2})
        yield from _arriving(waiting, counting_two(client=backend.client), None)
    else:
        yield from _arriving(waiting, None, None)


def results_of(calls: Calls, is_long: bool, working_bytes: int) -> Iterator[tuple[int, Any]]:
    """Each call's number and result, as they arrive. A worker's warnings are given here.

    Long work gets a worker per core, as far as each has room for `working_bytes` more. What the
    user has set with `joblib.parallel_config` comes first.
    """
    for number, result, notes in _results(calls, is_long, working_bytes):
        yield number, result
        for note in notes:
            warn(note)
