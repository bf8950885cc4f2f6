"""The paper's published numbers, its way of naming features, and its set-up of the attacks."""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.attacks.cached import attacked_images
from latentbn.models.forms import Portable
from latentbn.study import paths

# Table 1's L1 is 600,000 times its MAE, so its vectors had that many rows.
TABLE_1_ROWS = 600_000
AGREEMENT = 1.5  # A table matches a published one if its typical factor is at most this.
REPEATS = ["mse", "rmse", "mae"]  # l1 and l2 in other units
REPRODUCED, DEPARTING = "reproduced", "reproduced with a named departure"
BY_CHANCE, UNJUDGED, DIFFERS = "within what chance gives", "cannot be judged", "differs"
N_REDRAWN = 2_000
PAPER_SETUP: dict[str, Any] = {"implementation": "art_2021", "output": "softmax"}
# ART's DeepFool differentiates a whole batch until its last image flips.
_STOCK_SETTINGS = {"deepfool": {"batch_size": 4}}


def published_table(name: str) -> pd.DataFrame:
    """`table_1`, `table_2` or `example_3`, as printed by Alshareef et al. (2022)."""
    return pd.read_csv(paths.bundled("data", "published", f"{name}.csv"), index_col="feature")


def paper_labels(bn: Any) -> pd.Index:
    """An abstraction's features as the paper writes them: "(1, 0)", "(1, 1)" and so on."""
    return pd.Index([str(node) for node in bn.network_.nodes], name="feature")


def top_ticks() -> pd.DataFrame:
    """The highest tick on each axis of Figures 6 to 12, and the step to the next."""
    return pd.read_csv(paths.bundled("data", "published", "axes.csv"))


def tallest_bars(sweep: pd.DataFrame, distance: str, pooled: bool) -> np.ndarray:
    """How high a figure reaches if each abstraction is one draw, for many such figures.

    A `pooled` bar of Figure 6 has five copies each of a plain and an extended abstraction's value.
    Its bootstrap whisker ends four fifths of the way from the lesser to the greater.
    """
    keys = ["extraction", "strategy", "n_intervals", "extended", "run", "attack"]
    values = sweep.set_index(keys)[distance].sort_index()
    values = values.to_numpy().reshape(-1, *values.index.levshape[-2:])
    runs = np.random.default_rng(0).integers(values.shape[1], size=(N_REDRAWN, len(values)))
    bars = values[np.arange(len(values)), runs]  # (figures, abstractions, attacks)
    if pooled:
        pairs = bars.reshape(N_REDRAWN, -1, sweep["extended"].nunique(), bars.shape[-1])
        bars = 0.8 * pairs.max(axis=2) + 0.2 * pairs.min(axis=2)
    return bars.max(axis=(1, 2))


def beside_axes(sweep: pd.DataFrame) -> pd.DataFrame:
    """Each published axis, beside the range that holds 95% of our single draws' tallest bars."""
    rows = {}
    for axis in top_ticks().itertuples():
        if len(own := sweep[sweep["dataset"] == axis.dataset]):
            tallest = tallest_bars(own, axis.distance, pooled=axis.figure == 6)
            ticks = axis.top_tick, axis.top_tick + axis.step
            spread = np.quantile(tallest, [0.025, 0.5, 0.975])
            rows[axis.figure, axis.dataset, axis.distance] = *ticks, *spread
    axes = pd.DataFrame(rows, ["top tick", "next tick", "low", "median", "high"]).T
    axes["overlap"] = (axes["low"] < axes["next tick"]) & (axes["high"] >= axes["top tick"])
    return axes.rename_axis(["figure", "dataset", "distance"])


def axis_verdicts(sweep: pd.DataFrame, controls: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """`beside_axes` with a `verdict` and its reason. `controls` are sweeps that should miss."""
    axes = beside_axes(sweep)
    landing = {name: beside_axes(table)["overlap"] for name, table in controls.items()}
    for key, axis in axes.iterrows():
        too = [name for name, overlap in landing.items() if overlap.get(key)]
        if key[1] == "cifar10":
            verdict = UNJUDGED, "our network is not the authors'"
        elif not axis["overlap"]:
            side = "above" if axis["low"] > axis["top tick"] else "below"
            verdict = DIFFERS, f"our draws end {side} the published axis"
        elif too:
            verdict = UNJUDGED, f"our draws reach it, but so does {' and '.join(too)}"
        else:
            verdict = BY_CHANCE, "our draws reach it, and no control does"
        axes.loc[key, ["verdict", "reason"]] = verdict
    return axes


def overall(verdicts: pd.Series) -> str:
    """One verdict for a table or figure: the weakest among its parts that can be judged."""
    weakest_first = DIFFERS, BY_CHANCE, DEPARTING, REPRODUCED
    return next((word for word in weakest_first if word in set(verdicts)), UNJUDGED)


def rescaled(sweep: pd.DataFrame, n_inputs: int) -> pd.DataFrame:
    """L1 and L2 grow with the number of inputs. This is what `n_inputs` would give."""
    sizes = {"l1": sweep["mae"] * n_inputs, "l2": sweep["rmse"] * n_inputs**0.5}
    return sweep.assign(**sizes, rescaled=sweep["n_inputs"] < n_inputs)


def on_table_1_scale(table: pd.DataFrame) -> pd.DataFrame:
    """Sensitivities as for Table 1's number of rows."""
    return table.assign(l1=table["mae"] * TABLE_1_ROWS, l2=table["rmse"] * TABLE_1_ROWS**0.5)


def typical_factor(table: pd.DataFrame, published: pd.DataFrame) -> float:
    """The geometric mean of how many times too large or too small the cells are.

    Repeats in other units are left out, and so are the cells that are published as 0.
    """
    cells = published.drop(columns=REPEATS, errors="ignore")
    ratios = (table[cells.columns].to_numpy() / cells.where(cells > 0)).stack().dropna()
    with np.errstate(divide="ignore"):
        return float(np.exp(np.abs(np.log(ratios)).mean()))


def table_verdict(as_printed: float, reconstructed: float) -> str:
    """From the typical factors of the printed algorithm and of the reconstruction."""
    if as_printed <= AGREEMENT:
        return REPRODUCED
    return DEPARTING if reconstructed <= AGREEMENT else DIFFERS


def stock_images(model: Portable, name: str, x: np.ndarray, **settings: Any) -> np.ndarray:
    """`x` under stock ART's attack on the softmax output."""
    return attacked_images(model, name, x, **_STOCK_SETTINGS.get(name, {}) | settings | PAPER_SETUP)
