"""Turn the sweep and the control experiments into verdicts on the paper's claims.

A claim is tested on several cases, such as each attack on each data set. It is *reproduced* if
all pass, *partly* if some do, and *not supported* if none does.
"""

import numpy as np
import pandas as pd

from latentbn.method.distances import DISTANCES

SHOWN = ["l2", "cos", "af"]  # the distances of Figure 6, which the statements are about
DISCRETISATION = ["strategy", "n_intervals", "extended"]
CARLINI_WAGNER = ["cwl2", "cwlinf"]
NOTICEABLE_SHARE = 0.1
NOTABLE_COSINE = 0.1
MOST_ABSTRACTIONS = 0.9
USEFUL_AUROC = 0.8
STABLE_CORRELATION, RELATED_CORRELATION = 0.8, 0.5


def verdict(claim: str, control: str, passed: pd.Series, evidence: str) -> dict[str, str]:
    """One row of the table of verdicts."""
    word = "reproduced" if passed.all() else "partly" if passed.any() else "not supported"
    cases = f"{passed.sum()} of {len(passed)}"
    return {
        "claim": claim,
        "control": control,
        "verdict": word,
        "cases": cases,
        "evidence": evidence,
    }


def verdict_table(verdicts: list[dict[str, str]]) -> pd.DataFrame:
    """Verdicts, indexed by claim."""
    return pd.DataFrame(verdicts).set_index("claim")


def _span(values: pd.Series, form: str = ".2f") -> str:
    low, high = format(values.min(), form), format(values.max(), form)
    return low if low == high else f"{low} to {high}"


def shift_verdicts(controls: pd.DataFrame) -> list[dict[str, str]]:
    """A case is an attack on a data set, and passes if it does so under 90% of the abstractions."""
    abstraction, case = ["dataset", "run", *DISCRETISATION], ["dataset", "attack"]
    attack, noise, shuffled = (
        controls[controls["comparison"] == name].set_index([*abstraction, "attack"])
        for name in ("attack", "noise of the same size", "attack, shuffled")
    )
    clean = controls[controls["attack"] == "none"].set_index(abstraction)
    clean_cos = clean["cos"].reindex(attack.index.droplevel("attack")).to_numpy()

    def mostly(holds: pd.Series) -> pd.Series:
        return holds.groupby(case).mean() >= MOST_ABSTRACTIONS

    def means(values: pd.Series) -> str:
        return _span(values.groupby(case).mean())

    attacked = f"cos is {means(attack['cos'])} for attacks"
    return [
        verdict("Attacks change the inputs' probabilities", "unchanged images, at distance 0",
                mostly(attack["cos"] > 0), attacked),
        verdict("The distances detect a distribution shift", "a second clean sample",
                mostly(attack["cos"] > clean_cos),
                f"{attacked}, {_span(clean['cos'].groupby('dataset').mean())} for clean images"),
        verdict("The distances compare distributions", "the same images in another order",
                mostly((shuffled["cos"] / attack["cos"] - 1).abs() < 0.1),
                f"{attacked}, {means(shuffled['cos'])} once shuffled"),
        verdict("The distances respond to an attack more than to noise", "noise of the same size",
                mostly(attack["cos"] > noise["cos"]),
                f"{attacked}, {means(noise['cos'])} for noise; the attack's is larger in "
                f"{np.mean(attack['cos'] > noise['cos']):.0%} of all comparisons"),
        verdict("Attacks shift the distribution of probabilities", "Kolmogorov-Smirnov test at 1%",
                mostly(attack["ks_p_value"] < 0.01),
                f"it rejects for {np.mean(attack['ks_p_value'] < 0.01):.0%} of attacked samples "
                f"and {np.mean(clean['ks_p_value'] < 0.01):.0%} of clean ones"),
        verdict("One input's probability signals its risk", f"clean inputs; AUROC {USEFUL_AUROC}",
                attack["auroc"].groupby(case).mean() >= USEFUL_AUROC,
                f"AUROC is {means(attack['auroc'])}"),
    ]  # fmt: skip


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


def design_verdicts(sweep: pd.DataFrame) -> list[dict[str, str]]:
    """A case is one of Figure 6's distances on a data set."""
    shares = variance_shares(sweep)
    extraction, discretisation, run = (
        shares.xs(choice, level="choice").stack()
        for choice in ("extraction", "discretisation", "run")
    )
    control = f"another run, which explains {_span(run, '.0%')} of the variance"
    return [
        verdict("The extraction technique hardly matters", control, extraction < NOTICEABLE_SHARE,
                f"it explains {_span(extraction, '.0%')}"),
        verdict("The discretisation matters", control, discretisation >= NOTICEABLE_SHARE,
                f"it explains {_span(discretisation, '.0%')}"),
    ]  # fmt: skip


def exception_verdicts(setups: pd.DataFrame) -> list[dict[str, str]]:
    """A case is a Carlini-Wagner attack; it stands out below a quarter of the others' median."""
    paper, corrected = (
        setups[setups["setup"] == s].set_index("attack") for s in ("paper", "corrected")
    )
    faint = paper.loc[CARLINI_WAGNER, "cos"] < paper.drop(CARLINI_WAGNER)["cos"].median() / 4
    evidence = (
        f"cos is {_span(paper.loc[CARLINI_WAGNER, 'cos'])} with "
        f"{_span(paper.loc[CARLINI_WAGNER, 'unchanged'], '.0%')} of images unchanged, and "
        f"{_span(corrected.loc[CARLINI_WAGNER, 'cos'])} once corrected"
    )
    claim = "Carlini-Wagner shows little shift, in the paper's set-up"
    return [verdict(claim, "the same attacks on logits", faint, evidence)]


def _mean_agreement(rankings: pd.DataFrame) -> float:
    """The mean Spearman correlation between two different columns."""
    matrix = rankings.corr("spearman").to_numpy()
    return float(np.nanmean(matrix[np.triu_indices_from(matrix, 1)]))


def weight_agreement(weights: pd.DataFrame) -> pd.DataFrame:
    """How alike the rankings are when one thing changes. The distance is `corr` unless varied."""
    rows = {}
    for dataset, table in weights.groupby("dataset", sort=False):
        by_setting, by_run = table.groupby(DISCRETISATION), table.groupby("run")
        agreements = {
            "seeds": [
                t.pivot(index="feature", columns="run", values="corr") for _, t in by_setting
            ],
            "discretisations": [
                t.pivot(index="feature", columns=DISCRETISATION, values="corr") for _, t in by_run
            ],
            "distances": [t[list(DISTANCES)] for _, t in table.groupby(["run", *DISCRETISATION])],
            "decision importance": [t[["corr", "decision"]].dropna() for _, t in by_setting],
        }
        rows[dataset] = {k: np.mean(list(map(_mean_agreement, v))) for k, v in agreements.items()}
    return pd.DataFrame(rows).T.rename_axis("dataset")


def weight_verdicts(agreement: pd.DataFrame) -> list[dict[str, str]]:
    """A case is a data set."""
    tests = {
        f"The weights' ranking is stable across {what}": (what, f"other {what}", STABLE_CORRELATION)
        for what in ("seeds", "discretisations", "distances")
    }
    tests["A weight shows the feature's role in the decision"] = (
        "decision importance", "resampling the feature inside the network", RELATED_CORRELATION,
    )  # fmt: skip
    return [
        verdict(claim, control, agreement[column] >= least, f"Spearman {_span(agreement[column])}")
        for claim, (column, control, least) in tests.items()
    ]


def zero_verdicts(zeros: pd.DataFrame) -> list[dict[str, str]]:
    """A case is a data set."""
    cells = zeros.set_index("source")
    pattern = (cells["next layer"] > 0) & (cells[["two layers on", "earlier layers"]] == 0).all(
        axis=1
    )
    real, control = pattern.drop("random codes"), pattern["random codes"]
    return [
        verdict("A shift changes only the next layer's tables (Table 2)", "layers further away",
                real, f"they change by {cells['two layers on'].max():g}"),
        verdict("Table 2's zeros tell something about the network", "random codes", real != control,
                f"random codes {'give' if control else 'do not give'} the same zeros"),
    ]  # fmt: skip


def check_statements(table: pd.DataFrame) -> pd.DataFrame:
    """A row per statement, in our words: whether it holds, and the figure that decides it."""
    is_cw = table["attack"].isin(CARLINI_WAGNER)
    moved = (table[SHOWN] > 0).all(axis=1)
    notable = (table["cos"] > NOTABLE_COSINE).mean()
    extraction, discretisation = (
        (row["verdict"] == "reproduced", f"{row['evidence']} of the variance")
        for row in design_verdicts(table)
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
        "The extraction technique has no noticeable effect": extraction,
        "The discretisation matters": discretisation,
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
