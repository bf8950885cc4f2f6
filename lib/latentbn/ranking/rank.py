"""From a DataFrame to a ranking of its columns, with a verdict."""

import warnings
from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from latentbn.errors import InputError, LatentbnWarning, require_count
from latentbn.progress import progress
from latentbn.ranking import verdict
from latentbn.ranking.columns import column_named, refuse, usable_columns
from latentbn.ranking.fit import SampleFit
from latentbn.ranking.labels import class_labels, label_problems
from latentbn.ranking.sampling import sample_size, splits
from latentbn.ranking.selection import Selection, select_columns
from latentbn.svm.classifier import MAX_ROWS, BayesianSVC

# Now and then one fit gives a noise column a large share, so the extremes are left out.
TRIMMED = 0.2


@dataclass(frozen=True, eq=False)
class Ranking:
    """The result of `rank_columns`."""

    table: pd.DataFrame  # feature, relevance, spread and beats_shuffled; best first
    fits: pd.DataFrame  # each fit's relevances, a column per feature
    score: float  # area under the ROC curve on held-out rows, where chance is 0.5
    p_value: float  # of the score, against chance
    n_rows: int
    n_sampled: int  # rows in the largest sample
    n_held_out: int
    selection: Selection | None

    @property
    def beats_chance(self) -> bool:
        """Whether the classifier has learnt anything. If not, the ranking may be noise."""
        return self.p_value <= verdict.LEVEL

    def summary(self) -> str:
        """What was sampled and how well it predicts, in a few lines."""
        passed = self.table["beats_shuffled"].sum()
        lines = [
            f"Averaged {len(self.fits)} fits, each on a stratified sample of "
            f"{self.n_sampled:,} of the {self.n_rows:,} rows.",
            f"Held-out AUC {self.score:.3f} on {self.n_held_out:,} rows, where chance is "
            f"{verdict.CHANCE}. Better than their shuffled copies: {passed} of "
            f"{len(self.table)} columns.",
        ]
        if chosen := self.selection:
            error = 1 - chosen.path["mean_test_score"][len(chosen.columns) - 1]
            lines.append(
                f"Minimal subset: {', '.join(map(repr, chosen.columns))} (balanced error "
                f"{error:.1%}, cross-validated on {chosen.n_rows:,} rows)."
            )
        return "\n".join(lines)


def rank_columns(
    table: pd.DataFrame,
    target: Hashable,
    *,
    ignore: Collection[Hashable] = (),
    keep: Collection[Hashable] = (),
    kernel: str = "gaussian",
    n_starts: int = 1,
    max_samples: int | None = None,
    select: bool = False,
    random_state: int = 0,
) -> Ranking:
    """Rank a table's columns by their relevance to the class labels in its column `target`.

    The columns may hold numbers or categories, with gaps. A Bayesian SVM is fitted on several
    samples of at most `max_samples` rows, and judged on rows that it has not seen; a warning says
    if it is no better than chance. `select` also looks for the minimal subset of columns.

    >>> table = pd.DataFrame({"plan": ["basic", "family", None] * 20, "age": np.arange(60) % 7})
    >>> rank_columns(table.assign(left=table["plan"].isna()), "left").table["feature"][0]
    'plan'
    """
    require_count("random_state", random_state, least=0)
    features, codes = _features_and_codes(table, target, ignore, keep)
    if max_samples is not None:
        require_count("max_samples", max_samples, least=int(codes.max()) + 1)
    size = max_samples or sample_size(features.shape[1])
    if min(size, len(codes)) > MAX_ROWS:
        raise InputError(
            f"A fit takes at most {MAX_ROWS:,} rows. Lower --max-samples (max_samples= in "
            "Python), or leave it out."
        )
    model = BayesianSVC(kernel, n_starts=n_starts, random_state=random_state % 2**32)
    random = np.random.default_rng(random_state)
    plan, relevances, trials = splits(codes, size, random), [], []
    for sample, held_out in progress(plan, "Samples"):
        fit = SampleFit(model, features.iloc[sample], codes[sample], np.bincount(codes))
        relevances.append(fit.relevances)
        if len(held_out):
            rows = features.iloc[held_out]
            trials.append(verdict.held_out_trial(fit, rows, codes[held_out], random))

    fits = pd.DataFrame(relevances, columns=features.columns)
    ranked = _best_first(fits, verdict.beats_shuffled(trials, features.shape[1]))
    selection = select_columns(features[ranked["feature"]], codes, random) if select else None
    if selection:
        ranked["selected"] = ranked["feature"].isin(selection.columns)
    ranking = Ranking(
        ranked,
        fits,
        *verdict.held_out_score(trials),
        n_rows=len(codes),
        n_sampled=max(len(split.sample) for split in plan),
        n_held_out=sum(len(split.held_out) for split in plan),
        selection=selection,
    )
    if not ranking.beats_chance:
        warnings.warn(
            f"As far as {ranking.n_held_out:,} held-out rows can tell, the classifier is no better "
            f"than chance (p = {ranking.p_value:.2g}), so do not trust this ranking. Check the "
            "target, or add rows or other columns.",
            LatentbnWarning,
            stacklevel=2,
        )
    return ranking


def _features_and_codes(
    table: pd.DataFrame, target: Hashable, ignore: Collection[Hashable], keep: Collection[Hashable]
) -> tuple[pd.DataFrame, np.ndarray]:
    """The usable columns and the class numbers, or one error with all that is wrong in either."""
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise InputError("Give a DataFrame with a row per example, the labels among its columns.")
    if isinstance(ignore, str) or isinstance(keep, str):
        raise InputError("ignore and keep take lists of names. Put a single name in brackets.")
    target = column_named(table, target)
    problems = label_problems(table[target])
    try:
        features = usable_columns(table, exclude=[target, *ignore], keep=keep)
    except InputError as error:
        problems.append(str(error))
    refuse(problems)
    # Classes go by first appearance and columns by name, so that neither the spelling of the
    # labels nor the order of the columns changes the result.
    codes = pd.factorize(class_labels(table[target]))[0]
    return features.loc[codes >= 0, sorted(features.columns, key=str)], codes[codes >= 0]


def _best_first(fits: pd.DataFrame, beats_shuffled: np.ndarray) -> pd.DataFrame:
    average = trim_mean(fits, TRIMMED)
    # Rounding makes ties of relevances that differ only by rounding error. Ties go by name.
    table = pd.DataFrame(
        {
            "feature": fits.columns,
            "relevance": (average / average.sum()).round(6),
            "spread": fits.to_numpy().std(axis=0, ddof=1).round(6),
            "beats_shuffled": beats_shuffled,
        }
    )
    return table.sort_values("relevance", ascending=False, kind="stable", ignore_index=True)
