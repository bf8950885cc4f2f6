import copy
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import latentbn as lb
from latentbn.models.forms import as_model
from latentbn.models.tap import batch_size

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[torch]"')
nn = torch.nn
X = np.random.default_rng(0).normal(size=(120, 4)).astype("float32")
TOKENS = np.random.default_rng(0).integers(20, size=(120, 3))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Net(nn.Module):
    """One in-place ReLU serves both layers."""

    def __init__(self, ending=lambda z: z, units=3):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(4, 6), nn.Linear(6, 5), nn.Linear(5, units)
        self.relu, self.drop, self.unused = nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Tanh()
        self.ending, self.gain = ending, 1.0

    def forward(self, x):
        return self.ending(self.out(self.drop(self.relu(self.b(self.relu(self.a(x * self.gain)))))))


class Text(nn.Module):
    """Its recurrent layer has time first, and as many steps as a trial run has inputs."""

    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.out = nn.Embedding(20, 4), nn.LSTM(4, 5), nn.Linear(5, 2)

    def forward(self, tokens):
        return self.out(self.lstm(self.embed(tokens).transpose(0, 1))[0][-1])


def numpy_of(tensor):
    return tensor.detach().float().numpy()


def test_in_place_and_reused_modules():
    net = Net()
    found = lb.activations(net, X, ["relu:2", "a", "relu"])
    first = net.a(torch.tensor(X))
    assert list(found) == ["a", "relu", "relu:2"]
    np.testing.assert_allclose(found["a"], numpy_of(first), atol=1e-6)
    np.testing.assert_allclose(found["relu:2"], numpy_of(net.b(first.relu()).relu()), atol=1e-6)
    assert list(lb.activations(net, X)) == ["relu", "relu:2"]
    with pytest.raises(lb.InputError, match="'unused' is never called"):
        lb.activations(net, X, ["unused"])


def test_the_module_and_the_inputs_are_left_as_they_were():
    net, x = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4), Net()), X.copy()
    net[2].drop.eval()
    before = copy.deepcopy(net)
    lb.decision_importance(lb.Abstraction(net, n_features=1).fit(x), x)
    with pytest.raises(lb.InputError, match=r"does not take.*shape \(5,\)"):
        lb.logits(net, np.ones((3, 5)))
    assert [m.training for m in net.modules()] == [m.training for m in before.modules()]
    assert not any(m._forward_hooks for m in net.modules())
    assert all(p.grad is None for p in net.parameters())
    torch.testing.assert_close(net.state_dict(), before.state_dict())
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    "ending",
    [
        lambda z: (z, z.sum()),
        lambda z: SimpleNamespace(hidden=z * 0, logits=z),
        lambda z: {"loss": z.sum(), "logits": z},
        lambda z: z.softmax(1),
        lambda z: torch.softmax(z[:, :, None], 1).squeeze().double(),
    ],
)
def test_outputs_in_containers_and_after_a_softmax(ending):
    net, x = Net().eval(), 300 * X
    expected = numpy_of(net(torch.tensor(x)))
    net.ending = ending
    np.testing.assert_allclose(lb.logits(net, x), expected, atol=1e-4)
    np.testing.assert_allclose(lb.logits(net, x[:1]), expected[:1], atol=1e-4)


@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z.sigmoid().flatten(),
        lambda z: z.sigmoid_(),
        lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2,
        lambda z: torch.cat([0 * z, z], 1).softmax(1)[:, 1],
        lambda z: torch.cat([0 * z, z], 1).log_softmax(1),
    ],
)
def test_one_probability_gives_two_classes(ending):
    net = Net(units=1).eval()
    net.out.bias.data -= net(torch.tensor(X)).mean()
    expected = numpy_of(net(torch.tensor(X)))[:, 0] > 0
    net.ending = ending
    assert 0.2 < expected.mean() < 0.8
    np.testing.assert_array_equal(lb.logits(net, X).argmax(axis=1), expected)


@pytest.mark.parametrize(
    ("ending", "units", "reason"),
    [(torch.sigmoid, 3, "multi-label"), (lambda z: z + 55, 1, "regression")],
)
def test_other_models_than_classifiers_are_refused(ending, units, reason):
    with pytest.raises(lb.InputError, match=reason):
        lb.Monitor(Net(ending, units)).fit(X)
    assert lb.Abstraction(Net(ending, units), n_features=1).fit(X).probability(X).all()


def test_tokens_and_a_layer_with_time_first():
    net = Text()
    steps = net.lstm(net.embed(torch.tensor(TOKENS)).transpose(0, 1))[0]
    for x in (TOKENS, TOKENS.astype("float64"), torch.tensor(TOKENS)):
        found = lb.activations(net, x, pooling="mean")
        np.testing.assert_allclose(found["lstm"], numpy_of(steps.mean(0)), atol=1e-6)
    bn = lb.Abstraction(net, n_features=2, n_intervals=2).fit(TOKENS)
    assert (lb.decision_importance(bn, TOKENS)["decision"] > 0).all()
    for value in (20, 1.5):
        bad = TOKENS.astype(float)
        bad[77, 1] = value
        with pytest.raises(lb.InputError, match="rejects row 77"):
            bn.probability(bad)


def test_channels_are_found_after_a_convolution_and_in_a_transformer():
    block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    net = nn.Sequential(
        nn.Sequential(nn.Conv1d(2, 7, 3), nn.GELU()),
        nn.TransformerEncoder(block, 1),
        nn.Flatten(),
        nn.Linear(28, 2),
    )
    found = lb.activations(net, np.ones((5, 2, 6)), ["0.1", "0", "1.layers.0", "1"], "mean")
    assert [rows.shape[1] for rows in found.values()] == [7, 7, 4, 4]


def test_default_layers_are_the_ends_of_stages_that_stride_in_their_middle():
    def stage(before, after):
        steps = [(before, 2, 1, 1), (2, after, 2, 2)]
        return nn.Sequential(*(nn.Sequential(nn.Conv2d(*step), nn.ReLU()) for step in steps))

    net = nn.Sequential(stage(1, 4), stage(4, 6), stage(6, 8), nn.Flatten(), nn.Linear(32, 2))
    assert list(lb.activations(net, np.ones((2, 1, 16, 16))))[-2:] == ["1.1.1", "2.1.1"]


def test_long_attention_gets_small_batches():
    net = nn.Sequential(nn.Embedding(5, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True))
    assert batch_size(as_model(net).reader((1024,), [])) <= 32  # Keras' own predict takes 32.


def test_loaders_and_datasets_give_the_arrays_result():
    data, net = torch.utils.data, Net()
    pairs = data.TensorDataset(torch.tensor(X), torch.zeros(len(X)))
    named = [{"pixel_values": row, "labels": 0} for row in X]
    for x in (data.DataLoader(pairs, 32), pairs, data.DataLoader(X, 7), data.DataLoader(named, 50)):
        np.testing.assert_array_equal(lb.logits(net, x), lb.logits(net, X))
    masked = [{"input_ids": row, "attention_mask": row > 0} for row in TOKENS]
    with pytest.raises(lb.InputError, match="attention_mask"):
        lb.logits(Text(), data.DataLoader(masked, 8))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_modules_own_precision(dtype):
    net = Net().to(dtype).eval()
    expected = numpy_of(net(torch.tensor(X, dtype=dtype)))
    np.testing.assert_allclose(lb.logits(net, X), expected, atol=1e-2)
    assert np.isfinite(lb.Monitor(net).fit(X).score(X)).all()


def test_inputs_and_constants_go_to_the_modules_device():
    form = as_model(Net().to("meta"))
    assert form.constant(X).device.type == "meta"


def test_another_thread_may_call_the_module():
    net, results = Net().eval(), []
    expected = lb.activations(net, X)
    caller = threading.get_ident()

    def call_from_another_thread(*_):
        if threading.get_ident() == caller or threading.current_thread().name.startswith(
            "ThreadPool"
        ):
            other = threading.Thread(target=lambda: results.append(net(torch.ones(1, 4))))
            other.start()
            other.join()

    net.a.register_forward_pre_hook(call_from_another_thread)
    np.testing.assert_array_equal(lb.activations(net, X)["relu:2"], expected["relu:2"])
    assert results


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.b.weight.data.mul_(1.0001),
        lambda net: setattr(net, "gain", 1.1),
        lambda net: setattr(net, "relu", nn.ReLU6()),
        lambda net: setattr(net, "ending", lambda z: z.flip(1)),
        lambda net: net.register_forward_pre_hook(lambda _, x: x[0].abs()),
        lambda net: net.register_forward_pre_hook(lambda _, x: x[0].clamp(min=-2)),
        lambda net: net.register_forward_pre_hook(lambda _, x: 2 * x[0].detach() - x[0]),
        lambda net: setattr(net, "ending", lambda z: z.detach()),
    ],
)
def test_another_module_is_refused(change, tmp_path):
    net = Net()
    lb.Abstraction(net, n_features=1).fit(X).save(tmp_path / "bn")
    twin = Net().requires_grad_(False).eval()
    twin.load_state_dict(net.state_dict())
    lb.Abstraction.load(tmp_path / "bn", twin)
    change(twin)
    with pytest.raises(lb.InputError, match="another model"):
        lb.Abstraction.load(tmp_path / "bn", twin)


def test_a_saved_file_holds_the_users_values_but_none_of_the_inputs(tmp_path):
    lb.Monitor(Net()).fit(X).save(tmp_path / "monitor.npz")
    rows = np.load(tmp_path / "monitor.npz")["fingerprint_rows"]
    assert np.isin(rows, X).all()
    assert (rows[:, None] == X).sum(axis=2).max() <= 2
    np.testing.assert_array_equal([rows.min(0), rows.max(0)], [X.min(0), X.max(0)])


def test_a_recording_is_read_without_the_network_or_not_at_all():
    net, calls = Net(), []
    bn, other = (lb.Abstraction(net, [name], n_features=1).fit(X) for name in ("a", "b"))
    recording = bn.record(X, ())
    with net.register_forward_hook(lambda *_: calls.append(1)):
        features = bn.features(recording)
        with pytest.raises(KeyError):
            other.features(recording)
    assert not calls
    np.testing.assert_array_equal(features, bn.features(X))


def test_a_new_setting_or_training_on_after_fit_is_noticed():
    net = Net()
    monitor = lb.Monitor(net).fit(X)
    net.gain = 2.0
    with pytest.raises(lb.InputError, match="other values from the same weights"):
        monitor.score(X)
    net.a.bias.data += 0.01
    with pytest.raises(lb.InputError, match="the weights differ"):
        monitor.score(X)


@pytest.mark.filterwarnings("ignore::latentbn.LatentbnWarning")
def test_a_stored_analysis_asks_for_the_module(cli, tmp_path, plain_page):
    lb.analyze(Net(), X, "out", n_features=1)
    np.save("x.npy", X)
    assert not list(tmp_path.glob("out/model*"))
    assert cli("check out x.npy") == 2
    assert "lb.check(folder, x_new, model=...)" in cli.err
    with pytest.raises(lb.InputError, match="another model"):
        lb.check("out", X, model=Net())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused():
    with pytest.raises(lb.InputError, match="TorchScript"):
        lb.logits(torch.jit.trace(Net().eval(), torch.tensor(X)), X)
