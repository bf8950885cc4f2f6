"""Find the notebooks and run them through papermill, side by side, in the current interpreter."""

import builtins
import difflib
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from threading import Event
from typing import Any

import nbformat
import papermill
import psutil
from joblib import cpu_count
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from papermill.iorw import local_file_io_cwd
from papermill.translators import PythonTranslator

from latentbn import atomic, errors
from latentbn.errors import InputError
from latentbn.progress import TO_TERMINAL
from latentbn.study import paths

_THREAD_LIMITS = {"OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"}


class NotebookFailed(RuntimeError):
    """A notebook stopped for a reason other than bad input."""


class _ThisInterpreter(AsyncKernelManager):
    """Starts a kernel in the running Python, whichever kernels are registered."""

    @property
    def kernel_spec(self) -> KernelSpec:
        # A kernel is ended by a signal. Python then tidies up after its workers, silently.
        python = [sys.executable, "-W", "ignore:resource_tracker"]
        command = [*python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        # Progress bars then reach the terminal, and stay out of the notebook.
        options = ["--IPKernelApp.capture_fd_output=False", "--IPKernelApp.log_level=CRITICAL"]
        # A kernel that is still ending its workers would report its own last task as lost.
        quiet = "__import__('logging').getLogger('asyncio').setLevel('CRITICAL')"
        options.append(f"--IPKernelApp.exec_lines={quiet}")
        environment = {TO_TERMINAL: "1", "MPLBACKEND": "agg"}
        return KernelSpec(argv=command + options, language="python", env=environment)


def find_notebooks(names: list[str] | None = None) -> list[Path]:
    """The notebooks with these numbers, names or file names; all of them by default."""
    notebooks = sorted(paths.bundled("notebooks").glob("[0-9]*.ipynb"))
    chosen = set()
    for name in names or []:
        stem = Path(name).name.removesuffix(".ipynb")
        matches = [n for n in notebooks if stem.zfill(2) in (n.stem, *n.stem.split("_", 1))]
        if not matches:
            nearest = difflib.get_close_matches(stem, [n.stem for n in notebooks], cutoff=0)
            raise InputError(f"There is no notebook {name!r}. Nearest: {', '.join(nearest)}.")
        chosen.update(matches)
    return sorted(chosen) or notebooks


def _verbatim(path: Path) -> str:
    """A path that papermill reads as it stands, and not as a template or an address."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def parameters_of(notebook: Path) -> set[str]:
    """The names in a notebook's parameters cell."""
    return set(papermill.inspect_notebook(_verbatim(notebook), {}))


def _our_metadata(notebook: Path) -> dict[str, Any]:
    return nbformat.read(notebook, 4).metadata.get("latentbn", {})


def paper_minutes(notebook: Path) -> int:
    """Roughly the CPU time that the notebook takes under `paper`, less the shared attacks."""
    return _our_metadata(notebook).get("paper_minutes", 1)


def runs_alone(notebook: Path) -> bool:
    """Whether it reads what the others write back, and so must wait for them."""
    return _our_metadata(notebook).get("runs_alone", False)


def execute(notebook: Path, parameters: dict[str, Any], target: Path) -> None:
    """Run a notebook with those of `parameters` that it has, and write the executed copy."""
    own = {name: parameters[name] for name in sorted(parameters_of(notebook) & set(parameters))}
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        papermill.execute_notebook(
            _verbatim(notebook),
            _verbatim(target),
            own,
            progress_bar=sys.stderr.isatty() and {"desc": notebook.stem, "leave": False},
            request_save_on_cell_execute=False,
            kernel_manager_class=_ThisInterpreter,
        )
    except papermill.PapermillExecutionError as error:
        if issubclass(getattr(errors, error.ename, object), InputError):
            raise InputError(error.evalue) from error
        if issubclass(getattr(builtins, error.ename, object), OSError):
            raise InputError(f"The run for {target.parent} stopped: {error.evalue}") from error
        raise NotebookFailed(f"{error.ename}: {error.evalue}") from error


def _record_output_dir(executed: Path, output_dir: str, final: Path) -> None:
    """Make an executed copy name the folder that it ends up in, so that it can be run again."""
    copy = nbformat.read(executed, 4)
    record = copy.metadata.papermill
    record.output_path = str(final)
    if "output_dir" in record.parameters:
        record.parameters.output_dir = output_dir
    for cell in copy.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.source = PythonTranslator.codify(record.parameters)
    nbformat.write(copy, executed)


def reproduce(notebook: Path, parameters: dict[str, Any]) -> Path:
    """Run a notebook, and return its folder of results. Only a run that ends replaces those."""
    output_dir, inner = parameters["output_dir"], Path(parameters["profile"], notebook.stem)
    results = Path(output_dir) / inner
    failed = results.with_name(f"{notebook.stem}.failed.ipynb")
    real = results.resolve()  # Renaming needs the scratch folder on the disk that a link leads to.
    with atomic.scratch_path(real) as scratch:
        if real.exists() and not real.is_dir():
            raise InputError(
                f"Cannot write into {results}, which is a file. Choose another folder."
            )
        atomic.clear_leftovers(real.parent)
        executed = scratch / inner / notebook.name
        try:
            execute(notebook, parameters | {"output_dir": str(scratch)}, executed)
        except InputError as error:
            raise InputError(str(error).replace(str(executed.parent), str(results))) from error
        except NotebookFailed as error:
            _record_output_dir(executed, output_dir, failed)
            shutil.move(executed, failed)
            raise NotebookFailed(f"{error}\nSee {failed}") from error
        _record_output_dir(executed, output_dir, results / notebook.name)
        atomic.move_in(executed.parent, real, last=paths.RESULTS_FILE)
        atomic.clear_leftovers(real)
        failed.unlink(missing_ok=True)
    return results


def refresh(notebook: Path, executed: Path, results: Path) -> None:
    """Put a run's outputs into the source notebook, and its long tables into `data/results/`."""
    source = nbformat.read(notebook, 4)
    cells = nbformat.read(executed, 4).cells
    done = [cell for cell in cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    pairs = [pair for pair in zip(source.cells, done, strict=True) if pair[0].cell_type == "code"]
    for count, (cell, run) in enumerate(pairs, start=1):
        cell.outputs, cell.execution_count = run.outputs, count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    with atomic.atomic_path(notebook) as partial:
        nbformat.write(source, partial)
    for table in (results / paths.STORED_TABLES).glob("*.csv"):
        with atomic.atomic_path(paths.bundled("data", "results", table.name)) as partial:
            shutil.copyfile(table, partial)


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
    stopped, not_ours = Event(), set(psutil.Process().children(recursive=True))

    def in_turn(lane: list[Path]) -> int:
        return sum(map(run, takewhile(lambda _: not stopped.is_set(), lane)))

    # Papermill's working folder is global, and lanes would restore it out of turn.
    with local_file_io_cwd(), _cores_shared(jobs), ThreadPoolExecutor(jobs) as pool:
        running = [pool.submit(in_turn, lane) for lane in lanes]
        try:
            while True:  # On Windows, Ctrl-C cannot break a wait that has no timeout.
                done, waiting = wait(running, timeout=0.2, return_when=FIRST_EXCEPTION)
                total = sum(lane.result() for lane in done)
                if not waiting:
                    return total
        finally:
            stopped.set()
            logging.disable()  # Papermill would report each kernel that we stop as a fault.
            while wait(running, timeout=0.1).not_done:
                for kernel_or_worker in set(psutil.Process().children(recursive=True)) - not_ours:
                    with suppress(psutil.NoSuchProcess):
                        kernel_or_worker.kill()
            logging.disable(logging.NOTSET)
