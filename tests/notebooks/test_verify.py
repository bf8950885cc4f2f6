"""`reproduce --verify` fails when the science changes, and a user's variant can be held to it."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import matplotlib
import pandas as pd
import pytest

import latentbn as lb
from latentbn.paper.distances import DISTANCES
from latentbn.study.data import paths
from latentbn.study.running import expected
from latentbn.study.running.notebook import Run


@pytest.fixture
def project(tmp_path):
    """A copy of the project that can be edited, and a function that runs `reproduce` on it."""
    for part in ("lib", "data", "notebooks"):
        shutil.copytree(paths.bundled(part), tmp_path / part)

    def reproduce(line):
        command = [sys.executable, "-m", "latentbn", "reproduce", *shlex.split(line)]
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "lib")}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8"
        )
        assert done.returncode in (0, 1), done.stderr[-3000:]
        drifted = [line for line in done.stdout.splitlines() if line.startswith("drifted:")]
        assert done.returncode == bool(drifted)
        reproduce.out = done.stdout
        return "\n".join(drifted)

    return reproduce


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def test_a_users_variant_is_drawn_and_a_changed_formula_drifts_from_it(project, tmp_path):
    variant = (
        "6 -p model_file data/models/mnist_small_0.keras -p layers [conv2d,dense] -p attacks fgsm "
        "-p n_features 4 -p n_intervals [3,8] -p extractions pca -p n_fit 500 --expected mine"
    )
    project(f"{variant} --record")
    out = tmp_path / "output" / "quick" / "06_adversarial_shift"
    assert set(pd.read_csv(out / "tidy" / "adversarial_shift.csv")["n_intervals"]) == {3, 8}
    assert "n\\_features = 4" in (out / "variance_shares.tex").read_text(encoding="utf-8")
    assert (out / "figure_06.png").exists()
    assert not (out / "ranges.csv").exists()

    edit(tmp_path / "lib/latentbn/paper/distances.py", '"af": mse /', '"af": 1.3 * mse /')
    drifted = project(f"{variant} --verify")
    assert drifted
    assert all("/af: " in line for line in drifted.splitlines())
    assert "cached results of an earlier run" in project.out


def test_no_cache_sees_a_changed_attack_that_the_cache_hides(project, tmp_path):
    variant = "5 -p attacks cwlinf -p n_attacked 10 -p n_stock 0 --expected mine"
    project(f"{variant} --record")
    entries = set(paths.cache_dir().rglob("*"))
    edit(tmp_path / "lib/latentbn/attacks/cached.py", '{"x": attacker(x)}', '{"x": x}')
    assert "cwlinf/max_linf: 0," in project(f"{variant} --verify --no-cache")
    assert "cached results" not in project.out
    assert set(paths.cache_dir().rglob("*")) == entries


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_two_points_of_accuracy_and_any_count_off_by_one_drift(profile):
    def drift(notebook, found):
        return expected.drift(found, notebook, expected.committed())

    def off_by_one(values):
        for key, value in values.items():
            if isinstance(value, dict):
                yield from (values | {key: changed} for changed in off_by_one(value))
            elif type(value) is int:
                yield values | {key: value + 1}

    files = sorted((expected.committed() / profile).glob("*.json"))
    found = {path.stem: expected.read_results(path) for path in files}
    counts = [(name, changed) for name in found for changed in off_by_one(found[name])]
    assert len(counts) > 30
    assert all(drift(name, changed) for name, changed in counts)
    found["01_models"]["accuracy"]["mnist"] -= 0.02
    assert "accuracy/mnist" in drift("01_models", found["01_models"])[0]


def test_a_changed_bound_drifts(project, tmp_path):
    edit(
        tmp_path / "lib/latentbn/attacks/__init__.py", '"fgsm": {"eps": 0.1', '"fgsm": {"eps": 0.13'
    )
    drifted = project("5 --verify")
    assert "fgsm/max_linf: 0.13, expected 0.1 " in drifted
    assert all("fgsm" in line for line in drifted.splitlines())


def test_a_changed_column_of_the_stored_sweep_drifts(project, tmp_path):
    stored = tmp_path / "data" / "results" / "adversarial_shift.csv"
    pd.read_csv(stored).eval("js = js * 0.7").to_csv(stored, index=False)
    assert (
        project("9 --from-results --verify").split(": ")[1]
        == "paper/09_claims/adversarial_shift/js"
    )


@pytest.mark.parametrize("name", ["adversarial_shift", "stock_shift"])
def test_every_column_of_both_stored_sweeps_is_held(name, tmp_path):
    notebook, table = "06_adversarial_shift", pd.read_csv(paths.bundled(f"data/results/{name}.csv"))
    committed = expected.read_results(expected.committed() / "paper" / f"{notebook}.json")

    def drift(changed):
        with matplotlib.rc_context():
            run = Run(notebook, "paper", tmp_path)
        run.experiment(name, lambda: changed)
        found = expected.read_results(run.folder / "results.json")
        return expected.drift(committed | found, notebook, expected.committed())

    assert drift(table) == []
    for column, factor in zip(DISTANCES, [0.7, 1.3] * 5, strict=True):
        [line] = drift(table.assign(**{column: table[column] * factor}))
        assert f"{name}/{column}:" in line


def test_what_counts_as_a_drift(tmp_path):
    old = {
        "profile": "paper",
        "a": [1.0, float("nan")],
        "word": "yes",
        "changed_settings": {"n_fit": 1000},
    }
    expected.record(old, "99_mine", tmp_path)

    def drift(**changes):
        (tmp_path / "results.json").write_bytes(json.dumps(old | changes).encode())
        lines = expected.drift(
            expected.read_results(tmp_path / "results.json"), "99_mine", tmp_path
        )
        return [line.removeprefix("paper/99_mine/").split(":")[0] for line in lines]

    assert drift(a=[1.008, float("nan")], from_results=True) == []
    assert drift(a=[1.012, 2], word="no") == ["a/0", "a/1", "word"]
    assert drift(a=[float("nan")], new=1) == ["a/0", "a/1", "new"]
    assert drift(changed_settings={"n_fit": 1001}) == ["changed_settings/n_fit"]
    (tmp_path / "tolerances.csv").write_bytes(b"pattern,relative,absolute\n*/a/0,0.5,\n")
    assert drift(a=[1.4, float("nan")]) == []
    (tmp_path / "tolerances.csv").write_bytes(b"pattern,relative\n*,much\n")
    with pytest.raises(lb.InputError, match="needs the columns"):
        drift()
