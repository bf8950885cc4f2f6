"""Check each statement of the paper's "Results and Discussion" against the sweep's table."""

import pandas as pd

SHOWN = ["l2", "cos", "af"]  # the distances of Figure 6, which the statements are about
DISCRETISATION = ["strategy", "n_intervals", "extended"]
CARLINI_WAGNER = ["cwl2", "cwlinf"]
NOTICEABLE_SHARE = 0.1
NOTABLE_COSINE = 0.1


def variance_shares(table: pd.DataFrame) -> pd.DataFrame:
    """The share of a distance's variance, within one attack, that each choice explains.

    Each entry is the median over the attacks.
    """
    factors = {"extraction": ["extraction"], "discretisation": DISCRETISATION, "run": ["run"]}
    shares = {
        (dataset, attack, factor): rows.groupby(keys)[SHOWN].transform("mean").var()
        / rows[SHOWN].var()
        for (dataset, attack), rows in table.groupby(["dataset", "attack"], sort=False)
        for factor, keys in factors.items()
    }
    by_attack = pd.DataFrame(shares).T.rename_axis(["dataset", "attack", "choice"])
    return by_attack.groupby(["dataset", "choice"], sort=False).median()


def check_statements(table: pd.DataFrame) -> pd.DataFrame:
    """A row per statement, in our words: whether it holds, and the figure that decides it."""
    is_cw, shares = table["attack"].isin(CARLINI_WAGNER), variance_shares(table)
    moved = (table[SHOWN] > 0).all(axis=1)
    notable = (table["cos"] > NOTABLE_COSINE).mean()
    extraction, discretisation = (
        shares.xs(c, level="choice") for c in ("extraction", "discretisation")
    )
    checks = {
        "Some abstractions and distances differ notably under attack": (
            notable > 0,
            f"cos is over {NOTABLE_COSINE} in {notable:.0%} of the rows",
        ),
        "Each distance shows a shift for FGSM, PGD and DeepFool": (
            moved[~is_cw].all(),
            f"all three are above 0 in {moved[~is_cw].mean():.0%} of their rows",
        ),
        "Carlini-Wagner sometimes shows no shift": (
            not moved[is_cw].all(),
            f"all three are above 0 in {moved[is_cw].mean():.0%} of its rows; "
            f"the smallest cos is {table.loc[is_cw, 'cos'].min():.2g}",
        ),
        "The extraction technique has no noticeable effect": (
            extraction.max(axis=None) < NOTICEABLE_SHARE,
            f"it explains {extraction.min(axis=None):.0%} to {extraction.max(axis=None):.0%} "
            "of the variance",
        ),
        "The discretisation matters": (
            discretisation.min(axis=None) >= NOTICEABLE_SHARE,
            f"it explains {discretisation.min(axis=None):.0%} to "
            f"{discretisation.max(axis=None):.0%} of the variance",
        ),
    }
    cifar = table[(table["dataset"] == "cifar10") & ~table["extended"]]
    if len(cifar):
        means = cifar.groupby(["attack", "extraction", "strategy", "n_intervals"])["l2"].mean()
        winners = means.unstack(["strategy", "n_intervals"]).idxmax(axis=1)
        wins = sum(winner == ("uniform", 5) for winner in winners)
        checks["On CIFAR-10, five uniform intervals show the L2 shift best"] = (
            wins > len(winners) / 2,
            f"they give the largest L2 for {wins} of {len(winners)} attacks and extractors",
        )
    return pd.DataFrame(
        [(statement, bool(holds), figure) for statement, (holds, figure) in checks.items()],
        columns=["statement", "holds", "evidence"],
    ).set_index("statement")
