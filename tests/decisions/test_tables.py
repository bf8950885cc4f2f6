"""The decision network's parts on plain arrays, against independent implementations."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import CategoricalNB

from latentbn import axes as discriminant
from latentbn.decisions.classes import hot_spot
from latentbn.decisions.gradients import integrated_gradients
from latentbn.decisions.tables import DecisionTables, balanced_cuts, importance_interval
from latentbn.paper.extraction import fit_extractor

SIZES = [3, 4, 2]


def drawn(rng, n_rows, n_classes=3):
    classes = rng.choice(
        n_classes, n_rows, p=np.arange(1, n_classes + 1) / sum(range(n_classes + 1))
    )
    noise = rng.integers(SIZES, size=(n_rows, 3))
    return np.where(
        rng.random((n_rows, 3)) < [0.7, 0.3, 0], classes[:, None] % SIZES, noise
    ), classes


def blobs(rng, n_classes, width, n_rows=900):
    classes = rng.integers(n_classes, size=n_rows)
    shared = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, width))
    rows = rng.normal(size=(n_classes, width))[classes] + shared + rng.normal(size=(n_rows, width))
    return rows.astype("float32"), classes


def extracted(rows, classes, count):
    return fit_extractor("discriminant", rows.copy(), count, "", np.random.default_rng(0), classes)


@pytest.mark.parametrize("seed", range(3))
def test_posteriors_equal_scikit_learns(seed):
    codes, classes = drawn(np.random.default_rng(seed), 200)
    expected = CategoricalNB(alpha=0.1).fit(codes, classes).predict_proba(codes)
    found = DecisionTables.count(codes, classes, SIZES, 3, 0.1).posterior(codes)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_importance_is_the_share_of_mutual_information(seed):
    codes, classes = drawn(np.random.default_rng(seed), 300)
    tables = DecisionTables.count(codes, classes, SIZES, n_classes=4)

    def share(column, target):
        return mutual_info_score(column, target) / mutual_info_score(target, target)

    expected = [[share(column, classes == c) for c in range(3)] + [0] for column in codes.T]
    np.testing.assert_allclose(tables.importance(), expected, atol=1e-12)
    np.testing.assert_allclose(tables.information(), [share(c, classes) for c in codes.T])
    assert not tables.posterior(codes)[:, 3].any()


@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 150), (3, 400), (10, 200), (10, 1000)])
def test_95_percent_intervals_hold_the_truth_that_often(n_classes, n_rows):
    """Features of ten intervals, from one that tells nothing to one that nearly decides."""
    rng, strengths, edges = np.random.default_rng(0), [0, 0.5, 1, 2, 4], np.linspace(-3, 3, 9)
    centres = np.outer(np.linspace(-1, 1, n_classes), strengths)
    exact = np.diff(norm.cdf(np.r_[-np.inf, edges, np.inf] - centres.T[..., None]))
    tables, held = DecisionTables(list(1e9 * exact), 0.1), []
    for _ in range(50):
        classes = rng.integers(n_classes, size=n_rows)
        codes = np.digitize(centres[classes] + rng.normal(size=(n_rows, 5)), edges)
        low, high = importance_interval(tables, codes, classes, 50, rng)
        held.append((low - 1e-9 <= tables.importance()) & (tables.importance() <= high + 1e-9))
    assert 0.92 < np.mean(held) < 0.985
    assert np.mean(held, axis=(0, 2)).min() > 0.85


def test_a_rare_class_gets_intervals_of_its_own():
    classes = (np.arange(5000) < 50).astype(int)
    values = np.random.default_rng(0).normal(size=5000) + 10 * classes
    codes = np.searchsorted(balanced_cuts(values, classes, 10, "quantile"), values)[:, None]
    predicted = DecisionTables.count(codes, classes, [10], 2, 0.1).posterior(codes).argmax(axis=1)
    assert predicted[:50].mean() > 0.9
    assert predicted[50:].mean() < 0.001


def test_discriminant_features_are_fishers(monkeypatch):
    monkeypatch.setattr(discriminant, "SHRINKAGE", 1e-9)
    rows, classes = blobs(np.random.default_rng(0), 4, 12)
    expected = LinearDiscriminantAnalysis(solver="eigen").fit_transform(rows, classes)
    found = extracted(rows, classes, 3)[1]
    np.testing.assert_allclose(np.abs(np.diag(np.corrcoef(found.T, expected.T), 3)), 1, atol=1e-4)


@pytest.mark.parametrize(("n_classes", "width"), [(1, 9), (2, 9), (8, 9), (3, 2), (3, 2100)])
def test_a_direction_moves_its_own_feature_alone(n_classes, width):
    rows, classes = blobs(np.random.default_rng(1), n_classes, width, 300)
    rows = np.hstack([rows, np.zeros((300, 1), "float32")])  # a dead neuron
    extractor, features = extracted(rows, classes, 4)
    alive = np.arange(4) < width
    np.testing.assert_allclose(extractor.transform(rows), features, atol=2e-3)
    np.testing.assert_allclose(extractor.directions @ extractor.matrix, np.diag(alive), atol=2e-3)
    assert (features.std(axis=0) > 0).tolist() == alive.tolist()
    assert extractor.variance_share.sum() < 1.05


def test_a_wide_layer_keeps_what_separates_the_classes():
    rows, classes = blobs(np.random.default_rng(2), 3, 2100, 400)
    features = extracted(rows[:200], classes[:200], 2)[0].transform(rows[200:])
    assert (
        LinearDiscriminantAnalysis().fit(features, classes[200:]).score(features, classes[200:])
        == 1
    )


def test_integrated_gradients_equal_the_closed_form():
    x, start = np.random.default_rng(0).normal(size=(5, 3)), np.full((1, 3), 0.5)
    exact = np.sin(3 * x) - np.sin(3 * start)
    for tolerance in (1e-2, 1e-4):
        found, gaps = integrated_gradients(
            lambda at: 3 * np.cos(3 * at), x, start, exact.sum(axis=1), tolerance
        )
        assert gaps.max() <= tolerance
        np.testing.assert_allclose(found, exact, atol=5 * tolerance)


@pytest.mark.parametrize(
    ("shape", "region"),
    [
        ((28, 28, 1), np.s_[:3, 25:]),
        ((3, 32, 32), np.s_[:, 10:14, 5:7]),
        ((200, 2), np.s_[90:94]),
        ((30,), np.s_[7]),
    ],
)
def test_the_hot_spot_is_the_planted_region(shape, region):
    background, planted = np.random.default_rng(0).random(shape), np.zeros(shape, bool)
    planted[region] = True
    spot = hot_spot(background + 500 * planted)
    assert (spot.mask == planted).all()
    assert spot.share > 0.8 > 0.1 > hot_spot(background).share
    assert hot_spot(-background).share == 0
