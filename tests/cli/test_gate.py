"""The gate fails closed, and the labelling loop works as a person does it."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.monitor.accuracy import Estimate
from latentbn.report.gate import rule

pytestmark = [
    pytest.mark.xdist_group("gate"),
    pytest.mark.filterwarnings("ignore::latentbn.errors.LatentbnWarning"),
]
FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = np.array(["fox", "bee", "cat", "dog", "eel", "ant"])
AS_A_SPREADSHEET = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}
needs_modes = pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")


def world(n, seed, bias=0.0, offset=0.0):
    """About 88% accuracy. An `offset` is harmless, and a `bias` draws inputs to the last class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(6, size=n)
    z = rng.normal(size=(n, 6)) + 2.6 * np.eye(6)[y] + np.multiply.outer(bias, np.eye(6)[5])
    z += np.reshape(offset, (-1, 1))
    return lb.Activations({"hidden": z}, logits=z), y


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    """A third of its calibration labels have not arrived."""
    out, (held, y) = tmp_path_factory.mktemp("gate") / "out", world(600, 1)
    labels = {
        "calibration_labels": np.where(np.arange(600) % 3, NAMES[y], ""),
        "class_names": NAMES,
    }
    table = lb.analyze(None, world(300, 0)[0], out, calibration=held, n_features=1, **labels)
    right = np.mean((held.logits.argmax(axis=1) == y)[np.arange(600) % 3 > 0])
    assert f"right on {right:.1%} of 400 labelled" in table.attrs["summary"][0]
    return out


def test_without_labels_only_a_batch_that_has_not_shifted_passes(analysis):
    batches = {"passed": {}, "undecided": {"offset": 1}, "harmful": {"bias": 2}}
    for outcome, change in batches.items():
        x, y = world(300, 2, **change)
        result = lb.check(analysis, x, max_drop=10)
        assert (result.outcome, result.harmful) == (outcome, outcome != "passed")
        assert result.estimate.low <= np.mean(x.logits.argmax(axis=1) == y) <= result.estimate.high
        assert "a hopeful guess" in result.lines[1]
        assert len(result.to_label) == (0 if outcome == "passed" else 50)
    assert lb.check(analysis, x).outcome is None


@pytest.mark.parametrize(("wrong", "word", "status"), [(0, "PASSED", 0), (1, "HARMFUL", 1)])
def test_the_loop_in_a_spreadsheet(analysis, cli, wrong, word, status):
    """The inputs are the same in both cases, and the model is as sure of them."""
    x, y = world(400, 3, offset=1)
    x.save("new.npz")
    assert cli(f"check {analysis} new.npz --max-drop 10") == 1
    sheet = pd.read_csv("p_values.csv")
    assert sheet["label"].isna().all()
    sheet, truth = sheet.sort_values("label_order"), pd.Series(NAMES[(y + wrong) % 6])
    while "UNDECIDED" in cli.out:
        depth = cli.out.split("p_values.csv by label_order, fill in the column label for the first")
        sheet["label"] = truth.where(sheet["label_order"] <= int(depth[1].split()[0]))
        sheet.to_csv("p_values.csv", index=False, **AS_A_SPREADSHEET)
        typed = Path("p_values.csv").read_bytes()
        found = cli(f"check {analysis} new.npz --max-drop 10 --labels p_values.csv")
    assert (found, cli.out.splitlines()[2].split(".")[0]) == (status, word)
    assert "Next" not in cli.out
    assert sheet["label"].count() <= 225
    assert cli(f"check {analysis} new.npz") == 2
    assert "pass it with --labels" in cli.err
    assert Path("p_values.csv").read_bytes() == typed
    world(400, 4)[0].save("other.npz")
    assert cli(f"check {analysis} other.npz --labels p_values.csv") == 2
    assert "was not written for other.npz" in cli.err


def test_rows_of_ones_own_choosing_clear_nothing(analysis):
    x, y = world(400, 5, bias=2.2)
    right = x.logits.argmax(axis=1) == y
    result = lb.check(analysis, x, labels=np.where(right, y, -1), max_drop=10)
    assert result.outcome != "passed"
    assert result.estimate.low <= right.mean() < 0.75
    assert "may be no random sample" in str(result)


def test_a_label_may_say_otherwise_where_no_input_does(analysis):
    x, y = world(400, 6)
    few = np.where(np.arange(400) < 20, (y + 1) % 6, -1)
    result = lb.check(analysis, x, labels=few, max_drop=10)
    assert (result.shifted, result.outcome, result.estimate.n_labels) == (False, "undecided", 20)
    assert lb.check(analysis, x, labels=(y + 1) % 6, max_drop=10).outcome == "harmful"


def test_labels_that_may_be_misread_are_not_called_harm(analysis):
    x, y = world(100, 13)
    table = pd.DataFrame({"scan": [f"s{i}.dcm" for i in range(100)], "label": y})
    assert lb.check(analysis, x, labels=table).table["label"].tolist() == y.tolist()
    for labels in table.sort_values("label"), np.where(y < 5, y + 1, -1):
        with pytest.raises(lb.InputError, match="likely causes"):
            lb.check(analysis, x, labels=labels, max_drop=10)


def loop(right, shifted=True, usual=0.85):
    labels, guess = np.full(len(right), -1), Estimate(0.99, 0.98, 1.0)
    while (found := rule(np.ones(len(right)), labels, guess, shifted, usual, 0.1))[2]:
        labels[: found[2]] = right[: found[2]]
    return found[1], np.sum(labels >= 0)


def test_the_loop_holds_its_risk_and_ends_soon():
    rng = np.random.default_rng(0)
    lost = [loop(rng.permutation(500) < 375)[0] for _ in range(100)]
    assert lost.count("passed") <= 5
    assert np.median([loop(rng.permutation(500) < 425)[1] for _ in range(60)]) <= 150


def test_doubt_from_one_round_is_not_lifted_by_luck_in_the_next():
    labels = np.r_[[0] * 15, [1] * 35, [0] * 6, [1] * 44, [-1] * 400]
    assert rule(np.ones(500), labels, None, False, 0.85, 0.1)[1] == "undecided"
    assert (
        rule(np.ones(500), np.r_[labels[99::-1], labels[100:]], None, False, 0.85, 0.1)[1]
        == "passed"
    )


def test_each_spell_has_its_rows_and_its_outcome(analysis, tmp_path):
    rows = np.arange(800)
    x, y = world(800, 7, offset=(rows >= 400) & (rows < 700), bias=3.0 * (rows >= 700))
    result = lb.check(analysis, x, labels=y, window=100, max_drop=10)
    found = result.spells[["start", "stop", "shifted", "outcome"]].to_numpy().tolist()
    assert found == [
        [0, 400, False, "passed"],
        [400, 700, True, "passed"],
        [700, 800, True, "harmful"],
    ]
    assert (result.onset, result.outcome) == (400, "harmful")
    assert "lost from row 700 to row 799" in result.lines[2]
    right = (x.logits.argmax(axis=1) == y).reshape(8, 100).mean(axis=1)
    assert result.timeline["accuracy"].tolist() == pytest.approx(right)
    assert lb.check(analysis, x, labels=y, max_drop=10).outcome == "passed"  # The rest dilutes it.
    blind = lb.check(analysis, x, window=100, max_drop=10, report=tmp_path / "page.html")
    assert blind.table["label_order"].equals(result.table["label_order"])
    assert np.sum(np.array(blind.to_label) >= 700) >= 50
    assert "Which inputs to label" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_labels_show_a_loss_in_one_window_that_has_not_shifted(analysis):
    x, y = world(1000, 8)
    y[500:550] = (y[500:550] + 1) % 6
    result = lb.check(analysis, x, labels=y, window=50, max_drop=10)
    assert result.spells.query("outcome == 'harmful'")["start"].tolist() == [500]
    assert result.outcome == "harmful"


def test_windows_do_not_hide_a_slight_shift_throughout(analysis):
    result = lb.check(analysis, world(200, 9, offset=0.2)[0], window=20, max_drop=10)
    assert not result.timeline["shifted"].any()
    assert (result.shifted, result.outcome) == (True, "undecided")


def test_a_level_that_cannot_be_reached_is_refused(analysis, cli):
    world(40, 10, offset=3)[0].save("new.npz")
    for option in "--window 1", "--alpha 1e-12", "--window 0", "--max-drop nan", "--max-drop 95":
        assert cli(f"check {analysis} new.npz {option}") == 2
        assert option.split()[0] in cli.err or "a loss of 95 points cannot show" in cli.err


def test_an_older_analysis_says_what_the_gate_needs_and_takes_windows(cli):
    shutil.copytree(FIXTURES / "format_1", "old")
    assert cli("check old old/expected.npz:x --max-drop 10") == 2
    assert "analyze with --labels" in cli.err
    assert cli("check old old/expected.npz:x --window 10 --report page.html") in (0, 1)
    assert "The accuracy is unknown" in cli.out


@needs_modes
def test_outputs_are_no_more_readable_than_their_sources(analysis, cli, plain_page):
    def modes(*paths):
        return {stat.S_IMODE(Path(path).stat().st_mode) for path in paths}

    Path("locked").mkdir(0o700)
    for name in "open.npz", "private.npz", "locked/open.npz":
        world(60, 11)[0].save(name)
    Path("private.npz").chmod(0o600)
    shutil.copytree(analysis, "a")
    Path(f".partial-{2**30}-{'0' * 32}").touch()
    cli("check a open.npz")
    assert modes("p_values.csv") == modes("open.npz")
    assert not list(Path().glob(".partial-*"))
    for number, name in enumerate(["private.npz", "locked/open.npz", "open.npz"]):
        cli(f"check a {name} --out {number % 2}.csv")  # The last one replaces the first.
    assert cli("analyze --activations private.npz --out b --features 1") == 0
    assert modes("0.csv", "1.csv", *Path("b").glob("[!.]*")) == {0o600}


def test_the_pages_name_no_folder_and_say_what_they_hold(tmp_path):
    (folder := tmp_path / "ward_7").mkdir()
    (x, y), page = world(200, 12), tmp_path / "page.html"
    x.save(folder / "x.npz")
    lb.analyze(None, folder / "x.npz", tmp_path, labels=y, n_features=1)
    lb.check(tmp_path, folder / "x.npz", report=page, table_file=folder / "table.csv")
    for text in (path.read_text(encoding="utf-8") for path in (tmp_path / "report.html", page)):
        assert "x.npz" in text
        assert "ward_7" not in text
        assert "holds some of your inputs" in text
    wrong = np.sum((x.logits.argmax(axis=1) == 2) & (y != 2))
    card = (tmp_path / "report.html").read_text(encoding="utf-8").split('id="errors-2"')[1]
    assert f"Wrongly given this class: {wrong}<" in card.split("</section>")[0]


def test_the_example_replaces_no_file_of_the_users(tmp_path, keras):
    from latentbn.study import write_example

    (tmp_path / "new.csv").write_bytes(b"mine")
    with pytest.raises(lb.InputError, match="another folder"):
        write_example(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]
