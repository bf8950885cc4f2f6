import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from latentbn.cli.main import main
from latentbn.study.data import paths
from latentbn.study.running import runner

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["04", "-p", "sed", "1"], "Nearest: seed"),
        (["sensitivty"], "Nearest: 04_sensitivity"),
        (["-p", "profile", "full"], "Choose quick or paper"),
        (["01", "--from-results"], "no stored results"),
        (["01", "--refresh"], "--profile paper"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(arguments, message, tmp_path, capsys):
    assert main(["reproduce", *arguments, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_bad_input_inside_a_notebook_is_one_message(tmp_path, capsys):
    arguments = ["13", "-p", "model_file", "gone.keras", "-p", "data_file", "x.npy"]
    assert main(["reproduce", *arguments, "--out", str(tmp_path)]) == 2
    error = capsys.readouterr().err
    assert "error: There is no model file gone.keras" in error
    assert "Traceback" not in error


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "latentbn", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "reproduce" in done.stdout
    assert "latentbn.cli.analyze" in done.stderr
    assert "tensorflow" not in done.stderr


def test_wheel_redraws_figures_6_to_12_elsewhere_with_a_broken_kernel(tmp_path):
    def python(*arguments, **options):
        subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, **options)

    python("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    kernel = tmp_path / "jupyter" / "kernels" / "python3"
    kernel.mkdir(parents=True)
    (kernel / "kernel.json").write_text('{"argv": ["no-such-python"], "language": "python"}')
    places = {
        "PYTHONPATH": "site",
        "JUPYTER_PATH": "jupyter",
        "LATENTBN_DATA": "no",
        "LATENTBN_CACHE": "no",
    }
    environment = os.environ | {name: str(tmp_path / folder) for name, folder in places.items()}
    python("latentbn", "reproduce", "6", "--from-results", cwd=tmp_path, env=environment)

    out = tmp_path / "output" / "quick" / "06_adversarial_shift"
    source = nbformat.read(out / "06_adversarial_shift.ipynb", 4).metadata.papermill.input_path
    assert Path(source).is_relative_to(tmp_path / "site")
    assert json.loads((out / "results.json").read_text())["rows"] == 1_440
    expected = {f"figure_{n:02}.{suffix}" for n in range(6, 13) for suffix in ("png", "pdf")}
    assert expected | {"statements.csv", "statements.tex"} <= {path.name for path in out.iterdir()}
    assert not (tmp_path / "no").exists()


def test_refresh_keeps_outputs_and_tables_but_not_the_runs_parameters(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "bundled", lambda *parts: tmp_path.joinpath(*parts))
    cells = [
        nbformat.v4.new_code_cell("n = 1", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell("n"),
    ]
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    source, executed = tmp_path / "01_a.ipynb", tmp_path / "out" / "01_a.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), source)
    runner.execute(source, {"n": 5, "other": 0}, executed)
    (tmp_path / "out" / "tidy").mkdir()
    (tmp_path / "out" / "tidy" / "long.csv").write_text("a\n1\n")
    runner.refresh(source, executed, tmp_path / "out")
    refreshed = nbformat.read(source, 4)
    assert [cell.source for cell in refreshed.cells] == ["n = 1", "n"]
    assert refreshed.cells[1].outputs[0].data["text/plain"] == "5"
    assert str(tmp_path) not in source.read_text()
    assert (tmp_path / "data" / "results" / "long.csv").read_text() == "a\n1\n"
