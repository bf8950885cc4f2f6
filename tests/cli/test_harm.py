import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.inputs.labels import class_numbers, read_labels

pytestmark = [
    pytest.mark.xdist_group("harm"),
    pytest.mark.filterwarnings("ignore::latentbn.errors.LatentbnWarning"),
]
FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])


def world(n, seed, classes=6, bias=0.0, offset=0.0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    z = (
        rng.normal(size=(n, 6))
        + 2.6 * np.eye(6)[y]
        + np.multiply.outer(bias, np.eye(6)[5])
        + offset
    )
    return lb.Activations({"hidden": z}, logits=z), y


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    """A third of its calibration labels have not arrived."""
    out, (held, y) = tmp_path_factory.mktemp("harm") / "out", world(1500, 1)
    labels = np.where(np.arange(1500) % 3, NAMES[y], "")
    table = lb.analyze(
        None, world(300, 0)[0], out, calibration=held, calibration_labels=labels, n_features=1
    )
    right = np.mean((held.logits.argmax(axis=1) == y)[labels != ""])
    assert f"right on {right:.1%} of 1,000 labelled" in table.attrs["summary"][0]
    return out


@pytest.mark.parametrize(
    ("change", "status", "advice"),
    [
        ({"offset": 1}, 0, "look for the cause"),
        ({"classes": 2}, 0, "look for the cause"),
        ({"bias": 3}, 1, "hold back"),
    ],
)
def test_only_harm_fails_the_gate(analysis, cli, change, status, advice):
    world(500, 2, **change)[0].save("new.npz")
    assert cli(f"check {analysis} new.npz") == 1
    assert cli(f"check {analysis} new.npz --max-drop 10") == status
    shift, accuracy, step, *_ = cli.out.splitlines()
    assert shift.startswith("SHIFT FOUND")
    assert accuracy.startswith("Estimated accuracy, without labels")
    assert step.startswith(f"Next: {advice}")
    assert pd.read_csv("p_values.csv").set_index("label_order")["input"][1] in step
    assert "overage" not in cli.out


def test_labels_show_a_harm_that_no_input_shows(analysis):
    x, y = world(500, 3)
    assert lb.check(analysis, x, max_drop=10).harmful is False
    result = lb.check(
        analysis, x, labels=np.where(np.arange(500) < 60, (y + 1) % 6, -1), max_drop=10
    )
    assert (result.shifted, result.harmful, result.estimate.n_labels) == (False, True, 60)
    right = np.sum(x.logits.argmax(axis=1)[:60] == (y[:60] + 1) % 6)
    assert f"{right} of 60 are right. The other 440 have no label." in str(result)
    assert lb.check(analysis, x).harmful is None


def test_chance_in_a_small_clean_batch_is_no_harm(analysis):
    x, _ = world(200, 4)
    results = [lb.check(analysis, x[i : i + 5], max_drop=10) for i in range(0, 100, 5)]
    assert sum(it.estimate.value < 0.75 for it in results) >= 2
    assert sum(it.harmful for it in results) <= 1


def test_windows_find_the_onset_and_judge_what_follows_it(analysis, cli):
    x, _ = world(1000, 5, bias=np.where(np.arange(1000) < 800, 0, 2))
    result = lb.check(analysis, x, window=100, max_drop=10, report="page.html")
    assert (result.onset, result.harmful, len(result.table)) == (800, True, 1000)
    assert "in 2 of 10 windows of 100 inputs, beginning near row 800" in result.lines[0]
    assert result.table.nsmallest(200, "label_order").index.min() == 800
    assert sorted(result.table["label_order"]) == list(range(1, 1001))
    assert "marks the onset, near row 800" in Path("page.html").read_text(encoding="utf-8")
    assert not lb.check(analysis, x, max_drop=10).harmful  # The clean rows dilute it.
    x[:800].save("clean.npz")
    assert cli(f"check {analysis} clean.npz --window 100 --report page.html") == 0
    assert cli.out.startswith("No shift found in 8 windows")
    for option in "--window 0", "--max-drop 0", "--max-drop nan", "--max-drop 101":
        assert cli(f"check {analysis} clean.npz {option}") == 2
        assert option.split()[0] in cli.err


@pytest.mark.parametrize("name", ["format_1", "format_2/analysis"])
def test_an_older_analysis_says_what_the_gate_needs_and_takes_windows(name, cli):
    shutil.copytree(FIXTURES / name, "old")
    np.save("x.npy", np.load(FIXTURES / name.split("/")[0] / "expected.npz")["x"])
    assert cli("check old x.npy --max-drop 10") == 2
    assert "analyze with --labels" in cli.err
    assert cli("check old x.npy --window 10 --report page.html") in (0, 1)
    assert "The accuracy is unknown" in cli.out


@pytest.mark.parametrize(
    "text",
    [
        "label\nbee\n\nant\n\n",
        "bee\n\nant\n\n",
        'label\r\nbee\r\n""\r\nant\r\n""\r\n\r\n',
        "id,label\n1,bee\n2,\n3,ant\n4,\n",
        "label\n1\n-1\n0\nNaN\n",
        "label\n1.0\n\n0.0\n\n",
        "1E+00\n\n0E+00\n-1E+00\n",
    ],
)
def test_a_file_of_labels_may_have_gaps(text, tmp_path):
    (tmp_path / "y.csv").write_bytes(text.encode())
    labels = read_labels(tmp_path / "y.csv", 4)
    assert class_numbers(labels, np.zeros(4), 6, list(NAMES))[0].tolist() == [1, -1, 0, -1]


def test_empty_lines_that_cannot_be_placed_are_refused(tmp_path):
    (tmp_path / "y.csv").write_text("1\n\n0\n2\n\n", encoding="utf-8")
    with pytest.raises(lb.InputError, match="5 lines for 4 inputs"):
        read_labels(tmp_path / "y.csv", 4)


def test_minus_one_stays_a_class_where_the_labels_are_minus_one_and_one():
    labels, predicted = np.array([-1, 1, 1, -1]), np.array([0, 1, 1, 0])
    assert class_numbers(labels, predicted, 2)[1] == ["-1", "1"]
    assert class_numbers(labels[:1], predicted[:1], 2, ["-1", "1"])[0].tolist() == [0]
    assert class_numbers(labels, predicted, 2, numbered=True)[0].tolist() == [-1, 1, 1, -1]


def test_a_card_marks_the_mistakes_among_its_inputs(tmp_path):
    (x, _), page = world(400, 0), tmp_path / "report.html"
    predicted = x.logits.argmax(axis=1)
    lb.analyze(None, x, tmp_path, labels=NAMES[np.roll(np.arange(6), 1)][predicted], n_features=1)
    assert page.read_text(encoding="utf-8").count("✗ wrong: it is fox") == 6
    table = lb.analyze(None, x, tmp_path, n_features=1)
    assert "so some may be mistakes" in page.read_text(encoding="utf-8")
    assert table.attrs["shortcuts"] == []
