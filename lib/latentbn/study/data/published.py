"""The paper's published numbers, and its way of naming features."""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.paper.shift_figures import whisker
from latentbn.study.data import paths

# Table 1's L1 is 600,000 times its MAE, so its vectors had that many rows.
TABLE_1_ROWS = 600_000
# A size agrees with a published one if it is within this factor of it.
AGREEMENT = 1.5
# Bounded distances reach their limit under any strong change, and three others repeat l1 or l2.
TELLING = ["l1", "l2", "linf", "af"]


def published_table(name: str) -> pd.DataFrame:
    """`table_1`, `table_2` or `example_3`, as printed by Alshareef et al. (2022)."""
    return pd.read_csv(paths.bundled("data", "published", f"{name}.csv"), index_col="feature")


published = published_table  # its name in earlier releases


def paper_labels(bn: Any) -> pd.Index:
    """An abstraction's features as the paper writes them: "(1, 0)", "(1, 1)" and so on."""
    return pd.Index([str(node) for node in bn.network_.nodes], name="feature")


def top_ticks() -> pd.DataFrame:
    """The highest tick on each axis of Figures 6 to 12, and the step to the next."""
    return pd.read_csv(paths.bundled("data", "published", "axes.csv"))


def beside_top_ticks(sweep: pd.DataFrame, whiskers: bool = False) -> pd.DataFrame:
    """For each published axis: its top tick, our tallest bar as that figure draws it, the ratio.

    An axis has to hold the `whiskers` too, so a fair comparison takes a bar up to their end.
    """

    def tallest(axis: pd.Series) -> float:
        bars = ["attack", "extraction", "strategy", "n_intervals"]
        bars += ["extended"] * (axis["figure"] != 6)
        rows = sweep[sweep["dataset"] == axis["dataset"]]
        height = (lambda values: whisker(values)[1]) if whiskers else "mean"
        return rows.groupby(bars)[axis["distance"]].agg(height).max()

    axes = top_ticks()
    axes["tallest"] = axes.apply(tallest, axis=1)
    axes["ratio"] = axes["tallest"] / axes["top_tick"]
    return axes.dropna().set_index(["figure", "dataset", "distance"])


def rescaled(table: pd.DataFrame, factor: Any) -> pd.DataFrame:
    """L1 and L2 grow with the number of rows. This is what `factor` times as many would give."""
    return table.assign(l1=table["l1"] * factor, l2=table["l2"] * factor**0.5)


def on_table_1_scale(table: pd.DataFrame, n_inputs: int) -> pd.DataFrame:
    """Sensitivities as for Table 1's number of rows."""
    return rescaled(table, TABLE_1_ROWS / n_inputs)


def typical_factor(ratios: Any) -> Any:
    """How far ratios lie from 1, up or down alike: their geometric mean, along the last axis."""
    with np.errstate(divide="ignore"):
        return np.exp(np.abs(np.log(ratios)).mean(axis=-1))
