"""The statistic and the threshold for each of the paper's claims, and for questions of our own."""

import numpy as np
import pandas as pd

from latentbn.paper.distances import HEADLINE
from latentbn.study.experiments.verdicts import Verdict, per_case, span, verdict, verdict_table

DISCRETISATION = ["strategy", "n_intervals", "extended"]
CARLINI_WAGNER, GRADIENT = ["cwl2", "cwlinf"], ["fgsm", "pgdlinf", "pgdl2"]
NOTICEABLE_SHARE = NOTABLE_COSINE = 0.1
MOST_ABSTRACTIONS = 0.9
LITTLE_SHIFT = 0.25
KS_LEVEL = 0.01
USEFUL_AUROC = 0.8
STABLE_CORRELATION, RELATED_CORRELATION = 0.8, 0.5
# Within one abstraction, the other four rank the features exactly as l1 or l2 does.
DISTINCT_ORDERS = ["l1", "l2", "linf", "js", "corr", "cos"]
_KEYS = ["dataset", "attack", "run", "extraction", *DISCRETISATION]


def _indexed(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_index([key for key in _KEYS if key in table])


def _by_distance(table: pd.DataFrame) -> pd.Series:
    """The three distances of Figure 6, which the claims are about, as one long column."""
    return _indexed(table)[list(HEADLINE)].rename_axis(columns="distance").stack()


def _over_abstractions(values: pd.Series, how: str) -> pd.Series:
    """One value per case and run."""
    kept = [name for name in values.index.names if name not in ("extraction", *DISCRETISATION)]
    return values.groupby(kept, sort=False).agg(how)


def _part(controls: pd.DataFrame, comparison: str) -> pd.DataFrame:
    rows = controls[controls["comparison"] == comparison]
    return rows.drop(columns="extraction", errors="ignore")


def _at_best(values: pd.Series, choice: pd.Series) -> pd.Series:
    """Each case's values under the discretisation that does best on `choice`."""
    chosen = per_case(per_case(choice).mean().fillna(-np.inf), *DISCRETISATION).idxmax()
    return values[values.index.droplevel("run").isin(chosen)].droplevel(DISCRETISATION)


def change_verdict(sweep: pd.DataFrame) -> Verdict:
    """The paper sees a shift by every distance for every attack but Carlini-Wagner."""
    moved = _by_distance(sweep[~sweep["attack"].isin(CARLINI_WAGNER)]) > 0
    return verdict("Attacks change the inputs' probabilities", "unchanged images, at distance 0",
                   "share of abstractions above 0", _over_abstractions(moved, "mean"),
                   MOST_ABSTRACTIONS, "any change of an interval passes this")  # fmt: skip


def exception_verdicts(table: pd.DataFrame) -> list[Verdict]:
    """`cwl2` in the paper's set-up. `cwlinf` is left out: today's ART has another class for it."""
    table = table[table["setup"] == "paper"].assign(dataset="mnist") if "setup" in table else table
    means = _over_abstractions(_by_distance(table), "mean").unstack("attack")
    shares = means.div(means.filter(GRADIENT).median(axis=1), axis=0)
    deepfool = per_case(shares["deepfool"]).mean()
    evidence = (
        f"DeepFool's is {span(deepfool)}, and under {LITTLE_SHIFT} in "
        f"{(deepfool < LITTLE_SHIFT).sum()} of {len(deepfool)} cases"
    )
    return [
        verdict("Carlini-Wagner sometimes shows little shift", "FGSM and the two PGD attacks",
                "cwl2's share of their distance", shares["cwl2"], LITTLE_SHIFT, evidence,
                below=True, one_is_enough=True)
    ]  # fmt: skip


def _shares(table: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    values = _by_distance(table)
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


def design_verdicts(sweep: pd.DataFrame) -> list[Verdict]:
    """The shares of `variance_shares`, within each run."""
    shares, statistic = _shares(sweep, ["dataset", "run"]), "share of the variance explained"
    return [
        verdict("The extraction technique hardly matters", "the other choices", statistic,
                shares["extraction"], NOTICEABLE_SHARE, below=True),
        verdict("The discretisation matters", "the other choices", statistic,
                shares["discretisation"], NOTICEABLE_SHARE),
    ]  # fmt: skip


def coarse_verdicts(sweep: pd.DataFrame) -> list[Verdict]:
    """The paper's example of a good setting, as Figure 6 pools it. None without CIFAR-10."""
    rows = sweep[sweep["dataset"] == "cifar10"]
    if rows.empty:
        return []
    means = rows.pivot_table("l2", ["attack", "run"], ["strategy", "n_intervals"])
    lead = means["uniform", 5] / means.drop(columns=[("uniform", 5)]).max(axis=1)
    return [
        verdict("On CIFAR-10, five uniform intervals show the L2 shift best", "the next best",
                "ratio to the next best", lead, 1,
                "L2 grows with the probabilities, which coarse intervals make large")
    ]  # fmt: skip


def _over_clean(controls: pd.DataFrame) -> pd.Series:
    attack = _by_distance(_part(controls, "attack"))
    clean = _by_distance(_part(controls, "second clean sample")).droplevel("attack")
    return attack / clean.reindex(attack.index.droplevel("attack")).to_numpy()


def detection_verdicts(controls: pd.DataFrame, choice: pd.DataFrame | None = None) -> list[Verdict]:
    """The two wider claims, each case at the discretisation that does best on `choice`.

    With no `choice`, at the median discretisation.
    """
    tests = [
        ("The distances detect a distribution shift", "a second clean sample",
         "ratio to its distance", _over_clean, 1),
        ("One input's probability signals its risk", "clean inputs", "AUROC",
         lambda table: _indexed(_part(table, "attack"))["auroc"], USEFUL_AUROC),
    ]  # fmt: skip
    verdicts = []
    for claim, control, statistic, measure, threshold in tests:
        median = _over_abstractions(measure(controls), "median")
        found = verdict(claim, control, statistic, median, threshold)
        if choice is not None:
            note = f"at the median setting {span(found['intervals']['mean'])} ({found['cases']})"
            best = _at_best(measure(controls), measure(choice))
            found = verdict(claim, control, f"{statistic}, best setting", best, threshold, note)
        verdicts.append(found)
    return verdicts


def control_verdicts(controls: pd.DataFrame) -> list[Verdict]:
    """Our own questions about the distances, and about a test that ignores order."""
    attack, noise, shuffled, clean = (
        _part(controls, name)
        for name in ("attack", "noise of the same size", "attack, shuffled", "second clean sample")
    )

    def ratio(top: pd.DataFrame, bottom: pd.DataFrame) -> pd.Series:
        return _over_abstractions(_by_distance(top) / _by_distance(bottom), "median")

    def rejected(rows: pd.DataFrame) -> pd.Series:
        return _over_abstractions(_indexed(rows)["ks_p_value"] < KS_LEVEL, "mean")

    test, share = f"Kolmogorov-Smirnov test at {KS_LEVEL:.0%}", "share of abstractions that reject"
    return [
        verdict("The distances compare distributions", "the same images in another order",
                "relative change by shuffling", (ratio(shuffled, attack) - 1).abs(),
                NOTICEABLE_SHARE, below=True),
        verdict("The distances respond to an attack more than to noise", "noise of the same size",
                "ratio to its distance", ratio(attack, noise), 1),
        verdict("Attacks shift the distribution of probabilities", test, share, rejected(attack),
                MOST_ABSTRACTIONS, f"it rejects {rejected(attack).mean():.0%} of attacked samples "
                f"and {rejected(clean).mean():.0%} of clean ones"),
        verdict("That test tells an attack from noise", "noise of the same size", share,
                rejected(noise), 1 - MOST_ABSTRACTIONS,
                f"it rejects {rejected(noise).mean():.0%} of noisy samples", below=True),
    ]  # fmt: skip


def shift_verdicts(controls: pd.DataFrame) -> list[Verdict]:
    """All that rests on `shift_controls` alone."""
    (detect, risk), others = detection_verdicts(controls), control_verdicts(controls)
    return [change_verdict(_part(controls, "attack")), detect, *others[:3], risk, *others[3:]]


def _agreements(rankings: pd.DataFrame) -> pd.Series:
    """Each column's mean Spearman correlation with the others."""
    return rankings.corr("spearman").mask(np.eye(rankings.shape[1], dtype=bool)).mean()


def weight_agreement(weights: pd.DataFrame, by_run: bool = False) -> pd.DataFrame:
    """How alike the features' rankings are when one thing changes, as a mean over the rest.

    The rankings are by `l2`, which `af` repeats, by `cos`, and by Example 3's `corr`. `by_run`
    gives a row per data set, distance and run.
    """
    rows = {}
    for dataset, table in weights.groupby("dataset", sort=False):
        settings = [t for _, t in table.groupby(DISCRETISATION)]
        runs = {run: [t[t["run"] == run] for t in settings] for run in table["run"].unique()}
        for name in ("l2", "cos", "corr"):
            pivots = (t.pivot(index="feature", columns="run", values=name) for t in settings)
            seeds = pd.concat(map(_agreements, pivots), axis=1).mean(axis=1)
            for run, tables in runs.items():
                side_by_side = pd.DataFrame([t[name].to_numpy() for t in tables]).T
                decision = [t[name].corr(t["decision"], "spearman") for t in tables]
                rows[dataset, name, run] = {
                    "seeds": seeds[run],
                    "discretisations": _agreements(side_by_side).mean(),
                    "distances": np.mean([_agreements(t[DISTINCT_ORDERS])[name] for t in tables]),
                    "decision importance": np.mean(decision),
                }
    found = pd.DataFrame(rows).T.rename_axis(["dataset", "distance", "run"])
    return found if by_run else found.groupby("dataset", sort=False).mean()


def weight_verdicts(agreement: pd.DataFrame) -> list[Verdict]:
    """Three questions of ours on stability, and last the paper's claim about the decision."""
    tests = {
        f"The weights' ranking is stable across {what}": (what, f"other {what}", STABLE_CORRELATION)
        for what in ("seeds", "discretisations", "distances")
    }
    tests["A weight shows the feature's role in the decision"] = (
        "decision importance", "resampling the feature inside the network", RELATED_CORRELATION,
    )  # fmt: skip
    return [
        verdict(claim, control, "Spearman correlation", agreement[column], least)
        for claim, (column, control, least) in tests.items()
    ]


def zero_verdicts(zeros: pd.DataFrame) -> list[Verdict]:
    """The paper's observation, then our question. Both are exact, so neither has an interval."""
    cells = zeros.set_index("source")
    changes = cells[["next layer", "two layers on", "earlier layers"]]
    distant = 1 - changes["next layer"] / changes.sum(axis=1)
    real = distant.drop("random codes")
    return [
        verdict("A shift changes only the next layer's tables (Table 2)", "layers further away",
                "their share of the change", real, NOTICEABLE_SHARE, "no network can fail this",
                below=True),
        verdict("Table 2's zeros tell something about the network", "random codes",
                "gap to their share", (real - distant["random codes"]).abs(), NOTICEABLE_SHARE),
    ]  # fmt: skip


def check_statements(table: pd.DataFrame) -> pd.DataFrame:
    """Whether the statements that rest on a sweep alone hold on `table`, by the rules above."""
    largest = _over_abstractions(_indexed(table)["cos"], "max")
    notable = verdict("", "", "largest cos", largest, NOTABLE_COSINE, one_is_enough=True)
    extraction, discretisation = design_verdicts(table)
    verdicts = {
        "Some abstractions and distances differ notably under attack": notable,
        "Each distance shows a shift for FGSM, PGD and DeepFool": change_verdict(table),
        "Carlini-Wagner sometimes shows no shift": exception_verdicts(table)[0],
        "The extraction technique has no noticeable effect": extraction,
    } | {found["claim"]: found for found in [discretisation, *coarse_verdicts(table)]}
    found = verdict_table(list(verdicts.values())).set_axis(pd.Index(verdicts, name="statement"))
    return found.assign(holds=found["verdict"] == "reproduced")[["holds", "evidence"]]
