import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import latentbn as lb
from latentbn.cli.main import main
from latentbn.inputs.arrays import as_inputs
from latentbn.models.protocol import Layer
from latentbn.monitor.input_summary import InputSummary, input_kind

pytestmark = [
    pytest.mark.xdist_group("check"),
    pytest.mark.filterwarnings("ignore::latentbn.errors.LatentbnWarning"),
]
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "format_1"
COLUMNS = ["age", "<script>alert(1)</script>", "=1+1", "d", "e", "f"]
NAMES = np.array(["$_$", "<b>bold", "=cat"])
SMALL = {"n_features": 1, "n_intervals": 4}


def run(*arguments):
    return main(["check", *map(str, arguments)])


def page_text(path):
    """The page's words, once it is known to stand alone."""
    page = path.read_text(encoding="utf-8")
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert not re.search(r"<script|<b>bold|url\(|@import", page)
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


@pytest.fixture(scope="module")
def logits(dense_model, rows):
    return lb.logits(dense_model, rows)


@pytest.fixture(scope="module")
def analysis(dense_model, rows, logits, tmp_path_factory):
    out, table = tmp_path_factory.mktemp("check") / "out", pd.DataFrame(rows[:900], columns=COLUMNS)
    lb.analyze(dense_model, table, out, labels=NAMES[logits[:900].argmax(axis=1)], **SMALL)
    return out


def test_a_drifted_column_is_named_and_labels_give_the_accuracy(
    analysis, dense_model, rows, tmp_path, capsys
):
    x = rows[900:1000] + np.float32([0, 2, 0, 0, 0, 0])
    found = lb.logits(dense_model, x)
    truth = np.r_[found[:80].argmax(axis=1), found[80:].argmin(axis=1)]
    table = pd.DataFrame(x, columns=COLUMNS).assign(label=NAMES[truth])
    table.to_csv(tmp_path / "new.csv", index=False)
    outputs = "--out", tmp_path / "p.csv", "--report", tmp_path / "page.html"
    assert run(analysis, tmp_path / "new.csv", *outputs) == 1
    printed = capsys.readouterr().out
    assert printed.startswith("SHIFT FOUND in 100 inputs")
    for text in (printed, page_text(tmp_path / "page.html")):
        assert "on average: column '<script>alert(1)</script>' rose" in text
        assert "the activations of layer first" in text
        assert "80.0%, from all 100 labels, against 100.0%" in text
    written = pd.read_csv(tmp_path / "p.csv")
    assert list(written)[:6] == ["input", "score", "p_value", "layer", "node", "surprise"]
    assert written["predicted"].tolist() == found.argmax(axis=1).tolist()
    assert written["label"].tolist() == truth.tolist()
    assert "=cat" not in set(written["predicted_name"])
    np.testing.assert_allclose(written["confidence"], special.softmax(found, 1).max(1), atol=1e-5)


def test_a_class_mix_is_a_shift_only_for_the_default_test(analysis, rows, logits):
    mix = rows[900:][logits[900:].argmax(axis=1) != 1]
    result = lb.check(analysis, mix)
    assert result.shifted
    assert result.lines[4].endswith("the mix of predicted classes")
    assert re.search(r"Predicted less often: <b>bold \(\d+% to 0%\)", str(result))
    released = lb.check(analysis, mix, test="unusual")
    monitor = lb.Monitor.load(analysis / "monitor.npz", lb.load_model(analysis / "model.keras"))
    assert released.p_value == pytest.approx(monitor.test_batch(mix).p_value)
    assert str(released).startswith("No shift found")
    assert "does not show that the inputs are safe" in str(released)


def test_a_frozen_feed_is_put_in_words(analysis, rows):
    assert "100% of the inputs are the same as row 0" in str(lb.check(analysis, rows[[950] * 50]))


def test_labels_follow_their_rows_when_some_are_skipped(analysis, rows, logits, tmp_path):
    x = rows[900:960].copy()
    x[::3, 0] = np.nan
    np.save(tmp_path / "y.npy", logits[900:960].argmax(axis=1))
    result = lb.check(analysis, x, labels=tmp_path / "y.npy", skip_incomplete=True)
    assert "100.0%, from all 40 labels" in str(result)
    with pytest.raises(lb.InputError, match="one label per input"):
        lb.check(analysis, rows[:5], labels=[0, 1])
    with pytest.raises(lb.InputError, match="unusual"):
        lb.check(analysis, rows[:5], test="all")


def test_no_output_replaces_an_input_or_the_other(analysis, rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", x=rows[:9])
    np.savez("y.npz", y=np.zeros(9))
    before = {path: path.read_bytes() for path in [*tmp_path.iterdir(), *analysis.iterdir()]}
    clashes = [["--report", "same", "--out", tmp_path / "same"], ["--report", "p_values.csv"]]
    for option in ("--out", "--report"):
        clashes += [[option, name] for name in ("x.npz", "y.npz", ".", analysis / "report.html")]
    for options in clashes:
        assert run(analysis, "x.npz:x", "--labels", "y.npz:y", *options) == 2
        assert len(capsys.readouterr().err.splitlines()) == 1
    assert {p: p.read_bytes() for p in [*tmp_path.iterdir(), *analysis.iterdir()]} == before


def test_version_1_keeps_the_released_test_with_a_note(tmp_path):
    stored = np.load(VERSION_1 / "expected.npz")
    result = lb.check(VERSION_1, stored["x"], report=tmp_path / "page.html")
    monitor = lb.Monitor.load(VERSION_1 / "monitor.npz", lb.load_model(VERSION_1 / "model.keras"))
    assert result.p_value == pytest.approx(monitor.test_scores(stored["score"]).p_value)
    np.testing.assert_allclose(result.table["p_value"], stored["p_value"])
    assert "format version 1" in page_text(tmp_path / "page.html")


def test_faint_images_are_called_so(cnn, digits, tmp_path):
    lb.analyze(cnn, digits.x_test[:240], tmp_path / "out", pooling="mean", **SMALL)
    x = digits.x_test[300:350]
    faint = 0.4 * x + 0.6 * x.mean(axis=(1, 2, 3), keepdims=True)
    assert lb.check(tmp_path / "out", faint, report=tmp_path / "page.html").shifted
    text = page_text(tmp_path / "page.html")
    assert re.search(r"on average: contrast fell from [\d.]+ to [\d.]+\.\s", text)
    assert "grew most" in text
    for unscaled in np.uint8(255 * x), 254.5 * x:
        with pytest.raises(lb.InputError, match="scale=1/255"):
            lb.check(tmp_path / "out", unscaled)
    assert lb.check(tmp_path / "out", 0.02 * x).shifted
    assert not lb.check(tmp_path / "out", np.round(255 * x), scale=1 / 255).shifted


@pytest.mark.parametrize("kind", ["tokens", "sequences", "activations"])
def test_each_kind_of_input_gets_its_page(kind, keras, tmp_path):
    keras.utils.set_random_seed(0)
    rng, layers = np.random.default_rng(0), keras.layers
    tail = [layers.GlobalAveragePooling1D(), layers.Dense(6, "tanh"), layers.Dense(2, "softmax")]
    if kind == "tokens":
        model = keras.Sequential([keras.Input((12,)), layers.Embedding(30, 4), *tail])
        x = rng.integers(1, 30, (260, 12))
        x[200:, 4:], words = 0, ["length without padding fell from 12 to 4", "tokens, without"]
    elif kind == "sequences":
        model = keras.Sequential(
            [keras.Input((20, 2)), layers.Conv1D(4, 3, activation="relu"), *tail]
        )
        x = rng.normal(size=(260, 20, 2))
        x[200:, :, 1] += 2
        words = ["level of channel 2 rose", "grey band"]
    else:
        model, values = None, rng.normal(size=(260, 5))
        values[200:, 4] += 3
        x, words = lb.Activations({"<script>$_$": values}, 3 * values[:, :2]), ["layer <script>"]
    lb.analyze(model, x[:200], tmp_path / "out", **SMALL)
    assert lb.check(tmp_path / "out", x[200:], report=tmp_path / "page.html").shifted
    text = page_text(tmp_path / "page.html")
    assert all(part in text for part in words)


def test_images_are_summarised_alike_with_channels_first():
    x = np.random.default_rng(0).random((20, 8, 9, 3))
    last, first = as_inputs(x), as_inputs(np.moveaxis(x, 3, 1))
    assert input_kind(first, []) == "images"
    summaries = [InputSummary.of(inputs, "images", None) for inputs in (last, first)]
    assert summaries[0].means == pytest.approx(summaries[1].means)
    assert summaries[0].means[:2] == pytest.approx([x.mean(), x.mean(3).std((1, 2)).mean()])


@pytest.mark.parametrize(("shape", "axis"), [((3, 20), -1), ((20, 3), 0), ((16, 20), -1)])
def test_the_model_tells_a_sequences_channels_from_its_steps(shape, axis):
    inputs = as_inputs(np.random.default_rng(0).random((9, *shape)))
    kind = input_kind(inputs, [Layer("convolution", (2, 2), axis, has_weights=True)])
    summary = InputSummary.of(inputs, kind, None)
    assert summary.names[19] == "level of channel 20"
    assert summary.means[19] == pytest.approx(inputs.rows.take(19, axis % 2 + 1).mean())
