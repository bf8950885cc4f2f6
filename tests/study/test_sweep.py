import os
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.paper.distances import DISTANCES
from latentbn.study import datasets, paths
from latentbn.study.notebook import on_cluster

pytestmark = pytest.mark.xdist_group("sweep")
SWEEP = """
import sys, latentbn as lb
from latentbn.study import load_images, small_model_path
x, attacks = load_images("mnist", "quick").x_test, ["fgsm", "cwlinf", "deepfool"]
table = lb.sweep(small_model_path("quick"), x[:200], x[200:212], attacks, n_intervals=5, runs=1)
"""
SCRIPT = SWEEP + "table.to_csv(sys.argv[1], index=False)"


def swept():
    exec(SWEEP, names := {})
    return names["table"]


@pytest.fixture(scope="module")
def unbroken():
    return swept()


@pytest.mark.parametrize("extraction", ["pca", "ica", "rbf_kpca"])
def test_shared_work_gives_what_the_public_interface_gives(unbroken, digits, extraction):
    model, x = lb.load_model(datasets.small_model_path("quick")), digits.x_test[200:212]
    bn = lb.Abstraction(model, None, extraction, 3, 5, "uniform").fit(digits.x_test[:200])
    expected = lb.distances(bn.probability(x), bn.probability(lb.attack("fgsm", model, x)))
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
            table = swept()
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


@pytest.mark.parametrize("name", ["stock_shift", "adversarial_shift"])
def test_a_committed_table_holds_the_full_grid_on_one_scale(name):
    table = pd.read_csv(paths.bundled("data", "results", f"{name}.csv"))
    keys = ["dataset", "run", "extraction", "strategy", "n_intervals", "extended", "attack"]
    assert not table.duplicated(keys).any()
    assert table["dataset"].value_counts().to_dict() == {"mnist": 20 * 144, "cifar10": 5 * 144}
    assert (table["rescaled"] == (table["n_inputs"] < 10_000)).all()
    np.testing.assert_allclose(table["l1"], 10_000 * table["mae"], rtol=1e-4)


def test_test_set_is_split_30_20_50_without_overlap():
    parts = datasets.split_test_set(10_000)
    assert [len(part) for part in parts] == [3_000, 2_000, 5_000]
    assert len(np.unique(np.concatenate(parts))) == 10_000
