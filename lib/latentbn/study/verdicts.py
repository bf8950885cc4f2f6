"""One rule from measurements to a verdict: `judge`, which docs/verdicts.md states in words.

Measurements are a Series. Its index has a level `run`, and levels that name the case, such as the
data set and the attack. It may have a level `setting`, and with that a level `part`, whose values
"choice" and "report" say which inputs choose a case's setting, and which are judged.
"""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.decisions.importance import mean_interval
from latentbn.paper.sweep import discretisations

Verdict = dict[str, Any]
Control = tuple[str, pd.Series]  # its name, and its measurements
HOLDS, BY_SETTING, IN_PART, FAILS = "holds", "the setting decides", "holds in part", "not supported"
UNDECIDED = "we cannot tell"
LUCKY_SHARE = 0.1  # With no effect at all, one case in forty passes.
# The paper's eight ways to cut a feature, by name.
NAMED_SETTINGS = {
    "{strategy}{n_intervals}".format(**it) + ("-X" if it["extended"] else ""): it
    for it in discretisations()
}


def _per_case(values: Any, *without: str) -> Any:
    """Values grouped by their index, but for the run and the levels named."""
    levels = [name for name in values.index.names if name not in ("run", *without)]
    return values.groupby(level=levels if len(levels) > 1 else levels[0], sort=False)


def intervals(values: pd.Series) -> pd.DataFrame:
    """Each case's mean over runs, with `low` and `high`. A single finite value has no interval."""

    def one(runs: pd.Series) -> pd.Series:
        runs = runs[np.isfinite(runs)]
        lone = {"mean": runs.mean(), "low": np.nan, "high": np.nan}
        return pd.Series(mean_interval(runs.to_numpy()) if len(runs) > 1 else lone)

    return _per_case(values.astype(float)).apply(one).unstack(sort=False)


def plus_minus(values: pd.Series, form: str = "{:.2f}") -> pd.Series:
    """`intervals` as text: each mean, and half the width of its interval."""
    found = intervals(values).dropna()
    return found["mean"].map(form.format) + " ± " + (found["high"] - found["mean"]).map(form.format)


def beside(values: pd.Series, other: pd.Series, form: str = "+.2f") -> tuple[int, str]:
    """Whether `values` are clearly above (1) or below (-1) `other` run by run, and by how much."""
    gap = mean_interval((values - other).to_numpy())
    words = "{} (95% interval {} to {})".format(*(format(end, form) for end in gap.values()))
    return int(gap["low"] > 0) - int(gap["high"] < 0), words


def _reported(values: Any) -> Any:
    return values.xs("report", level="part") if "part" in values.index.names else values


def at_best(values: pd.Series, below: bool = False) -> pd.Series:
    """Each case's values at its best `setting`: on the part "choice", or else on the other runs."""
    every = values.unstack("setting").reindex(values.index.droplevel("setting").unique())
    table = _reported(every)
    if "part" in values.index.names:
        merit = _per_case(every.xs("choice", level="part")).transform("mean").reindex_like(table)
    else:
        by_case = _per_case(table)
        merit = (by_case.transform("sum") - table.fillna(0)) / (
            by_case.transform("count") - table.notna()
        )
    best = (-merit if below else merit).fillna(-np.inf).to_numpy().argmax(axis=1)
    return pd.Series(table.to_numpy()[np.arange(len(table)), best], table.index)


def _cases(values: pd.Series, threshold: float, below: bool) -> pd.DataFrame:
    """Each case's interval, whether it has `passed`, and whether it does so `always`."""
    if "setting" not in values.index.names:
        found = intervals(values)
        passed = found["high"] < threshold if below else found["low"] > threshold
        return found.assign(passed=passed, always=passed)
    each = _cases(_reported(values).rename_axis(index={"setting": "each"}), threshold, below)
    always = _per_case(each["passed"], "each").all()
    return _cases(at_best(values, below), threshold, below).assign(always=always)


def _count(passed: pd.Series) -> str:
    return f"{passed.sum()} of {len(passed)}"


def judge(
    claim: str,
    statistic: str,
    values: pd.Series,
    threshold: float,
    *,
    must_fail: Control,
    must_pass: Control,
    below: bool = False,
) -> Verdict:
    """Judge the claim that `values` lie above `threshold`, or `below` it.

    The controls are data for which the claim is false, and true. They take the same test.
    """
    cases = _cases(values, threshold, below)
    named = {"must fail": must_fail, "must pass": must_pass}
    controls = {role: _cases(data, threshold, below) for role, (_, data) in named.items()}
    shares = {role: found["passed"].mean() for role, found in controls.items()}
    rules = {
        UNDECIDED: shares["must fail"] > LUCKY_SHARE or shares["must pass"] <= 0.5,
        HOLDS: cases["always"].all(),
        FAILS: cases["passed"].mean() <= LUCKY_SHARE,
        BY_SETTING: cases["passed"].mean() > 0.5 >= cases["always"].mean(),
        IN_PART: True,
    }
    return {
        "claim": claim,
        "verdict": next(word for word, applies in rules.items() if applies),
        "cases": _count(cases["passed"]),
        "at every setting": _count(cases["always"]) if "setting" in values.index.names else "",
        **{role: f"{named[role][0]}: {_count(it['passed'])}" for role, it in controls.items()},
        "statistic": statistic,
        "must be": "below" if below else "above",
        "threshold": threshold,
        "intervals": cases,
        "controls": controls,
    }


def claim_table(verdicts: list[Verdict]) -> pd.DataFrame:
    """A row per claim, with how many cases pass, and how many of each control's."""
    columns = ["verdict", "cases", "at every setting", "must fail", "must pass"]
    return pd.DataFrame(verdicts).set_index("claim")[columns]
