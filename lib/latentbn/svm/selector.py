"""Forward selection along a ranking of the features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import BaseCrossValidator, GridSearchCV, StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from latentbn.errors import InputError, require_count
from latentbn.progress import progress
from latentbn.svm.classifier import BayesianSVC, check_training_data, dense

MOST_OF_WIDE = 1_024  # features that are tried in a wide table, unless `max_features` is given


def default_learner() -> tuple[Pipeline, dict[str, list[Any]]]:
    """An RBF support vector machine on standardised features, and the grid to tune it on."""
    grid: dict[str, list[Any]] = {"svc__C": [1, 10], "svc__gamma": ["scale", 0.25, 1]}
    # Unweighted, it would answer with the largest class whatever features it is given.
    return make_pipeline(StandardScaler(), SVC(class_weight="balanced")), grid


def fewest_features(means: list[float], standard_errors: list[float]) -> int:
    """The first step, counted from 1, whose score is within one standard error of the best."""
    best = int(np.argmax(means))
    return int(np.argmax(np.array(means) >= means[best] - standard_errors[best])) + 1


def forward_search(
    search: GridSearchCV, subsets: Iterator[tuple[int, Any]], labels: np.ndarray, patience: int
) -> tuple[dict[str, list[Any]], int]:
    """Run `search` on each k and its top k features; return the scores, and how many to keep."""
    results: dict[str, list[Any]] = {
        name: [] for name in ("n_features", "mean_test_score", "standard_error", "params")
    }
    # An iterator has no length, so the bar promises no end: the search mostly stops early.
    for k, x in progress(subsets, "Features"):
        scores = search.fit(x, labels).cv_results_
        best = scores["rank_test_score"].argmin()
        if not np.isfinite(scores["mean_test_score"][best]):
            raise InputError("A fold could not be scored. Use fewer folds or another scoring.")
        results["n_features"].append(k)
        results["mean_test_score"].append(scores["mean_test_score"][best])
        degrees_of_freedom = max(search.n_splits_ - 1, 1)
        results["standard_error"].append(scores["std_test_score"][best] / degrees_of_freedom**0.5)
        results["params"].append(scores["params"][best])
        chosen = fewest_features(results["mean_test_score"], results["standard_error"])
        if len(results["params"]) - chosen >= patience:
            break
    return results, results["n_features"][chosen - 1]


class BayesianFeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Keep the fewest top-ranked features with which a classifier does about as well as it can.

    For k = 1, 2, ... `estimator` is tuned by a cross-validated grid search on the k most relevant
    features. The choice is the smallest k that scores within one standard error of the best. The
    search ends once `patience` further steps have not changed that choice.

    With more columns than rows, some columns fit any labels by chance, and a ranking that has seen
    a fold would stop the search at those. So there each fold is ranked afresh, and k doubles.

    Parameters
    ----------
    estimator : classifier or None
        None is an RBF `SVC` that weighs all classes alike, on standardised features, with a small
        grid over C and gamma.
    param_grid : dict, list of dicts or None
        As for `GridSearchCV`. None leaves a given estimator's settings as they are.
    ranker : estimator or None
        Anything with `feature_importances_` or `coef_` once fitted, or a pipeline that filters and
        scales the columns for one; None is `BayesianSVC()`. Wrap a fitted one in
        `sklearn.frozen.FrozenEstimator` to reuse it.
    cv : int, splitter or iterable of splits
        A number means that many shuffled, stratified folds. Every k sees the same folds.
    scoring, n_jobs
        As for `GridSearchCV`.
    patience : int
        The longest plateau that the search crosses.
    max_features : int or None
        The most features to try. None is all, or 1,024 with more columns than rows.
    random_state : int, RandomState or None
        Seeds the folds and the default ranker.

    Attributes
    ----------
    ranker_
        The fitted ranker.
    relevances_
        Its relevance for each column.
    order_ : array
        Column numbers, most relevant first.
    n_features_ : int
        How many were kept.
    cv_results_ : dict of lists
        `n_features`, `mean_test_score`, `standard_error` and `params` for each k tried. Where the
        ranking has seen every fold, these scores are optimistic.
    best_params_
        The settings chosen.
    estimator_
        The estimator, fitted with those settings on `transform(X)`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(80, 4))
    >>> BayesianFeatureSelector(random_state=0).fit(X, X[:, 2] > 0).get_support(indices=True)
    array([2])
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        param_grid: dict[str, Sequence] | list[dict[str, Sequence]] | None = None,
        *,
        ranker: BaseEstimator | None = None,
        cv: int | BaseCrossValidator | Iterable = 5,
        scoring: str | Callable | None = "balanced_accuracy",
        patience: int = 10,
        max_features: int | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.ranker = ranker
        self.cv = cv
        self.scoring = scoring
        self.patience = patience
        self.max_features = max_features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Rank the features, then choose how many to keep.

        Parameters
        ----------
        X
            A row per example and a column per feature.
        y
            A class label per row.

        Returns
        -------
        BayesianFeatureSelector
            Itself.
        """
        require_count("patience", self.patience)
        if self.max_features is not None:
            require_count("max_features", self.max_features)
        x, labels = check_training_data(self, X, y)
        folds = self._folds(x, labels)
        self.ranker_, self.relevances_, self.order_ = self._ranked(x, labels)
        sizes: Sequence[int] = range(1, len(self.order_[: self.max_features]) + 1)
        orders = [self.order_] * len(folds)
        if x.shape[1] > len(labels):
            most = min(self.max_features or MOST_OF_WIDE, np.count_nonzero(self.relevances_) or 1)
            sizes = [*(2**step for step in range(int(most - 1).bit_length())), int(most)]
            orders = [
                self._ranked(x[rows], labels[rows])[2] for rows, _ in progress(folds, "Folds")
            ]

        # Each fold gets its own copy of the rows, which holds its own top k columns.
        subsets = ((k, np.vstack([dense(x[:, np.sort(it[:k])]) for it in orders])) for k in sizes)
        search = self._grid_search(
            [[rows + number * len(labels) for rows in fold] for number, fold in enumerate(folds)]
        )
        results, chosen = forward_search(
            search, subsets, np.tile(labels, len(folds)), self.patience
        )
        self.cv_results_, self.n_features_ = results, chosen
        self.best_params_ = results["params"][sizes.index(chosen)]
        self.estimator_ = clone(search.estimator).set_params(**clone(self.best_params_, safe=False))
        self.estimator_.fit(dense(x[:, self._get_support_mask()]), labels)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Keep the chosen features.

        Parameters
        ----------
        X
            A row per example, with all the columns.

        Returns
        -------
        numpy.ndarray
            The chosen columns in their old order, dense even if `X` is sparse.
        """
        return dense(super().transform(X))

    def _folds(self, x: Any, labels: np.ndarray) -> list:
        splitter = self.cv
        try:
            if isinstance(splitter, int | np.integer):
                splitter = StratifiedKFold(splitter, shuffle=True, random_state=self.random_state)
            folds = check_cv(splitter, labels, classifier=True).split(x, labels)
            return [[np.arange(len(labels))[rows] for rows in fold] for fold in folds]
        except ValueError as error:
            raise InputError(f"The rows cannot be split with cv={self.cv!r}: {error}") from error

    def _grid_search(self, folds: list) -> GridSearchCV:
        estimator, grid = default_learner() if self.estimator is None else (self.estimator, {})
        return GridSearchCV(
            estimator,
            grid if self.param_grid is None else self.param_grid,
            scoring=self.scoring,
            cv=folds,
            n_jobs=self.n_jobs,
            refit=False,
            error_score="raise",
        )

    def _ranked(self, x: Any, labels: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """A fitted ranker, its relevance for each column of `x`, and their order."""
        default = BayesianSVC(random_state=self.random_state)
        ranker = clone(default if self.ranker is None else self.ranker).fit(x, labels)
        names = seen = np.array([f"x{number}" for number in range(x.shape[1])], dtype=object)
        if len(steps := getattr(ranker, "steps", [(None, ranker)])) > 1:
            seen = Pipeline(steps[:-1]).get_feature_names_out(names)
        last = steps[-1][1]
        scores = np.abs(np.atleast_2d(last.coef_)).sum(axis=0) if hasattr(last, "coef_") else ()
        scores = getattr(last, "feature_importances_", scores)
        if np.shape(scores) != seen.shape or not set(seen) <= set(names):
            raise InputError("The ranker must have feature_importances_, one per column of X.")
        relevances = pd.Series(scores, seen).reindex(names, fill_value=0).to_numpy()
        return ranker, relevances, np.argsort(-relevances, kind="stable")

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.order_[: self.n_features_])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags
