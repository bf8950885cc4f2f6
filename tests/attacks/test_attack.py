import numpy as np
import pytest

import latentbn as lb
from latentbn.attacks import ATTACKS
from latentbn.attacks.attack import Attacker
from latentbn.study import datasets


@pytest.fixture(scope="module")
def heads(keras):
    """One small image network, with a logit head and with a softmax head."""
    keras.utils.set_random_seed(0)
    layers = keras.layers
    body = [layers.Conv2D(4, 3, activation="relu"), layers.Flatten(), layers.Dense(4)]
    return [
        keras.Sequential([keras.Input((8, 8, 1)), *body, *end]) for end in ([], [layers.Softmax()])
    ]


@pytest.fixture(scope="module")
def x():
    return np.clip(np.random.default_rng(0).normal(0.5, 0.4, (12, 8, 8, 1)), 0, 1).astype("float32")


@pytest.mark.parametrize("name", ATTACKS)
def test_heads_agree_and_bounds_hold(heads, x, name):
    settings = {"eps": 1.5} if name == "pgdl2" else {}
    on_logits, on_softmax = (lb.attack(name, model, x, **settings) for model in heads)
    np.testing.assert_array_equal(on_logits, on_softmax)
    assert 0 <= on_logits.min() <= on_logits.max() <= 1
    report = lb.attack_report(heads[0], x, on_logits)
    assert report["unchanged"] == 0
    assert report["success_rate"] > 0.5
    if name in ("fgsm", "pgdlinf", "cwlinf"):
        assert report["max_linf"] <= 0.1 + 1e-6
    if name == "pgdl2":
        assert report["max_l2"] <= 1.5 + 1e-5


@pytest.mark.parametrize("name", ["fgsm", "pgdlinf"])
def test_compiled_gradients_give_stock_arts_images(heads, x, name):
    settings = {} if name == "fgsm" else {"max_iter": 5}
    ours, stock = (
        lb.attack(name, heads[1], x, implementation=i, **settings) for i in ("fast", "art")
    )
    np.testing.assert_allclose(ours, stock, atol=1e-6)


@pytest.mark.parametrize("label", [None, 2, np.arange(12) % 4])
def test_compiled_class_gradient_is_stock_arts(heads, x, label):
    ours, stock = (Attacker("fgsm", heads[0], (8, 8, 1), implementation=i) for i in ("fast", "art"))
    found, expected = (a.classifier.class_gradient(x, label=label) for a in (ours, stock))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("count", [1, 5])
def test_compiled_loss_gradient_is_stock_arts(heads, x, count):
    ours, stock = (Attacker("fgsm", heads[0], (8, 8, 1), implementation=i) for i in ("fast", "art"))
    y = np.eye(4, dtype="float32")[np.arange(count) % 4]
    found, expected = (a.classifier.loss_gradient(x[:count], y) for a in (ours, stock))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("name", "slack"), [("deepfool", 1.05), ("cwl2", 1.15)])
def test_a_linear_model_is_attacked_near_its_known_boundary(keras, name, slack):
    rng = np.random.default_rng(0)
    w, x = 3 * rng.normal(size=(40, 1)), rng.uniform(0.4, 0.6, (30, 40)).astype("float32")
    model = keras.Sequential([keras.Input((40,)), keras.layers.Dense(1, "sigmoid")])
    model.set_weights([w, -0.5 * w.sum(axis=0)])
    shortest = (np.abs((x - 0.5) @ w)[:, 0] + 0.1 * (name == "cwl2")) / np.linalg.norm(w)
    report = lb.attack_report(model, x, lb.attack(name, model, x))
    assert report["success_rate"] == 1
    assert shortest.mean() <= report["mean_l2"] <= slack * shortest.mean()


def test_labels_and_images_in_other_forms_give_the_same_attack(heads, x):
    y = np.arange(12) % 4
    expected = lb.attack("fgsm", heads[0], x, y)
    assert not np.array_equal(expected, lb.attack("fgsm", heads[0], x))
    for labels in (y[:, None], np.eye(4)[y]):
        np.testing.assert_array_equal(lb.attack("fgsm", heads[0], x, labels), expected)
    bare = lb.attack("fgsm", heads[0], x[..., 0].astype("float64"), y)
    np.testing.assert_array_equal(bare, expected[..., 0])


def test_report_on_a_case_worked_by_hand(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
    report = lb.attack_report(model, [[1, 0], [1, 0]], [[1, 0], [-2, 4]])
    assert report.tolist() == [0.5, 0.5, 2.5, 5, 2, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "pgd"}, "Choose fgsm"),
        ({"epsilon": 1}, "no setting 'epsilon'"),
        ({"clip_values": (0, 0.5)}, "outside clip_values"),
        ({"y": [7] * 12}, "labels from 0 to 3"),
    ],
)
def test_bad_arguments_are_refused(heads, x, arguments, message):
    with pytest.raises(lb.InputError, match=message):
        lb.attack(**{"name": "fgsm", "model": heads[0], "x": x} | arguments)


@pytest.mark.parametrize("name", ["deepfool", "cwl2", "pgdl2"])
@pytest.mark.slow
def test_authors_model_is_always_fooled(full_data, name):
    model, x = (
        datasets.load_network("mnist", "paper"),
        datasets.load_images("mnist", "paper").x_test[:16],
    )
    report = lb.attack_report(model, x, lb.attack(name, model, x))
    assert report["success_rate"] == 1
    if name == "deepfool":
        stock = lb.attack(name, model, x, implementation="art_compiled", max_iter=30)
        assert report["mean_l2"] <= 1.05 * lb.attack_report(model, x, stock)["mean_l2"]


def test_deepfool_crosses_the_nearest_boundary_and_not_the_runner_ups(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    # Class 1 trails by 0.1 at a distance of 1; class 2 trails by 0.8 at a distance of 0.2.
    model.set_weights([np.array([[0, 0.1, 0], [0, 0, 4]]), np.array([0, -0.1, -0.8])])
    moved = lb.attack("deepfool", model, np.zeros((1, 2)), clip_values=(-2, 2))
    np.testing.assert_allclose(moved, [[0, 0.2]], atol=0.01)


@pytest.mark.parametrize("implementation", ["art", "art_compiled"])
def test_the_papers_set_up_is_stock_art_on_the_saturated_softmax(keras, x, implementation):
    from art.attacks.evasion import FastGradientMethod
    from art.estimators.classification import TensorFlowV2Classifier

    keras.utils.set_random_seed(0)
    large = keras.initializers.RandomNormal(stddev=8)
    head = keras.layers.Dense(4, "softmax", kernel_initializer=large)
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), head])
    assert (model(x).numpy().max(axis=1) == 1).any()
    loss = keras.losses.CategoricalCrossentropy()
    stock = FastGradientMethod(
        TensorFlowV2Classifier(model, 4, (8, 8, 1), loss, clip_values=(0, 1)), eps=0.1
    )
    ours = lb.attack("fgsm", model, x, implementation=implementation, output="softmax")
    np.testing.assert_allclose(ours, stock.generate(x), atol=1e-6)


def test_remembered_answers_are_those_of_the_input_and_label_asked_for(heads, x):
    classifier = Attacker("fgsm", heads[0], (8, 8, 1)).classifier
    together = classifier.class_gradient(x)
    for row, label in [(0, 1), (1, 1), (0, 2), (0, 1)]:
        alone = classifier.class_gradient(x[[row]], label)
        np.testing.assert_allclose(alone[0, 0], together[row, label], atol=1e-6)
        alone += 1  # ART edits what it is given.


def test_kept_loss_gradients_are_stock_arts_whichever_rows_move(heads, x):
    ours, stock = (Attacker("fgsm", heads[0], (8, 8, 1), implementation=i) for i in ("fast", "art"))
    rng, moved, y = (
        np.random.default_rng(0),
        x.copy(),
        np.eye(4, dtype="float32")[np.arange(12) % 4],
    )
    for size in (12, 12, 12, 5, 1, 1, 12):
        moved[rng.random(12) < 0.4] *= 0.9
        y[rng.integers(12)] = y[rng.integers(12)]
        found, expected = (
            a.classifier.loss_gradient(moved[:size], y[:size]) for a in (ours, stock)
        )
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_stock_art_traces_our_logits_without_a_complaint(cnn, digits, caplog):
    x = digits.x_test[:2]
    moved = lb.attack("deepfool", cnn, x, implementation="art", max_iter=1)
    assert (moved != x).any()
    assert "AutoGraph" not in caplog.text
