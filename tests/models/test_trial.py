"""A model is tried on the user's rows: we read what it serves, or say why not."""

import warnings

import numpy as np
import pytest
from scipy.special import softmax

import latentbn as lb
from latentbn.models.forms import as_model

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[torch]"')
nn, F = torch.nn, torch.nn.functional
X = np.random.default_rng(0).normal(size=(300, 8)).astype("float32")
pytestmark = pytest.mark.filterwarnings("error::latentbn.LatentbnWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Own(nn.Module):
    """Any parts, with any `forward`."""

    def __init__(self, steps, **parts):
        super().__init__()
        self.steps = steps
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.steps(self, x)


def mlp(n_in=8):
    return nn.Sequential(
        nn.Linear(n_in, 16), nn.ReLU(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 3)
    )


def served(module, x):
    with torch.no_grad():
        return module.eval()(torch.as_tensor(x)).float().numpy()


def sorting(m, x):
    order = x[:, 0].argsort()
    return m.inner(x[order])[order.argsort()]


def routing(m, x):
    chosen, y = x[:, 0] > 0, torch.zeros_like(x)
    y[chosen] = m.inner(x[chosen])
    return y


def linear():
    return nn.Linear(8, 8)


def rows_of(shape, layer):
    return nn.Sequential(nn.Unflatten(1, shape), layer, nn.Flatten())


PARAMETRISED = nn.utils.parametrizations
HARMLESS = [
    linear,
    lambda: nn.ReLU(inplace=True),
    nn.GELU,
    lambda: nn.Dropout(0.5),
    lambda: nn.BatchNorm1d(8),
    lambda: nn.LayerNorm(8),
    lambda: PARAMETRISED.weight_norm(linear()),
    lambda: rows_of((2, 4), PARAMETRISED.spectral_norm(nn.Conv1d(2, 2, 1))),
    lambda: rows_of((2, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
    lambda: Own(lambda m, x: F.relu(m.inner(x)) + x, inner=linear()),
    lambda: Own(lambda m, x: m.inner(m.inner(x).tanh_()), inner=linear()),
    lambda: Own(
        lambda m, x: m.inner(x.T.reshape(2, 4, -1).mT)[0].permute(1, 0, 2).flatten(1),
        inner=nn.GRU(4, 4),
    ),
    lambda: Own(lambda m, x: m.inner(x.reshape(-1, 4)).reshape(-1, 8), inner=nn.Linear(4, 4)),
    lambda: Own(
        lambda m, x: torch.fft.ifft(m.inner(torch.fft.fft(x))).real,
        inner=nn.Linear(8, 8, dtype=torch.cfloat),
    ),
    lambda: Own(lambda m, x: torch.sparse.mm(m.w, x.T).T, w=nn.Parameter(torch.eye(8).to_sparse())),
    lambda: Own(sorting, inner=linear()),
    lambda: Own(routing, inner=linear()),
    lambda: nn.DataParallel(linear()),
]
HARMFUL = [
    lambda: nn.BatchNorm1d(8, track_running_stats=False),
    lambda: Own(lambda m, x: F.dropout(x, 0.5)),
    lambda: Own(lambda m, x: x - x.mean(0)),
    lambda: nn.Softmax(0),
]
ENDINGS = [
    lambda z: z,
    lambda z: z.softmax(1),
    lambda z: F.log_softmax(z, 1),
    lambda z: z.softmax(1).roll(1, 1),
    lambda z: z[:, None].softmax(2).mT.squeeze(),
]
WRAPPERS = [
    lambda net: net,
    nn.DataParallel,
    lambda net: Own(lambda m, x: {"logits": m.net(x), "x": x}, net=net),
]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_module_is_read_as_it_runs_or_refused(seed):
    rng, harmful = np.random.default_rng(seed), seed % 4 == 0
    torch.manual_seed(seed)
    makers = [HARMLESS[seed % len(HARMLESS)], *rng.choice(HARMLESS, 3)]
    makers += [rng.choice(HARMFUL)] * harmful
    ending = rng.choice(ENDINGS)
    parts = [linear(), *(make() for make in rng.permutation(makers)), nn.Linear(8, 3)]
    body = nn.Sequential(*parts, Own(lambda m, z: ending(z)))
    module, x = rng.choice(WRAPPERS)(body), X[:40]
    if harmful:
        with pytest.raises(lb.InputError, match=r"random|rest of its batch"):
            lb.logits(module, x)
        return
    expected = served(body, x)
    expected = (
        expected
        if expected.min() >= 0 and np.allclose(expected.sum(1), 1)
        else softmax(expected, 1)
    )
    np.testing.assert_allclose(softmax(lb.logits(module, x), 1), expected, atol=1e-4)

    # The trial's limit: where its eight inputs have all become one, it cannot see them reordered.
    form = as_model(module)
    shown = form.tried_on(form.inputs(x)).trial((8,)).larger.layers
    blind = [
        n for n, it in shown.items() if 0 in it.sketches and not np.ptp(it.sketches[0], 0).any()
    ]

    # Alone in its batch, an input cannot be mistaken for another.
    for name, part in list(module.named_modules())[1:]:
        alone = []
        with (
            part.register_forward_hook(
                lambda m, i, out, keep=alone.append: keep(
                    (out[0] if isinstance(out, tuple) else out).clone()
                    if not isinstance(out, dict)
                    else out["logits"]
                )
            ),
            torch.no_grad(),
        ):
            firsts = []
            for row in torch.tensor(x[:6]):
                alone.clear()
                body(row[None])
                firsts.append(alone[0].flatten() if alone else None)
        try:
            found = lb.activations(module, x, [name])[name]
        except lb.InputError as error:
            assert "inner" in name or "parametrizations" in name or "out_proj" in name, error
        else:
            if not (name in blind and name.endswith("inner")):
                np.testing.assert_allclose(found[:6], torch.stack(firsts), atol=1e-4)


def last_real(m, h, ids, mask):
    return h[torch.arange(len(h)), (mask * torch.arange(1, h.shape[1] + 1)).argmax(1)]


# How a text model sums its steps up. All but the first change with some kind of padding.
POOLS = [
    lambda m, h, ids, mask: (h * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
    lambda m, h, ids, mask: h.mean(1),
    lambda m, h, ids, mask: h[:, 0],
    lambda m, h, ids, mask: m.gru(h)[0][:, -1],
    lambda m, h, ids, mask: last_real(m, m.gru(h)[0], ids, mask),
    lambda m, h, ids, mask: (h * (ids != 29)[..., None]).sum(1) / h.shape[1],
]


class Reader(nn.Module):
    def __init__(self, pool, positions):
        super().__init__()
        self.embed, self.places = nn.Embedding(30, 6), nn.Embedding(20, 6)
        self.act, self.gru, self.head = nn.Tanh(), nn.GRU(6, 6, batch_first=True), nn.Linear(6, 3)
        self.pool, self.positions = pool, positions

    def forward(self, input_ids, attention_mask, **_):
        places = self.positions * self.places(torch.arange(input_ids.shape[1]))
        hidden = self.act(self.embed(input_ids) + places)
        return self.head(self.pool(self, hidden, input_ids, attention_mask))


@pytest.mark.parametrize("seed", range(24))
def test_a_random_loader_gives_the_logits_of_its_own_batches(seed):
    rng, side = np.random.default_rng(seed), ["left", "right", "none", "dataset"][seed % 4]
    module = Reader(POOLS[seed // 4], rng.integers(2)).eval()
    texts = [rng.integers(1, 29, rng.integers(1, 13)).tolist() for _ in range(40)]
    token, multiple, numbered = rng.choice([0, 29]), rng.choice([1, 4]), rng.integers(2)

    def collate(rows):
        length = max(map(len, rows))
        length += -length % multiple if side in ("left", "right") else 0
        widths = [(length - len(row), 0)[:: 1 if side == "left" else -1] for row in rows]
        ids = [np.pad(r, w, constant_values=token) for r, w in zip(rows, widths, strict=True)]
        masks = [np.pad([1] * len(r), w) for r, w in zip(rows, widths, strict=True)]
        batch = {"input_ids": np.array(ids), "attention_mask": np.array(masks)}
        batch |= {"idx": 2**40 + np.arange(len(rows))} if numbered else {}
        return {name: torch.tensor(part) for name, part in batch.items()}

    size = int(rng.integers(2, 9)) if side in ("left", "right") else 1
    x = loader = torch.utils.data.DataLoader(texts, size, collate_fn=collate)
    if side == "dataset":
        x = [{name: part[0].tolist() for name, part in batch.items()} for batch in loader]
    warnings.filterwarnings("ignore", "The parts .'idx'. are left out")
    means, expected = [], []
    with module.act.register_forward_hook(lambda m, i, out: means.append(out)), torch.no_grad():
        for batch in loader:
            expected.append(module(**batch))
            means[-1] = POOLS[0](module, means[-1], None, batch["attention_mask"])
    np.testing.assert_allclose(lb.logits(module, x), torch.cat(expected), atol=1e-5)
    found = lb.activations(module, x, ["act"])["act"]
    np.testing.assert_allclose(found, torch.cat(means), atol=1e-5)


def test_values_that_float32_would_change_for_the_model_are_refused():
    module = Own(lambda m, x: m.net(x - 1.7e9), net=mlp()).double()
    with pytest.raises(lb.InputError, match=r"as they came.*float32"):
        lb.logits(module, X.astype(float) + 1.7e9)


@pytest.mark.parametrize("scaled", [lambda x: x / x.max(), lambda x: x - x.min()])
def test_scaling_by_the_batchs_range_is_refused_whichever_rows_hold_it(scaled):
    module = Own(lambda m, x: m.net(scaled(x)), net=mlp())
    for start in range(0, 100, 10):
        with pytest.raises(lb.InputError, match="rest of its batch"):
            lb.logits(module, X[start : start + 10])


def test_dropout_behind_a_saturated_softmax_is_refused():
    lead = torch.tensor([99.0, 0, 0])
    module = Own(lambda m, x: (m.net(F.dropout(x, 0.5)) + lead).softmax(1), net=mlp())
    with pytest.raises(lb.InputError, match=r"training=self.training"):
        lb.logits(module, X)


@pytest.mark.parametrize("n_steps", [5, 7])
def test_a_module_that_takes_time_first_is_told_so(n_steps):
    module = Own(lambda m, x: m.head(m.gru(x)[0][-1]), gru=nn.GRU(8, 4), head=nn.Linear(4, 3))
    x = X[: 20 * n_steps].reshape(20, n_steps, 8)
    with pytest.raises(lb.InputError, match=rf"\({n_steps}, 3\) for 5 inputs.*takes time first"):
        lb.logits(module, x)
    with pytest.raises(lb.InputError, match=r"pass over 'gru', 'head'.*mixes.*takes time first"):
        lb.activations(module, x)


def test_one_output_that_is_never_negative_is_not_taken_for_a_logit():
    module = Own(lambda m, x: m.net(x)[:, 0].abs(), net=mlp())
    with pytest.raises(lb.InputError, match="every input in class 1"):
        lb.Monitor(module).fit(X)
    assert lb.Monitor(module, head="logits").fit(X).n_inputs_ == 300


def test_what_a_model_shows_does_not_depend_on_earlier_calls():
    form = as_model(nn.Sequential(Own(sorting, inner=linear()), mlp()))
    before = form.layers((8,))
    tried = form.tried_on(form.inputs(X))
    assert form.layers((8,)) == before
    assert [it.name for it in tried.unreadable((8,))] == ["0.inner"]


def test_codes_that_made_up_inputs_would_break_work_after_loading_too(tmp_path):
    def steps(m, x):
        return m.rest(torch.cat([m.embed(x[:, 0].long() - 1), x[:, 1:]], 1))

    module = Own(steps, embed=nn.Embedding(5, 4), rest=mlp(7))
    x = np.c_[1 + np.arange(300) % 5, X[:, :3]].astype("float32")
    np.testing.assert_allclose(lb.logits(module, x), served(module, x), atol=1e-5)
    for kind, method in (lb.Monitor, "score"), (lb.DecisionNetwork, "features"):
        fitted = kind(module).fit(x)
        fitted.save(tmp_path / "saved")
        again = kind.load(tmp_path / "saved", module)
        np.testing.assert_array_equal(getattr(again, method)(x), getattr(fitted, method)(x))
    assert kind.load(tmp_path / "saved", module).has_gradient()


@pytest.mark.parametrize(
    ("layer", "cause"), [("Dropout", "random"), ("BatchNormalization", "rest of its batch")]
)
def test_a_keras_layer_that_stays_in_training_mode(keras, layer, cause):
    class Stuck(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = getattr(keras.layers, layer)(*[0.5] * (layer == "Dropout"))

        def call(self, x):
            return self.inner(x, training=True)

    model = keras.Sequential(
        [keras.Input((8,)), keras.layers.Dense(6), Stuck(), keras.layers.Dense(3)]
    )
    with pytest.raises(lb.InputError, match=cause):
        lb.logits(model, X)


@pytest.mark.parametrize(
    ("steps", "cause"), [(sorting, "another order"), (routing, "only some of the inputs")]
)
def test_a_layer_whose_rows_are_not_the_inputs_is_passed_over_or_refused(steps, cause):
    module = nn.Sequential(Own(steps, inner=nn.Sequential(linear(), nn.ReLU())), mlp())
    with pytest.warns(lb.LatentbnWarning, match="pass over '0.inner.0'"):
        assert list(lb.activations(module, X)) == ["1.1", "1.3"]
    with pytest.raises(lb.InputError, match=cause):
        lb.activations(module, X, ["0.inner.1"])


def test_a_layer_that_misbehaves_only_beyond_the_tried_rows_is_refused():
    x = np.abs(X)
    x[7, 0] = -1
    with pytest.raises(lb.InputError, match="only some of the inputs"):
        lb.activations(nn.Sequential(Own(routing, inner=linear()), mlp()), x, ["0.inner"])


def test_packed_sequences_are_named_as_left_out():
    def steps(m, x):
        packed = nn.utils.rnn.pack_padded_sequence(m.embed(x), (x > 0).sum(1), True, False)
        return m.head(m.lstm(packed)[1][0][-1])

    module = Own(steps, embed=nn.Embedding(9, 4), lstm=nn.LSTM(4, 5), head=nn.Linear(5, 3))
    with pytest.warns(lb.LatentbnWarning, match="pass over 'lstm'.*packed"):
        lb.activations(module, np.tril(np.ones((20, 6), int), 2))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("ending", ENDINGS[:2])
def test_a_padded_transformer_gives_what_it_serves(ending):
    def steps(m, ids):
        return ending(m.head(m.encoder(m.embed(ids), src_key_padding_mask=ids == 0).mean(1)))

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    module = Own(steps, embed=nn.Embedding(30, 8), encoder=encoder, head=nn.Linear(8, 3))
    ids = torch.randint(1, 30, (64, 10)) * (torch.arange(10) < torch.randint(3, 10, (64, 1)))
    expected = served(module, ids)
    bn = lb.Abstraction(module, n_features=2, n_intervals=2, pooling="mean").fit(ids)
    assert bn.layers_ == ["encoder.layers.0", "encoder.layers.1"]
    found = softmax(bn.record(ids, (bn.form_.head((10,)),)).logits(), 1)
    np.testing.assert_allclose(
        found, expected if ending is ENDINGS[1] else softmax(expected, 1), atol=1e-4
    )
    assert (lb.decision_importance(bn, ids)["decision"] > 0).all()
    # Saved analyses hold the values of the slow path, which has no zeros at the padding.
    slow = encoder.layers[0](module.embed(ids), src_key_padding_mask=ids == 0).detach()
    found = lb.activations(module, ids, pooling="mean")["encoder.layers.0"]
    np.testing.assert_allclose(found, slow.mean(1), atol=1e-5)


def test_a_module_that_notices_hooks_gives_its_plain_output():
    module = Own(lambda m, x: m.net(x) * (1 + len(m.net[1]._forward_hooks)), net=mlp())
    bn = lb.Abstraction(module, n_features=1).fit(X)
    found = bn.record(X, (bn.form_.head((8,)),)).logits()
    np.testing.assert_allclose(found, served(module, X), atol=1e-6)


@pytest.mark.parametrize("wrap", [PARAMETRISED.weight_norm, PARAMETRISED.spectral_norm])
def test_a_parametrised_convolution_is_pooled_over_space(wrap):
    net = nn.Sequential(wrap(nn.Conv1d(2, 5, 2)), nn.ReLU(), nn.Flatten(), nn.Linear(15, 3))
    x = X.reshape(-1, 2, 4)
    found = lb.activations(net, x, ["1"], "mean")["1"]
    np.testing.assert_allclose(found, served(net[:2], x).mean(2), atol=1e-5)


def test_one_of_several_outputs_is_named_and_another_can_be_picked(keras, tmp_path):
    net = mlp()
    module = Own(lambda m, x: (m.net[:4](x), m.net(x).softmax(1)), net=net)
    with pytest.raises(lb.InputError, match=r"2 outputs.*Pick the class scores with `head"):
        lb.logits(module, X)
    for head in (1, "1:softmax"):
        np.testing.assert_allclose(lb.logits(module, X, head=head), served(net, X), atol=1e-5)
    with pytest.raises(lb.InputError, match="picks output 2, but the model has 2"):
        lb.logits(module, X, head=2)
    with warnings.catch_warnings(action="ignore"):
        lb.analyze(module, X, tmp_path, head=1, n_features=1)
    table = lb.check(tmp_path, X, model=module).table
    np.testing.assert_array_equal(table["predicted"], served(net, X).argmax(1))

    hidden = keras.layers.Dense(5)(given := keras.Input((8,)))
    model = keras.Model(given, [hidden, keras.layers.Dense(3)(hidden)])
    np.testing.assert_allclose(lb.logits(model, X, head=1), model(X)[1], atol=1e-5)


def test_a_sigmoid_under_its_other_name():
    with pytest.raises(lb.InputError, match="multi-label"):
        lb.logits(Own(lambda m, x: torch.special.expit(m.net(x)), net=mlp()), X)


def test_probabilities_that_were_edited_in_place_are_not_read_before_their_softmax():
    def steps(m, x):
        p = m.net(x).softmax(1)
        p[:, [0, 1]] = p[:, [1, 0]]
        return p

    module = Own(steps, net=mlp())
    np.testing.assert_allclose(softmax(lb.logits(module, X), 1), served(module, X), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:torch")
def test_exported_compiled_and_quantised_modules():
    net, free = mlp().eval(), ({0: torch.export.Dim("batch")},)
    expected = served(net, X)
    exported = torch.export.export(net, (torch.tensor(X[:4]),), dynamic_shapes=free).module()
    np.testing.assert_allclose(lb.logits(exported, X), expected, atol=1e-5)
    with pytest.raises(lb.InputError, match="exported"):
        lb.Monitor(exported).fit(X)
    plain = lb.activations(net, X)["3"]
    np.testing.assert_array_equal(
        lb.activations(torch.compile(net, backend="eager"), X)["3"], plain
    )
    small = torch.ao.quantization.quantize_dynamic(net)
    with pytest.raises(lb.InputError, match="dynamic quantisation"):
        lb.activations(small, X)
    net.compile(backend="eager")
    np.testing.assert_array_equal(lb.activations(net, X)["3"], plain)


@pytest.mark.parametrize("size", [1, 16])
def test_a_fixed_batch_size_is_the_cause_that_is_named(size):
    module = Own(lambda m, x: m.net(x.view(size, 8)), net=mlp())
    with pytest.raises(lb.InputError, match=f"takes a batch of {size} .* any batch size"):
        lb.logits(module, X)


def test_a_models_error_is_quoted_whole_and_no_cause_is_guessed():
    with pytest.raises(lb.InputError) as refusal:
        lb.logits(mlp(7), X)
    assert str(refusal.value).endswith(
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (5x8 and 7x16)."
    )


def test_inference_mode_and_autocast_around_our_call():
    net = mlp()
    network = lb.DecisionNetwork(net).fit(X)
    feature = network.feature_index_[0]
    with torch.inference_mode():
        inside = lb.DecisionNetwork(net).fit(X).attribution(X[:2], feature)
        lb.attack("fgsm", net, X[:2], clip_values=None, eps=0.1)
    np.testing.assert_array_equal(inside, network.attribution(X[:2], feature))
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = lb.logits(net, X), served(net, X)
        network.predict(X)  # It is still the same model.
    np.testing.assert_array_equal(found, expected)
    assert not np.array_equal(found, served(net, X))


def test_an_embedding_that_renormalises_itself_stays_the_same_model(tmp_path):
    net = nn.Sequential(nn.Embedding(200, 4, max_norm=1), nn.Flatten(), mlp())
    tokens = torch.randint(100, (300, 2))
    monitor = lb.Monitor(net).fit(tokens)
    monitor.save(tmp_path / "monitor")
    net(tokens + 100)
    np.testing.assert_allclose(
        lb.Monitor.load(tmp_path / "monitor", net).score(tokens), monitor.score(tokens), atol=1e-3
    )
    net[0].weight.data[0] *= -1
    with pytest.raises(lb.InputError, match="weights differ"):
        monitor.score(tokens)


def test_one_changed_bfloat16_weight_is_noticed():
    net = mlp().bfloat16()
    net[0].weight.data += 1
    monitor = lb.Monitor(net).fit(X)
    net[0].weight.data[0, 0] *= 1.01
    with pytest.raises(lb.InputError, match="weights differ"):
        monitor.score(X)


def test_cudnn_is_off_for_a_recurrent_gradient_and_data_parallel_runs_on_one_device():
    seen = []

    def steps(m, x):
        seen.append(
            (torch.is_grad_enabled(), torch.backends.cudnn.enabled, len(parallel.device_ids))
        )
        return m.head(m.gru(x[:, None])[0][:, 0])

    parallel = nn.DataParallel(nn.Identity())
    parallel.device_ids = [0, 1]
    module = Own(steps, gru=nn.GRU(8, 5, batch_first=True), head=nn.Linear(5, 3), idle=parallel)
    with torch.backends.flags(fp32_precision="ieee"):  # TF32 turned off, in the newer way
        lb.attack("fgsm", module, X[:4], clip_values=None, eps=0.1)
    assert {it[1:] for it in seen if it[0]} == {(False, 1)}
    assert torch.backends.cudnn.enabled
    assert parallel.device_ids == [0, 1]


def test_tensors_that_a_module_keeps_carry_no_mark_and_idle_layers_get_no_hook():
    def steps(m, x):
        m.kept, m.hooked = (
            m.net(x).softmax(1),
            [n for n, p in m.named_modules() if p._forward_hooks],
        )
        return m.kept

    module = Own(steps, net=mlp())
    lb.Monitor(module, ["net.1"]).fit(X).score(X)
    assert not vars(module.kept)
    assert module.hooked == ["net.1"]


def test_functions_are_layers_as_their_modules_are():
    def steps(m, x):
        first = F.max_pool1d(F.relu(m.conv(x), inplace=True), 2)
        return m.head(torch.tanh(m.dense(first.flatten(1))))

    parts = {"conv": nn.Conv1d(1, 5, 3), "dense": nn.Linear(15, 7), "head": nn.Linear(7, 3)}
    conv, dense, head = parts.values()
    plain = nn.Sequential(conv, nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), dense, nn.Tanh(), head)
    module, x = Own(steps, **parts), X[:, None]
    fitted = [lb.Abstraction(it, n_features=2, pooling="mean").fit(x) for it in (module, plain)]
    assert fitted[0].layers_ == ["conv:relu", "dense:tanh"]
    np.testing.assert_allclose(*(lb.decision_importance(bn, x) for bn in fitted), atol=1e-6)
    assert lb.activations(module, x, ["conv"])["conv"].min() < 0
    assert "conv:max_pool1d" in [layer.name for layer in as_model(module).layers((1, 8))]
