import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import mahalanobis
from sklearn.metrics import roc_auc_score

import latentbn as lb
from latentbn.monitor import surprise
from latentbn.study import datasets
from latentbn.study.baselines import ks_statistics, log_odds


def test_surprise_is_the_tail_mass_in_bits_and_continues_past_the_data():
    cuts = surprise.halving_cuts(np.random.default_rng(0).exponential(size=100_000))
    values = np.array([0.5, 2, 5, 30])  # An exponential's tail at v is v / ln 2 bits.
    np.testing.assert_allclose(surprise.surprise(values, cuts), values / np.log(2), rtol=0.2)
    assert np.isfinite(surprise.surprise(values, surprise.halving_cuts(np.zeros(20)))).all()


def test_conformal_p_values_by_hand():
    found = surprise.conformal_p_values(np.array([0, 2, 2.5, 9]), np.array([1, 2, 3]))
    assert found.tolist() == [1, 3 / 4, 2 / 4, 1 / 4]


@pytest.mark.parametrize(("size", "n_calibration"), [(1, 100), (20, 200), (1000, 50)])
def test_batch_test_keeps_its_level(size, n_calibration):
    rng = np.random.default_rng(0)
    p_values = [
        surprise.batch_p_value(rng.random(size), rng.random(n_calibration)) for _ in range(1500)
    ]
    assert 0.025 <= np.mean(np.array(p_values) <= 0.05) <= 0.065


def test_batch_p_value_is_near_scipys_permutation_test():
    rng = np.random.default_rng(1)
    batch, calibration = rng.normal(0.3, 1, 25), rng.normal(size=300)
    evidence = -np.log(stats.rankdata(-np.concatenate([batch, calibration])) / 326)
    exact = stats.permutation_test(
        (evidence[:25], evidence[25:]),
        lambda a, _, axis: a.sum(axis),
        alternative="greater",
        random_state=0,
    )
    assert surprise.batch_p_value(batch, calibration) == pytest.approx(exact.pvalue, abs=0.01)
    assert surprise.batch_p_value(np.ones(5), np.ones(9)) == 1


def test_class_distances_are_mahalanobis():
    rng = np.random.default_rng(0)
    mixing, classes = rng.normal(size=(3, 3)) + 2 * np.eye(3), rng.integers(2, size=20_000)
    rows = rng.normal(size=(20_000, 3)) @ mixing + 4 * classes[:, None]
    gaussians = surprise.ClassGaussians.fit(rows, classes, n_classes=3)
    precision = np.linalg.inv(mixing.T @ mixing)
    expected = [mahalanobis(rows[i], np.full(3, 4 * classes[i]), precision) for i in range(20)]
    found = gaussians.distances(rows[:20] @ gaussians.whitening, classes[:20])
    np.testing.assert_allclose(found, expected, atol=0.1)


def test_baseline_statistics_equal_scipys():
    rng = np.random.default_rng(0)
    batches, reference = rng.integers(9, size=(6, 7)), rng.integers(9, size=40)
    expected = [stats.ks_2samp(batch, reference).statistic for batch in batches]
    np.testing.assert_allclose(ks_statistics(batches, reference), expected)
    assert log_odds(np.array([[0, 200, 0]])) == pytest.approx(200 - np.log(2))


@pytest.fixture(scope="module")
def monitor(dense_model, rows):
    return lb.Monitor(dense_model).fit(rows[:600]).calibrate(rows[600:])


def test_clean_p_values_are_uniform_and_shifted_ones_small(monitor):
    fresh = np.random.default_rng(5).normal(size=(2000, 6))
    assert stats.kstest(monitor.p_values(fresh), "uniform").statistic < 0.08
    assert monitor.test_batch(fresh[:200]).p_value > 0.01
    assert monitor.test_batch(2 * fresh[:20]).p_value < 0.001


def test_explanation_names_the_node_that_was_disturbed(monitor, rows):
    table = monitor.explain(6 * rows[:50])
    assert table.groupby(["layer", "node"]).size().idxmax() == ("first", "distance")
    np.testing.assert_array_equal(table["score"], monitor.score(6 * rows[:50]))
    np.testing.assert_array_equal(table["p_value"], monitor.p_values(6 * rows[:50]))
    assert "low margin" in monitor._repr_html_()


def test_p_values_need_calibration(dense_model, rows):
    with pytest.raises(lb.InputError, match="calibrate"):
        lb.Monitor(dense_model).fit(rows).p_values(rows)


@pytest.mark.slow
def test_attacks_on_the_authors_model_are_detected(full_data):
    model, data = datasets.load_network("mnist", "paper"), datasets.load_images("mnist", "paper")
    _, calibration, report = datasets.split_test_set(10_000)
    monitor = lb.Monitor(model).fit(data.x_train[:6000]).calibrate(data.x_test[calibration])
    clean = monitor.score(data.x_test[report])
    assert 0.035 <= monitor.test_scores(clean).flagged_share <= 0.065
    for name, count in (("fgsm", 2_000), ("deepfool", 100)):
        x = data.x_test[report[:count]]
        moved = lb.attack(name, model, x)
        attacked = monitor.score(moved[(moved != x).any(axis=(1, 2, 3))])  # as in notebook 14
        assert roc_auc_score([0] * 5000 + [1] * len(attacked), [*clean, *attacked]) >= 0.98
