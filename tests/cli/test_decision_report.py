"""The report's opening: fidelity, class cards, shortcuts and errors."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact

import latentbn as lb
from latentbn.decisions.classes import error_intervals
from latentbn.drawing import input_grid
from latentbn.study.networks import patch_at, train_small, with_patch

pytestmark = pytest.mark.filterwarnings("ignore::latentbn.errors.LatentbnWarning")


def page_of(folder, model, x, **options):
    lb.analyze(model, x, folder, n_features=1, **options)
    return " ".join((folder / "report.html").read_text(encoding="utf-8").split())


@pytest.mark.parametrize("planted", [True, False])
def test_a_planted_patch_is_pointed_out_and_nothing_else(planted, digits, tmp_path):
    x_train, x = (
        with_patch(images, (labels == 8) & planted, patch_at(1, 24))
        for images, labels in ((digits.x_train, digits.y_train), (digits.x_test, digits.y_test))
    )
    model, names = train_small(x_train, digits.y_train, 0), np.array([f"<{i}>" for i in range(10)])
    page = page_of(tmp_path, model, x[:1000], labels=names[digits.y_test[:1000]])
    found = re.findall(r">([^<>]*)</a> rests on one small fixed region:</b> ([^.]*)", page)
    assert found == [("&lt;8&gt;", "rows 1 to 3 and columns 24 to 26")] * planted
    assert ("No shortcut was found: in none of the 10 classes" in page) != planted
    assert page.index("Fidelity") < page.index("Where the model errs") < page.index("Sensitivity")
    assert ("SHORTCUT FOUND: class &lt;8&gt; rests on rows 1 to 3" in page) == planted
    stored = pd.read_csv(tmp_path / "shortcuts.csv")[["class", "place"]].to_numpy().tolist()
    assert stored == [[8, "rows 1 to 3 and columns 24 to 26"]] * planted
    predicted = lb.logits(model, x[:1000]).argmax(axis=1)
    for number, card in re.findall(r'id="(?:class|errors)-(\d)">(.*?)</section>', page):
        shown = re.findall(r"<figcaption>row (\d+)(.*?)<", card)
        assert shown
        for row, note in shown:
            guess, truth = predicted[int(row)], digits.y_test[int(row)]
            assert int(number) == (truth if "taken for" in note else guess)
            assert bool(note) == (guess != truth)
    assert 'id="errors-' in page
    table = pd.read_csv(tmp_path / "class_importance.csv")
    assert list(table) == ["layer", "component", *names]
    assert lb.DecisionNetwork.load(tmp_path / "decision_network.npz", model).fidelity(x) > 0.85


def test_a_leaking_column_is_named_and_each_input_is_read_once(tmp_path):
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(12, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    module[0].weight.data[:, 4] *= 30
    x = np.random.default_rng(0).normal(size=(3000, 12)).astype("float32")
    seen = Counter()
    module.register_forward_pre_hook(
        lambda _, given: seen.update(map(bytes, given[0].detach().numpy()))
    )
    page = page_of(tmp_path, module, pd.DataFrame(x, columns=[f"c{i}" for i in range(12)]))
    assert "rests on one small fixed region:</b> c4." in page
    assert np.sum([seen[bytes(row)] != 1 for row in x]) <= 508  # resampled, or tried first


def test_tokens_are_written_out_with_their_weights(keras, tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [layers.Embedding(900, 4), layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(2)]
    tokens = np.random.default_rng(0).integers(300, 900, size=(40, 5))
    model = keras.Sequential([keras.Input((5,)), *stack])
    stack[-1].bias.assign([0, -np.median(np.diff(model(tokens)))])  # so that both classes occur
    page = page_of(tmp_path, model, tokens)
    assert "A word's colour shows its weight" in page
    assert "image/svg" not in page
    written = set(re.findall(r"<samp>(.*?)</samp>", page))
    assert written
    assert written <= {" ".join(map(str, row)) for row in tokens}


@pytest.mark.parametrize(
    ("n_used", "n_cards", "phrase"),
    [(1, 0, "one class only"), (30, 20, "Only the 20 most predicted classes have a card, of 30")],
)
def test_saved_activations_with_one_class_or_many(n_used, n_cards, phrase, tmp_path):
    rng = np.random.default_rng(0)
    scores = np.eye(40)[rng.integers(n_used, size=900)]
    hidden = scores @ rng.normal(size=(40, 16)) + 0.1 * rng.normal(size=(900, 16))
    page = page_of(tmp_path, None, lb.Activations({"hidden": hidden}, logits=9 * scores - 1))
    assert phrase in page
    assert page.count('<section class="card"') == n_cards
    assert "saved activations come without their inputs" in page


def test_errors_gather_only_where_they_were_put(dense_model, rows):
    network, rng = lb.DecisionNetwork(dense_model).fit(rows), np.random.default_rng(0)
    codes = network.transform(rows)
    alarms = [len(error_intervals(network, codes, rng.random(1200) < 0.1)) > 0 for _ in range(60)]
    assert np.mean(alarms) <= 0.1
    inside = codes[:, 1] == 4
    wrong = rng.random(1200) < np.where(inside, 0.5, 0.05)
    top = error_intervals(network, codes, wrong).iloc[0]
    assert (top["component"], top["interval"]) == (1, network.table("second", 1).columns[4])
    expected = fisher_exact(pd.crosstab(inside, wrong), alternative="greater").pvalue
    assert top["p_value"] == pytest.approx(30 * expected, rel=1e-6, abs=0)


def test_long_captions_do_not_overlap():
    figure = input_grid({"row": np.zeros((6, 8, 8))}, {"row": ["00000000.png"] * 6})
    figure.draw_without_rendering()
    boxes = [ax.title.get_window_extent() for ax in figure.axes]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize(
    ("step", "phrase"),
    [
        (lambda x: x.round() + x / 100, "the gradients do not add up"),
        (lambda x: x.new_tensor(x.numpy()), "no gradient by its inputs"),
    ],
)
def test_a_model_with_a_useless_gradient_gets_no_maps(step, phrase, rows, tmp_path):
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    module[0].register_forward_pre_hook(lambda _, given: step(given[0]))
    page = page_of(tmp_path, module, rows[:100])
    assert phrase in page
    assert "share of the mean map" not in page
