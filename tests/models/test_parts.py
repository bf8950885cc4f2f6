"""Inputs with several parts, from every container; and text, whose padding counts for nothing."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentbn as lb
from latentbn.inputs.parts import Packed

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[torch]"')
nn, data = torch.nn, torch.utils.data
rng = np.random.default_rng(0)
MASK = (np.arange(12) < rng.integers(3, 13, (300, 1))).astype(int)
IDS = np.c_[np.ones(300, int), rng.integers(2, 30, (300, 11))] * MASK
NAMED, Y = {"input_ids": IDS, "attention_mask": MASK}, rng.integers(3, size=300)
X = rng.normal(size=(200, 4)).astype("float32")
STRICT = pytest.mark.filterwarnings("error::latentbn.LatentbnWarning")
pytestmark = pytest.mark.filterwarnings("ignore:The monitor is calibrated|With \\d+ calibration")


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.act, self.head = nn.Embedding(30, 12), nn.Tanh(), nn.Linear(12, 3)

    def forward(self, input_ids, attention_mask=None, labels=None):
        mask = (input_ids >= 0 if attention_mask is None else attention_mask)[..., None]
        return self.head((self.act(self.embed(input_ids)) * mask).sum(1) / mask.sum(1))


@pytest.fixture
def text():
    torch.manual_seed(0)
    return Text()


def mlp(n_in=4):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(n_in, 8), nn.Tanh(), nn.Linear(8, 3, bias=False))


def loader(*arrays, **options):
    return data.DataLoader(data.TensorDataset(*map(torch.tensor, arrays)), 32, **options)


def longer(extra):
    return {name: np.pad(part, ((0, 0), (0, extra))) for name, part in NAMED.items()}


def trimmed(rows):
    batch = data.default_collate(rows)
    length = int(batch["attention_mask"].sum(1).max())
    return {name: part[:, :length] for name, part in batch.items()}


@STRICT
def test_every_container_gives_the_modules_own_logits(text, tmp_path):
    expected = text(*map(torch.tensor, (IDS, MASK))).detach()
    np.savez(tmp_path / "x.npz", attention_mask=MASK, input_ids=IDS, labels=Y)
    rows = [{name: part[i] for name, part in NAMED.items()} for i in range(300)]
    lists = [{name: part.tolist() for name, part in row.items()} for row in rows]
    containers = [
        NAMED,
        {"attention_mask": MASK.tolist(), "labels": Y, "input_ids": torch.tensor(IDS)},
        (IDS, MASK),
        lb.load_inputs(tmp_path / "x.npz"),
        loader(IDS, MASK),
        loader(IDS, MASK, Y),
        loader(IDS, MASK, np.eye(3)[Y]),
        data.DataLoader(list(zip(zip(IDS, MASK, strict=True), Y, strict=True)), 7),
        data.DataLoader(rows, 3, collate_fn=trimmed),
        rows,
        lists,
        data.DataLoader(lists, 12),
        data.Subset(lists, range(300)),
        data.DataLoader(list(zip(IDS.tolist(), MASK.tolist(), Y.tolist(), strict=True)), 12),
    ]
    bn = lb.Abstraction(text, n_features=2, n_intervals=3).fit(NAMED)
    for x in containers:
        np.testing.assert_allclose(lb.logits(text, x), expected, atol=1e-5)
        np.testing.assert_allclose(bn.features(x), bn.features(NAMED), atol=1e-4)


def test_parts_as_release_0_2_stored_them_are_todays(text):
    stored = [["input_ids", [12], "int64", None], ["attention_mask", [12], "int64", 0]]
    assert Packed(stored) == lb.Abstraction(text, n_features=1).fit(NAMED).input_shape_


def test_no_part_is_dropped_in_silence(text):
    cases = [
        (text, NAMED | {"idx": Y, "text": ["a"] * 300}, r"\['idx', 'text'\] are left out"),
        (
            text,
            loader(IDS, Y),
            "part 2 is taken for the labels. It could also take 'attention_mask'",
        ),
        (
            mlp(),
            loader(X, X > 0, Y[:200]),
            r"part 3 is taken for the labels. The parts \[2\] are left",
        ),
        (mlp(), loader(X, Y[:200], Y[:200]), r"parts \[3\] are left out"),
        (mlp(), loader(X, drop_last=True), "last 8 inputs are left out"),
    ]
    for module, x, note in cases:
        with pytest.warns(lb.LatentbnWarning, match=note):
            lb.logits(module, x)


def test_parts_that_do_not_fit_are_refused(text):
    bn = lb.Abstraction(text, n_features=2).fit(NAMED)
    cases = {
        "same parts as at fitting": IDS,
        "a row per input": (IDS, MASK[:5]),
        "Pad them": {"input_ids": [[1, 2], [1]], "attention_mask": [[1, 1], [1]]},
        "calls its mask 'attention_mask'": {"input_ids": IDS, "mask": MASK},
        "could be the labels or the model's 'attention_mask'": loader(IDS, MASK.sum(1), Y),
        "list of tensors": data.DataLoader(
            [{"input_ids": [1, 2]}], collate_fn=lambda rows: data.default_collate(rows)
        ),
        "dicts with a padding mask": data.DataLoader([[1, 2], [1]]),
        "a list of dicts": (row for row in IDS),
        "the limit": (IDS + 2**24, MASK),
        "rejects row 17": (IDS + 30 * (np.arange(300) == 17)[:, None], MASK),
    }
    for message, x in cases.items():
        with pytest.raises(lb.InputError, match=message):
            bn.probability(x)
    with pytest.raises(lb.InputError, match="A loader must yield batches"):
        lb.logits(text, data.DataLoader([{k: v[0] for k, v in NAMED.items()}], batch_size=None))
    for attack in (lb.attack, lambda name, *given: lb.sweep(*given, NAMED, name)):
        with pytest.raises(lb.InputError, match="Embedding of tokens"):
            attack("fgsm", text, NAMED)


@pytest.mark.parametrize("by_name", [True, False])
def test_a_keras_model_with_two_inputs(keras, by_name):
    import tensorflow as tf

    ids, mask = (keras.Input((None,), name=name, dtype="int32") for name in NAMED)
    hidden = keras.layers.Dense(5, "tanh", name="hidden")(keras.layers.Embedding(30, 4)(ids))
    pooled = keras.layers.GlobalAveragePooling1D()(hidden, mask=mask)
    given = dict(zip(NAMED, (ids, mask), strict=True)) if by_name else [ids, mask]
    model = keras.Model(given, keras.layers.Dense(3)(pooled))
    expected = model(NAMED if by_name else [IDS, MASK])
    dataset = tf.data.Dataset.from_tensor_slices((NAMED, Y)).batch(64)
    rows = [{name: part[i, :n] for name, part in NAMED.items()} for i, n in enumerate(MASK.sum(1))]
    for x in (NAMED, dataset, rows, longer(5), *[(IDS, MASK), [IDS, MASK]] * (not by_name)):
        np.testing.assert_allclose(lb.logits(model, x), expected, atol=1e-5)
    network = lb.DecisionNetwork(model, ["hidden"]).fit(NAMED)
    maps = network.attribution(longer(5), network.importance().max(axis=1).idxmax())
    assert np.array_equal(maps != 0, np.pad(IDS > 1, ((0, 0), (0, 5))))
    ragged = network.attribution(rows[:20], network.importance().max(axis=1).idxmax())
    np.testing.assert_allclose(ragged, maps[:20, : ragged.shape[1]], atol=1e-4)
    with pytest.raises(lb.InputError, match="takes 2 inputs"):
        lb.logits(model, IDS)


def test_two_measured_parts_get_an_attribution_each(tmp_path):
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, left, right):
            return self.net(torch.cat([left, right], 1))

    module, x = Towers(), (X[:, :1], X[:, 1:])
    split, whole = (lb.DecisionNetwork(*it[:1]).fit(it[1]) for it in [(module, x), (module.net, X)])
    found = split.attribution(x, split.feature_index_[0])
    np.testing.assert_allclose(
        np.hstack([found["left"], found["right"]]),
        whole.attribution(X, whole.feature_index_[0]),
        atol=1e-4,
    )
    with pytest.warns(lb.LatentbnWarning):
        lb.analyze(module, x, tmp_path / "out", n_features=1)
    assert lb.check(
        tmp_path / "out", (x[0] + 3, x[1]), module, report=tmp_path / "page.html"
    ).shifted


def test_padding_counts_in_no_mean_whichever_value_marks_it(text, tmp_path):
    class Inverted(Text):
        def forward(self, input_ids, padding_mask):
            return super().forward(input_ids, ~padding_mask)

    inverted = Inverted()
    inverted.load_state_dict(text.state_dict())
    values = text.act(text.embed(torch.tensor(IDS))).detach().numpy()
    expected = (values * MASK[..., None]).sum(1) / MASK.sum(1, keepdims=True)
    left = {name: part[:, ::-1] for name, part in longer(2).items()}
    left_inverted = left["input_ids"], left["attention_mask"] == 0
    pairs = (text, NAMED), (text, left), (inverted, (IDS, MASK == 0)), (inverted, left_inverted)
    for module, x in pairs:
        np.testing.assert_allclose(lb.activations(module, x)["act"], expected, atol=1e-5)
    monitor = lb.Monitor(text).fit(NAMED)
    monitor.save(tmp_path / "monitor")
    for again in (lb.Monitor.load(tmp_path / "monitor", text), pickle.loads(pickle.dumps(monitor))):
        np.testing.assert_allclose(again.score(longer(9)), monitor.score(NAMED), atol=1e-3)
    with pytest.raises(lb.InputError, match="also fitting inputs"):
        monitor.calibrate(longer(3))
    table = lb.sweep(text, NAMED, NAMED, shifted={"longer": longer(3)}, runs=1, extractions="pca")
    assert table["l1"].max() < 1e-9


@STRICT
def test_other_padding_is_named_if_it_moves_the_model(text):
    class Unmasked(Text):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids)

    left = {name: part[:, ::-1] for name, part in NAMED.items()}
    monitor = lb.Monitor(Unmasked()).fit(NAMED)
    monitor.score(NAMED)
    for x, now in (longer(4), "16 steps"), (left, "12 steps on the left"):
        with pytest.warns(lb.LatentbnWarning, match=f"padded to {now}, and those at fitting to 12"):
            monitor.score(x)
        lb.Monitor(text).fit(NAMED).score(x)


def test_a_model_that_needs_its_end_token_is_known_and_explained_after_loading(tmp_path):
    class Closing(Text):
        def forward(self, input_ids, attention_mask):
            assert ((input_ids == 1).sum(1) == 1).all()
            return super().forward(input_ids, attention_mask) * self.sign

    module = Closing()
    module.sign = 1
    lb.DecisionNetwork(module).fit(NAMED).save(tmp_path / "network")
    again = lb.DecisionNetwork.load(tmp_path / "network", module)
    assert again.reads_tokens()
    assert again.attribution(longer(3), ("act", 0)).shape == (300, 15)
    module.sign = -1
    with pytest.raises(lb.InputError, match="other values from the same weights"):
        lb.DecisionNetwork.load(tmp_path / "network", module)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.embed = mlp(), nn.Embedding(3, 4)

    def forward(self, numbers, **others):
        return self.net(numbers + self.embed(others["code"]) * (others["rare"][:, None] > 5))


def test_only_a_part_that_the_model_never_uses_is_left_out():
    x = {"numbers": X, "code": Y[:200], "rare": np.arange(200)}
    with pytest.warns(lb.LatentbnWarning, match=r"\['idx'\] are left out"):
        bn = lb.Abstraction(Mixed(), n_features=1).fit(x | {"idx": np.arange(200)})
    assert [part.name for part in bn.input_shape_.parts] == list(x)
    with pytest.warns(lb.LatentbnWarning, match=r"\['id'\] are left out"):
        np.testing.assert_array_equal(bn.features(x | {"id": Y[:200]}), bn.features(x))


def test_a_table_is_matched_by_its_column_names_alone_or_as_a_part(tmp_path):
    table, others = pd.DataFrame(X, columns=list("abcd")), {"code": Y[:200], "rare": Y[:200] * 9}
    forms = (mlp(), lambda t: t), (mlp(), lambda t: {"x": t, "y": Y[:200]})
    for module, holding in *forms, (Mixed(), lambda t: {"numbers": t, **others}):
        lb.Abstraction(module, n_features=1).fit(holding(table)).save(tmp_path / "bn")
        bn = lb.Abstraction.load(tmp_path / "bn", module)
        for same in table[list("dbca")].rename(columns=str.upper), pd.DataFrame(X):
            np.testing.assert_array_equal(bn.features(holding(same)), bn.features(holding(table)))
        with pytest.raises(lb.InputError, match="lacks the column 'a' and 3 more"):
            bn.features(holding(table.add_suffix("_cm")))


def test_a_gap_in_a_part_of_whole_numbers_is_a_gap():
    x = {"numbers": X, "code": Y[:200], "rare": Y[:200]}
    bn, gap = lb.Abstraction(Mixed(), n_features=1).fit(x), np.arange(200) == 57
    codes = np.where(gap, None, Y[:200])
    for code in codes.tolist(), pd.Series(codes, dtype="Int64"), np.ma.array(Y[:200], mask=gap):
        inputs = bn.form_.inputs(x | {"code": code}, bn.input_shape_)
        np.testing.assert_array_equal(inputs.incomplete(), gap)
        np.testing.assert_allclose(
            bn.features(inputs.subset(~gap)), bn.features(x)[~gap], atol=1e-5
        )
        with pytest.raises(lb.InputError, match="row 57 holds NaN"):
            lb.logits(bn.model, x | {"code": code})


def test_a_tokens_attribution_is_its_closed_form(text):
    """The feature is linear in the mean of tanh(e), so a token adds tanh(e) - tanh(mean e)."""
    network = lb.DecisionNetwork(text).fit(NAMED)
    table = text.embed.weight.detach().numpy()
    gain = (np.tanh(table) - np.tanh(table.mean(0))) @ network.extractors_[0].matrix[:, 0]
    expected = gain[IDS] * (IDS > 1) / MASK.sum(1, keepdims=True)
    found = network.attribution(NAMED, ("act", 0), tolerance=0.001)
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


def test_both_pages_show_words_as_text(text, tmp_path):
    words = ["[PAD]", "[CLS]", *(f"<b>{number}" for number in range(28))]
    lb.analyze(text, NAMED, tmp_path / "out", n_features=2, tokenizer=words)
    result = lb.check(
        tmp_path / "out", longer(7), text, report=tmp_path / "page.html", tokenizer=words
    )
    assert not result.shifted
    for page in (tmp_path / "out" / "report.html", tmp_path / "page.html"):
        html = page.read_text(encoding="utf-8")
        assert re.search(r'title="[+-]1.00" style="[^"]*">&lt;b&gt;\d+</span>', html)
        assert "[PAD]" not in html
    with pytest.raises(lb.InputError, match="must have a method decode"):
        lb.check(tmp_path / "out", NAMED, text, tokenizer="bert")


@pytest.mark.parametrize(("depth", "expected"), [(1, [0]), (2, [0, 1]), (6, [1, 3, 5])])
def test_a_transformers_default_layers_are_blocks_spread_over_its_depth(depth, expected):
    blocks = [nn.TransformerEncoderLayer(4, 2, 8, batch_first=True) for _ in range(depth)]
    net = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(4, 3))
    assert list(lb.activations(net, X[:, None])) == list(map(str, expected))


def test_shuffled_inputs_are_never_paired_with_others(keras, tmp_path, plain_page):
    import tensorflow as tf

    net, y = mlp(), Y[:200]
    lb.analyze(net, X, tmp_path, n_features=1)
    shuffled = loader(X, y, shuffle=True)
    backwards = loader(X, y, sampler=range(199, -1, -1))
    dataset = tf.data.Dataset.from_tensor_slices(X).shuffle(200).batch(50)
    uses = [
        *(lambda x=x: lb.check(tmp_path, x, net, labels=y) for x in (shuffled, backwards, dataset)),
        lambda: lb.attack("fgsm", net, shuffled, y),
        lambda: lb.attack_report(net, shuffled, X),
        lambda: lb.sweep(net, X, shuffled, shifted={"same": X}),
    ]
    for use in uses:
        with pytest.raises(lb.InputError, match="shuffle"):
            use()
    own, plain = (lb.check(tmp_path, x, net).table for x in (shuffled, loader(X, y)))
    assert (own["label"] == own["predicted"]).sum() == (plain["label"] == plain["predicted"]).sum()


def test_image_files_reach_a_module_with_their_channels_first(tmp_path, plain_page):
    pixels = rng.integers(256, size=(60, 8, 8, 3), dtype="uint8")
    (folder := tmp_path / "images").mkdir()
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{number}.png")
    net, x = mlp(192), pixels.transpose(0, 3, 1, 2) / 255  # It would take either order.
    opened = lb.load_inputs(folder, scale=1 / 255)
    np.testing.assert_allclose(lb.logits(net, opened), lb.logits(net, x), atol=1e-5)
    bn = lb.Abstraction(net, n_features=1).fit(x)
    np.testing.assert_allclose(bn.features(opened), bn.features(x), atol=1e-4)
    lb.analyze(net, folder, tmp_path / "out", scale=1 / 255, n_features=1)
    predicted = lb.check(tmp_path / "out", folder, net).table["predicted"]
    np.testing.assert_array_equal(predicted, lb.logits(net, x).argmax(1))


def test_a_label_column_is_left_out_unless_the_module_needs_it(tmp_path, plain_page):
    y = lb.logits(mlp(), X).argmax(1)
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv(tmp_path / "x.csv", index=False)
    lb.analyze(mlp(), tmp_path / "x.csv", tmp_path / "out", n_features=1)
    table = lb.check(tmp_path / "out", tmp_path / "x.csv", mlp()).table
    np.testing.assert_array_equal(table["label"], y)
    found = lb.logits(mlp(5), lb.load_inputs(tmp_path / "x.csv"))
    np.testing.assert_allclose(found, lb.logits(mlp(5), np.c_[X, y]), atol=1e-6)
