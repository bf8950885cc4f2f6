"""The verdicts must follow the data, and the tests of a shift must hold their level."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import latentbn as lb
from latentbn.study.baselines import alarm_rates, auroc, batch_distances
from latentbn.study.figures import verdict_intervals
from latentbn.study.verdicts import at_best, claim_table, intervals, judge


def by_setting(means, spread=0.01):
    """Five runs around a mean per case and setting."""
    shape = (*np.shape(means), 5)
    values = np.random.default_rng(0).normal(np.array(means)[..., None], spread, shape)
    index = pd.MultiIndex.from_product(map(range, shape), names=["case", "setting", "run"])
    return pd.Series(values.ravel(), index)


def judged(values, false=-1, true=1, below=False):
    sign = -1 if below else 1
    must_fail, must_pass = ((str(mean), sign * by_setting([[mean]])) for mean in (false, true))
    return judge(
        "A claim", "x", sign * values, 0, must_fail=must_fail, must_pass=must_pass, below=below
    )


def test_intervals_are_students_and_one_run_passes_nothing():
    values = by_setting([[0], [1], [2]], 0.3).droplevel("setting")
    expected = [stats.ttest_1samp(row, 0).confidence_interval() for row in values.unstack().values]
    np.testing.assert_allclose(intervals(values)[["low", "high"]], expected)
    assert judged(values)["cases"] == "2 of 3"
    assert judged(values.xs(0, level="run", drop_level=False))["cases"] == "0 of 3"


@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize(
    ("means", "word", "cases"),
    [
        ([[1, 1], [1, 1], [1, 1]], "holds", "3 of 3"),
        ([[1, -1], [-1, 1], [1, 1]], "the setting decides", "3 of 3"),
        ([[1, 1], [1, 1], [-1, -1]], "holds in part", "2 of 3"),
        ([[1, -1], [-1, -1], [-1, -1]], "holds in part", "1 of 3"),
        ([[-1, -1], [-1, -1], [-1, -1]], "not supported", "0 of 3"),
    ],
)
def test_the_one_rule(means, word, cases, below):
    found = judged(by_setting(means), below=below)
    assert (found["verdict"], found["cases"]) == (word, cases)


@pytest.mark.parametrize("mean", [-1, 1])
def test_no_verdict_where_both_controls_pass_or_both_fail(mean):
    found = judged(by_setting([[mean]]), false=mean, true=mean)
    assert claim_table([found])["verdict"].item() == "we cannot tell"


def test_a_setting_is_never_chosen_on_the_values_that_are_judged():
    noise = by_setting(np.zeros((60, 8)), spread=1)
    flattered = pd.concat({"choice": noise, "report": noise}, names=["part"])
    assert abs(at_best(noise).mean()) < 0.2 < at_best(flattered).mean()
    assert judged(noise)["verdict"] == "not supported"
    parts = {"choice": by_setting([[-1, 1]]), "report": by_setting([[1, -1]])}
    assert judged(pd.concat(parts, names=["part"]))["verdict"] == "not supported"


def test_the_figure_names_each_case_and_control():
    values = by_setting([[1], [-1]]).rename({0: "near", 1: "far"}, level="case")
    [ax] = verdict_intervals([judged(values)]).axes
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["near", "far", "control that must fail", "control that must pass"]


def test_batch_distances_and_auroc_equal_the_plain_ones():
    rows = np.vstack([np.random.default_rng(0).random((3, 6)).round(1), np.zeros(6), np.ones(6)])
    for reference in rows:
        expected = [lb.distances(reference, row)[["l2", "cos", "af"]] for row in rows]
        np.testing.assert_allclose(
            np.transpose(batch_distances(rows, reference)), expected, atol=1e-12
        )
    assert auroc(*rows[:2]) == pytest.approx(roc_auc_score([0] * 6 + [1] * 6, rows[:2].ravel()))


def test_alarms_hold_their_level_and_l2_misses_a_fall_that_the_ks_test_finds():
    usual, clean = np.random.default_rng(0).lognormal(-8, 1, (2, 4000))
    rates = alarm_rates(usual, {"clean": clean, "fallen": clean / 100}, 50)
    assert rates.loc["clean"].between(0.01, 0.1).all()
    assert rates.loc["fallen", "ks"] == 1
    assert rates.loc["fallen", "l2"] < 0.05
