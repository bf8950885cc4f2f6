"""Long work goes to a worker on each core, which changes no result and loses no work."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import joblib
import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
from joblib.externals.loky import get_reusable_executor
from nbformat.v4 import new_code_cell, new_notebook

import latentbn as lb
from latentbn import process
from latentbn.attacks.cached import attacked_images
from latentbn.cache import Task, run_cached
from latentbn.errors import warn
from latentbn.models.forms import portable
from latentbn.study import runner, small_model_path

pytestmark = pytest.mark.xdist_group("workers")
GIGABYTE = 10**9


@pytest.fixture(scope="module", autouse=True)
def no_workers_left():
    yield
    get_reusable_executor().shutdown(kill_workers=True)


@pytest.fixture
def machine(monkeypatch):
    def has(cores, gigabytes):
        memory = SimpleNamespace(available=gigabytes * GIGABYTE)
        monkeypatch.setattr(process.joblib, "cpu_count", lambda: cores)
        monkeypatch.setattr(process.psutil, "virtual_memory", lambda: memory)

    has(2, 16)
    return has


def test_one_worker_and_two_give_the_same_attacks_and_the_same_sweep(digits, tmp_path, monkeypatch):
    model, x, found = small_model_path("quick"), digits.x_test, []
    for n_jobs in 1, 2:
        monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path / str(n_jobs)))
        with joblib.parallel_config(n_jobs=n_jobs):
            moved = attacked_images(portable(model), "cwl2", x[:24], chunk=8)
            table = lb.sweep(model, x[100:700], x[:24], ["fgsm"], {"moved": moved}, runs=2)
        found.append((moved, table))
    assert sum("LokyProcess" in " ".join(it.cmdline()) for it in psutil.Process().children()) >= 2
    assert (found[0][0] != x[:24]).any()
    np.testing.assert_array_equal(found[0][0], found[1][0])
    pd.testing.assert_frame_equal(found[0][1], found[1][1], check_exact=True)


@pytest.mark.parametrize(
    ("values", "gigabytes", "working", "is_shared"),
    [
        (100_000, 16, 0, True),
        (1_000, 16, 0, False),
        (100_000, 2, 0, False),
        (100_000, 16, 7, False),
    ],
)
def test_workers_start_by_themselves_where_work_is_long_and_memory_allows(
    values, gigabytes, working, is_shared, machine, tmp_path, monkeypatch
):
    def where(x):
        return {"place": np.array([os.getpid(), int(os.environ["TF_NUM_INTRAOP_THREADS"])])}

    monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path))
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "5")
    machine(2, gigabytes)
    tasks = [Task("attack", where, (np.full(values, number),)) for number in range(3)]
    for result in run_cached(tasks, "test", working * GIGABYTE):
        place, threads = result["place"]
        assert (place != os.getpid(), threads == 1) == (is_shared, is_shared)


def test_a_workers_warning_and_error_reach_the_user(machine):
    with pytest.warns(lb.LatentbnWarning, match="from afar"):
        list(process.results_of(dict.fromkeys([0, 1], partial(warn, "from afar")), True, 0))
    with pytest.raises(lb.InputError, match="Unknown normalisation"):
        list(process.results_of(dict.fromkeys([0, 1], partial(lb.weights, [1], "even")), True, 0))


def test_what_cannot_travel_or_kills_its_worker_runs_here(machine):
    here, lock = os.getpid(), threading.Lock()
    for call in lambda: lock and os.getpid(), lambda: here if os.getpid() == here else os._exit(1):
        assert dict(process.results_of({0: call, 1: call}, True, 0)) == {0: here, 1: here}


def test_a_module_that_a_worker_would_import_otherwise_keeps_its_own_numbers(
    torch, tmp_path, monkeypatch
):
    source = "from torch import nn\nGAIN = 1\nclass Net(nn.Linear):\n"
    source += "    def forward(self, x):\n        return super().forward(GAIN * x)\n"
    (tmp_path / "patched_net.py").write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    import patched_net

    patched_net.GAIN = -1
    module, x = patched_net.Net(4, 3), np.random.default_rng(0).random((16, 4), np.float32)
    get_reusable_executor().shutdown(kill_workers=True)  # New ones will find the file.
    with joblib.parallel_config(n_jobs=2):
        moved = attacked_images(portable(module, x), "fgsm", x, chunk=8)
    np.testing.assert_array_equal(moved, lb.attack("fgsm", module, x))


STOPPED = """
import os, pathlib, sys, time, joblib, numpy as np
from latentbn.cache import Task, run_cached

def work(number):
    pathlib.Path(f"{sys.argv[1]}-{number}-{os.getpid()}").touch()
    time.sleep(600 if number > 1 and sys.argv[1] == "first" else 0)
    return {"number": np.array([number])}

with joblib.parallel_config(n_jobs=2):
    found = run_cached([Task("attack", work, (number,)) for number in range(4)], "test")
assert [it["number"] for it in found] == [0, 1, 2, 3]
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT to send")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_leaves_no_worker_and_the_next_resumes(tmp_path, monkeypatch, stop):
    monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path / "cache"))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    first = subprocess.Popen([sys.executable, "-c", STOPPED, "first"], cwd=tmp_path)
    while len([*tmp_path.glob("first-*"), *tmp_path.glob("cache/attack/[!.]*")]) < 4 + 2:
        assert first.poll() is None
        time.sleep(0.05)
    workers = {psutil.Process(int(path.name.split("-")[2])) for path in tmp_path.glob("first-*")}
    first.send_signal(getattr(signal, stop))
    assert first.wait(60) != 0
    assert len(workers) == 2
    for worker in psutil.wait_procs(workers, timeout=30)[1]:
        assert worker.status() == psutil.STATUS_ZOMBIE  # In a container, nothing may collect it.
    subprocess.run([sys.executable, "-c", STOPPED, "second"], cwd=tmp_path, check=True)
    assert sorted(path.name.split("-")[1] for path in tmp_path.glob("second-*")) == ["2", "3"]


def test_a_notebook_that_used_workers_ends_quietly(tmp_path, capfd):
    source = (
        "import os, joblib\n"
        "from latentbn.process import results_of\n"
        "with joblib.parallel_config(n_jobs=2):\n"
        "    found = dict(results_of({0: os.getpid, 1: os.getpid}, True, 0))\n"
        "assert os.getpid() not in found.values()"
    )
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    notebook = new_notebook(cells=[new_code_cell(source)], metadata={"kernelspec": kernel})
    nbformat.write(notebook, tmp_path / "in.ipynb")
    runner.execute(tmp_path / "in.ipynb", {}, tmp_path / "out.ipynb")
    time.sleep(1)  # Those who tidy up after the kernel outlive it.
    assert not re.search("leaked|destroyed", capfd.readouterr().err)


def test_a_worker_that_grows_is_replaced_without_a_warning(recwarn):
    def grow():
        """Keeps more memory than joblib allows a worker to gain."""
        vars(sys).setdefault("ballast", []).append(np.ones(45_000_000))
        time.sleep(1.1)
        return os.getpid()

    with joblib.parallel_config(n_jobs=2):
        found = dict(process.results_of(dict.fromkeys(range(6), grow), True, 0))
    assert len(found) == 6 and len(set(found.values()) - {os.getpid()}) > 2
    assert {warning.category for warning in recwarn} <= {ResourceWarning}  # of earlier tests
