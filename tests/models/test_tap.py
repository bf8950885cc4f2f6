import numpy as np
import pytest

import latentbn as lb
from latentbn.study.datasets import LAYERS

rng = np.random.default_rng(0)


def test_nested_residual_model_is_read_in_inference_mode(keras):
    layers = keras.layers
    inner = keras.Sequential(
        [layers.Dense(4, name="same"), layers.Dropout(0.9, name="drop")], name="inner"
    )
    start = keras.Input((4,))
    normed = layers.BatchNormalization(name="norm")(layers.Dense(4, name="same")(start))
    model = keras.Model(start, layers.Dense(2)(layers.Add(name="sum")([normed, inner(normed)])))
    x = rng.normal(size=(9, 4)).astype("float32")
    found = lb.activations(model, x, ["sum", "drop", "inner/same", "norm"])
    assert list(found) == ["norm", "inner/same", "drop", "sum"]

    kernel, bias = model.get_layer("same").get_weights()
    expected_norm = (x @ kernel + bias) / np.sqrt(1.001)
    kernel, bias = inner.get_layer("same").get_weights()
    np.testing.assert_allclose(found["norm"], expected_norm, atol=1e-5)
    np.testing.assert_allclose(found["drop"], expected_norm @ kernel + bias, atol=1e-5)
    np.testing.assert_allclose(found["sum"], found["norm"] + found["drop"], atol=1e-5)


def test_activations_equal_a_keras_submodel(cnn, digits, keras):
    x = digits.x_test[:150]
    expected = keras.Model(cnn.inputs[0], cnn.get_layer(LAYERS[1]).output)(x).numpy()
    flat, pooled = (lb.activations(cnn, x, [LAYERS[1]], p)[LAYERS[1]] for p in (None, "mean"))
    np.testing.assert_allclose(flat, expected.reshape(150, -1), atol=1e-4)
    np.testing.assert_allclose(pooled, expected.mean(axis=(1, 2)), atol=1e-4)


def test_default_layers_are_the_papers(cnn):
    assert tuple(lb.activations(cnn, np.zeros((1, 28, 28, 1)))) == LAYERS


def test_default_layers_of_a_resnet_are_ends_of_stages(keras):
    model = keras.applications.ResNet50(weights=None, input_shape=(64, 64, 3), classes=3)
    names = list(lb.activations(model, np.zeros((1, 64, 64, 3))))
    assert len(names) == 3
    assert all(name.endswith("_out") for name in names)
    assert names[-1] == "conv5_block3_out"


def kinds_of_model(layers):
    return {
        "dense, no Input, logits": (
            (5,),
            [
                layers.Dense(8, "relu", name="a"),
                layers.Dense(6, name="x"),
                layers.ReLU(name="b"),
                layers.Dense(3),
            ],
        ),
        "recurrent, one sigmoid": (
            (7, 2),
            [
                layers.LSTM(6, return_sequences=True, name="a"),
                layers.GRU(5, name="b"),
                layers.Dense(1, "sigmoid"),
            ],
        ),
        "1-D, softmax layer": (
            (12, 2),
            [
                layers.Conv1D(4, 3, activation="relu", name="a"),
                layers.Flatten(),
                layers.Dense(6, "tanh", name="b"),
                layers.Dense(3),
                layers.Softmax(),
            ],
        ),
        "9 x 11 x 3 image": (
            (9, 11, 3),
            [
                layers.Conv2D(4, 3),
                layers.Activation("relu", name="a"),
                layers.Flatten(),
                layers.Dense(8, "elu", name="b"),
                layers.Dense(4, "softmax"),
            ],
        ),
    }


@pytest.mark.parametrize("number", range(4))
def test_kinds_of_model_work_with_default_layers(keras, number):
    keras.utils.set_random_seed(0)
    shape, layers = list(kinds_of_model(keras.layers).values())[number]
    model, x = keras.Sequential(layers), rng.normal(size=(120, *shape))
    bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    assert bn.layers_ == ["a", "b"]
    assert (bn.probability(x) > 0).all()
    assert (lb.decision_importance(bn, x)["decision"] > 0).all()
    assert np.isfinite(lb.Monitor(model).fit(x).score(x)).all()


def test_every_head_gives_the_logits(keras):
    layers, x = keras.layers, 60 * rng.normal(size=(20, 4)).astype("float32")
    wide, narrow = layers.Dense(3), layers.Dense(1)
    for head in ([], [layers.Softmax()], [layers.Activation("softmax")]):
        found = lb.logits(keras.Sequential([keras.Input((4,)), wide, *head]), x)
        np.testing.assert_allclose(found, wide(x), atol=1e-4)
    found = lb.logits(
        keras.Sequential([keras.Input((4,)), narrow, layers.Activation("sigmoid")]), x
    )
    np.testing.assert_allclose(found, np.hstack([0 * narrow(x), narrow(x)]), atol=1e-4)


def test_probabilities_with_no_softmax_at_the_end_become_log_probabilities(keras):
    start = keras.Input((4,))
    members = [keras.layers.Dense(3, "softmax")(start) for _ in range(2)]
    model, x = keras.Model(start, keras.layers.Average()(members)), rng.normal(size=(5, 4))
    np.testing.assert_allclose(np.exp(lb.logits(model, x)), model(x), atol=1e-6)


def test_misspelt_layer_gets_the_nearest_names(cnn, digits):
    with pytest.raises(lb.InputError, match=r"Nearest: max_pooling2d_1"):
        lb.activations(cnn, digits.x_test[:2], ["maxpooling2d_1"])


def test_two_inputs_are_refused(keras):
    starts = [keras.Input((2,)), keras.Input((2,))]
    with pytest.raises(lb.InputError, match="takes 2 inputs"):
        lb.logits(keras.Model(starts, keras.layers.Add()(starts)), np.ones((3, 2)))


def test_many_small_batches_keep_their_order_and_repeat_exactly(keras, monkeypatch):
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3)])
    x = np.random.default_rng(1).normal(size=(101, 5)).astype("float32")
    monkeypatch.setattr("latentbn.models.tap.MAX_BATCH", 8)
    found, (kernel, bias) = lb.logits(model, x), model.get_weights()
    np.testing.assert_allclose(found, x @ kernel + bias, atol=1e-5)
    np.testing.assert_array_equal(found, lb.logits(model, x))
