import gc
import json
import os
import shlex
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import latentbn as lb
from latentbn.cli.main import main
from latentbn.progress import TO_TERMINAL
from latentbn.report.html import render
from latentbn.study import datasets, paths

# At the default of 700, a twentieth of the time goes into sweeping the frameworks' objects.
gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LATENTBN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def full_data():
    if not os.environ.get("LATENTBN_DATA"):
        pytest.skip("needs the full data sets: set LATENTBN_DATA (see docs/reproducing.md)")
    return paths.data_dir()


@pytest.fixture(scope="session")
def notebook_folder(tmp_path_factory):
    """Run a notebook once, alone, under plain papermill, in an empty folder and with no data."""

    @cache
    def run(name):
        folder = tmp_path_factory.mktemp(name)
        environment = os.environ | {"LATENTBN_DATA": str(folder / "no-data"), TO_TERMINAL: "1"}
        source = paths.bundled("notebooks", f"{name}.ipynb")
        command = [sys.executable, "-m", "papermill", source, "executed.ipynb", "--no-progress-bar"]
        command += ["--no-request-save-on-cell-execute"]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, encoding="utf-8"
        )
        assert done.returncode == 0, done.stderr[-3000:]
        assert not (folder / "no-data").exists()
        return folder

    return run


@pytest.fixture(scope="session")
def results_of(notebook_folder):
    def read(name):
        return json.loads(
            (notebook_folder(name) / "output/quick" / name / "results.json").read_text(
                encoding="utf-8"
            )
        )

    return read


@pytest.fixture(scope="session")
def digits():
    return datasets.load_images("mnist", "quick")


@pytest.fixture(scope="session")
def cnn():
    return datasets.load_network("mnist", "quick")


@pytest.fixture(scope="session")
def keras():
    from latentbn.models.keras.backend import keras

    return keras


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason='needs PyTorch: pip install ".[torch]"')


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Its output is then in `cli.out` and `cli.err`."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        capsys.readouterr()
        status = main(shlex.split(line))
        run.out, run.err = capsys.readouterr()
        assert "Traceback" not in run.err, run.err
        return status

    return run


@pytest.fixture
def plain_page(monkeypatch):
    """Drawing the report takes most of a small analysis's time."""
    monkeypatch.setattr(
        "latentbn.report.analyzing.render_report",
        lambda found: render("base.html.jinja", found.title),
    )


@pytest.fixture(scope="session")
def dense_model(keras):
    """An untrained three-class network on six columns."""
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((6,)),
            layers.Dense(16, activation="relu", name="first"),
            layers.Dense(12, activation="tanh", name="second"),
            layers.Dense(3, activation="softmax", name="head"),
        ]
    )


@pytest.fixture(scope="session")
def rows():
    return np.random.default_rng(0).normal(size=(1200, 6)).astype("float32")


@pytest.fixture(scope="session")
def dense_bn(dense_model, rows):
    return lb.Abstraction(dense_model, n_features=2, n_intervals=4).fit(rows)
