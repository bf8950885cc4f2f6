"""Which choices of an abstraction move the distances."""

import pandas as pd

from latentbn.paper.distances import HEADLINE

DISCRETISATION = ["strategy", "n_intervals", "extended"]
_KEYS = ["dataset", "attack", "run", "extraction", *DISCRETISATION]


def _shares(table: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    values = table.set_index(_KEYS)[list(HEADLINE)].rename_axis(columns="distance").stack()
    within = [*within, "attack", "distance"]
    factors = {"extraction": ["extraction"], "discretisation": DISCRETISATION, "run": ["run"]}
    shares = {
        name: values.groupby(list({*within, *keys})).transform("mean").groupby(within).var()
        for name, keys in factors.items()
    }
    by_attack = pd.DataFrame(shares).div(values.groupby(within).var(), axis=0)
    return by_attack.groupby(level=[name for name in within if name != "attack"]).median()


def variance_shares(table: pd.DataFrame) -> pd.DataFrame:
    """The share of a distance's variance, within one attack, that each choice explains.

    Each entry is the median over the attacks.
    """
    shares = _shares(table, ["dataset"]).rename_axis(columns="choice").stack().unstack("distance")
    return shares[list(HEADLINE)].rename_axis(columns=None)
