"""Calibration inputs that cannot give true p-values, and the least p-value that they allow."""

import math

import numpy as np
import pytest
from scipy import signal, stats

import latentbn as lb
from latentbn.models.tap import Tap
from latentbn.monitor import surprise
from latentbn.monitor.comparison import share_p_values
from latentbn.monitor.surprise import batch_p_value

rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("size", "n_calibration"), [(1, 10), (2, 10), (10, 2), (3, 60), (8, 12), (500, 2)]
)
def test_a_batch_p_value_is_never_below_the_exact_floor(size, n_calibration):
    found = batch_p_value(10 + rng.random(size), rng.random(n_calibration))
    assert found >= 1 / math.comb(size + n_calibration, size)


def test_small_samples_get_scipys_exact_permutation_test():
    batch, calibration = np.array([7.0, 9, 3]), np.arange(10.0)
    evidence = -np.log(stats.rankdata(-np.concatenate([batch, calibration]), "max") / 14)
    exact = stats.permutation_test(
        (evidence[:3], evidence[3:]), lambda a, _: a.sum(), alternative="greater"
    )
    assert batch_p_value(batch, calibration) == pytest.approx(exact.pvalue)
    assert batch_p_value(np.array([99.0]), calibration) == pytest.approx(1 / 11)


def test_fitting_rows_are_refused_after_loading_and_on_the_command_line(dense_model, rows, cli):
    lb.Monitor(dense_model).fit(rows[:600]).save("m")
    with pytest.raises(lb.InputError, match="also fitting inputs"):
        lb.Monitor.load("m", dense_model).calibrate(rows[500:900].astype("float64"))
    dense_model.save("m.keras")
    np.save("x.npy", rows[:100])
    assert cli("analyze m.keras x.npy --calibration x.npy --out a") == 2
    assert "100% of the calibration inputs" in cli.err


def test_a_bounded_sample_of_checksums_still_finds_the_overlap():
    checksums = rng.integers(2**32, size=500_000, dtype=np.uint32)
    kept = surprise.smallest_checksums(checksums[:400_000])
    assert len(kept) == surprise.MAX_KEPT
    surprise.require_apart(kept, checksums[400_000:402_000])
    with pytest.raises(lb.InputError, match="also fitting"):
        surprise.require_apart(kept, checksums[399_000:401_000])


@pytest.mark.parametrize("n_values", [8, 300, 1_000])
def test_rows_that_coincide_by_chance_are_not_refused(n_values, dense_model):
    x = np.random.default_rng(0).integers(round(n_values ** (1 / 3)), size=(1200, 3)).repeat(2, 1)
    assert lb.Monitor(dense_model).fit(x[:900]).calibrate(x[900:]).calibration_.size == 300


def saved(z):
    first, last = np.random.default_rng(9).normal(size=(2, z.shape[1], 16))
    hidden = np.tanh(z @ first / 3)
    return lb.Activations({"hidden": hidden}, logits=hidden @ np.resize(last, (16, 3)))


@pytest.mark.parametrize(("copies", "noise"), [(8, 0), (8, 1e-3), (4, 0.05), (40, 0.05)])
def test_near_copies_are_refused(copies, noise):
    rng = np.random.default_rng(0)
    z = np.repeat(rng.normal(size=(1200 // copies, 8)), copies, axis=0)
    x = saved(rng.permutation(z + noise * rng.normal(size=z.shape)))
    monitor = lb.Monitor(None).fit(x[:900])
    with pytest.raises(lb.InputError, match="near copies"):
        monitor.calibrate(x[900:])
    assert not monitor.calibration_.size
    assert monitor.calibrate(x[900:], independent=True).calibration_.size


def test_a_network_that_brings_unlike_inputs_together_makes_no_copies(dense_model, keras, rows):
    saturated = keras.Sequential(
        [keras.Input((6,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(3)]
    )
    assert lb.Monitor(saturated).fit(100 * rows[:300]).calibrate(100 * rows[300:]).calibration_.size
    copies = np.repeat(rows[300:400], 6, axis=0) + 0.01 * rows[600:]
    with pytest.raises(lb.InputError, match="near copies"):
        lb.Monitor(dense_model).fit(rows[:300]).calibrate(copies)


@pytest.mark.parametrize("memory", [0.3, 0.9, 0.999])
def test_a_time_series_is_refused(memory, tmp_path):
    steps = np.random.default_rng(0).normal(size=(1000, 8))
    x = saved(signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], steps, axis=0))
    with pytest.raises(lb.InputError, match="time series"):
        lb.analyze(None, x, tmp_path, n_features=1)
    with pytest.raises(lb.InputError, match="time series"):
        lb.Monitor(None).fit(x[:500]).calibrate(x[500:])


@pytest.mark.parametrize(("n_classes", "gap"), [(2, 1), (3, 6), (10, 2), (100, 4)])
def test_inputs_sorted_by_class_are_no_series(n_classes, gap):
    rng = np.random.default_rng(0)
    truth = np.sort(rng.integers(n_classes, size=1200))
    z = rng.normal(size=(1200, n_classes)) + gap * np.eye(n_classes)[truth]
    x = lb.Activations({"hidden": z}, logits=z)
    assert lb.Monitor(None).fit(x[::2]).calibrate(x[1::2]).calibration_.size == 600


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("dimension", [1, 2, 8, 50])
@pytest.mark.parametrize("count", [40, 300, 2000])
def test_independent_inputs_pass_in_any_dimension(dimension, count):
    x = saved(np.random.default_rng(count).normal(size=(500 + count, dimension)))
    lb.Monitor(None).fit(x[:500]).calibrate(x[500:])


def test_a_wide_layers_distance_detects_as_well_as_the_exact_one(monkeypatch):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(20, 60)), rng.normal(size=(60, 1100)) / 8

    def layer(count, noise=0.0):
        hidden = np.tanh(rng.normal(size=(count, 20)) @ first / 4)
        return np.maximum((hidden + noise * rng.normal(size=hidden.shape)) @ second, 0)

    fitting, clean, noisy, found = layer(2000), layer(500), layer(500, 0.1), []
    for most in (1024, 2000):
        monkeypatch.setattr(surprise, "MAX_EXACT_WIDTH", most)
        fitted = surprise.ClassGaussians.fit(fitting, np.zeros(2000, int), 1)
        usual, unusual = (fitted.distances(x @ fitted.whitening, 0) for x in (clean, noisy))
        found.append(np.mean(unusual[:, None] > usual))
    assert 0.6 < found[1] < found[0] + 0.02


def test_class_counts_get_twice_the_smaller_of_scipys_one_sided_tests():
    for before, after in (3, 9), (40, 2), (0, 4):
        table = [[before, 100 - before], [after, 30 - after]]
        tails = [stats.fisher_exact(table, side).pvalue for side in ("less", "greater")]
        (found,) = share_p_values(np.array([before]), 100, np.array([after]), 30)
        assert found == pytest.approx(2 * min(tails))


@pytest.mark.parametrize("kind", [lb.Monitor, lb.DecisionNetwork])
def test_the_memory_budget_counts_the_logits(kind, monkeypatch):
    monkeypatch.setattr("latentbn.models.fitted.ACTIVATION_BUDGET_BYTES", budget := 4_000_000)
    read, sizes = Tap.read, []
    monkeypatch.setattr(
        Tap,
        "read",
        lambda *given: sizes.append(sum(a.nbytes for a in read(*given))) or read(*given),
    )
    z = rng.normal(size=(1000, 4))
    kind(None).fit(lb.Activations({"hidden": z}, logits=z @ rng.normal(size=(4, 5000))))
    assert 0 < max(sizes) <= budget
