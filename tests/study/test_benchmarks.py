import json
import os

import matplotlib
import nbformat
import numpy as np
import pandas as pd
import pytest

from latentbn.study.benchmarks import foolbox_peer, speed
from latentbn.study.benchmarks.foolbox_peer import beside_foolbox
from latentbn.study.data import datasets, paths
from latentbn.study.data.datasets import LAYERS
from latentbn.study.experiments import sweep


@pytest.mark.parametrize(
    ("success", "l2", "met"), [(1, 1.04, True), (1, 1.06, False), (0.99, 1, False)]
)
def test_a_speed_up_counts_only_for_as_good_an_attack(success, l2, met):
    rows = [("ours", seconds, success, l2) for seconds in (1, 2, 4)]
    rows += [("Foolbox", 8, 1, 1)] * 3 + [("our start", 99, None, None)]
    runs = pd.DataFrame(rows, columns=["run", "seconds", "success_rate", "mean_l2"])
    found = beside_foolbox(runs.assign(attack="cwl2", images=5)).iloc[0]
    assert found[["ratio", "lowest", "highest", "met"]].tolist() == [4, 2, 8, met]


def staged_network(keras, shape, names):
    first, second, third = names
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Conv2D(4, 4, shape[0] // 4, activation="relu", name=first),
            layers.Conv2D(6, 2, 2, activation="relu", name=second),
            layers.Conv2D(8, 2, activation="relu", name=third),
            layers.Flatten(),
            layers.Dense(3, activation="softmax"),
        ]
    )


@pytest.mark.filterwarnings("ignore")
def test_notebook_14_measures_at_a_tiny_size(
    keras, torch, digits, monkeypatch, tmp_path, plain_page
):
    """It asserts that every measurement is made, and nothing about its value."""
    pytest.importorskip("foolbox")
    keras.utils.set_random_seed(0)
    layers, (first, second, third) = keras.layers, LAYERS
    body = [layers.Conv2D(4, 4, 3), layers.MaxPooling2D(name=first), layers.Activation("relu")]
    body += [layers.MaxPooling2D(name=second), layers.Flatten(), layers.Dense(8)]
    body += [layers.Activation("relu", name=third), layers.Dense(3), layers.Activation("softmax")]
    small = keras.Sequential([keras.Input((28, 28, 1)), *body])
    for module in (speed, foolbox_peer, sweep, datasets):
        monkeypatch.setattr(module, "load_images", lambda *_: digits)
        monkeypatch.setattr(module, "load_network", lambda *_: small)
    monkeypatch.setattr(sweep, "fitting_images", lambda *_: digits.x_train[:500])
    monkeypatch.setattr(speed, "BATCH_SIZES", (512, 1024))
    monkeypatch.setattr(speed, "authors_forward", speed.authors_forward.__wrapped__)
    wide = staged_network(keras, (224, 224, 3), speed.RESNET_STAGES)
    monkeypatch.setattr(keras.applications, "ResNet50", lambda weights: wide)
    assert speed._in_new_process(os.getpid) != os.getpid()
    monkeypatch.setattr(speed, "_in_new_process", lambda work, *arguments: work(*arguments))

    sizes = {
        "n_foolbox": 4,
        "rounds": 2,
        "n_art": 1,
        "n_many": 1_000,
        "n_wide": 20,
        "n_monitored": 100,
    }
    cells = nbformat.read(paths.bundled("notebooks", "14_performance.ipynb"), 4).cells
    parameters, *steps = [cell.source for cell in cells if cell.cell_type == "code"]
    scope = {}
    exec(parameters, scope)
    scope |= sizes | {"profile": "paper", "output_dir": tmp_path}
    with matplotlib.rc_context():
        for step in steps:
            exec(step, scope)

    folder = tmp_path / "paper" / "14_performance"
    for made in (tables := list((folder / "tidy").iterdir())):
        stored = paths.bundled("data", "results", made.name)
        assert list(pd.read_csv(made)) == list(pd.read_csv(stored))
    assert len(tables) > 10
    ratios = json.loads((folder / "results.json").read_bytes())["ratios"]
    assert len(ratios) == len(scope["results"]) > 15
    assert np.isfinite(list(ratios.values())).all()
