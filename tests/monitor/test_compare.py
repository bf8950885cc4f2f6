import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import latentbn as lb
from latentbn.monitor import comparison
from latentbn.monitor.comparison import (
    N_SPLITS,
    effect_size,
    share_p_values,
    split_moments,
    split_p_values,
)
from latentbn.monitor.nodes import MAX_DIRECTIONS

MIXING = np.random.default_rng(0).normal(size=(3, 12, 12))


def network(x):
    """Saved activations of a small three-class network, with a spatial first layer."""
    first = np.maximum(np.einsum("ni,sij->nsj", x, MIXING), 0)
    second = np.maximum(first.mean(axis=1) @ MIXING[1], 0)
    return lb.Activations({"first": first, "second": second}, x[:, :3] * 4, channel_axis=-1)


def drawn(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 12))


@pytest.fixture(scope="module")
def monitor():
    return lb.Monitor(None).fit(network(drawn(3000, 1))).calibrate(network(drawn(500, 2)))


@pytest.mark.parametrize(("size", "shift"), [(4, 1), (9, 0.5), (1, 2)])
def test_few_splits_give_scipys_exact_p_value(size, shift):
    rows = np.random.default_rng(size).normal(size=(12, 3))
    rows[:size] += shift
    numbers = np.arange(12)
    exact = stats.permutation_test(
        (numbers[:size], numbers[size:]),
        lambda a, b: np.square(rows[a].mean(0) - rows[b].mean(0)).sum(),
        alternative="greater",
    ) if size > 1 else None  # fmt: skip
    lengths = np.square(rows - rows.mean(0)).sum(1)
    expected = exact.pvalue if exact else np.mean(lengths >= lengths[0])
    assert split_p_values([rows], size) == pytest.approx([expected])


@pytest.mark.parametrize("size", [2, 3, 5])
def test_moments_are_those_of_all_splits(size):
    rows = np.random.default_rng(0).exponential(size=(11, 4))
    rows -= rows.mean(axis=0)
    values = [np.square(rows[list(s)].sum(0)).sum() for s in combinations(range(11), size)]
    assert split_moments(rows, size) == pytest.approx((np.mean(values), np.var(values)))


def test_over_all_splits_the_joint_p_value_is_at_most_uniform():
    rng = np.random.default_rng(0)
    nodes = [rng.normal(size=(10, 4)), rng.integers(2, size=(10, 1)) * 1.0, np.ones((10, 2))]
    orders = [[*s, *sorted(set(range(10)) - set(s))] for s in combinations(range(10), 3)]
    found = np.sort([split_p_values([n[o] for n in nodes], 3).min() for o in orders])
    assert (found >= np.arange(1, 121) / 120 - 1e-12).all()
    assert found[0] < 0.05


def test_effect_size_is_cohens_d_whatever_the_width():
    rows = np.random.default_rng(0).normal(size=(2400, 100)) * 3
    assert effect_size(rows, 400) < 0.3
    rows[:400, 0] += 6
    for width in (1, 100):
        assert effect_size(rows[:, :width], 400) == pytest.approx(2, abs=0.15)


def test_shares_get_fishers_exact_test():
    tail = stats.fisher_exact([[12, 8], [30, 70]], alternative="greater").pvalue
    found = share_p_values(np.array([30, 70]), 100, np.array([12, 8]), 20)
    assert found == pytest.approx([4 * tail] * 2)


@pytest.mark.parametrize(("size", "n_calibration"), [(1, 30), (20, 30), (200, 30), (5, 300)])
def test_level_holds_over_redrawn_calibration_sets(monitor, size, n_calibration):
    clean, rng = monitor.readings(network(drawn(4000, 3))), np.random.default_rng(0)
    pools = (clean[rng.choice(4000, size + n_calibration, False)] for _ in range(600))
    found = [split_p_values(comparison.tested_rows(p), size, 200).min() for p in pools]
    assert 0.015 <= np.mean(np.array(found) <= 0.05) <= 0.075
    assert np.mean(np.array(found) <= 0.01) <= 0.022


def test_finds_inputs_that_are_less_unusual(monitor):
    faint = network(0.4 * drawn(50, 4))
    faint.logits = network(drawn(50, 4)).logits
    result = monitor.compare(faint)
    assert result.p_value < 0.001
    assert result.nodes["effect"].idxmax()[1] == "activations"
    assert result.nodes.loc[("(output)", "classes"), "p_value"] > 0.05


def test_a_new_class_mix_is_named(monitor):
    x = drawn(600, 5)
    result = monitor.compare(network(x[x[:, :3].argmax(axis=1) != 1]))
    assert result.nodes.query("p_value < 0.01").index.tolist() == [("(output)", "classes")]
    assert result.classes.loc[1, "batch"] == 0
    assert result.classes.loc[1, "p_value"] < 1e-9
    assert result.classes[["calibration", "batch"]].sum().tolist() == pytest.approx([1, 1])


def test_a_frozen_feed_of_the_most_usual_input_is_found(monitor):
    x = drawn(200, 6)
    frozen = network(x[[monitor.score(network(x)).argmin()] * 50])
    assert monitor.test_batch(frozen).p_value > 0.9
    assert monitor.compare(frozen).p_value < 1 / N_SPLITS


def test_one_input_cannot_beat_the_exact_floor():
    small = lb.Monitor(None).fit(network(drawn(300, 1))).calibrate(network(drawn(30, 2)))
    assert 1 / 31 <= small.compare(network(50 * drawn(1, 3))).p_value < 0.2


def test_constant_layers_raise_no_alarm():
    def saved(count, seed):
        layers = {"dead": np.zeros((count, 5)), "stuck": np.full((count, 7), 0.3)}
        return lb.Activations(layers, 4 * drawn(count, seed)[:, :3])

    stuck = lb.Monitor(None).fit(saved(300, 0)).calibrate(saved(200, 1))
    for count in (1, 3, 500):
        nodes = stuck.compare(saved(count, 2)).nodes.loc[["dead", "stuck"]]
        assert nodes["p_value"].min() > 0.5
        assert nodes["effect"].max() < 0.1


def test_what_is_stored_and_tested_is_bounded(monitor, monkeypatch):
    monkeypatch.setattr(comparison, "MAX_REFERENCE_INPUTS", 100)
    monkeypatch.setattr(comparison, "MAX_TESTED_INPUTS", 50)
    small = pickle.loads(pickle.dumps(monitor)).calibrate(network(drawn(2500, 2)))
    assert (len(small.reference_), small.class_counts_.sum()) == (100, 2500)
    x = drawn(3000, 7)
    x[1500:] *= 0.2  # The sample must come from all over the batch.
    result = small.compare(network(x))
    assert result.n_inputs == 3000
    assert result.p_value < 0.01


def test_wide_layers_and_many_classes_keep_few_directions():
    rows = np.random.default_rng(0).normal(size=(200, 1100))
    saved = lb.Activations({"wide": rows[:, :30] @ rows[:30]}, 3 * rows)
    wide = lb.Monitor(None).fit(saved[:120]).calibrate(saved[120:170])
    assert wide.reference_.residuals[0].shape[1] <= MAX_DIRECTIONS
    assert wide.compare(saved[170:]).p_value > 0.01 > wide.compare(saved[[170] * 30]).p_value


def test_saved_monitors_compare_alike_and_refitting_forgets(monitor, tmp_path):
    x = network(drawn(40, 8))
    monitor.save(tmp_path / "monitor")
    again = lb.Monitor.load(tmp_path / "monitor", None)
    pd.testing.assert_frame_equal(again.compare(x).nodes, monitor.compare(x).nodes)
    pd.testing.assert_frame_equal(again.summary(), monitor.summary())
    again.fit(x).save(tmp_path / "monitor")
    with pytest.raises(lb.InputError, match="calibrate"):
        lb.Monitor.load(tmp_path / "monitor", None).compare(x)


def test_a_monitor_pickled_by_the_release_keeps_its_score(dense_model, rows, tmp_path):
    new = lb.Monitor(dense_model).fit(rows[:600])
    names = (
        "model",
        "layers",
        "random_state",
        "layers_",
        "input_shape_",
        "magnitude_",
        "n_inputs_",
    )
    state = {name: getattr(new, name) for name in names}
    old = lb.Monitor.__new__(lb.Monitor)
    old.__setstate__(state | {"gaussians_": new.gaussians_, "cuts_": new.cuts_[:4]})
    old.calibrate(rows[600:900]).save(tmp_path / "monitor")
    bits = new.surprises(2 * rows[900:]).to_numpy()[:, :4]
    for monitor in (old, lb.Monitor.load(tmp_path / "monitor", dense_model)):
        expected = np.maximum(bits - [0, 8, 3, 8], 0).sum(axis=1)
        np.testing.assert_allclose(monitor.score(2 * rows[900:]), expected)
        with pytest.raises(lb.InputError, match="version 1"):
            monitor.compare(rows[900:])


def test_pytorch_gives_what_its_saved_activations_give():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3))
    x = torch.rand(400, 1, 8, 8)
    x[360:] *= 0.8
    with torch.no_grad():
        saved = lb.Activations({"1": module[:2](x)}, module(x), channel_axis=1)
    ours, theirs = (
        lb.Monitor(model, ["1"]).fit(data[:200]).calibrate(data[200:360]).compare(data[360:])
        for model, data in ((module, x), (None, saved))
    )
    assert ours.p_value < 0.01
    np.testing.assert_allclose(ours.nodes["effect"], theirs.nodes["effect"], atol=0.01)
