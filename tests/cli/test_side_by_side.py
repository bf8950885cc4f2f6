"""`reproduce` runs two notebooks at a time, and stops both as cleanly as it stops one."""

import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import psutil
import pytest

from latentbn.study import paths, runner

HELPERS = """
import os, pathlib, signal, time

def wait_for(path):
    for _ in range(1200):
        if pathlib.Path(path).exists():
            return
        time.sleep(0.05)
    raise TimeoutError(path)

def write(path, text=""):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_bytes(str(text).encode())
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """Make a notebook that leaves a file of its name, holding its process, and then runs `code`."""
    (source := tmp_path / "source").mkdir()
    monkeypatch.setattr(paths, "bundled", lambda *parts: source)

    def make(name, code="", attacks=False, **ours):
        parameters = "profile = 'quick'\noutput_dir = 'output'" + "\nscheduler = ''" * attacks
        started = f"write({name!r}, os.getpid())"
        result = f"write(f'{{output_dir}}/{{profile}}/{name}/results.json', 'new')"
        cells = list(map(nbformat.v4.new_code_cell, [parameters, HELPERS, started, result, code]))
        cells[0].metadata.tags = ["parameters"]
        kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
        made = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        made.metadata.latentbn = ours
        nbformat.write(made, source / f"{name}.ipynb")

    return make


def test_those_that_attack_take_turns_while_the_others_run_beside_them(notebook, cli, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "7")
    monkeypatch.setattr("latentbn.study.runner.cpu_count", lambda: 6)
    notebook("01_a", "wait_for('03_c')", attacks=True)
    notebook("02_b", "assert os.path.exists('output/quick/01_a')", attacks=True)
    limits = "os.getenv('OMP_NUM_THREADS') + os.getenv('TF_NUM_INTRAOP_THREADS')"
    notebook("03_c", f"write('limits', {limits})")
    assert cli("reproduce --jobs 2") == 0
    assert len(list(Path("output/quick").glob("*/results.json"))) == 3
    assert Path("limits").read_bytes() == b"37"
    assert "OMP_NUM_THREADS" not in os.environ


@pytest.mark.parametrize(("options", "profile"), [("--jobs 1", "quick"), ("", "paper")])
def test_one_at_a_time_keeps_the_order_of_the_numbers(notebook, cli, options, profile, monkeypatch):
    memory = SimpleNamespace(available=10**10)  # enough for two under quick, and one under paper
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    notebook("01_a")
    notebook("02_b", "assert os.path.exists(f'output/{profile}/01_a')", attacks=True)
    assert cli(f"reproduce --profile {profile} {options}") == 0
    assert "[2/2] 02_b" in cli.err


def test_one_that_reads_what_is_written_back_waits_and_gets_every_core(notebook, cli, monkeypatch):
    monkeypatch.setattr("latentbn.cli.reproduce._check_and_keep", lambda *_: 0)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    notebook("01_a", "wait_for('03_c')", attacks=True)
    seen = "sorted(os.listdir('output/paper'))[-2:], os.getenv('OMP_NUM_THREADS')"
    notebook("02_b", f"write('seen', ({seen}))", runs_alone=True)
    notebook("03_c", "wait_for('01_a')")
    assert cli("reproduce --profile paper --jobs 2 --refresh") == 0
    assert Path("seen").read_bytes() == b"(['01_a', '03_c'], None)"
    assert "[3/3] 02_b" in cli.err


def test_those_that_read_other_notebooks_results_are_the_ones_that_wait():
    waiting = filter(runner.runs_alone, runner.find_notebooks())
    assert [path.stem[:2] for path in waiting] == ["10"]


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        ("raise OSError(28, 'No space left on device')", 2),
        pytest.param(
            f"os.kill({os.getpid()}, signal.SIGINT); time.sleep(600)",
            130,
            marks=pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT to send"),
            id="ctrl-c",
        ),
    ],
)
def test_a_stop_ends_every_lane_and_keeps_the_earlier_results(notebook, cli, caplog, stop, status):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    notebook("01_a", "wait_for('never')", attacks=True)
    notebook("02_b", attacks=True)
    notebook("03_c", f"wait_for('01_a'); {stop}")
    (earlier := Path("output/quick/01_a/results.json")).parent.mkdir(parents=True)
    earlier.write_bytes(b"old")
    assert cli("reproduce --jobs 2") == status
    assert cli.err.count("error: ") == (status == 2)
    assert not caplog.records
    assert earlier.read_bytes() == b"old"
    assert [path.name for path in Path("output/quick").iterdir()] == ["01_a"]
    assert not Path("02_b").exists()
    assert not psutil.pid_exists(int(Path("01_a").read_bytes()))
