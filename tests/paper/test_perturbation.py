import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance
from sklearn import metrics

import latentbn as lb
from latentbn.paper.network import refitted
from latentbn.paper.pairwise import code_pairwise, table_mse
from latentbn.paper.sensitivity import code_sensitivity
from latentbn.study.published import published_table


def correlated_codes(seed, counts):
    rng, sizes = np.random.default_rng(seed), np.concatenate(counts)
    common = rng.random((400, 1))
    return (sizes * (0.6 * common + 0.4 * rng.random((400, len(sizes))))).astype(int)


def test_distances_equal_scipys_and_scikit_learns():
    p, q = np.random.default_rng(0).random((2, 50)) / 30
    expected = [
        distance.cityblock(p, q), distance.euclidean(p, q), distance.chebyshev(p, q),
        distance.jensenshannon(p, q), distance.correlation(p, q), distance.cosine(p, q),
        metrics.mean_squared_error(p, q), metrics.root_mean_squared_error(p, q),
        metrics.mean_absolute_error(p, q), 1 - metrics.r2_score(p, q),
    ]  # fmt: skip
    np.testing.assert_allclose(lb.distances(p, q), expected, rtol=1e-12)
    counts = np.arange(50) % 3
    repeated = lb.distances(np.repeat(p, counts), np.repeat(q, counts))
    np.testing.assert_allclose(lb.distances(p, q, counts), repeated, rtol=1e-12)


@pytest.mark.parametrize(("p", "q"), [([0.1, 0.2], [0, 0]), ([0.3, 0.3], [0.1, 0.2]), ([0], [1])])
def test_degenerate_vectors_give_finite_distances(p, q):
    assert np.isfinite(lb.distances(p, q)).all()
    assert not lb.distances(q, q).any()


def test_random_shift_moves_one_column_to_a_fair_neighbour():
    codes = np.random.default_rng(0).integers(5, size=(6000, 3))
    shifted = lb.random_shift(codes, 1, 5, random_state=0)
    steps = shifted[:, 1] - codes[:, 1]
    np.testing.assert_array_equal(shifted[:, [0, 2]], codes[:, [0, 2]])
    assert set(steps) == {-1, 1}
    assert set(shifted[:, 1]) == set(range(5))
    assert abs(steps[(codes[:, 1] > 0) & (codes[:, 1] < 4)].mean()) < 0.05


def test_exact_sensitivity_on_a_case_worked_by_hand():
    codes = np.array([[0], [1], [1], [1], [2], [2]])  # probabilities 1/6, 3/6 and 2/6
    table = code_sensitivity(lb.LayeredNetwork([[3]]).fit(codes), codes)
    assert table.loc[0, "l1"] == pytest.approx(2 / 6 + 3 * (2 / 6 + 1 / 6) / 2 + 2 * 1 / 6)
    assert table.loc[0, "linf"] == pytest.approx(2 / 6)


def test_sampled_sensitivity_converges_to_the_exact_one():
    codes = correlated_codes(0, [[5, 5], [5, 5]])
    network = lb.LayeredNetwork([[5, 5], [5, 5]]).fit(codes)
    exact = code_sensitivity(network, codes)
    errors = [
        (code_sensitivity(network, codes, n, 0) / exact - 1).abs().max(axis=None)
        for n in (1, 10_000)
    ]
    assert errors[0] > 0.02 > 10 * errors[1]

    # Algorithm 1 written out, 200 times over.
    rng = np.random.default_rng(0)
    shifted = [network.probability(lb.random_shift(codes, 2, 5, rng)) for _ in range(200)]
    literal = lb.distances(np.tile(network.probability(codes), 200), np.concatenate(shifted))
    literal[["l1", "l2"]] /= [200, 200**0.5]
    np.testing.assert_allclose(literal, exact.loc[2], rtol=0.02)


@pytest.mark.parametrize("seed", range(10))
def test_a_shift_changes_its_own_table_and_its_childrens_only(seed):
    rng = np.random.default_rng(seed)
    counts = [rng.integers(2, 6, rng.integers(1, 4)).tolist() for _ in range(rng.integers(2, 5))]
    codes = correlated_codes(seed, counts)
    network = lb.LayeredNetwork(counts).fit(codes)
    layer = np.array([i for i, _ in network.nodes])
    may_change = np.eye(len(layer), dtype=bool) | (layer[None] == layer[:, None] + 1)
    np.testing.assert_array_equal(code_pairwise(network, codes, seed) > 0, may_change)


def test_sparse_table_difference_equals_the_dense_one():
    codes = correlated_codes(1, [[6, 6], [4]])
    before = lb.LayeredNetwork([[6, 6], [4]]).fit(codes)
    tables = before.tables_[2], refitted(before, lb.random_shift(codes, 0, 6, 0)).tables_[2]
    assert len(tables[0].seen) < 36
    assert table_mse(*tables) == pytest.approx(
        np.mean((tables[0].dense() - tables[1].dense()) ** 2)
    )


def test_example_3_follows_from_the_published_column():
    weights = lb.weights(published_table("table_1")["corr"]).round(3)
    assert weights.nlargest(2).to_dict() == {"(1, 1)": 0.192, "(2, 1)": 0.182}


def test_only_proportional_weights_ignore_the_scale():
    table = published_table("table_1")
    pd.testing.assert_frame_equal(
        lb.weights(table, "proportional"), lb.weights(1e3 * table, "proportional")
    )
    assert lb.weights(table["l1"]).max() > 0.999
    assert lb.weights([0, 0], "proportional").tolist() == [0.5, 0.5]


def abstraction_of(features, **settings):
    x = lb.Activations({str(i): values[:, None] for i, values in enumerate(features.T)})
    return lb.Abstraction(None, n_features=1, **settings).fit(x), x


def test_untied_features_pass_the_floor_as_seldom_as_promised_and_tied_ones_always():
    rng, passed = np.random.default_rng(0), []
    for seed in range(100):
        bn, x = abstraction_of(rng.normal(size=(300, 3)), n_intervals=4)
        passed += [lb.sensitivity(bn, x)["cos"] > lb.sensitivity_floor(bn, x, 0.8, seed)["cos"]]
    assert 0.12 < np.mean(passed) < 0.28  # three standard errors
    bn, x = abstraction_of(rng.normal(size=(300, 1)) + rng.normal(0, 0.3, (300, 3)), n_intervals=4)
    floor, measured = lb.sensitivity_floor(bn, x), lb.sensitivity(bn, x)
    assert floor.index.equals(measured.index)
    assert floor.columns.equals(measured.columns)
    assert (measured["cos"] > floor["cos"]).all()


def test_the_floor_rises_with_intervals_and_falls_with_fitting_inputs():
    def floor(n_fitted, n_intervals, n_given=None):
        values = np.random.default_rng(0).normal(size=(n_fitted, 3))
        bn, x = abstraction_of(values, n_intervals=n_intervals)
        return lb.sensitivity_floor(bn, x[:n_given])["cos"].mean()

    assert floor(300, 10) > 2 * floor(300, 4) > 8 * floor(3000, 4)
    assert floor(3000, 4, n_given=600) == pytest.approx(floor(3000, 4), rel=0.5)


@pytest.mark.parametrize("quantile", [0, 1.0, 95, "high", float("nan")])
def test_the_floor_needs_a_quantile(dense_bn, rows, quantile):
    with pytest.raises(lb.InputError, match="quantile must be"):
        lb.sensitivity_floor(dense_bn, rows, quantile)
