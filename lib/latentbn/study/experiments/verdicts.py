"""One rule from measurements to a verdict.

A claim is tested on several cases, such as each attack on each data set by each distance. A case
passes if the 95% interval of its statistic, over runs, lies wholly on the claim's side of a
threshold. The claim is *reproduced* if all pass, *partly* if some do, and *not supported* if none.
"""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.decisions.importance import mean_interval

Verdict = dict[str, Any]
COLUMNS = ["control", "verdict", "cases", "evidence"]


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


def verdict_table(verdicts: list[Verdict], columns: list[str] = COLUMNS) -> pd.DataFrame:
    """Verdicts, indexed by claim."""
    return pd.DataFrame(verdicts).set_index("claim")[columns]
