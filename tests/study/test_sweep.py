import os
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from latentbn.study.experiments.controls import noise_like

import latentbn as lb
from latentbn import cache
from latentbn.attacks.cached import REVISIONS
from latentbn.cache import STAGE_VERSIONS, Task
from latentbn.models.forms import PortableModel, portable
from latentbn.paper.distances import DISTANCES
from latentbn.study.data import datasets, paths, profiles
from latentbn.study.experiments.sweep import Sweep, adversarial_shift, fitting_images, stock_sweep
from latentbn.study.running.notebook import on_cluster

pytestmark = pytest.mark.xdist_group("sweep")
# The whole quick sweep, on fewer images and attacks.
ATTACKS = ("fgsm", "cwlinf", "deepfool")
SMALL = {"n_fit": 200, "n_attacked": 12, "n_runs": 1}
SCRIPT = f"""
import dataclasses, sys
from latentbn.study.data import profiles
from latentbn.study.experiments import sweep
profiles.PROFILES["quick"] = dataclasses.replace(profiles.PROFILES["quick"], **{SMALL})
sweep.ATTACKS = {ATTACKS}
sweep.adversarial_shift("quick").to_csv(sys.argv[1], index=False)
"""


@pytest.fixture(scope="module", autouse=True)
def small_profile():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(profiles.PROFILES, "quick", replace(profiles.PROFILES["quick"], **SMALL))
        patch.setattr("latentbn.study.experiments.sweep.ATTACKS", ATTACKS)
        yield


@pytest.fixture(scope="module")
def unbroken(small_profile):
    return adversarial_shift("quick")


@pytest.mark.parametrize("extraction", ["pca", "ica", "rbf_kpca"])
def test_shared_work_gives_what_the_public_interface_gives(unbroken, cnn, digits, extraction):
    x = digits.x_test[:12]
    bn = lb.Abstraction(cnn, None, extraction, 3, 5, "uniform").fit(
        fitting_images("mnist", "quick", 0)
    )
    expected = lb.distances(bn.probability(x), bn.probability(lb.attack("fgsm", cnn, x)))
    row = unbroken.query("extraction == @extraction and attack == 'fgsm'").iloc[0]
    assert row[["strategy", "n_intervals", "extended"]].tolist() == ["uniform", 5, False]
    np.testing.assert_allclose(row[list(DISTANCES)].astype(float), expected)


def test_killed_run_resumes_in_two_processes_with_a_damaged_entry(unbroken, tmp_path):
    environment = os.environ | {"LATENTBN_CACHE": str(tmp_path / "cache")}

    def start(name):
        return subprocess.Popen([sys.executable, "-c", SCRIPT, tmp_path / name], env=environment)

    killed = start("killed.csv")
    while len(entries := sorted(tmp_path.glob("cache/attack/[!.]*"))) < 2:
        assert killed.poll() is None
        time.sleep(0.02)
    killed.kill()
    killed.wait()
    assert not (tmp_path / "killed.csv").exists()
    damaged = bytearray(entries[0].read_bytes())
    damaged[2000] ^= 0xFF
    entries[0].write_bytes(damaged)
    kept = entries[1].stat().st_mtime_ns

    assert [process.wait() for process in [start("a.csv"), start("b.csv")]] == [0, 0]
    for name in ("a.csv", "b.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), unbroken)
    assert entries[0].read_bytes() != damaged
    assert entries[1].stat().st_mtime_ns == kept


def test_two_dask_workers_give_the_serial_table(unbroken, tmp_path, monkeypatch, recwarn):
    from dask import config
    from distributed import LocalCluster

    every_task_is_large = config.set({"distributed.admin.large-graph-warning-threshold": "1B"})
    monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path / "workers"))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with every_task_is_large, LocalCluster(n_workers=2, **options) as cluster:
        monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path / "client"))
        with on_cluster(cluster.scheduler_address):
            table = adversarial_shift("quick")
        assert cluster.scheduler.n_tasks >= 1 + 3 + 4
    pd.testing.assert_frame_equal(table, unbroken)
    assert not (tmp_path / "workers").exists()
    assert not [w for w in recwarn if "large graph" in str(w.message)]


def test_scheduler_that_does_not_answer_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with (
            pytest.raises(lb.InputError, match=f"No Dask scheduler answers at {address}"),
            on_cluster(address),
        ):
            pass


def test_cache_keys_hold_model_data_settings_and_version(monkeypatch):
    def entry(model=b"a", x=1.0, eps=0.1):
        return Task("attack", dict, (PortableModel(model), np.full(3, x), {"eps": eps})).entry()

    assert entry() == entry()
    entries = {entry(), entry(model=b"b"), entry(x=2.0), entry(eps=0.2)}
    monkeypatch.setitem(STAGE_VERSIONS, "attack", 0)
    assert len(entries | {entry()}) == 5


@pytest.mark.parametrize(
    ("package", "stages"),
    [
        ("adversarial-robustness-toolbox", {"attack"}),
        ("scikit-learn", {"extractors"}),
        ("keras", set(STAGE_VERSIONS)),
        ("numpy", set(STAGE_VERSIONS)),
        ("seaborn", set()),
    ],
)
def test_cache_keys_hold_the_packages_that_compute_a_stage(
    package, stages, dense_model, monkeypatch
):
    def entries():
        cache._versions.cache_clear()
        return {stage: Task(stage, dict, (model,)).entry() for stage in STAGE_VERSIONS}

    model, installed = portable(dense_model, np.ones((4, 6))), cache.version
    before = entries()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "version", lambda name: "0" if name == package else installed(name))
        after = entries()
    assert entries() == before
    assert {stage for stage in before if after[stage] != before[stage]} == stages


def test_a_revised_attack_class_is_computed_again_and_no_other(unbroken, monkeypatch):
    sweep = Sweep("mnist", "quick")
    before = set((paths.cache_dir() / "attack").iterdir())
    monkeypatch.setitem(REVISIONS, "deepfool", 0)
    sweep.attacked()
    assert len(set((paths.cache_dir() / "attack").iterdir()) - before) == 1


def test_stock_sweep_rescales_few_images_and_reuses_only_equal_ones(unbroken, monkeypatch):
    sweep, attacks = (
        Sweep("mnist", "quick"),
        {"pgdlinf": {"max_iter": 3}, "deepfool": {"max_iter": 2}},
    )
    table = stock_sweep(sweep, sweep.clean, attacks, n_slow=3)
    marks = table.groupby("attack")[["n_inputs", "rescaled", "reused"]].first()
    assert marks.values.tolist() == [[3, True, False], [12, False, True]]
    np.testing.assert_allclose(table[["l1", "l2"]], table[["mae", "rmse"]] * [12, 12**0.5])
    monkeypatch.setattr("latentbn.study.experiments.sweep.share_alike", lambda *_, **__: 0.9)
    again = stock_sweep(sweep, sweep.clean, attacks, n_slow=3)
    assert not again["reused"].any()
    np.testing.assert_allclose(again["cos"], table["cos"], atol=1e-9)


def test_committed_stock_table_has_the_same_grid():
    stock, corrected = (
        pd.read_csv(paths.bundled("data", "results", f"{name}_shift.csv"))
        for name in ("stock", "adversarial")
    )
    pd.testing.assert_frame_equal(stock.iloc[:, :7], corrected.iloc[:, :7])
    slow = stock["attack"].isin(["cwlinf", "cwl2", "deepfool"])
    assert (stock["n_inputs"] == np.where(slow, 300, 10_000)).all()
    assert (stock["rescaled"] == slow).all()
    np.testing.assert_allclose(stock["l1"], 10_000 * stock["mae"], rtol=1e-4)


def test_committed_table_holds_the_full_grid():
    table = pd.read_csv(paths.bundled("data", "results", "adversarial_shift.csv"))
    keys = ["dataset", "run", "extraction", "strategy", "n_intervals", "extended", "attack"]
    assert list(table) == [*keys, "n_inputs", *DISTANCES]
    assert table[keys].nunique().tolist() == [2, 5, 3, 2, 2, 2, 6]
    assert len(table) == len(table[keys].drop_duplicates()) == 1_440
    assert set(table["n_inputs"]) == {10_000}
    np.testing.assert_allclose(table["l1"], 10_000 * table["mae"], rtol=1e-4)


def test_noise_has_the_attacks_size(digits):
    x, rng = digits.x_test[:20], np.random.default_rng(0)
    attacked = np.clip(x + rng.uniform(0, 0.3, (20, 1, 1, 1)) * rng.choice([-1, 1], x.shape), 0, 1)
    sizes = [
        np.linalg.norm((a - x).reshape(20, -1), axis=1)
        for a in (noise_like(x, attacked, rng), attacked)
    ]
    np.testing.assert_allclose(*sizes, rtol=1e-3)


def test_test_set_is_split_30_20_50_without_overlap():
    parts = datasets.split_test_set(10_000)
    assert [len(part) for part in parts] == [3_000, 2_000, 5_000]
    assert len(np.unique(np.concatenate(parts))) == 10_000
