"""Send joblib's work to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import parallel_config

from latentbn.errors import InputError

CONNECT_SECONDS = 4
# Inputs travel with each task on purpose, so that workers need no shared disk.
_LARGE_TASKS = {"distributed.admin.large-graph-warning-threshold": "1TB"}


@contextmanager
def on_cluster(scheduler: str | None) -> Iterator[None]:
    """In this block, attacks and the sweep run on the cluster at `scheduler`, if given."""
    if not scheduler:
        yield
        return
    try:
        from dask import config
        from distributed import Client
    except ImportError as error:
        raise InputError(
            'A scheduler needs Dask. In the checkout, run: pip install ".[cluster]"'
        ) from error
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one with `dask scheduler` "
            "and workers with `dask worker ADDRESS`, or leave the scheduler out."
        ) from error
    with client:
        if not client.nthreads():
            raise InputError(f"The cluster has no workers. Start some: dask worker {scheduler}")
        with config.set(_LARGE_TASKS), parallel_config(backend="dask", n_jobs=-1):
            yield
