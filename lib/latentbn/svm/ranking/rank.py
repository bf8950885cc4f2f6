"""Rank a table's columns, and run the slides' forward selection a whole column at a time."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.stats import median_abs_deviation, trim_mean
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from latentbn.errors import InputError, require_count, warn
from latentbn.progress import progress
from latentbn.svm.classifier import MAX_ROWS, BayesianSVC
from latentbn.svm.ranking import columns, samples
from latentbn.svm.ranking.encoding import TableEncoder
from latentbn.svm.selector import default_learner, forward_search

N_ROWS, N_FOLDS, PATIENCE = 2_000, 5, 10
# Now and then one fit gives a noise column a large share, so the extremes are left out.
TRIMMED = 0.2
FAR = 5  # median absolute deviations of a column's distinct values
FURTHEST = 6.0  # the largest size of a compressed value, which 200 such deviations reach
SECONDS_PER_FIT = 0.7  # of 1,000 rows


class Selection(NamedTuple):
    """The minimal subset, and the search that found it."""

    columns: list
    path: pd.DataFrame  # as `BayesianFeatureSelector.cv_results_`, scored by balanced accuracy
    n_rows: int


def select_columns(
    ordered: pd.DataFrame, codes: np.ndarray, random: np.random.Generator
) -> Selection:
    """Keep the fewest leading columns of `ordered` with which an RBF SVM does about its best."""
    # The score weighs all classes alike, so a class must be large enough to be in every fold.
    classes = [rows for rows in samples.shuffled_classes(codes, random) if len(rows) >= N_FOLDS]
    if len(classes) < 2:
        raise InputError(
            f"The selection needs two classes of at least {N_FOLDS} rows. Add rows, or rank "
            "without it."
        )
    rows = samples.stratified_sample(classes, N_ROWS)
    encoder = TableEncoder()
    x = encoder.fit_transform(ordered.iloc[rows])
    learner, grid = default_learner()
    learner.set_params(standardscaler="passthrough")
    folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=int(random.integers(2**32)))
    search = GridSearchCV(learner, grid, scoring="balanced_accuracy", cv=folds, refit=False)
    subsets = ((k, x[:, encoder.columns_ < k]) for k in range(1, ordered.shape[1] + 1))
    results, chosen = forward_search(search, subsets, codes[rows], PATIENCE)
    return Selection(list(ordered.columns[:chosen]), pd.DataFrame(results), len(rows))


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
        return self.p_value <= samples.LEVEL

    def summary(self) -> str:
        """What was sampled and how well it predicts, in a few lines."""
        passed = self.table["beats_shuffled"].sum()
        lines = [
            f"Averaged {len(self.fits)} fits, each on a stratified sample of "
            f"{self.n_sampled:,} of the {self.n_rows:,} rows.",
            f"Held-out AUC {self.score:.3f} on {self.n_held_out:,} rows, where chance is "
            f"{samples.CHANCE}. Better than their shuffled copies: {passed} of "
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
    on_start: Callable[[str], object] | None = None,
) -> Ranking:
    """Rank a table's columns by their relevance to its class labels.

    A Bayesian SVM is fitted on several samples of the rows, and judged on rows that it has not
    seen. A warning says if it is no better than chance.

    Parameters
    ----------
    table
        A row per example. Columns may hold numbers or categories, with gaps.
    target
        The column of class labels.
    ignore
        Columns to leave out.
    keep
        Columns to use though they look like IDs, dates or free text.
    kernel, n_starts
        As for `BayesianSVC`.
    max_samples
        Rows per fit. None is 1,000 to 2,000, by the number of columns.
    select
        Also look for the fewest columns that predict as well.
    random_state
        Seeds what is drawn at random.
    on_start
        Gets a sentence on how long the fits will take, if that is a while.

    Returns
    -------
    Ranking
        Its `table` has the columns, best first, and `summary()` says how far to trust it.

    Examples
    --------
    >>> table = pd.DataFrame({"plan": ["basic", "family", None] * 20, "age": np.arange(60) % 7})
    >>> rank_columns(table.assign(left=table["plan"].isna()), "left").table["feature"][0]
    'plan'
    """
    require_count("random_state", random_state, least=0)
    features, codes = _without_copies(*_features_and_codes(table, target, ignore, keep))
    features = features.apply(_compressed)
    if max_samples is not None:
        require_count("max_samples", max_samples, least=int(codes.max()) + 1)
    size = max_samples or samples.sample_size(features.shape[1])
    if min(size, len(codes)) > MAX_ROWS:
        raise InputError(
            f"A fit takes at most {MAX_ROWS:,} rows. Lower `max_samples`, or leave it out."
        )
    model = BayesianSVC(kernel, n_starts=n_starts, random_state=random_state % 2**32)
    random = np.random.default_rng(random_state)
    plan, relevances, trials = samples.splits(codes, size, random), [], []
    if on_start and (sentence := _duration(plan, codes.max() + 1, features.shape[1], n_starts)):
        on_start(sentence)
    for sample, unseen in progress(plan, "Samples"):
        fit = samples.SampleFit(model, features.iloc[sample], codes[sample], np.bincount(codes))
        relevances.append(fit.relevances)
        if len(unseen):
            rows = features.iloc[unseen]
            trials.append(samples.held_out_trial(fit, rows, codes[unseen], random))

    fits = pd.DataFrame(relevances, columns=features.columns)
    ranked = _best_first(fits, samples.beats_shuffled(trials, features.shape[1]))
    selection = select_columns(features[ranked["feature"]], codes, random) if select else None
    if selection:
        ranked["selected"] = ranked["feature"].isin(selection.columns)
    ranking = Ranking(
        ranked,
        fits,
        *samples.held_out_score(trials),
        n_rows=len(codes),
        n_sampled=max(len(split.sample) for split in plan),
        n_held_out=sum(len(split.held_out) for split in plan),
        selection=selection,
    )
    if not ranking.beats_chance:
        warn(
            f"As far as {ranking.n_held_out:,} held-out rows can tell, the classifier is no better "
            f"than chance (p = {ranking.p_value:.2g}), so do not trust this ranking. Check the "
            "target, or add rows or other columns."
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
    target = columns.column_named(table, target)
    problems = columns.label_problems(table[target])
    try:
        features = columns.usable_columns(table, exclude=[target, *ignore], keep=keep)
    except InputError as error:
        problems.append(str(error))
    columns.refuse(problems)
    # Classes go by first appearance and columns by name, so that neither the spelling of the
    # labels nor the order of the columns changes the result.
    codes = pd.factorize(columns.class_labels(table[target]))[0]
    return features.loc[codes >= 0, sorted(features.columns, key=str)], codes[codes >= 0]


def _without_copies(features: pd.DataFrame, codes: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Count a copied row once, or a fit would be judged on rows that it has learnt by heart."""
    cells = np.column_stack([pd.factorize(column)[0] for _, column in features.items()])
    _, first, patterns = np.unique(cells, return_index=True, return_inverse=True, axis=0)
    if len(first) == len(cells):
        return features, codes
    # A few categories repeat by themselves, and then do so with each column shuffled too.
    by_chance = len(np.unique(np.random.default_rng(0).permuted(cells, axis=0), axis=0))
    if by_chance < 1.5 * len(first) and len(cells) - len(first) < 1.5 * (len(cells) - by_chance):
        return features, codes
    # Equal rows with different labels are observations of their own.
    kept = np.isin(patterns, patterns[codes != codes[first][patterns]])
    kept[first] = True
    if not kept.all():
        warn(f"Rows that repeat another count once, which leaves {kept.sum():,} of {len(kept):,}.")
    return features[kept], codes[kept]


def _compressed(column: pd.Series) -> pd.Series:
    """The column on a logarithmic scale, if far values such as 999999 squeeze all its others."""
    if not is_numeric_dtype(column) or column.nunique() < 3:
        return column
    values = column.astype(float)
    distinct = values.dropna().unique()
    scaled = ((values - np.median(distinct)) / median_abs_deviation(distinct)).clip(-1e99, 1e99)
    if scaled.std() < 2 * scaled.clip(-FAR, FAR).std():
        return column
    return np.arcsinh(scaled).clip(-FURTHEST, FURTHEST)


def _duration(plan: list, n_classes: int, n_columns: int, n_starts: int) -> str | None:
    """Each class beyond two is a problem of its own, in every sample."""
    n_fits = len(plan) * n_starts * (1 if n_classes == 2 else n_classes)
    rows = len(plan[0].sample)
    seconds = n_fits * SECONDS_PER_FIT * (rows / 1_000) ** 2.5 * (1 + n_columns / 200)
    if seconds < 30:
        return None
    return (
        f"This takes {n_fits} fits of {rows:,} rows: roughly {max(1, round(seconds / 60))} min on "
        f"two cores. A lower `max_samples` is faster."
    )


def _best_first(fits: pd.DataFrame, beats_shuffled: np.ndarray) -> pd.DataFrame:
    average = trim_mean(fits, TRIMMED)
    # Rounding makes ties of relevances that differ only by rounding error. Ties go by name.
    table = pd.DataFrame({"feature": fits.columns}).assign(
        relevance=(average / average.sum()).round(6),
        spread=fits.to_numpy().std(axis=0, ddof=1).round(6),
        beats_shuffled=beats_shuffled,
    )
    return table.sort_values("relevance", ascending=False, kind="stable", ignore_index=True)
