"""The verdicts must follow the data: made-up results that support a claim have to pass it."""

from itertools import product

import numpy as np
import pandas as pd

from latentbn.method.distances import DISTANCES
from latentbn.study.experiments import claims
from latentbn.study.experiments.claims import check_statements
from latentbn.study.experiments.sweep import DISCRETISATIONS


def words(verdicts):
    return [verdict["verdict"] for verdict in verdicts]


def controls(cos_of_attacks):
    keys = {"dataset": "mnist", "run": 0, **DISCRETISATIONS[0], "ks_p_value": 0.0, "auroc": 0.9}
    rows = [keys | {"attack": "none", "comparison": "second clean sample", "cos": 0.3}]
    for attack, cos in enumerate(cos_of_attacks):
        found = {"attack": cos, "attack, shuffled": cos, "noise of the same size": 0.01}
        rows += [keys | {"attack": attack, "comparison": k, "cos": v} for k, v in found.items()]
    return pd.DataFrame(rows)


def test_shift_verdicts():
    assert set(words(claims.shift_verdicts(controls([0.8, 0.9])))) == {"reproduced"}
    assert words(claims.shift_verdicts(controls([0.8, 0.1])))[1] == "partly"
    assert words(claims.shift_verdicts(controls([0.2, 0.1])))[1] == "not supported"


def test_weight_verdicts():
    grid = product(range(3), DISCRETISATIONS, range(9))
    table = pd.DataFrame({"dataset": "mnist", "run": r, **d, "feature": f} for r, d, f in grid)
    columns, rng = [*DISTANCES, "decision"], np.random.default_rng(0)
    stable = table.assign(**dict.fromkeys(columns, table["feature"]))
    erratic = table.assign(**{name: rng.random(len(table)) for name in columns})
    assert set(words(claims.weight_verdicts(claims.weight_agreement(stable)))) == {"reproduced"}
    assert set(words(claims.weight_verdicts(claims.weight_agreement(erratic)))) == {"not supported"}


def test_statements_about_design_choices():
    grid = product(range(2), range(3), DISCRETISATIONS, ["fgsm", "cwl2"])
    table = pd.DataFrame(
        {"dataset": "mnist", "run": r, "extraction": e, **d, "attack": a} for r, e, d, a in grid
    )
    for cause, expected in (("n_intervals", [True, True]), ("extraction", [False, False])):
        values = dict.fromkeys(DISTANCES, 1.0 + table[cause])
        assert check_statements(table.assign(**values))["holds"].tolist()[3:] == expected
