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
from latentbn.study import expected, paths
from latentbn.study.notebook import Run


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
        return "\n".join(drifted)

    return reproduce


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def test_a_changed_attack_drifts_from_a_users_variant_whatever_is_cached(project, tmp_path):
    variant = (
        "5 -p model_file data/models/mnist_small_0.keras -p attacks cwlinf -p n_attacked 10 "
        "--expected mine"
    )
    project(f"{variant} --record")
    edit(tmp_path / "lib/latentbn/attacks/batched.py", "LAST_RATE = 0.3, 0.05", "LAST_RATE = 0, 0")
    drifted = project(f"{variant} --verify")
    assert "cwlinf/max_linf: 0," in drifted
    assert all("cwlinf" in line for line in drifted.splitlines())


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
