import numpy as np
import pytest

import latentbn as lb
from latentbn.attacks import ATTACKS
from latentbn.attacks.cached import attacked_images
from latentbn.models.forms import portable

pytestmark = pytest.mark.filterwarnings("error::latentbn.errors.LatentbnWarning")
W = np.array([1.0, -0.5, 0.25, 2.0], "float32")
X = np.random.default_rng(0).uniform(0.4, 0.6, (12, 4)).astype("float32")


@pytest.fixture(scope="module")
def linear(keras):
    """Two classes, whose boundary passes through the middle of the unit cube."""
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    model.set_weights([10 * np.c_[0 * W, W], np.array([0, -5 * W.sum()])])
    return model


def short(name):
    return {"max_iter": 10} if name.startswith("pgd") else {}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[(name, {"eps": -0.1}) for name in ("fgsm", "pgdlinf", "pgdl2", "cwlinf")],
        *[(name, {"batch_size": 0}) for name in ATTACKS],
        *[(name, {"max_iter": 0}) for name in ATTACKS[1:]],
        ("cwlinf", {"eps": -1, "implementation": "art"}),
        ("cwlinf", {"eps": np.inf}),
        ("fgsm", {"eps": np.nan}),
        ("fgsm", {"eps": "0.1"}),
        ("pgdlinf", {"eps_step": -1}),
        ("pgdlinf", {"norm": 0}),
        ("deepfool", {"max_iter": 2.5}),
        ("deepfool", {"candidates": 1}),
        ("cwl2", {"confidence": np.nan}),
    ],
)
def test_senseless_settings_are_refused_by_name(linear, name, settings):
    with pytest.raises(lb.InputError, match=f"(?i){next(iter(settings))}"):
        lb.attack(name, linear, X, **settings)


@pytest.mark.parametrize("name", ATTACKS)
def test_bounds_for_each_column_hold(linear, name):
    x = X.copy()
    x[:, 2] = 0.5
    low, high = np.array([0.4, -1, 0.5, 0]), np.array([0.6, 2, 0.5, 1])
    moved = lb.attack(name, linear, x, clip_values=(low, high), **short(name))
    assert ((low.astype("float32") <= moved) & (moved <= high.astype("float32"))).all()
    assert lb.attack_report(linear, x, moved)["success_rate"] > 0.8


def test_bounds_for_each_channel_hold(keras):
    model = keras.Sequential(
        [keras.Input((2, 2, 3)), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    x, high = np.zeros((2, 2, 2, 3)), np.array([0.25, 0.5, 1])
    moved = lb.attack("cwlinf", model, x, clip_values=(-high, high), eps=50, confidence=99)
    np.testing.assert_array_equal(np.abs(moved), np.broadcast_to(high, x.shape))
    moved = lb.attack("pgdlinf", model, x, clip_values=None, eps=high * 9)  # in larger steps
    np.testing.assert_allclose(np.abs(moved), np.broadcast_to(high * 9, x.shape), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "clip_values"),
    [("cwl2", ([0, -4, -1, 0], [1, 5, 2, 1])), ("deepfool", None)],
)
def test_the_distance_stays_near_the_known_least(linear, name, clip_values):
    least = (np.abs((X - 0.5) @ W) + (name == "cwl2") * 0.01) / np.linalg.norm(W)
    found = np.linalg.norm(lb.attack(name, linear, X, clip_values=clip_values) - X, axis=1)
    assert (found > 0.99 * least).all()
    assert found.sum() < 1.2 * least.sum()


@pytest.mark.parametrize("name", ["fgsm", "pgdlinf", "cwlinf"])
def test_no_bounds_is_like_bounds_that_are_never_met(linear, name):
    settings = {"eps": 0.1, **short(name)}
    wide = lb.attack(name, linear, X * 9 - 4, clip_values=(-9, 9), **settings)
    np.testing.assert_array_equal(lb.attack(name, linear, X * 9 - 4, None, None, **settings), wide)


@pytest.mark.parametrize(
    ("clip_values", "message"),
    [
        (None, "needs clip_values"),
        (([0, 0, 0], 1), r"each column or channel of an input of shape \(4,\)"),
        (1, "lowest, highest"),
        ((0, [1, 1, -1, 1]), "rising"),
        ((0, [1, 0.5, 1, 1]), r"position \[1\].*outside clip_values \(0, 0.5\)"),
    ],
)
def test_unusable_bounds_are_refused(linear, clip_values, message):
    with pytest.raises(lb.InputError, match=message):
        lb.attack("cwl2", linear, X, clip_values=clip_values)


@pytest.mark.parametrize("name", ["fgsm", "deepfool"])
def test_a_model_with_no_input_gradient_is_refused(keras, name):
    layers = keras.layers
    tokens = [keras.Input((4,)), layers.Embedding(9, 2), layers.Flatten(), layers.Dense(2)]
    with pytest.raises(lb.InputError, match=r"no gradient.*Embedding"):
        lb.attack(name, keras.Sequential(tokens), np.ones((2, 4)), clip_values=(0, 8))


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("fgsm", {"clip_values": (0, 255)}, "pass eps=25.5"),
        ("cwlinf", {"clip_values": (0, 255)}, "pass eps=25.5"),
        ("pgdlinf", {"clip_values": (0, 255), "max_iter": 1}, "eps=25.5, eps_step=2.55"),
        ("fgsm", {"clip_values": None}, "these span"),
    ],
)
def test_a_default_size_on_another_scale_draws_a_warning(linear, name, arguments, advice):
    with pytest.warns(lb.LatentbnWarning, match=advice):
        lb.attack(name, linear, 255 * X, **arguments)


def test_a_cached_attack_draws_the_warning_again(linear, tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path))
    for _ in range(2):
        with pytest.warns(lb.LatentbnWarning, match="pass eps=25.5"):
            attacked_images(portable(linear, X), "fgsm", 255 * X, clip_values=(0, 255))
