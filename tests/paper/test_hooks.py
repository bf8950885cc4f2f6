"""A researcher's own extractor, and their own perturbation."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.decomposition import NMF, PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import latentbn as lb


def test_scikit_learns_pca_gives_our_features_and_their_shares(dense_model, dense_bn, rows):
    given = PCA(2)
    bn = lb.Abstraction(dense_model, extraction=given, n_intervals=4).fit(rows)
    np.testing.assert_allclose(abs(bn.features(rows)), abs(dense_bn.features(rows)), atol=5e-3)
    shares = [it.summary()["explained_variance"] for it in (bn, dense_bn)]
    np.testing.assert_allclose(*shares, rtol=1e-3)
    assert not hasattr(given, "components_")


def test_a_manifold_is_fitted_on_the_standardised_neurons(dense_model, rows, tmp_path):
    bn = lb.Abstraction(dense_model, ["second"], Isomap(n_neighbors=9), n_intervals=3).fit(
        rows[:150]
    )
    neurons = lb.activations(dense_model, rows[:200], ["second"])["second"]
    plain = make_pipeline(StandardScaler(), Isomap(n_neighbors=9)).fit(neurons[:150])
    expected = plain.transform(neurons[150:])
    np.testing.assert_allclose(abs(bn.features(rows[150:200])), abs(expected), atol=1e-2)
    assert "decision" not in lb.importance(bn, rows[:40])
    again = pickle.loads(pickle.dumps(bn))
    np.testing.assert_array_equal(again.transform(rows[:9]), bn.transform(rows[:9]))
    with pytest.raises(lb.InputError, match=r"Isomap cannot be saved: .* runs no code"):
        bn.save(tmp_path / "bn.npz")
    with pytest.raises(lb.InputError, match="Isomap cannot be saved"):
        lb.analyze(dense_model, rows, tmp_path / "out", extraction=Isomap())
    assert not list(tmp_path.iterdir())


def test_a_transformer_that_needs_classes_gets_the_predicted_ones(rows):
    saved = lb.Activations({"hidden": rows}, logits=rows[:, :3])
    plain = LinearDiscriminantAnalysis().fit_transform(rows, rows[:, :3].argmax(1))
    for given in LinearDiscriminantAnalysis(), make_pipeline(PCA(), LinearDiscriminantAnalysis()):
        with sklearn.config_context(transform_output="pandas"):
            found = lb.Abstraction(None, extraction=given).fit(saved).features(saved)
        np.testing.assert_allclose(abs(found), abs(plain), atol=1e-2)


def test_the_abstractions_seed_reaches_a_transformer_that_has_none(dense_model, rows):
    def features(seed):
        given = make_pipeline(GaussianRandomProjection(2))
        return lb.Abstraction(dense_model, None, given, random_state=seed).fit(rows).features(rows)

    assert np.array_equal(features(0), features(0))
    assert not np.allclose(features(0), features(1))


@pytest.mark.parametrize(
    ("extraction", "message"),
    [
        (TSNE(), "TSNE, which has no method transform"),
        (PCA, r"Give an instance: PCA\(\)"),
        (np.mean, "no method fit"),
        (NMF(2), "NMF raised ValueError: Negative values.*MinMaxScaler"),
        (StandardScaler(), "different numbers of features"),
        (FunctionTransformer(lambda x: x[:, 0]), r"shape \(1200,\)"),
        (FunctionTransformer(lambda x: x[:, :2] * np.nan), "NaN"),
    ],
)
def test_a_wrong_transformer_is_named(extraction, message, dense_model, rows):
    with pytest.raises(lb.InputError, match=message):
        lb.Abstraction(dense_model, extraction=extraction, n_intervals=2).fit(rows)


def test_the_papers_shift_as_a_function_tends_to_the_exact_limit(dense_bn, rows):
    own = lb.sensitivity(dense_bn, rows, 200, random_state=0, shift=lb.random_shift)
    kept = ["l1", "l2", "cos", "mse"]
    pd.testing.assert_frame_equal(own[kept], lb.sensitivity(dense_bn, rows)[kept], rtol=0.02)


def test_a_shift_may_work_in_place_and_has_its_own_floor(dense_bn, rows):
    def to_first(codes, column, n_intervals, rng):
        codes[:, column] = 0
        return codes

    last = to_first(dense_bn.transform(rows), 3, 4, None)
    expected = lb.distances(dense_bn.probability(rows), dense_bn.network_.probability(last))
    np.testing.assert_allclose(lb.sensitivity(dense_bn, rows, shift=to_first).iloc[3], expected)
    assert not lb.sensitivity_floor(dense_bn, rows, shift=lambda codes, *_: codes)["l1"].any()


@pytest.mark.parametrize(
    ("shift", "message"),
    [
        (lambda codes, *_: codes + 1, "shift returned wrong codes .* run from 0 to 3"),
        (lambda codes, *_: codes - 1, "has code -1"),
        (lambda codes, *_: codes / 2, "integer codes"),
        (lambda codes, *_: codes[:5], "Their shape is"),
        (lambda *_: None, "Their shape is"),
        ("uniform", "must be a function"),
    ],
)
def test_a_wrong_shift_is_named(shift, message, dense_bn, rows):
    with pytest.raises(lb.InputError, match=message):
        lb.sensitivity(dense_bn, rows, shift=shift)
