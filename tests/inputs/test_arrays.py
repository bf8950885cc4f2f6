import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.inputs.arrays import as_inputs
from latentbn.inputs.streams import BATCH_SIZE
from latentbn.models.keras.backend import tf


@pytest.fixture(scope="module")
def bn(cnn, digits):
    return lb.Abstraction(cnn, n_intervals=3).fit(digits.x_train[:200])


def test_other_forms_of_the_same_images_give_the_same_features(bn, digits):
    x, y = digits.x_test[:30], digits.y_test[:30]
    pairs = tf.data.Dataset.from_tensor_slices((x, y))
    forms = [x[..., 0], x.astype("float64"), x.tolist(), pd.DataFrame(x.reshape(30, -1)), pairs,
             pairs.batch(7), pairs.batch(10, drop_remainder=True), tf.constant(x),
             tf.data.Dataset.from_tensor_slices(x[..., 0])]  # fmt: skip
    for form in forms:
        np.testing.assert_array_equal(bn.features(form), bn.features(x))


def test_single_texts_of_several_lengths_are_not_taken_for_batches(keras):
    layers = keras.layers
    model = keras.Sequential([keras.Input((None,)), layers.Embedding(9, 2)])
    texts = tf.data.Dataset.range(1, 5).map(tf.range)
    with pytest.raises(lb.InputError, match="Pad or resize"):
        lb.activations(model, texts, [model.layers[0].name])


def test_a_dataset_that_reshuffles_is_read_once(dense_model, dense_bn, rows):
    dataset = tf.data.Dataset.from_tensor_slices(rows).shuffle(500, seed=0).batch(32)
    bn = lb.Abstraction(dense_model, n_features=2, n_intervals=4).fit(dataset)
    np.testing.assert_allclose(
        lb.sensitivity(bn, dataset), lb.sensitivity(dense_bn, rows), rtol=0.02
    )
    with pytest.raises(lb.InputError, match="repeats for ever"):
        bn.transform(dataset.repeat())


def test_a_batch_is_never_squeezed_into_the_type_of_an_earlier_one():
    def read(first, later):
        rows = [{"x": np.ones(2, first)}] * BATCH_SIZE + [{"x": np.full(2, 300, later)}]
        return as_inputs(rows).take(slice(None))[-1].tolist()

    assert read("int32", "int64") == read("float32", "float64") == [300, 300]
    for first, later in ("uint8", "uint16"), ("int8", "int64"), ("bool", "float32"):
        with pytest.raises(lb.InputError, match=f"Row {BATCH_SIZE} .* holds {later}"):
            read(first, later)


def test_raw_pixels_are_reported_and_not_rescaled(cnn, bn, digits):
    raw = np.round(digits.x_test[:40] * 255).astype("uint8")
    with pytest.warns(lb.LatentbnWarning, match="scale=1/255"):
        lb.Monitor(cnn).fit(raw)
    with pytest.warns(lb.LatentbnWarning, match="reach about 255.*about 1"):
        features = bn.features(raw)
    assert np.abs(features).mean() > 20 * np.abs(bn.features(raw / 255)).mean()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_non_finite_row_is_named(dense_bn, rows, value):
    x = rows.astype(float)
    x[777, 2] = value
    with pytest.raises(lb.InputError, match="row 777"):
        dense_bn.probability(x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.empty((0, 6)), "no rows"),
        (np.ones((4, 7)), r"shape \(7,\).*takes \(6,\)"),
        (np.ones(6), r"x\[None\]"),
        ([[1] * 6, [1]], "one shape"),
        (np.array([["a"] * 6]), "real numbers"),
        ("inputs.npy", "load_inputs"),
        (np.broadcast_to(np.ones(6), (10**8, 6)), "over the limit"),
    ],
)
def test_unusable_inputs_are_refused(dense_bn, x, message):
    with pytest.raises(lb.InputError, match=message):
        dense_bn.probability(x)


def test_channels_first_images_are_not_reshaped_by_guess(keras):
    model = keras.Sequential([keras.Input((4, 5, 3)), keras.layers.Flatten()])
    with pytest.raises(lb.InputError, match=r"\(3, 4, 5\)"):
        lb.logits(model, np.ones((2, 3, 4, 5)))
