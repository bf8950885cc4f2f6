import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

import latentbn as lb
from latentbn.decisions.importance import Resampler, in_ranked_order


@pytest.fixture(scope="module")
def planted(keras):
    """Six neurons copy a loud input that the output ignores; two copy the one that decides it."""
    model = keras.Sequential(
        [keras.Input((2,)), keras.layers.Dense(8, name="hidden"), keras.layers.Dense(1, "sigmoid")]
    )
    hidden = np.array([[5.0] * 6 + [0] * 2, [0] * 6 + [1] * 2])
    model.set_weights([hidden, np.zeros(8), np.array([[0.0]] * 6 + [[4]] * 2), np.zeros(1)])
    x = np.random.default_rng(0).normal(size=(600, 2))
    return lb.Abstraction(model, ["hidden"], n_features=2).fit(x), x


def test_the_deciding_feature_beats_the_louder_one(planted):
    table = lb.importance(*planted)
    assert table["explained_variance"].idxmax() == ("hidden", 0)
    assert table["decision"].idxmax() == table["svm_relevance"].idxmax() == ("hidden", 1)
    measured = lb.decision_importance(*planted, repeats=3)
    assert measured["high"].iloc[0] < 0.1 < measured["low"].iloc[1]
    assert measured["flip_rate"].iloc[1] == pytest.approx(0.5, abs=0.06)


def test_rows_are_ranked_by_decision_or_else_by_information():
    table = pd.DataFrame({"decision": [0.1, 0.5, 0.2], "svm_relevance": [2e-5, 1e-5, 1]})
    assert in_ranked_order(table).index.tolist() == [1, 2, 0]
    assert in_ranked_order(table[["svm_relevance"]].assign(information=[1, 0, 0])).index[0] == 0


@pytest.mark.parametrize("extraction", ["pca", "ica", "rbf_kpca", "discriminant"])
@pytest.mark.parametrize("saved", [False, True])
def test_information_equals_scikit_learns(dense_model, rows, extraction, saved):
    x, logits = rows[:60], lb.logits(dense_model, rows[:60])
    model, x = (
        (None, lb.Activations(lb.activations(dense_model, x), logits))
        if saved
        else (dense_model, x)
    )
    bn, predicted = lb.Abstraction(model, None, extraction, 1, 3).fit(x), logits.argmax(axis=1)
    shared = [mutual_info_score(codes, predicted) for codes in bn.transform(x).T]
    expected = np.divide(shared, mutual_info_score(predicted, predicted))
    table = lb.importance(bn, x, with_svm=False)
    assert "svm_relevance" not in table
    np.testing.assert_allclose(table["information"], expected)


@pytest.mark.parametrize("pooling", [None, "mean"])
def test_splice_equals_editing_the_layer_by_hand(cnn, digits, pooling):
    x, name = digits.x_test[:40], "max_pooling2d_2"
    bn = lb.Abstraction(cnn, [name], "ica", n_features=2, pooling=pooling).fit(digits.x_train[:200])
    resampler, extractor = Resampler(bn, x, 0), bn.extractors_[0]
    change = np.outer(resampler.donated[:, 1] - bn.features(x)[:, 1], extractor.directions[1])
    change = change.reshape(40, 1, 1, 64) if pooling else change.reshape(40, 4, 4, 64)
    values = lb.activations(cnn, x, [name])[name].reshape(40, 4, 4, 64) + change
    for layer in cnn.layers[cnn.layers.index(cnn.get_layer(name)) + 1 :]:
        values = layer(values)
    np.testing.assert_allclose(resampler.probabilities(np.array([0, 1])), values, atol=1e-4)


def test_kernel_features_are_ranked_without_resampling(dense_model, rows):
    bn = lb.Abstraction(dense_model, extraction="rbf_kpca").fit(rows[:100])
    assert list(lb.importance(bn, rows[:100])) == [
        "svm_relevance",
        "paper_weight",
        "explained_variance",
        "information",
    ]
    with pytest.raises(lb.InputError, match="no direction"):
        lb.decision_importance(bn, rows)
