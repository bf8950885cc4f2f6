"""The paper's published numbers, and its way of naming features."""

from typing import Any

import pandas as pd

from latentbn.study.data import paths

# Table 1's L1 is 600,000 times its MAE, so its vectors had that many rows.
TABLE_1_ROWS = 600_000


def published(name: str) -> pd.DataFrame:
    """`table_1`, `table_2` or `example_3`, as printed by Alshareef et al. (2022)."""
    return pd.read_csv(paths.bundled("data", "published", f"{name}.csv"), index_col="feature")


def paper_labels(bn: Any) -> pd.Index:
    """An abstraction's features as the paper writes them: "(1, 0)", "(1, 1)" and so on."""
    return pd.Index([str(node) for node in bn.network_.nodes], name="feature")


def on_table_1_scale(table: pd.DataFrame, n_inputs: int) -> pd.DataFrame:
    """Sensitivities with L1 and L2, which grow with the number of rows, scaled to Table 1's."""
    factor = TABLE_1_ROWS / n_inputs
    return table.assign(l1=table["l1"] * factor, l2=table["l2"] * factor**0.5)
