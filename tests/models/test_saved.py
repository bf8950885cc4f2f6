import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import latentbn as lb

rng = np.random.default_rng(0)
FIRST = rng.normal(size=(300, 6)).astype("float32")
SECOND = np.tanh(FIRST @ rng.normal(size=(6, 5)))
LOGITS = SECOND @ rng.normal(size=(5, 3))
SAVED = lb.Activations({"z/first": FIRST, "<a>": SECOND}, logits=LOGITS)


def test_a_file_keeps_names_order_and_values(tmp_path):
    SAVED.save(tmp_path / "saved")
    again = lb.Activations.load(tmp_path / "saved")
    assert list(again.layers) == ["z/first", "<a>"]
    np.testing.assert_array_equal(again.layers["<a>"], SECOND)
    np.testing.assert_array_equal(again.logits, LOGITS)


def test_numpys_own_file_serves_too(tmp_path):
    np.savez(
        tmp_path / "a.npz",
        b=FIRST.reshape(300, 2, 3),
        a=SECOND,
        logits=LOGITS,
        y=np.ones(300),
        channel_axis=1,
    )
    with pytest.warns(lb.LatentbnWarning, match="'y'.*looks like labels"):
        found = lb.activations(None, lb.Activations.load(tmp_path / "a.npz"), pooling="mean")
    assert [(name, rows.shape[1]) for name, rows in found.items()] == [("b", 2), ("a", 5)]


def test_layers_are_matched_by_name_and_never_overwritten():
    before, bn = FIRST.copy(), lb.Abstraction(None, n_features=2).fit(SAVED)
    other = lb.Activations({"extra": FIRST[:, :2], "<a>": SECOND, "z/first": FIRST})
    np.testing.assert_array_equal(bn.probability(other), bn.probability(SAVED))
    np.testing.assert_array_equal(FIRST, before)


def test_probabilities_saved_as_logits_give_the_same_decisions():
    several = lb.logits(None, lb.Activations({"a": FIRST}, softmax(LOGITS, axis=1)))
    np.testing.assert_allclose(softmax(several, axis=1), softmax(LOGITS, axis=1), atol=1e-6)
    one = lb.logits(None, lb.Activations({"a": FIRST}, expit(LOGITS[:, 0])))
    np.testing.assert_allclose(one[:, 1], LOGITS[:, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: lb.Activations({"a": FIRST, "b": SECOND[:9]}), "a 300, b 9"),
        (lambda: lb.Activations([FIRST]), "a dict"),
        (lambda: lb.Activations({"a": [["x"]]}), "In layer 'a'"),
        (lambda: lb.Monitor(None).fit(lb.Activations({"a": FIRST})), "no logits"),
        (lambda: lb.Monitor(None).fit(FIRST), "must be lb.Activations"),
        (lambda: lb.Monitor(None).fit(lb.Activations({"a": FIRST}, expit(LOGITS))), "multi-label"),
        (
            lambda: lb.activations(None, lb.Activations({"a": np.ones((3, 2, 2))}), None, "mean"),
            "channel_axis",
        ),
        (lambda: lb.activations(None, lb.Activations({"a": [[1], [np.nan]]})), "'a' for row 1"),
        (
            lambda: lb.Abstraction(None).fit(SAVED).features(lb.Activations({"z/first": SECOND})),
            r"'z/first' with shape \(6,\)",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(lb.InputError, match=message):
        mistake()


def test_a_model_and_activations_together_are_refused(dense_model):
    with pytest.raises(lb.InputError, match="Pass None as the model"):
        lb.Abstraction(dense_model).fit(SAVED)


def test_the_commands(cli, tmp_path):
    SAVED[:200].save("clean.npz")
    SAVED[200:].save("same.npz")
    lb.Activations({"z/first": FIRST[200:] + 3, "<a>": SECOND[200:]}, LOGITS[200:]).save(
        "moved.npz"
    )
    assert cli("analyze --activations clean.npz --out a --features 1") == 0
    assert "decision" not in pd.read_csv("a/importance.csv")
    assert "&lt;a&gt;" in (tmp_path / "a/report.html").read_text(encoding="utf-8")
    assert [cli(f"check a {name}.npz --alpha 0.001") for name in ("same", "moved")] == [0, 1]
    assert cli("check a same.npz --scale 2") == 2
    assert cli("analyze m.keras --activations clean.npz --out b") == cli("analyze --out b") == 2
