import pickle

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.models.runnable import NoGradientError
from latentbn.study import datasets


@pytest.fixture(scope="module")
def network(dense_model, rows):
    return lb.DecisionNetwork(dense_model).fit(rows[:800])


@pytest.fixture(scope="module")
def twin(dense_model):
    """`dense_model` in PyTorch."""
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    nn = torch.nn
    module = nn.Sequential(
        nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 3)
    )
    for ours, theirs in zip(module[::2], dense_model.layers, strict=True):
        kernel, bias = theirs.get_weights()
        ours.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})
    return module


def saved_blobs(n_classes, width, n_rows, n_used=None):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(n_classes, width))
    classes = rng.integers(n_used or n_classes, size=n_rows)
    hidden = centres[classes] + 0.3 * rng.normal(size=(n_rows, width))
    return lb.Activations({"hidden": hidden}, logits=5 * np.eye(n_classes, dtype="f")[classes])


def test_fidelity_is_the_share_of_predictions_matched(network, dense_model, rows):
    decided = dense_model(rows[800:]).numpy().argmax(axis=1)
    assert network.layers_ == ["second"]
    assert network.fidelity(rows[800:]) == np.mean(network.predict(rows[800:]) == decided) > 0.85
    low, high = network.importance_interval(rows[800:], repeats=50)
    table = network.importance(rows[800:])
    assert table.columns.tolist() == [0, 1, 2]
    assert ((low <= table) & (table <= high) & (high - low < 0.3)).all(axis=None)
    pd.testing.assert_frame_equal(network.importance(), network.importance(rows[:800]))


@pytest.mark.parametrize(("dataset", "least"), [("mnist", 0.98), ("cifar10", 0.9)])
def test_fidelity_on_the_papers_networks(full_data, dataset, least):
    data = datasets.load_images(dataset, "paper")
    network = lb.DecisionNetwork(datasets.load_network(dataset, "paper")).fit(data.x_train[:5000])
    assert network.fidelity(data.x_test[datasets.split_test_set(10_000)[2][:3000]]) >= least


def test_posteriors_equal_pgmpys():
    saved = saved_blobs(4, 2, 200, n_used=3)  # One class is never predicted, one feature constant.
    network = lb.DecisionNetwork(None, n_intervals=4).fit(saved)
    exported = network.to_pgmpy()
    from pgmpy.inference import VariableElimination

    assert exported.check_model()
    for codes, ours in zip(
        network.transform(saved[:8]), network.predict_proba(saved[:8]), strict=True
    ):
        evidence = {f"f1_{j}": code for j, code in enumerate(codes)}
        theirs = VariableElimination(exported).query(["decision"], evidence, show_progress=False)
        np.testing.assert_allclose(ours, theirs.values, atol=1e-12)
    assert not network.importance()[3].any()
    assert network.importance().loc["hidden", 2].max() < 1e-12


def test_saved_activations_give_the_same_network(network, dense_model, rows):
    saved = lb.Activations(lb.activations(dense_model, rows), lb.logits(dense_model, rows))
    other = lb.DecisionNetwork(None).fit(saved[:800])
    np.testing.assert_allclose(other.features(saved), network.features(rows), atol=1e-3)
    assert other.fidelity(saved[800:]) == network.fidelity(rows[800:])
    with pytest.raises(NoGradientError):
        other.attribution(saved, other.feature_index_[0])


def test_pytorch_gives_the_same_network_maps_and_bounds(network, twin, rows):
    other = lb.DecisionNetwork(twin).fit(rows[:800])
    assert other.layers_ == ["3"]
    np.testing.assert_allclose(other.importance(rows), network.importance(rows), atol=5e-3)
    expected = network.attribution(rows[:9], ("second", 1), tolerance=np.inf)
    np.testing.assert_allclose(
        other.attribution(rows[:9], ("3", 1), None, np.inf), expected, atol=1e-3
    )
    bn = lb.Abstraction(twin, n_features=2, n_intervals=4).fit(rows)
    more = np.vstack([rows[:10], lb.generate_tests(bn, rows[:10], 0.5)])
    assert lb.reached_cells(bn, more) > 2 * lb.reached_cells(bn, rows[:10])
    assert all(parameter.grad is None for parameter in twin.parameters())


def test_token_models_have_a_number_per_token_and_no_generated_tests(keras):
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    nn, layers = torch.nn, keras.layers
    torch.manual_seed(0)
    keras.utils.set_random_seed(0)
    stack = [keras.Input((5,)), layers.Embedding(20, 4), layers.Flatten(), layers.Dense(3)]
    tokens = np.random.default_rng(0).integers(20, size=(100, 5))
    module = nn.Sequential(nn.Embedding(20, 4), nn.Flatten(), nn.Linear(20, 3))
    for model in (keras.Sequential(stack), module):
        network = lb.DecisionNetwork(model).fit(tokens)
        assert network.fidelity(tokens) > 0.8
        assert network.attribution(tokens, network.feature_index_[0]).shape == tokens.shape
        with pytest.raises(NoGradientError):
            lb.generate_tests(lb.Abstraction(model).fit(tokens), tokens)


@pytest.mark.parametrize(("n_classes", "n_features"), [(2, 3), (1000, 64)])
def test_two_to_a_thousand_classes(n_classes, n_features):
    saved = saved_blobs(n_classes, 80, 500 + 12 * n_classes)
    network = lb.DecisionNetwork(None).fit(saved[300:])
    assert network.importance(saved[:300]).shape == (n_features, n_classes)
    assert network.fidelity(saved[:300]) > 0.98


def test_one_predicted_class_has_nothing_to_explain():
    saved = saved_blobs(3, 5, 50, n_used=1)
    with pytest.warns(lb.LatentbnWarning, match="no decision to explain"):
        network = lb.DecisionNetwork(None).fit(saved)
    assert network.fidelity(saved) == 1
    assert not network.importance(saved).any(axis=None)


@pytest.mark.parametrize("extraction", ["discriminant", "pca", "ica", "rbf_kpca"])
def test_saves_loads_and_pickles(extraction, dense_model, rows, cnn, tmp_path):
    network = lb.DecisionNetwork(dense_model, ["first", "second"], extraction).fit(rows[:300])
    network.save(tmp_path / "network.npz")
    loaded = lb.DecisionNetwork.load(tmp_path / "network.npz", dense_model)
    assert np.array_equal(loaded.predict_proba(rows), network.predict_proba(rows))
    assert loaded.has_gradient() == (extraction != "rbf_kpca")
    if extraction == "discriminant":
        maps = loaded.attribution(rows[:2], ("first", 0))
        assert np.array_equal(
            pickle.loads(pickle.dumps(loaded)).attribution(rows[:2], ("first", 0)), maps
        )
        with pytest.raises(lb.InputError, match="another model"):
            lb.DecisionNetwork.load(tmp_path / "network.npz", cnn)


def test_attributions_equal_finite_differences(network, rows):
    x, start = rows[0], network.baseline_
    path = start + (np.arange(400)[:, None] + 0.5) / 400 * (x - start)
    slopes = [
        np.mean(network.features(path + h)[:, 1] - network.features(path - h)[:, 1]) / 0.002
        for h in 0.001 * np.eye(6)
    ]
    found = network.attribution(x[None], ("second", 1), tolerance=0.001)[0]
    np.testing.assert_allclose(found, slopes * (x - start), atol=0.02)


def test_attributions_add_up_and_have_the_inputs_shape(cnn, digits):
    network, x = lb.DecisionNetwork(cnn).fit(digits.x_train[:300]), digits.x_test[:4, ..., 0]
    for baseline in (None, np.zeros((28, 28))):
        maps = network.attribution(x, network.feature_index_[2], baseline)
        start = network.baseline_ if baseline is None else baseline
        change = (network.features(x) - network.features(start[None]))[:, 2]
        assert maps.shape == x.shape
        np.testing.assert_allclose(maps.sum(axis=(1, 2)), change, atol=0.02 * network.spreads_[2])


def test_a_tables_attributions_follow_its_columns(dense_model, rows):
    table = pd.DataFrame(rows[:200], range(5, 205), list("abcdef"))
    network = lb.DecisionNetwork(dense_model).fit(table)
    maps = network.attribution(table[:3], ("second", 0))
    turned = network.attribution(table[list("fedcba")][:3], ("second", 0), table.mean()[::-1])
    pd.testing.assert_frame_equal(turned, maps[list("fedcba")], atol=1e-4)
    assert maps.index.tolist() == [5, 6, 7]


def test_a_wide_flattened_layer_is_pooled_before_it_is_flattened(keras):
    layers = keras.layers
    keras.utils.set_random_seed(0)
    stack = [
        layers.Conv2D(40, 1, name="wide"),
        layers.Flatten(),
        layers.Dropout(0.1),
        layers.Dense(3),
    ]
    x = np.random.default_rng(0).normal(size=(60, 16, 16, 2))
    network = lb.DecisionNetwork(keras.Sequential([keras.Input((16, 16, 2)), *stack])).fit(x)
    assert (network.layers_, network.extractors_[0].matrix.shape) == (["wide"], (40, 3))


def test_refusals(network, dense_model, rows):
    cases = {
        "not fitted": lambda: lb.DecisionNetwork(dense_model).predict(rows),
        "Unknown feature": lambda: network.attribution(rows, ("second", 9)),
        "one input": lambda: network.attribution(rows, ("second", 0), rows[:2]),
        "tolerance": lambda: network.attribution(rows, ("second", 0), tolerance=0),
        "smoothing": lambda: lb.DecisionNetwork(dense_model, smoothing=0).fit(rows),
        "no logits": lambda: lb.DecisionNetwork(None).fit(lb.Activations({"a": rows})),
    }
    for message, call in cases.items():
        with pytest.raises(lb.InputError, match=message):
            call()


def test_an_abstraction_takes_discriminant_features(network, dense_model, rows, tmp_path):
    bn = lb.Abstraction(dense_model, ["second"], "discriminant").fit(rows[:800])
    bn.save(tmp_path / "bn.npz")
    loaded = lb.Abstraction.load(tmp_path / "bn.npz", dense_model)
    np.testing.assert_allclose(loaded.features(rows), network.features(rows), atol=1e-4)
    effects = lb.decision_importance(loaded, rows)["decision"]
    assert effects.iloc[0] > 2 * effects.iloc[2]
