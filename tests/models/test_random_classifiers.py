"""Seeded random Keras classifiers: their heads, channel axes and fingerprints."""

from types import SimpleNamespace

import numpy as np
import pytest

import latentbn as lb
from latentbn.models.forms import as_model

HEADS = {
    "logits": (3, None),
    "softmax": (3, "softmax"),
    "sigmoid": (1, "sigmoid"),
    "logit": (1, None),
}
ENDINGS = ["none", "flatten", "reshape", "cast", "operation", "average", "pooled"]
PRECISIONS = ["float32", "float32", "mixed_float16", "mixed_bfloat16", "float64"]
CHANGES = {
    "mean": 0.6, "variance": 0.09, "cap": 7.0, "slope": 0.1001, "epsilon": 2e-3, "pool": "Average",
    "merge": "Maximum", "swapped": True, "shift": 0.26, "activation": "softsign",
}  # fmt: skip


def draw(seed):
    """Heads and endings go round, so that 28 seeds give every pair."""
    rng = np.random.default_rng(seed)
    return {
        "head": list(HEADS)[seed % 4], "ending": ENDINGS[seed % 7],
        "precision": rng.choice(PRECISIONS).item(),
        "nesting": rng.choice(["flat", "inner", "outer"]).item(), "first": bool(rng.integers(2)),
        "mean": 0.5, "variance": 0.08, "cap": 6.0, "slope": 0.1, "epsilon": 1e-3, "pool": "Max",
        "merge": "Add", "swapped": False, "shift": 0.25, "activation": "tanh",
    }  # fmt: skip


def build(keras, recipe, seed):
    if recipe["first"] and recipe["precision"] != "float32" and keras.__version__ < "3.16":
        pytest.skip("on a CPU, this Keras runs channels-first convolutions in float32 only")
    r, layers = SimpleNamespace(**recipe), keras.layers
    keras.utils.set_random_seed(seed)
    own = {"dtype": r.precision}
    spatial = own | {"data_format": "channels_first" if r.first else "channels_last"}
    start = keras.Input((2, 6, 6) if r.first else (6, 6, 2))
    stem = [
        layers.Normalization(None, r.mean, r.variance),
        layers.Conv2D(5, 2, **spatial),
        layers.BatchNormalization(1 if r.first else -1, epsilon=r.epsilon, **own),
        layers.ReLU(r.cap, r.slope, name="relu", **own),
        getattr(layers, f"{r.pool}Pooling2D")(2, **spatial),
        layers.Flatten(**own),
    ]
    x = start
    for layer in [keras.Sequential(stem)] if r.nesting == "inner" else stem:
        x = layer(x)
    left, right = (layers.Dense(6, a, **own)(x) for a in (r.activation, None))
    pair = [left, getattr(layers, r.merge)(**own)([left, right])]
    x = layers.Concatenate(**own)(pair[::-1] if r.swapped else pair) - r.shift
    units, activation = HEADS[r.head]
    y = layers.Dense(units, activation, **own)(x)
    y = {
        "none": lambda: y,
        "flatten": lambda: layers.Flatten(**own)(y),
        "reshape": lambda: layers.Reshape((1, units), **own)(y),
        "cast": lambda: layers.Activation("linear", dtype="float32")(y),
        "operation": lambda: keras.ops.squeeze(keras.ops.expand_dims(y, 1), 1),
        "average": lambda: layers.Average(**own)([y, layers.Dense(units, activation, **own)(x)]),
        "pooled": lambda: layers.GlobalAveragePooling1D(**own)(layers.RepeatVector(2, **own)(y)),
    }[r.ending]()
    model = keras.Model(start, y)
    return (
        keras.Sequential([keras.Input(start.shape[1:]), model]) if r.nesting == "outer" else model
    )


@pytest.mark.parametrize("seed", range(28))
def test_logits_agree_with_the_models_own_predictions(keras, seed):
    recipe = draw(seed)
    model = build(keras, recipe, seed)
    x = np.random.default_rng(seed).normal(0.5, 1, (200, *model.input_shape[1:])).astype("f")
    scores = np.asarray(model(x)).astype(float).reshape(200, -1)
    if scores.shape[1] == 1:
        scores = np.hstack([np.full_like(scores, 0.5 * (recipe["head"] == "sigmoid")), scores])
    ordered = np.sort(scores, axis=1)
    clear = ordered[:, -1] - ordered[:, -2] > (0.05 if "16" in recipe["precision"] else 1e-4)
    assert clear.mean() > 0.7
    np.testing.assert_array_equal(lb.logits(model, x).argmax(1)[clear], scores.argmax(1)[clear])
    # The ReLU's output is 5 x 5 x 5, so only values can tell which axes were averaged.
    whole = lb.activations(model, x[:2], ["relu"])["relu"].reshape(2, 5, 5, 5)
    pooled = lb.activations(model, x[:2], ["relu"], "mean")["relu"]
    np.testing.assert_allclose(pooled, whole.mean((2, 3) if recipe["first"] else (1, 2)), atol=1e-5)


def fingerprint(model):
    return as_model(model).fingerprint(model.input_shape[1:])


@pytest.mark.parametrize("seed", range(len(CHANGES)))
def test_a_change_changes_the_fingerprint_and_saving_does_not(keras, seed, tmp_path):
    recipe = draw(seed)
    model = build(keras, recipe, seed)
    original = fingerprint(model)
    model.trainable = False
    model.save(tmp_path / "again.keras")
    assert fingerprint(lb.load_model(tmp_path / "again.keras")) == original
    assert fingerprint(build(keras, recipe, seed)) == original  # Its layers have other names.

    names = list(CHANGES)
    changes = [{name: CHANGES[name]} for name in (names[seed], names[seed - 3])]
    changes += [{"ending": "average" if recipe["ending"] != "average" else "none"}]
    changes += [{"precision": "float32" if recipe["precision"] != "float32" else "mixed_float16"}]
    for change in changes:
        assert original.difference(fingerprint(build(keras, recipe | change, seed))), change
    weight = model.weights[seed % len(model.weights)]
    weight.assign(weight + 1e-4)
    assert original.difference(fingerprint(model)) == "the weights differ"
