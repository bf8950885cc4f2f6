import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import matplotlib
import nbformat
import pytest
from papermill.translators import PythonTranslator

from latentbn.cli.main import main
from latentbn.cli.reproduce import parameter_value
from latentbn.errors import InputError
from latentbn.study import paths, runner
from latentbn.study.notebook import Run

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["04", "-p", "sed", "1"], "Nearest: seed"),
        (["sensitivty"], "Nearest: 04_sensitivity"),
        (["-p", "profile", "full"], "Choose quick or paper"),
        (["01", "--from-results"], "no stored results"),
        (["01", "--refresh"], "--profile paper"),
        (["04", "--profile", "paper", "--refresh", "-p", "seed", "1"], "no -p"),
        (["04", "--record", "-p", "seed", "1"], "Add --expected"),
        (["--jobs", "0"], "--jobs must be a whole number"),
        (["04", "--expected", "mine"], "--verify or --record"),
        (["04", "--verify", "--expected", "nowhere"], "no expected values for 04"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(arguments, message, tmp_path, capsys):
    assert main(["reproduce", *arguments, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_bad_input_inside_a_notebook_is_one_message(tmp_path, capsys):
    arguments = ["19", "-p", "model_file", "gone.keras", "-p", "data_file", "x.npy"]
    assert main(["reproduce", *arguments, "--out", str(tmp_path)]) == 2
    error = capsys.readouterr().err
    assert "error: There is no model file gone.keras" in error
    assert "Traceback" not in error


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-v", "-m", "latentbn", "--help"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "reproduce" in done.stdout
    assert "import 'latentbn.cli.analyze'" in done.stderr
    assert "import 'tensorflow" not in done.stderr


def test_wheel_redraws_figures_6_to_12_elsewhere_with_a_broken_kernel(tmp_path):
    def python(*arguments, **options):
        subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, **options)

    python("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    [wheel] = importlib.metadata.distributions(path=[str(tmp_path / "site")])
    assert wheel.metadata["License-Expression"] == "MIT AND CC-BY-4.0"
    assert "CC BY 4.0" in wheel.read_text("licenses/data/published/LICENSE")
    assert (tmp_path / "site" / "latentbn" / "py.typed").exists()
    kernel = tmp_path / "jupyter" / "kernels" / "python3"
    kernel.mkdir(parents=True)
    (kernel / "kernel.json").write_bytes(b'{"argv": ["no-such-python"], "language": "python"}')
    places = {
        "PYTHONPATH": "site",
        "JUPYTER_PATH": "jupyter",
        "LATENTBN_DATA": "no",
        "LATENTBN_CACHE": "no",
    }
    environment = os.environ | {name: str(tmp_path / folder) for name, folder in places.items()}
    python(
        "latentbn", "reproduce", "6", "--from-results", "--verify", cwd=tmp_path, env=environment
    )

    out = tmp_path / "output" / "quick" / "06_adversarial_shift"
    source = nbformat.read(out / "06_adversarial_shift.ipynb", 4).metadata.papermill.input_path
    assert Path(source).is_relative_to(tmp_path / "site")
    assert (
        json.loads((out / "results.json").read_text(encoding="utf-8"))["rows"] == (20 + 5) * 24 * 6
    )
    expected = {f"figure_{n:02}.{suffix}" for n in range(6, 13) for suffix in ("png", "pdf")}
    expected.add("figure_06_corrected.png")
    assert expected | {"ranges.csv", "ranges.tex"} <= {path.name for path in out.iterdir()}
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
    (tmp_path / "out" / "tidy" / "long.csv").write_text("a\n1\n", encoding="utf-8")
    runner.refresh(source, executed, tmp_path / "out")
    refreshed = nbformat.read(source, 4)
    assert [cell.source for cell in refreshed.cells] == ["n = 1", "n"]
    assert refreshed.cells[1].outputs[0].data["text/plain"] == "5"
    assert str(tmp_path) not in source.read_text(encoding="utf-8")
    assert (tmp_path / "data" / "results" / "long.csv").read_text(encoding="utf-8") == "a\n1\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('("a", "b")', ["a", "b"]),
        ("{'b', 'a'}", ["b", "a"]),
        ("[conv1,dense]", ["conv1", "dense"]),
        ("5,10", [5, 10]),
        ("[(1, 2), (-1/4, true)]", [[1, 2], [-0.25, True]]),
        ('{"fgsm": {"eps": (1/8,)}}', {"fgsm": {"eps": [0.125]}}),
        ("1/255", 1 / 255),
        ("None", None),
        ("'[1]'", "[1]"),
        *[(text, text) for text in ("...", "1j", "b'a'", "a/b", "1/0", r"C:\new\é {x}.npy", "")],
    ],
)
def test_a_parameter_reaches_the_notebook_as_it_was_meant(text, value):
    scope = {}
    exec(PythonTranslator.codify({"p": parameter_value("p", text)}), scope)
    assert (scope["p"], type(scope["p"])) == (value, type(value))


@pytest.mark.parametrize("text", ["{1: 2}", "[1, 2j]", "[1 2]"])
def test_a_value_that_would_arrive_changed_is_refused(text):
    with pytest.raises(InputError, match="value of p"):
        parameter_value("p", text)


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Make notebook 1 one that writes a file, runs the parameter `then`, and writes another."""
    sources = [
        "profile = 'quick'\noutput_dir = 'output'\nthen = ''\nlayers = None",
        "import os, pathlib, signal, time\n"
        "folder = pathlib.Path(output_dir, profile, '01_tiny')\n"
        "(folder / 'results.json').write_bytes(repr(layers).encode())",
        "exec(then)",
        "(folder / 'figure.png').write_bytes(repr(layers).encode())",
    ]
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    cells[0].metadata.tags = ["parameters"]
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    (tmp_path / "{source}").mkdir()
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
    nbformat.write(notebook, tmp_path / "{source}" / "01_tiny.ipynb")
    monkeypatch.setattr(paths, "bundled", lambda *parts: tmp_path / "{source}")
    monkeypatch.chdir(tmp_path)
    results = tmp_path / "run{a}" / "quick" / "01_tiny"
    results.mkdir(parents=True)
    for name in "results.json", "figure.png", "notes.txt":
        (results / name).write_bytes(b"old")
    return results


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".ipynb"}


OLD = dict.fromkeys(["results.json", "figure.png", "notes.txt"], b"old")


def test_a_run_replaces_its_own_files_and_clears_up_after_a_kill(tiny):
    gone = subprocess.Popen([sys.executable, "-c", ""])
    gone.wait()
    (tiny.parent / f".partial-{gone.pid}-{'0' * 32}" / "quick").mkdir(parents=True)
    assert main(["reproduce", "1", "--out", "run{a}", "-p", "layers", '("a", "b")']) == 0
    new = b"['a', 'b']"
    assert contents(tiny) == {"results.json": new, "figure.png": new, "notes.txt": b"old"}
    assert [path.name for path in tiny.parent.iterdir()] == ["01_tiny"]
    executed = (tiny / "01_tiny.ipynb").read_text(encoding="utf-8")
    assert r"output_dir = \"run{a}\"" in executed
    assert ".partial" not in executed


@pytest.mark.parametrize(
    ("then", "status", "message"),
    [
        ("1 / int()", 3, "01_tiny.failed.ipynb"),
        ("os._exit(1)", 3, "Kernel died"),
        ("raise OSError(28, 'No space left on device')", 2, f"{Path('run{a}/quick/01_tiny')} "),
        (
            "from latentbn.atomic import atomic_path\n"
            "with atomic_path(folder / 'results.json' / 'a.csv'): pass",
            2,
            f"Cannot write {Path('run{a}/quick/01_tiny/results.json/a.csv')}",
        ),
        pytest.param(
            f"os.kill({os.getpid()}, signal.SIGINT); time.sleep(60)",
            130,
            "",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT to send"),
            id="ctrl-c",
        ),
    ],
)
def test_a_run_that_stops_leaves_the_earlier_results_whole(tiny, capsys, then, status, message):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    assert main(["reproduce", "1", "--out", "run{a}", "-p", "then", then]) == status
    assert message in capsys.readouterr().err
    assert contents(tiny) == OLD
    assert not list(tiny.parent.glob(".*"))


def test_an_output_folder_that_cannot_be_made_is_named(tiny, capsys):
    assert main(["reproduce", "1", "--out", str(tiny / "notes.txt")]) == 2
    assert f"Cannot write {tiny / 'notes.txt'}" in capsys.readouterr().err


def test_opening_a_notebook_writes_no_stub_over_earlier_results(tiny):
    with matplotlib.rc_context():
        Run("01_tiny", "quick", "run{a}")
    assert contents(tiny) == OLD


def test_an_edited_parameters_cell_is_not_written_back(tiny, capsys):
    notebook = nbformat.read(source := runner.find_notebooks()[0], 4)
    results = '{"profile": "paper", "changed_settings": {"seed": 1}}'
    notebook.cells[2].source = f"(folder / 'results.json').write_bytes(b'{results}')"
    nbformat.write(notebook, source)
    before = source.read_bytes()
    assert main(["reproduce", "1", "--profile", "paper", "--refresh"]) == 2
    assert "another seed" in capsys.readouterr().err
    assert source.read_bytes() == before
