"""Our numbers beside those of the authors' own code, and the rule that scores them."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn import study
from latentbn.paper.distances import DISTANCES
from latentbn.paper.network import refitted
from latentbn.paper.sensitivity import shifted
from latentbn.paper.sweep import Grid

AUTHORS = json.loads(Path(__file__).with_name("authors_values.json").read_bytes())
ROWS = pd.DataFrame(AUTHORS["attack_rows"]).set_index(["attack", "extended"])


def test_cuts_counts_and_the_upward_table_1_are_the_authors(full_data):
    x = study.load_images("mnist", "paper").x_train
    model = lb.load_model(study.small_model_path("paper"))
    bn = lb.Abstraction(model, study.SMALL_LAYERS, "pca", 2, 10, "uniform").fit(x)
    codes, cuts = bn.transform(x), np.array(bn.cuts_)
    codes[:, 5], cuts[5] = 9 - codes[:, 5], -cuts[5, ::-1]  # Their last feature is mirrored.
    np.testing.assert_allclose(cuts, AUTHORS["cuts"], atol=0.005)
    np.testing.assert_allclose([np.bincount(c) for c in codes.T], AUTHORS["counts"], atol=10)

    network = refitted(bn.network_, codes)
    before = network.probability(codes)
    assert before.std() == pytest.approx(AUTHORS["spread"], rel=0.002)
    after = (network.probability(shifted(codes, node, 10, 1)) for node in range(6))
    upward = study.on_table_1_scale(pd.DataFrame([lb.distances(before, p) for p in after]))
    np.testing.assert_allclose(upward, pd.DataFrame(AUTHORS["upward"])[upward.columns], rtol=0.005)


def test_the_l2_attack_of_2021_gives_the_authors_rows(full_data):
    data, model = study.load_images("mnist", "paper"), study.load_network("mnist", "paper")
    x, y = data.x_test[::5], data.y_test[::5]
    moved = lb.attack("pgdl2", model, x, **study.PAPER_SETUP)
    change = np.abs(moved - x).reshape(len(x), -1)
    found = {
        "acc": np.mean(lb.logits(model, moved).argmax(axis=1) == y),
        "below_1_255": np.mean(change.max(axis=1) < 1 / 255),
        "mean_l2": np.linalg.norm(change, axis=1).mean(),
    }
    assert found == pytest.approx(AUTHORS["pgdl2"], rel=0.01)

    options = {"strategy": "uniform", "n_fit": 20_000, "count_all": True}
    grid = Grid(model, data.x_train, study.LAYERS, 3, 5, "pca", 1, **options)
    ours = grid.distances(x, {"pgdl2": moved}).set_index("extended")[list(DISTANCES)]
    # A hundred steps magnify rounding, and only some 200 images move at all.
    np.testing.assert_allclose(ours, ROWS.loc["pgdl2"].reindex_like(ours), rtol=0.05)


@pytest.mark.parametrize(("attack", "within"), [("fgsm", 0.01), ("pgdlinf", 0.05)])
def test_the_committed_sweep_has_the_authors_rows(attack, within):
    """Their PGD rows are from every fifth image, and ours from all."""
    table = pd.read_csv(study.paths.bundled("data", "results", "stock_shift.csv"))
    same = {"dataset": "mnist", "run": 0, "extraction": "pca", "strategy": "uniform"}
    ours = table.merge(pd.DataFrame([same | {"n_intervals": 5, "attack": attack}]))
    ours = ours.set_index("extended")[list(DISTANCES[2:])]
    np.testing.assert_allclose(ours, ROWS.loc[attack].reindex_like(ours), rtol=within)


def test_the_l2_attack_of_2021_is_todays_where_the_gradient_is_long(dense_model, rows):
    settings = {"clip_values": None, "output": "softmax", "eps": 1, "eps_step": 0.3, "max_iter": 5}
    then, now = (
        lb.attack("pgdl2", dense_model, rows[:20], implementation=name, **settings)
        for name in ("art_2021", "art")
    )
    assert np.linalg.norm(then - rows[:20], axis=1).min() > 0.5
    np.testing.assert_allclose(then, now, atol=1e-3)


def test_a_typical_factor_counts_both_directions_and_leaves_out_zeros_and_repeats():
    published = pd.DataFrame({"l1": [1, 0], "cos": [1, 1], "mae": [1, 1]})
    ours = pd.DataFrame({"l1": [2, 5], "cos": [0.25, 1], "mae": [9, 9]})
    assert study.typical_factor(ours, published) == pytest.approx(2)
    verdicts = [study.table_verdict(*pair) for pair in [(1.1, 1), (2, 1.1), (2, 1.6)]]
    assert verdicts == [study.REPRODUCED, study.DEPARTING, study.DIFFERS]


def sweep_with(l1_by_run, dataset="mnist"):
    """Two abstractions and two attacks. Only the extended one under "b" has the given `l1`."""
    keys = product(range(len(l1_by_run)), [False, True], "ab")
    table = pd.DataFrame(keys, columns=["run", "extended", "attack"])
    table = table.assign(dataset=dataset, extraction="pca", strategy="uniform", n_intervals=5)
    tall = table["extended"] & (table["attack"] == "b")
    l1 = np.where(tall, np.take(l1_by_run, table["run"]), 0.0)
    return table.assign(**dict.fromkeys(DISTANCES, 0.0) | {"l1": l1})


def test_a_redrawn_figure_has_one_draws_height_and_a_pooled_one_its_whiskers():
    assert set(study.tallest_bars(sweep_with([10, 30]), "l1", pooled=False)) == {10, 30}
    assert set(study.tallest_bars(sweep_with([10, 30]), "l1", pooled=True)) == {8, 24}


@pytest.mark.parametrize(
    ("ours", "control", "verdict"),
    [
        ([45, 75], [1, 2], study.BY_CHANCE),  # The mean, 60, is off the axis of 40 to 50.
        ([55, 75], [1, 2], study.DIFFERS),
        ([20, 35], [1, 2], study.DIFFERS),
        ([45, 75], [30, 60], study.UNJUDGED),
    ],
)
def test_an_axis_is_judged_by_single_draws_and_its_control(ours, control, verdict):
    judged = study.axis_verdicts(sweep_with(ours), {"a control": sweep_with(control)})
    assert judged.loc[(7, "mnist", "l1"), "verdict"] == verdict
    assert set(study.axis_verdicts(sweep_with(ours, "cifar10"), {})["verdict"]) == {study.UNJUDGED}
