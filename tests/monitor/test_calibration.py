"""Calibration inputs that cannot give true p-values, and the least p-value that they allow."""

import math

import numpy as np
import pytest
from scipy import stats

import latentbn as lb
from latentbn.monitor import surprise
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
def test_rows_that_coincide_by_chance_get_a_note_and_no_refusal(n_values):
    fitting, calibration = (rng.integers(n_values, size=n, dtype=np.uint32) for n in (900, 300))
    with pytest.warns(lb.LatentbnWarning, match="exact repeats"):
        surprise.require_apart(np.sort(fitting), calibration)
