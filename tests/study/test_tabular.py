import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.feature_selection import f_classif

from latentbn.errors import InputError
from latentbn.study.data import tables
from latentbn.study.experiments import ranking

MEMBERS = {
    "MADELON/madelon_train.data": ("1 " * 500 + "\n") * 2000,
    "MADELON/madelon_train.labels": "1\n" * 2000,
    "MADELON/madelon_valid.data": ("2 " * 500 + "\n") * 600,
    "madelon_valid.labels": "-1\n" * 600,
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTBN_DATA", str(tmp_path))
    # Any attempt to download ends at a file that does not exist.
    source = tables.Source("madelon.zip", (tmp_path / "absent").as_uri(), "")
    monkeypatch.setattr(tables, "MADELON", source)
    return tmp_path


def write_gzipped(folder):
    for member, text in MEMBERS.items():
        (folder / f"{Path(member).name}.gz").write_bytes(gzip.compress(text.encode()))


def write_archive(folder):
    with zipfile.ZipFile(folder / "madelon.zip", "w") as archive:
        for member, text in MEMBERS.items():
            archive.writestr(member, text)


@pytest.mark.parametrize("write", [write_gzipped, write_archive])
def test_madelon_loads_from_either_form(folder, write):
    write(folder)
    data = tables.load_table("paper")
    parts = data.x_train, data.y_train, data.x_valid, data.y_valid
    assert [part.mean() for part in parts] == [1, 1, 2, -1]
    assert data.is_true.sum() == 20


def test_missing_or_damaged_madelon_names_the_file(folder):
    with pytest.raises(InputError, match=r"save it as .*madelon\.zip"):
        tables.load_table("paper")
    write_gzipped(folder)
    damaged = folder / "madelon_train.data.gz"
    damaged.write_bytes(damaged.read_bytes()[:200])
    with pytest.raises(InputError, match=r"madelon_train\.data\.gz is damaged"):
        tables.load_table("paper")


def test_quick_table_hides_the_real_columns_among_noise():
    data = tables.load_table("quick")
    x = np.r_[data.x_train, data.x_valid]
    real = load_breast_cancer().data
    assert np.sort(x[:, data.is_true].sum(axis=0)) == pytest.approx(np.sort(real.sum(axis=0)))
    assert 5 < data.is_true[:30].sum() < 25
    assert f_classif(data.x_train[:, ~data.is_true], data.y_train)[1].min() > 1e-4


def test_fisher_score_is_the_f_statistic_on_balanced_classes():
    x, y = np.random.default_rng(0).normal(size=(40, 5)), np.arange(40) % 2
    assert 19 * ranking.fisher_score(x, y) == pytest.approx(f_classif(x, y)[0])


def test_a_ranking_of_noise_is_exposed():
    data = tables.load_table("quick")
    scores = pd.DataFrame({"right": data.is_true, "wrong": ~data.is_true}, dtype=float)
    assert ranking.recovery(data, scores, 10).to_numpy().tolist() == [[10, 1], [0, 0]]
    errors = ranking.error_curves(data, scores, [10]).loc[10]
    assert errors["right"] < 0.1 and errors["wrong"] > 0.3
