"""One rule from measurements to a verdict: `judge`, which notebook 09 states in words.

A claim is tested on several cases, such as each attack on each data set, and at several settings.
A case passes at a setting if the 95% interval of its statistic, over runs, lies wholly on the
claim's side of a threshold. `verdict` is that step alone.
"""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.decisions.importance import mean_interval

Verdict = dict[str, Any]
COLUMNS = ["control", "verdict", "cases", "evidence"]
HOLDS, BY_SETTING, IN_PART, FAILS = "holds", "the setting decides", "holds in part", "not supported"
LUCKY_SHARE = 0.1  # With no effect at all, one case in forty passes.


def span(values: pd.Series, form: str = ".2f") -> str:
    """From the least to the greatest value, in words."""
    low, high = format(values.min(), form), format(values.max(), form)
    return low if low == high else f"{low} to {high}"


def per_case(values: pd.Series, *without: str) -> Any:
    """Values grouped by their index, but for the run and the levels named."""
    levels = [name for name in values.index.names if name not in ("run", *without)]
    return values.groupby(level=levels if len(levels) > 1 else levels[0], sort=False)


def intervals(values: pd.Series) -> pd.DataFrame:
    """Each case's mean over runs, with `low` and `high`. A ratio to 0 is left out."""

    def one(runs: pd.Series) -> pd.Series:
        runs = runs[np.isfinite(runs)]
        lone = dict.fromkeys(["mean", "low", "high"], runs.mean())
        return pd.Series(mean_interval(runs.to_numpy()) if len(runs) > 1 else lone)

    return per_case(values.astype(float)).apply(one).unstack(sort=False)


def beside(values: pd.Series, other: pd.Series, form: str = "+.2f") -> tuple[int, str]:
    """Whether `values` are clearly above (1) or below (-1) `other` run by run, and by how much."""
    gap = mean_interval((values - other).to_numpy())
    words = "{} (95% interval {} to {})".format(*(format(end, form) for end in gap.values()))
    return int(gap["low"] > 0) - int(gap["high"] < 0), words


def verdict(
    claim: str,
    control: str,
    statistic: str,
    values: pd.Series,
    threshold: float,
    evidence: str = "",
    *,
    below: bool = False,
    one_is_enough: bool = False,
) -> Verdict:
    """Judge `values`, indexed by case and run, which the claim puts above `threshold`, or `below`.

    `one_is_enough` is for a claim that something happens in some cases.
    """
    found = intervals(values)
    edge = found["high" if below else "low"]
    passed = edge < threshold if below else edge > threshold
    whole = passed.any() if one_is_enough else passed.all()
    unclear = ((found["low"] <= threshold) & (threshold <= found["high"])).sum()
    side, strictest, mildest = (
        ("below", edge.min(), edge.max()) if below else ("above", edge.max(), edge.min())
    )
    return {
        "claim": claim,
        "control": control,
        "verdict": "reproduced" if whole else "partly" if passed.any() else "not supported",
        "cases": f"{passed.sum()} of {len(passed)}" + f", {unclear} unclear" * bool(unclear),
        "evidence": "; ".join(filter(None, [f"{statistic}: {span(found['mean'])}", evidence])),
        "statistic": statistic,
        "must be": side,
        "threshold": threshold,
        "all cases pass at": mildest,
        "the first case passes at": strictest,
        "intervals": found.assign(passed=passed),
    }


def at_best(values: pd.Series, choice: pd.Series | None = None, below: bool = False) -> pd.Series:
    """Each case's values at its best `setting`, which is never chosen on the values themselves.

    It is chosen on `choice`, the same measurement on other data, or else on the other runs.
    """
    table = values.unstack("setting")
    if choice is None:
        by_case = per_case(table)
        merit = (by_case.transform("sum") - table) / (by_case.transform("count") - 1)
    else:
        merit = per_case(choice.unstack("setting")).transform("mean").reindex_like(table)
    best = (-merit if below else merit).fillna(-np.inf).to_numpy().argmax(axis=1)
    return pd.Series(table.to_numpy()[np.arange(len(table)), best], table.index)


def judge(
    claim: str,
    statistic: str,
    values: pd.Series,
    threshold: float,
    choice: pd.Series | None = None,
    *,
    below: bool = False,
) -> Verdict:
    """Judge `values`, indexed by case, `run` and, if the method has any, `setting`."""
    found = everywhere = verdict(claim, "", statistic, values, threshold, below=below)
    always = everywhere["intervals"]["passed"]
    if has_settings := "setting" in values.index.names:
        found = verdict(
            claim, "", statistic, at_best(values, choice, below), threshold, below=below
        )
        always = per_case(always, "setting").all()
    passed = found["intervals"]["passed"]
    rules = {
        HOLDS: always.all(),
        FAILS: passed.mean() <= LUCKY_SHARE,
        BY_SETTING: passed.mean() > 0.5 >= always.mean(),
        IN_PART: True,
    }
    return found | {
        "verdict": next(word for word, applies in rules.items() if applies),
        "cases": f"{passed.sum()} of {len(passed)}",
        "at every setting": f"{always.sum()} of {len(always)}" * has_settings,
    }


def with_control(section: str, found: Verdict, control: str, failing: Verdict) -> Verdict:
    """A verdict, with where the claim stands and the verdict on a `control`, where it is false."""
    outcome = f"{failing['verdict']} ({failing['cases']})"
    added = {"section": section, "control": control, "under the control": outcome}
    return found | added | {"control intervals": failing["intervals"]}


def claim_table(verdicts: list[Verdict]) -> pd.DataFrame:
    """What `with_control` returns, indexed by claim."""
    columns = ["section", "verdict", "cases", "at every setting", "control", "under the control"]
    return verdict_table(verdicts, columns)


def verdict_table(verdicts: list[Verdict], columns: list[str] = COLUMNS) -> pd.DataFrame:
    """Verdicts, indexed by claim."""
    return pd.DataFrame(verdicts).set_index("claim")[columns]
