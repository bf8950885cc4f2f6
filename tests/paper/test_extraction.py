import tracemalloc

import numpy as np
import pytest
from sklearn.decomposition import PCA, FastICA, KernelPCA
from sklearn.preprocessing import scale

import latentbn as lb
from latentbn import axes
from latentbn.paper import extraction
from latentbn.paper.extraction import EXTRACTIONS, fit_extractor
from latentbn.study.datasets import LAYERS


def fit(kind, rows, count=3):
    return fit_extractor(kind, rows.astype("float32"), count, "dense", np.random.default_rng(0))


def mixed(n_rows, width, seed=0):
    rng = np.random.default_rng(seed)
    sources = rng.laplace(size=(n_rows, 3)) * [3, 2, 1.2]
    return sources, sources @ rng.normal(size=(3, width)) + 0.3 * rng.normal(
        size=(n_rows, width)
    ) + 5


@pytest.mark.parametrize(("n_rows", "width"), [(9000, 40), (30, 200), (200, 4), (500, 11)])
def test_pca_equals_scikit_learns(n_rows, width):
    rows = mixed(n_rows, width)[1]
    extractor, features = fit("pca", rows)
    exact = PCA(3, svd_solver="full").fit(scale(rows))
    np.testing.assert_allclose(features, exact.transform(scale(rows)), atol=5e-3)
    np.testing.assert_allclose(extractor.variance_share, exact.explained_variance_ratio_, rtol=1e-3)


def test_ica_recovers_independent_sources():
    sources, rows = mixed(4000, 30)
    correlations = np.corrcoef(sources.T, fit("ica", rows)[1].T)[:3, 3:]
    assert (np.abs(correlations).max(axis=1) > 0.98).all()


@pytest.mark.parametrize("kind", ["pca", "ica"])
def test_a_direction_moves_its_own_feature_alone(kind):
    extractor = fit(kind, mixed(500, 20)[1])[0]
    np.testing.assert_allclose(extractor.directions @ extractor.matrix, np.eye(3), atol=1e-4)


@pytest.mark.parametrize("layer", LAYERS)
def test_approximate_kernel_pca_follows_the_exact_one(cnn, digits, layer):
    rows = lb.activations(cnn, digits.x_train[:2000], [layer])[layer]
    assert len(rows) > extraction.N_LANDMARKS
    exact = KernelPCA(3, kernel="rbf", random_state=0).fit_transform(scale(rows.astype(float)))
    features = fit("rbf_kpca", rows)[1]
    assert (np.abs(np.corrcoef(exact.T, features.T).diagonal(3)) >= 0.99).all()


def test_kernel_pca_on_50000_rows_has_bounded_memory():
    rows = mixed(50_000, 8)[1]
    tracemalloc.start()
    features = fit("rbf_kpca", rows)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(features).all()
    assert peak < 600e6  # The exact kernel matrix alone would take 10 GB.


@pytest.mark.parametrize("kind", EXTRACTIONS)
def test_transform_repeats_the_fitted_features(kind):
    rows = mixed(300, 12)[1].astype("float32")
    extractor, features = fit(kind, rows)
    np.testing.assert_allclose(extractor.transform(rows), features, atol=1e-4)


@pytest.mark.parametrize("kind", EXTRACTIONS)
def test_dead_neurons_and_low_rank_stay_finite(kind):
    line = np.random.default_rng(0).exponential(size=200)
    features = fit(kind, np.column_stack([line, 2 * line, 0 * line, 0 * line + 0.1]))[1]
    assert np.isfinite(features).all()
    assert features[:, 0].std() > 0
    assert kind == "rbf_kpca" or not features[:, 1:].any()
    assert not fit(kind, np.full((50, 2), 0.3))[1].any()


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("kind", EXTRACTIONS)
@pytest.mark.parametrize("seed", range(8))
def test_rounding_does_not_choose_the_features_of_nearly_gaussian_neurons(kind, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 8))
    rounded = rows * (1 + 1e-6 * rng.normal(size=rows.shape))
    np.testing.assert_allclose(fit(kind, rows)[1], fit(kind, rounded)[1], atol=0.02)


def test_scikit_learns_plain_ica_stays_at_our_solution():
    features = fit("ica", mixed(2000, 10)[1])[1].astype(float)
    np.testing.assert_allclose(np.cov(features.T, bias=True), np.eye(3), atol=1e-3)
    plain = FastICA(whiten=False, w_init=np.eye(3)).fit(features)
    np.testing.assert_allclose(np.abs(plain.components_), np.eye(3), atol=0.02)


def test_ica_that_does_not_converge_names_the_layer(monkeypatch):
    monkeypatch.setattr(extraction, "ICA_MAX_ITERATIONS", 1)
    with pytest.warns(lb.LatentbnWarning, match="layer 'dense'"):
        fit("ica", mixed(300, 10)[1])


def test_principal_axes_that_have_not_converged_are_reported(monkeypatch):
    monkeypatch.setattr(axes, "MAX_PASSES", 2)
    rng = np.random.default_rng(0)
    with pytest.warns(lb.LatentbnWarning, match="did not converge"):
        axes.principal_axes(rng.standard_normal((300, 100), "f"), 3, rng)
