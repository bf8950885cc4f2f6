"""A notebook's settings: what counts as changed, what is refused, and how it is shown."""

import matplotlib
import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.study.notebook import Run, as_text
from latentbn.study.profiles import DEFAULTS
from latentbn.study.subject import subject_of, subjects

SWEEP, PAIRS = "06_adversarial_shift", "03_pairwise_comparison"


@pytest.fixture
def start(tmp_path, monkeypatch):
    def run(notebook, from_results=False, **changes):
        return Run(notebook, "quick", "out", from_results, DEFAULTS[notebook] | changes)

    monkeypatch.chdir(tmp_path)
    with matplotlib.rc_context():
        yield run


def test_only_a_different_value_is_a_change(start, tmp_path):
    assert not start(SWEEP, n_intervals=(5, 10), n_features=np.int64(3)).changed
    run = start(SWEEP, n_intervals=np.array([3, 8]), model_file=tmp_path / "a_$1.keras")
    assert run.changed == {"model_file": "a_$1.keras", "n_intervals": [3, 8]}
    run.table(pd.DataFrame({"a": [1]}), "one", "a row")
    caption = (run.folder / "one.tex").read_text(encoding="utf-8")
    assert r"model\_file = a\_\$1.keras, n\_intervals = [3, 8]: a row." in caption
    with pytest.raises(lb.InputError, match="cannot show another seed"):
        start(SWEEP, from_results=True, seed=1)


def test_a_users_text_is_no_markup():
    assert not set("*<[`") & set(as_text("*a* <b> [c](d) `e`"))
    assert as_text("n_fit _a_") == "n_fit &#95;a&#95;"


@pytest.mark.parametrize(
    ("notebook", "changes", "message"),
    [
        (SWEEP, {"n_fit": 3001}, "n_fit must be a whole number, from 2 to 3,000"),
        (SWEEP, {"n_attacked": "many"}, "n_attacked must be"),
        (SWEEP, {"n_stock": 201}, "from 0 to 200"),
        (SWEEP, {"n_runs": 0}, "n_runs must be"),
        (SWEEP, {"dataset": "cifar10"}, "for the quick profile"),
        (SWEEP, {"attacks": []}, "attacks is empty"),
        (SWEEP, {"layers": 3}, "list of layer names"),
        (SWEEP, {"model_file": 3}, "path of a file"),
        (SWEEP, {"model_file": "gone.keras"}, "no model file gone.keras"),
        (SWEEP, {"scale": 0.5}, "go with data_file"),
        (PAIRS, {"seed": -1}, "seed must be"),
        (PAIRS, {"layers": "dense"}, "at least 2"),
    ],
)
def test_bad_values_are_named(start, notebook, changes, message):
    with pytest.raises(lb.InputError, match=message):
        subject_of(start(notebook, **changes), least_layers=2)


def test_own_files_are_split_and_set_the_sizes_and_bounds(start, dense_model, rows):
    dense_model.save("net.keras")
    pd.DataFrame(rows[:300]).add_prefix("c").to_csv("my table.csv", index=False)
    [own] = subjects(start(SWEEP, model_file="net.keras", data_file="my table.csv"))
    assert (own.name, own.settings["layers"]) == ("my table", ["first", "second"])
    assert [own.settings[f"n_{n}"] for n in ("fit", "attacked", "stock")] == [133, 100, 0]
    np.testing.assert_allclose(
        np.sort(np.vstack([own.x_train, own.x_test]), axis=0), np.sort(rows[:300], axis=0)
    )
    assert own.settings["attacks"]["cwl2"] == {"clip_values": [own.x_test.min(), own.x_test.max()]}


def test_only_the_small_network_gets_the_setting_of_the_papers_tables(start, cnn):
    def setting(**changes):
        found = subject_of(start(PAIRS, **changes), n_intervals=3).settings
        return [found[name] for name in ("n_intervals", "strategy", "n_fit")], found["layers"][0]

    cnn.save("own.keras")
    assert setting() == ([10, "uniform", 3000], "conv2d")
    assert setting(n_intervals=4, n_fit=50)[0] == [4, "uniform", 50]
    assert setting(model_file="own.keras")[0] == [3, "quantile", 2000]


def test_raw_pixels_need_a_scale(start, digits):
    np.save("raw.npy", (digits.x_test[:30] * 255).round().astype("uint8"))
    with pytest.raises(lb.InputError, match="parameter scale"):
        subjects(start(PAIRS, data_file="raw.npy"))
    assert subject_of(start(PAIRS, data_file="raw.npy", scale=1 / 255)).x_fit.max() == 1
