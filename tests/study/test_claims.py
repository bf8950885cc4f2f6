"""The verdicts must follow the data: made-up results that support a claim have to pass it."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from latentbn.paper.distances import DISTANCES, HEADLINE
from latentbn.study.experiments import claims
from latentbn.study.experiments.controls import halves
from latentbn.study.experiments.sweep import DISCRETISATIONS
from latentbn.study.experiments.verdicts import at_best, judge, verdict


def words(verdicts):
    return [found["verdict"] for found in verdicts]


@pytest.mark.parametrize("below", [False, True])
def test_intervals_are_students_and_the_verdict_turns_where_it_says(below):
    values = np.random.default_rng(0).normal([[0], [1], [2]], 0.3, (3, 5))
    runs = pd.DataFrame(values).rename_axis(index="case", columns="run").stack()
    found = verdict("", "", "", runs, 1, below=below)
    expected = [stats.ttest_1samp(row, 0).confidence_interval() for row in values]
    np.testing.assert_allclose(found["intervals"][["low", "high"]], expected)
    assert found["cases"] == "1 of 3, 1 unclear"
    milder = 1e-9 if below else -1e-9
    turns = [found["the first case passes at"], found["all cases pass at"]]
    tried = [verdict("", "", "", runs, t + k * milder, below=below) for t in turns for k in (-1, 1)]
    assert words(tried) == ["not supported", "partly", "partly", "reproduced"]


def by_setting(means, spread=0.01):
    """Five runs around a mean per case and setting."""
    values = np.random.default_rng(0).normal(
        np.array(means)[..., None], spread, (*np.shape(means), 5)
    )
    index = pd.MultiIndex.from_product(map(range, values.shape), names=["case", "setting", "run"])
    return pd.Series(values.ravel(), index)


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
    found = judge("", "", by_setting(means) * (-1 if below else 1), 0, below=below)
    assert (found["verdict"], found["cases"]) == (word, cases)


def test_the_best_of_many_useless_settings_is_still_useless():
    noise = by_setting(np.zeros((60, 8)), spread=1)
    assert abs(at_best(noise).mean()) < 0.2 < at_best(noise, choice=noise).mean()
    assert judge("", "", noise, 0)["verdict"] == "not supported"
    values, elsewhere = by_setting([[1, -1]]), by_setting([[-1, 1]])
    assert judge("", "", values, 0, elsewhere)["verdict"] == "not supported"


def controls(of_attack, noise=0.01, noise_p=0.5):
    """`of_attack` gives each distance, and the AUROC, from the attack and the setting's number."""
    rows = []
    for run, (number, setting) in product(range(3), enumerate(DISCRETISATIONS)):
        found = {("none", "second clean sample"): (0.3, 0.5)}
        for attack in ("fgsm", "pgdl2"):
            found[attack, "attack"] = found[attack, "attack, shuffled"] = (
                of_attack(attack, number),
                0,
            )
            found[attack, "noise of the same size"] = noise, noise_p
        for (attack, comparison), (value, p_value) in found.items():
            keys = {"dataset": "mnist", "run": run, "attack": attack, "comparison": comparison}
            numbers = dict.fromkeys([*HEADLINE, "auroc"], value) | {"ks_p_value": p_value}
            rows.append(keys | setting | numbers)
    return pd.DataFrame(rows)


def test_shift_verdicts_use_all_three_distances():
    strong = controls(lambda *_: 0.9)
    assert set(words(claims.shift_verdicts(strong))) == {"reproduced"}
    assert words(claims.shift_verdicts(controls(lambda *_: 0.2)))[1] == "not supported"
    for name in HEADLINE:
        weakened = strong.assign(**{name: strong[name].replace(0.9, 0.2)})
        assert claims.detection_verdicts(weakened)[0]["cases"] == "4 of 6"
    noisy = claims.control_verdicts(controls(lambda *_: 0.5, noise=0.6, noise_p=0))
    assert words(noisy) == ["reproduced", "not supported", "reproduced", "not supported"]


def test_the_best_setting_is_chosen_on_other_images():
    report = controls(lambda attack, number: 0.9 if number == len(attack) else 0.1)
    elsewhere = controls(lambda attack, number: 0.9 if number == 0 else 0.1)
    assert set(words(claims.detection_verdicts(report))) == {"not supported"}
    assert set(words(claims.detection_verdicts(report, report))) == {"reproduced"}
    assert set(words(claims.detection_verdicts(report, elsewhere))) == {"not supported"}
    parts = [rows for part in ("report", "choice") for rows in halves(1000, 3, part)[:2]]
    assert sorted(np.concatenate(parts)) == list(range(1000))


def test_weight_verdicts():
    grid = product(range(3), DISCRETISATIONS, range(9))
    table = pd.DataFrame({"dataset": "mnist", "run": r, **d, "feature": f} for r, d, f in grid)
    columns, rng = [*DISTANCES, "decision"], np.random.default_rng(0)
    stable = table.assign(**dict.fromkeys(columns, table["feature"]))
    erratic = table.assign(**{name: rng.random(len(table)) for name in columns})
    for weights, word in ((stable, "reproduced"), (erratic, "not supported")):
        agreement = claims.weight_agreement(weights, by_run=word == "reproduced")
        assert set(words(claims.weight_verdicts(agreement))) == {word}


def test_statements_about_a_sweep():
    grid = product(range(2), range(3), DISCRETISATIONS, ["fgsm", "cwl2", "deepfool"])
    table = pd.DataFrame(
        {"dataset": "mnist", "run": r, "extraction": e, **d, "attack": a} for r, e, d, a in grid
    )
    for cause, expected in (("n_intervals", [True, True]), ("extraction", [False, False])):
        sweep = table.assign(**dict.fromkeys(DISTANCES, 1.0 + table[cause]))
        assert claims.check_statements(sweep)["holds"].tolist()[2:] == [False, *expected]
    sweep.loc[sweep["attack"] != "fgsm", "cos"] /= 10
    [exception] = claims.exception_verdicts(sweep)
    assert (exception["verdict"], exception["cases"]) == ("reproduced", "1 of 3")
    assert "under 0.25 in 1 of 3" in exception["evidence"]
