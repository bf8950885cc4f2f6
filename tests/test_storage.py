import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.atomic import atomic_path
from latentbn.cli.main import main

VERSION_1 = Path(__file__).parent / "fixtures" / "format_1"
VERSION_2 = VERSION_1.with_name("format_2")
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


def test_files_of_version_2_still_open():
    stored, folder = np.load(VERSION_2 / "expected.npz"), VERSION_2 / "analysis"
    turned = pd.DataFrame(stored["x"][:, ::-1], columns=list("fedcba"))
    result = lb.check(folder, turned)  # It remembers the columns, the scale and the offset.
    np.testing.assert_allclose(result.table["score"], stored["score"], rtol=1e-3, atol=1e-3)
    assert result.p_value == pytest.approx(stored["p_value"], abs=0.01)
    assert set(result.table["predicted_name"]) <= {"ash", "elm", "oak"}

    model, x = lb.load_model(folder / "model.keras"), stored["x"] * 0.5 + 0.1
    bn = lb.Abstraction.load(folder / "abstraction.npz", model)
    np.testing.assert_allclose(bn.probability(x), stored["probability"], rtol=1e-9)
    network = lb.DecisionNetwork.load(folder / "decision_network.npz", model)
    np.testing.assert_allclose(network.importance(x), stored["importance"], rtol=1e-6)

    kernel = lb.Abstraction.load(VERSION_2 / "kernel_abstraction.npz", None)
    saved = lb.Activations.load(VERSION_2 / "activations.npz")
    np.testing.assert_allclose(kernel.probability(saved), stored["kernel"], rtol=1e-9)


def test_a_pytorch_monitor_of_version_2_still_opens(torch):
    stored, nn = np.load(VERSION_2 / "expected.npz"), torch.nn
    module = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 1), nn.Sigmoid())
    module.load_state_dict({k: torch.tensor(stored[f"torch_{k}"]) for k in module.state_dict()})
    monitor = lb.Monitor.load(VERSION_2 / "torch_monitor.npz", module)
    np.testing.assert_allclose(monitor.score(stored["x"]), stored["torch_score"], 1e-3, 1e-3)


def test_what_version_1_misread_keeps_its_numbers_and_gets_a_warning():
    """Release 0.1 made these, for a channels-first model with a Flatten after its sigmoid."""
    folder = VERSION_1.with_name("format_1_misread")
    model, stored = lb.load_model(folder / "model.keras"), np.load(folder / "expected.npz")
    with pytest.warns(lb.LatentbnWarning) as caught:
        monitor = lb.Monitor.load(folder / "monitor.npz", model)
        bn = lb.Abstraction.load(folder / "abstraction.npz", model)
    assert sum("Fit it again" in str(warning.message) for warning in caught) == 3
    np.testing.assert_allclose(monitor.score(stored["x"]), stored["score"], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(bn.probability(stored["x"]), stored["probability"], rtol=1e-9)


@pytest.mark.filterwarnings("ignore::latentbn.LatentbnWarning")
def test_what_version_1_misread_still_gets_the_models_own_predictions(tmp_path):
    folder = shutil.copytree(VERSION_1.with_name("format_1_misread"), tmp_path / "old")
    shutil.copy(VERSION_1 / "analysis.json", folder)
    model, stored = lb.load_model(folder / "model.keras"), np.load(folder / "expected.npz")
    table, own = lb.check(folder, stored["x"]).table, model.predict(stored["x"], verbose=0).ravel()
    np.testing.assert_allclose(table["score"], stored["score"], rtol=1e-3, atol=1e-3)
    assert table["predicted"].tolist() == (own > 0.5).tolist()
    np.testing.assert_allclose(table["confidence"], np.maximum(own, 1 - own), atol=1e-5)


def test_a_file_of_version_1_can_be_saved_as_version_2(tmp_path):
    model, stored = lb.load_model(VERSION_1 / "model.keras"), np.load(VERSION_1 / "expected.npz")
    lb.Monitor.load(VERSION_1 / "monitor.npz", model).save(tmp_path / "again")
    again = lb.Monitor.load(tmp_path / "again", model)
    np.testing.assert_allclose(again.score(stored["x"]), stored["score"], rtol=1e-3)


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
