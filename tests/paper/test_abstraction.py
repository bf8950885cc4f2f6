import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.study import datasets

# Computed independently, with scikit-learn and pomegranate 0.14.8.
REFERENCE_FIRST_TEST_IMAGES = [
    0.00201009, 2.01679e-05, 0.0056323, 0.00134334,
    9.47398e-05, 0.0056323, 7.57169e-05, 0.000168792,
]  # fmt: skip
REFERENCE_SENSITIVITY = [
    [16.0042, 0.225249, 0.00769807, 0.403909, 0.65062,
     0.494834, 2.53686e-06, 0.00159275, 0.000800209, 1.04087],
    [8.50399, 0.155253, 0.00821575, 0.235096, 0.260271,
     0.191133, 1.20518e-06, 0.00109781, 0.000425199, 0.49448],
    [17.0955, 0.247126, 0.011578, 0.502628, 0.913088,
     0.677129, 3.05356e-06, 0.00174744, 0.000854773, 1.25286],
    [15.7801, 0.221201, 0.00818311, 0.410433, 0.613728,
     0.465923, 2.4465e-06, 0.00156413, 0.000789003, 1.00379],
    [13.9056, 0.199908, 0.0115475, 0.396535, 0.452283,
     0.356276, 1.99816e-06, 0.00141356, 0.000695281, 0.819839],
    [13.0213, 0.183996, 0.011516, 0.302372, 0.381115,
     0.27657, 1.69273e-06, 0.00130105, 0.000651065, 0.694519],
]  # fmt: skip


@pytest.mark.slow
def test_authors_model_matches_the_reference(full_data):
    data, model = datasets.load_images("mnist", "paper"), datasets.load_network("mnist", "paper")
    x = data.x_train[:20_000]
    bn = lb.Abstraction(model, datasets.LAYERS, n_features=2, n_intervals=5).fit(x)
    train, test = bn.probability(x), bn.probability(data.x_test)
    summary = [train.mean(), train.max(), test.mean(), np.mean(test == 0)]
    np.testing.assert_allclose(summary, [0.000979983, 0.011671, 0.000988725, 0.0001], rtol=0.02)
    np.testing.assert_allclose(test[:8], REFERENCE_FIRST_TEST_IMAGES, rtol=0.02)
    np.testing.assert_allclose(lb.sensitivity(bn, x), REFERENCE_SENSITIVITY, rtol=0.02)


@pytest.mark.parametrize("extraction", ["pca", "ica", "rbf_kpca"])
def test_same_seed_same_tables_and_fitting_inputs_stay_inside(dense_model, rows, extraction):
    x = rows[:400]
    first, second = (
        lb.Abstraction(dense_model, None, extraction, extended=True).fit(x) for _ in "ab"
    )
    pd.testing.assert_frame_equal(lb.sensitivity(first, x, 2, 0), lb.sensitivity(second, x, 2, 0))
    pd.testing.assert_frame_equal(lb.pairwise(first, x), lb.pairwise(second, x))
    assert (first.probability(x) > 0).all()
    assert (first.transform(x).min(), first.transform(x).max()) == (1, 8)


def test_beyond_the_memory_budget_tables_still_count_every_input(dense_model, rows, monkeypatch):
    whole = lb.Abstraction(dense_model, n_features=1).fit(rows)
    monkeypatch.setattr("latentbn.models.fitted.ACTIVATION_BUDGET_BYTES", 4 * 28 * 800)
    sampled = lb.Abstraction(dense_model, n_features=1).fit(rows)
    assert sampled.network_.tables_[1].counts.sum() == len(rows)
    assert not np.array_equal(sampled.features(rows), whole.features(rows))
    assert abs(np.corrcoef(sampled.features(rows)[:, 1], whole.features(rows)[:, 1])[0, 1]) > 0.95


def test_too_wide_layers_name_pooling(keras):
    layers = keras.layers
    stack = [layers.Conv2D(60, 1, activation="relu"), layers.GlobalMaxPooling2D(), layers.Dense(2)]
    model, x = keras.Sequential(stack), np.random.default_rng(0).random((20, 64, 64, 2))
    with pytest.raises(lb.InputError, match='pooling="mean"'):
        lb.Abstraction(model).fit(x)
    assert lb.Abstraction(model, pooling="mean").fit(x).summary()["neurons"].tolist() == [60] * 3


def test_feature_with_one_interval_has_sensitivity_zero(keras):
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.ReLU(name="tied"), keras.layers.Dense(2)]
    )
    x = np.array([0.0] * 8 + [1, 2])[:, None]
    with pytest.warns(lb.LatentbnWarning, match=r"\('tied', 0\).*single interval"):
        bn = lb.Abstraction(model, ["tied"], n_features=2, n_intervals=3).fit(x)
    assert (lb.sensitivity(bn, x) == 0).all(axis=None)
    assert (lb.pairwise(bn, x) == 0).all(axis=None)
    assert (bn.probability(x) == 1).all()


def test_refitting_forgets_the_earlier_fit(dense_model, rows):
    bn = lb.Abstraction(dense_model).fit(rows[:100])
    bn.transform(rows[:5])
    fresh = lb.Abstraction(dense_model).fit(rows[100:300])
    np.testing.assert_array_equal(bn.fit(rows[100:300]).features(rows), fresh.features(rows))


def test_bif_export_gives_the_same_probabilities(dense_bn, rows, tmp_path):
    dense_bn.to_bif(tmp_path / "network.bif")
    from pgmpy.readwrite import BIFReader

    network = BIFReader(str(tmp_path / "network.bif")).get_model()
    state = dict(
        zip(["f1_0", "f1_1", "f2_0", "f2_1"], map(str, dense_bn.transform(rows)[0]), strict=True)
    )
    assert network.get_state_probability(state) == pytest.approx(dense_bn.probability(rows)[0])


def test_summary_in_jupyter(dense_model, dense_bn):
    assert "1,200 inputs" in dense_bn._repr_html_()
    assert "second" in dense_bn._repr_html_()
    assert lb.Abstraction(dense_model)._repr_html_() is None


@pytest.mark.parametrize(
    "settings",
    [
        {"extraction": "PCA"},
        {"strategy": "x"},
        {"pooling": "max"},
        {"n_features": 0},
        {"n_intervals": 2.5},
    ],
)
def test_bad_settings_are_named(dense_model, rows, settings):
    with pytest.raises(lb.InputError, match=next(iter(settings))):
        lb.Abstraction(dense_model, **settings).fit(rows)


def test_use_before_fitting_is_explained(dense_model, rows):
    with pytest.raises(lb.InputError, match="not fitted"):
        lb.Abstraction(dense_model).probability(rows)
