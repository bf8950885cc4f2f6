import numpy as np
import pytest
from scipy.stats import norm

from latentbn.paper.intervals import STRATEGIES, encode, fit_cuts, interval_names


def codes_of(values, cuts):
    return encode(np.array(values, dtype=float)[:, None], [cuts])[:, 0].tolist()


def test_uniform_intervals_are_closed_on_the_left():
    cuts = fit_cuts([0, 10], 5, "uniform", False)
    assert codes_of([-9, 0, 1.99, 2, 4, 7.9, 8, 10, 99], cuts) == [0, 0, 0, 1, 2, 3, 4, 4, 4]


def test_quantile_intervals_hold_equal_shares():
    values = np.random.default_rng(0).exponential(size=1000)
    assert (
        np.bincount(codes_of(values, fit_cuts(values, 5, "quantile", False))).tolist() == [200] * 5
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("seed", range(5))
def test_extended_outer_intervals_hold_no_training_value(strategy, seed):
    rng = np.random.default_rng(seed)
    values, count = rng.standard_t(3, size=400).astype("float32"), int(rng.integers(3, 11))
    cuts = fit_cuts(values, count, strategy, True)
    codes = codes_of(values, cuts)
    assert len(cuts) == count - 1
    assert (np.diff(cuts) > 0).all()
    assert (min(codes), max(codes)) == (1, count - 2)
    assert codes_of([values.min() - 0.1, values.max() + 0.1], cuts) == [0, count - 1]


def test_ties_collapse_quantile_intervals():
    assert len(fit_cuts([0] * 8 + [1, 2], 3, "quantile", False)) == 0
    assert codes_of([0, 1, 2], fit_cuts([0] * 5 + [1] * 4 + [2], 3, "quantile", False)) == [0, 1, 1]


def test_density_intervals_part_dense_ranges_from_sparse_ones():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(-6, 1, 2000), rng.normal(6, 1, 2000)])
    cuts = fit_cuts(values, 5, "density", False)
    assert codes_of([-11, -6, 0, 6, 11], cuts) == [0, 1, 2, 3, 4]
    assert np.bincount(codes_of(values, cuts))[[1, 3]].sum() == pytest.approx(3600, rel=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_density_intervals_cut_a_shallow_valley_away_from_the_median(seed):
    rng, grid = np.random.default_rng(seed), np.linspace(0, 3.5, 351)
    values = np.concatenate([rng.normal(0, 1, 13_000), rng.normal(3.5, 1, 7_000)])
    valley = grid[np.argmin(13 * norm.pdf(grid) + 7 * norm.pdf(grid, 3.5))]
    assert abs(np.median(values) - valley) > 1
    assert fit_cuts(values, 4, "density", False)[1] == pytest.approx(valley, abs=0.25)


@pytest.mark.parametrize("n_intervals", range(2, 8))
@pytest.mark.parametrize("seed", range(3))
def test_density_intervals_cut_the_valley_before_a_low_hill_at_any_count(seed, n_intervals):
    rng, grid = np.random.default_rng(seed), np.linspace(0, 3.5, 351)
    values = np.concatenate([rng.normal(0, 1, 18_000), rng.normal(3.2, 0.7, 2_000)])
    valley = grid[np.argmin(9 * norm.pdf(grid) + norm.pdf(grid, 3.2, 0.7))]
    cuts = fit_cuts(values, n_intervals, "density", False)
    assert len(cuts) == n_intervals - 1
    assert np.abs(cuts - valley).min() < 0.3


@pytest.mark.parametrize("size", [500, 20_000])
def test_density_intervals_find_no_valley_in_a_single_hill(size):
    cuts = fit_cuts(np.random.default_rng(0).normal(size=size), 4, "density", False)
    assert cuts == pytest.approx(norm.ppf([0.05, 0.5, 0.95]), abs=0.25)


def test_close_cuts_get_different_names():
    assert interval_names([1.0001, 1.0002]) == [
        "(-inf, 1.0001)",
        "[1.0001, 1.0002)",
        "[1.0002, inf)",
    ]
