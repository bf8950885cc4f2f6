import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import latentbn as lb
from latentbn.atomic import atomic_path
from latentbn.cli.main import main

VERSION_1 = Path(__file__).parent / "fixtures" / "format_1"
EXTRACTIONS = ("pca", "ica", "rbf_kpca")
RELOAD = f"""
import numpy as np, latentbn as lb
model, x = lb.load_model("model.keras"), np.load("x.npy")
found = [lb.Abstraction.load(name, model).probability(x) for name in {EXTRACTIONS}]
np.save("found.npy", [*found, lb.Monitor.load("monitor", model).p_values(x)])
"""


def test_a_new_process_gives_identical_results(dense_model, rows, tmp_path):
    x, expected = rows[700:], []
    dense_model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    for name in EXTRACTIONS:
        bn = lb.Abstraction(dense_model, None, name, 2, 4, smoothing=0.1).fit(rows[:400])
        bn.save(tmp_path / name)
        expected.append(bn.probability(x))
    monitor = lb.Monitor(dense_model).fit(rows[:400]).calibrate(rows[400:700])
    monitor.save(tmp_path / "monitor")
    subprocess.run([sys.executable, "-c", RELOAD], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "found.npy"), [*expected, monitor.p_values(x)])


def test_files_of_version_1_still_open(tmp_path):
    model, stored = lb.load_model(VERSION_1 / "model.keras"), np.load(VERSION_1 / "expected.npz")
    for name in ("abstraction", "kernel_abstraction"):
        bn = lb.Abstraction.load(VERSION_1 / f"{name}.npz", model)
        np.testing.assert_allclose(bn.probability(stored["x"]), stored[name], rtol=1e-9)
    monitor = lb.Monitor.load(VERSION_1 / "monitor.npz", model)
    np.testing.assert_allclose(monitor.score(stored["x"]), stored["score"], rtol=1e-3)
    np.testing.assert_allclose(monitor.p_values(stored["x"]), stored["p_value"])
    arguments = [
        str(VERSION_1),
        f"{VERSION_1 / 'expected.npz'}:x",
        "--out",
        str(tmp_path / "p.csv"),
    ]
    assert main(["check", *arguments]) == 0


@pytest.fixture
def saved(dense_bn, tmp_path):
    dense_bn.save(tmp_path / "bn.npz")
    return tmp_path / "bn.npz"


def test_another_model_or_kind_is_refused(saved, dense_model, keras):
    with pytest.raises(lb.InputError, match="another model"):
        lb.Abstraction.load(saved, keras.models.clone_model(dense_model))
    with pytest.raises(lb.InputError, match=r"not a latentbn\.monitor"):
        lb.Monitor.load(saved, dense_model)


def test_damage_and_later_versions_are_refused(saved, dense_model, tmp_path):
    with zipfile.ZipFile(saved) as archive, zipfile.ZipFile(tmp_path / "later", "w") as later:
        later.writestr(
            "header.json", json.dumps(json.loads(archive.read("header.json")) | {"version": 99})
        )
    with pytest.raises(lb.InputError, match="Upgrade"):
        lb.Abstraction.load(tmp_path / "later", dense_model)
    saved.write_bytes(saved.read_bytes()[:-200])
    with pytest.raises(lb.InputError, match=r"bn\.npz"):
        lb.Abstraction.load(saved, dense_model)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old", encoding="utf-8")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "file") as partial:
        partial.write_text("half", encoding="utf-8")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text(encoding="utf-8")) for path in tmp_path.iterdir()] == [
        ("file", "old")
    ]
