"""One network as a Keras model, a PyTorch module and saved activations, against NumPy."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

import latentbn as lb
from latentbn.decisions.importance import Resampler
from latentbn.models.runnable import RunnableModel

pytestmark = pytest.mark.xdist_group("contract")
rng = np.random.default_rng(0)
X = rng.random((400, 6, 6, 2), dtype=np.float32)
KERNEL, HIDDEN, HEAD = (rng.normal(size=s).astype("f") for s in [(3, 3, 2, 4), (64, 8), (8, 3)])
CONV = np.maximum(
    np.einsum("nhwcij,ijcf->nhwf", sliding_window_view(X - 0.5, (3, 3), (1, 2)), KERNEL), 0
)
DENSE = np.tanh(CONV.reshape(400, -1) @ HIDDEN / 8)
LOGITS = DENSE @ HEAD
BIAS = -0.5 * KERNEL.sum(axis=(0, 1, 2))
LAYERS = ["conv", "dense"]


def keras_form(keras):
    layers = keras.layers
    body = [layers.Conv2D(4, 3, activation="relu", name="conv"), layers.Flatten()]
    body += [
        layers.Dense(8, "tanh", False, name="dense"),
        layers.Dense(3, "softmax", False, name="head"),
    ]
    model = keras.Sequential([keras.Input((6, 6, 2)), *body])
    model.set_weights([KERNEL, BIAS, HIDDEN / 8, HEAD])
    return model, X


def torch_form(torch):
    nn, model = torch.nn, torch.nn.Sequential()
    parts = {"a": nn.Conv2d(2, 4, 3), "conv": nn.ReLU(inplace=True), "b": nn.Flatten()}
    parts |= {
        "c": nn.Linear(64, 8, False),
        "dense": nn.Tanh(),
        "d": nn.Linear(8, 3, False),
        "e": nn.Softmax(1),
    }
    for name, part in parts.items():
        model.add_module(name, part)
    hidden = HIDDEN.reshape(4, 4, 4, 8).transpose(3, 2, 0, 1).reshape(8, 64) / 8
    for parameter, values in zip(
        model.parameters(), [KERNEL.transpose(3, 2, 0, 1), BIAS, hidden, HEAD.T], strict=True
    ):
        parameter.data = torch.tensor(values)
    return model, X.transpose(0, 3, 1, 2)


def fitted(model, x):
    bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x[:200])
    monitor = lb.Monitor(model).fit(x[:200]).calibrate(x[200:300])
    return SimpleNamespace(model=model, x=x, new=x[300:], bn=bn, monitor=monitor)


@pytest.fixture(scope="module")
def reference():
    return fitted(None, lb.Activations({"conv": CONV, "dense": DENSE}, LOGITS, channel_axis=-1))


@pytest.fixture(scope="module", params=["keras", "torch", "saved"])
def form(request):
    if request.param == "saved":  # as from ONNX, with channels first
        layers = {"conv": CONV.transpose(0, 3, 1, 2), "dense": DENSE}
        return fitted(None, lb.Activations(layers, LOGITS, channel_axis=1))
    build = keras_form if request.param == "keras" else torch_form
    return fitted(*build(request.getfixturevalue(request.param)))


def test_readings_are_numpys(form):
    found = lb.activations(form.model, form.x, pooling="mean")
    assert list(found) == LAYERS
    np.testing.assert_allclose(found["conv"], CONV.mean(axis=(1, 2)), atol=1e-5)
    np.testing.assert_allclose(found["dense"], DENSE, atol=1e-5)
    np.testing.assert_allclose(lb.logits(form.model, form.x), LOGITS, atol=1e-4)
    with pytest.raises(lb.InputError, match="Nearest: dense"):
        lb.activations(form.model, form.x, ["dens"])


def test_features_probabilities_and_scores_agree(form, reference):
    np.testing.assert_allclose(
        form.bn.features(form.new), reference.bn.features(reference.new), atol=2e-3
    )
    np.testing.assert_allclose(
        form.bn.probability(form.new), reference.bn.probability(reference.new)
    )
    np.testing.assert_allclose(
        form.monitor.score(form.new), reference.monitor.score(reference.new), atol=1e-2
    )


@pytest.mark.parametrize("analysis", [lb.sensitivity, lb.pairwise, lb.coverage, lb.svm_relevance])
def test_analyses_agree(form, reference, analysis):
    found, expected = (analysis(one.bn, one.new) for one in (form, reference))
    np.testing.assert_allclose(found, expected, atol=0.01 if analysis is lb.svm_relevance else 1e-9)


def test_decision_importance_is_the_edit_done_by_hand_or_is_refused(form):
    if form.model is None:
        with pytest.raises(lb.InputError, match="saved activations cannot"):
            lb.decision_importance(form.bn, form.new)
        assert "decision" not in lb.importance(form.bn, form.new)
        return
    resampler = Resampler(form.bn, form.new, 0)
    gap = resampler.donated[:, 3] - form.bn.features(form.new)[:, 3]
    edited = DENSE[300:] + np.outer(gap, form.bn.extractors_[1].directions[1])
    found = resampler.probabilities(np.array([0, 0, 0, 1]))
    np.testing.assert_allclose(found, softmax(edited @ HEAD, axis=1), atol=1e-4)
    assert (lb.decision_importance(form.bn, form.new)["low"] > 0).all()


def test_saving_and_pickling_after_use(form, tmp_path):
    for one, method in ((form.bn, "probability"), (form.monitor, "p_values")):
        expected = getattr(one, method)(form.new)
        one.save(tmp_path / "saved")
        for again in (
            type(one).load(tmp_path / "saved", form.model),
            pickle.loads(pickle.dumps(one)),
        ):
            np.testing.assert_array_equal(getattr(again, method)(form.new), expected)


def test_a_file_is_refused_with_another_form(form, dense_model, tmp_path):
    form.bn.save(tmp_path / "bn")
    with pytest.raises(lb.InputError, match="another model"):
        lb.Abstraction.load(tmp_path / "bn", dense_model if form.model is None else None)


def test_calibrating_on_fitting_inputs_is_refused(form):
    with pytest.raises(lb.InputError, match="50% of the calibration inputs are also fitting"):
        form.monitor.calibrate(form.x[150:250])


@pytest.mark.filterwarnings("ignore::latentbn.LatentbnWarning")
def test_analyze_and_check_read_each_input_once(form, tmp_path, monkeypatch, plain_page):
    kind, rows_read = type(form.bn.form_), []
    make_reader = kind.reader

    real = set() if form.model is None else {row.tobytes() for row in form.x}

    def n_real(x):
        """The report's pictures also need made-up inputs, such as the mean one."""
        return sum(row.tobytes() in real for row in x) if real else len(x)

    def counting(*arguments):
        reader = make_reader(*arguments)
        return reader._replace(call=lambda x: rows_read.append(n_real(x)) or reader.call(x))

    monkeypatch.setattr(kind, "reader", counting)
    table = lb.analyze(form.model, form.x[:300], tmp_path, n_features=1)
    assert sum(rows_read) == 300
    assert ("decision" in table) == isinstance(form.bn.form_, RunnableModel)
    result = lb.check(tmp_path, form.new, model=form.model)
    assert sum(rows_read) == 400
    assert not result.shifted

    # What the recording served is what the network gives.
    direct = lb.Monitor.load(tmp_path / "monitor.npz", form.model).explain(form.new)
    pd.testing.assert_frame_equal(result.table[list(direct)], direct, atol=1e-3)


def test_attacks_need_a_model_that_runs(form):
    if form.model is not None:
        assert lb.attack("fgsm", form.model, form.new).shape == form.new.shape
    else:
        with pytest.raises(lb.InputError, match="need a Keras model or a PyTorch module"):
            lb.attack("fgsm", form.model, form.new)
