import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.monitor.accuracy import fewest_right, with_labels
from latentbn.monitor.timeline import find_shift

FIXTURES = Path(__file__).parents[1] / "fixtures"


def world(n, seed, classes=range(10), signal=2.8, bias=0.0, scale=1.0, width=10):
    """Logits that are noise, plus `signal` for the true class and `bias` for class 0."""
    rng = np.random.default_rng(seed)
    y = rng.choice([c for c in classes if c < width], n)
    z = scale * (rng.normal(size=(n, width)) + signal * np.eye(width)[y] + bias * np.eye(width)[0])
    return lb.Activations({"hidden": z}, logits=z), y


def fitted(**settings):
    return lb.Monitor(None).fit(world(600, 0, **settings)[0]).calibrate(*world(2000, 1, **settings))


@pytest.fixture(scope="module")
def monitor():
    return fitted()


@pytest.mark.parametrize(
    "change",
    [{}, {"classes": [3]}, {"classes": [0, 1]}, {"scale": 0.2}, {"bias": 3}, {"signal": 2.2}],
    ids=str,
)
def test_the_range_holds_the_truth_for_a_new_mix_faintness_and_a_pull(monitor, change):
    x, y = world(500, 2, **change)
    found, truth = monitor.estimate_accuracy(x), np.mean(x.logits.argmax(axis=1) == y)
    assert found.low <= found.value <= found.high
    assert found.low <= truth <= found.high
    assert (found.low > 0) == (not change)
    assert (monitor.accuracy_.accuracy - found.value > 0.1) == (truth < 0.8)


@pytest.mark.parametrize("width", [2, 3, 300])
def test_few_and_many_classes(width):
    settings = {"width": width, "classes": range(width), "signal": 2.5 if width < 5 else 4.5}
    monitor = fitted(**settings)
    for change in {}, {"classes": [1]}:
        x, y = world(500, 2, **settings | change)
        truth = np.mean(x.logits.argmax(axis=1) == y)
        assert monitor.estimate_accuracy(x).value == pytest.approx(truth, abs=0.06)


def test_a_model_that_is_never_sure_still_guesses():
    x, _ = world(500, 2, width=2, signal=0, scale=0.01)
    assert fitted(width=2).estimate_accuracy(x).value == pytest.approx(0.5)


@pytest.mark.parametrize("limit", [0.03, 0.2])
def test_the_range_holds_however_often_one_looks(limit):
    """The exact chance that any look overstates a batch of 30, for each accuracy it can have."""
    bounds = {(r, m): fewest_right(r, m, 30, limit) for m in range(31) for r in range(m + 1)}
    risks = []
    for total in range(31):
        unspoilt = np.ones(1)  # by the number of right labels so far
        for m in range(30):
            next_right = np.clip((total - np.arange(m + 1)) / (30 - m), 0, 1)
            unspoilt = np.r_[unspoilt * (1 - next_right), 0] + np.r_[0, unspoilt * next_right]
            unspoilt *= [bounds[r, m + 1] <= total for r in range(m + 2)]
        risks.append(1 - unspoilt.sum())
    assert 0.005 < max(risks) <= 0.05
    assert [bounds[r, 30] for r in range(31)] == list(range(31))


def test_a_skipped_row_counts_against_both_ends_and_a_chosen_one_for_itself():
    predicted, top = np.zeros(400, int), np.r_[[0] * 90, [1] * 10, [-1] * 300]
    whole, skipped = with_labels(predicted, top), with_labels(predicted, np.r_[-1, top[1:]])
    assert 0.7 < skipped.low < whole.low < 0.9 < whole.high <= skipped.high
    chosen = with_labels(predicted, top[::-1])
    assert (chosen.low, chosen.high) == (90 / 400, 390 / 400)


def test_labels_narrow_the_range_however_a_gap_is_written(monitor):
    x, y = world(500, 2, bias=3)
    arrived, hot = np.arange(500) < 100, np.eye(10)[y]
    forms = [np.where(arrived, y, gap) for gap in (-1, np.nan, None)]
    forms += [np.where(arrived, y.astype(str), ""), pd.Series(y, dtype="Int64").where(arrived)]
    forms += [np.where(arrived[:, None], hot, gap) for gap in (0, np.nan)]
    [found], without = (
        {monitor.estimate_accuracy(x, it) for it in forms},
        monitor.estimate_accuracy(x),
    )
    assert found.n_labels == 100
    assert found.high - found.low < without.high - without.low
    assert monitor.estimate_accuracy(x, [-1] * 500) == without
    for wrong in y[:9], y + 1, y - 2, ["cat"] * 500:
        with pytest.raises(lb.InputError, match="500 labels from 0 to 9"):
            monitor.estimate_accuracy(x, wrong)


def test_it_says_what_it_needs():
    (x, y), monitor = world(200, 2, width=2), fitted(width=2)
    with pytest.raises(lb.InputError, match="Use 0 and 1"):
        monitor.calibrate(x, 2 * y - 1)
    with pytest.raises(lb.InputError, match="Only 3 calibration inputs have a label"):
        monitor.calibrate(x, np.where(np.arange(200) < 3, y, -1))
    with pytest.raises(lb.InputError, match="labels=y_clean"):
        monitor.calibrate(x).estimate_accuracy(x)


def test_it_is_saved_and_pickled(monitor, tmp_path):
    x, _ = world(100, 2, bias=2)
    monitor.save(tmp_path / "m")
    for again in lb.Monitor.load(tmp_path / "m", None), pickle.loads(pickle.dumps(monitor)):
        assert again.estimate_accuracy(x) == monitor.estimate_accuracy(x)


def test_a_stored_monitor_with_labels_gives_its_estimate():
    """The file is `fitted()` of this module, saved once and never again."""
    stored = lb.Monitor.load(FIXTURES / "format_2_labelled_monitor.npz", None)
    assert stored.estimate_accuracy(world(500, 2, bias=3)[0]).value == pytest.approx(0.67666547)


def stream(seed, sizes, **change):
    z = np.vstack([world(sizes[0], seed)[0].logits, world(sizes[1], seed + 1, **change)[0].logits])
    return lb.Activations({"hidden": z}, logits=z)


def test_the_onset_is_found_to_within_a_window(monitor):
    found = find_shift(
        monitor, monitor.checked_inputs(stream(5, (230, 215), bias=2.5)), "any", 0.01, 50
    )
    assert found.windows["stop"].tolist() == [*range(50, 401, 50), 445]
    assert abs(found.onset - 230) <= 50
    assert not found.windows["shifted"][:4].any()


def test_clean_streams_alarm_at_the_level():
    monitor, alarms = lb.Monitor(None).fit(world(300, 0)[0]), []
    for seed in range(10, 210, 2):
        inputs = monitor.calibrate(world(60, seed)[0]).checked_inputs(world(30, seed + 1)[0])
        alarms.append(find_shift(monitor, inputs, "any", 0.2, 10).found)
    assert 0.08 < np.mean(alarms) < 0.28
