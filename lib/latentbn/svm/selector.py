"""Forward selection along a ranking of the features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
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
from latentbn.svm.classifier import BayesianSVC, check_training_data


def default_learner() -> tuple[Pipeline, dict[str, list[Any]]]:
    """An RBF support vector machine on standardised features, and the grid to tune it on."""
    grid: dict[str, list[Any]] = {"svc__C": [1, 10], "svc__gamma": ["scale", 0.25, 1]}
    return make_pipeline(StandardScaler(), SVC()), grid


def fewest_features(means: list[float], standard_errors: list[float]) -> int:
    """The smallest k whose score is within one standard error of the best score."""
    best = int(np.argmax(means))
    return int(np.argmax(np.array(means) >= means[best] - standard_errors[best])) + 1


def forward_search(
    search: GridSearchCV, subsets: Iterator[np.ndarray], labels: np.ndarray, patience: int
) -> tuple[dict[str, list[Any]], int]:
    """Run `search` on the top 1, 2, ... features; return the scores, and how many to keep."""
    results: dict[str, list[Any]] = {
        name: [] for name in ("n_features", "mean_test_score", "standard_error", "params")
    }
    # An iterator has no length, so the bar promises no end: the search mostly stops early.
    for k, x in enumerate(progress(subsets, "Features"), start=1):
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
        if k - chosen >= patience:
            break
    return results, chosen


class BayesianFeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Keep the fewest top-ranked features with which a classifier does about as well as it can.

    For k = 1, 2, ... `estimator` is tuned by a cross-validated grid search on the k most relevant
    features. The choice is the smallest k that scores within one standard error of the best. The
    search ends once `patience` further features have not changed that choice.

    Parameters
    ----------
    estimator : classifier or None
        None is an RBF `SVC` on standardised features, with a small grid over C and gamma.
    param_grid : dict, list of dicts or None
        As for `GridSearchCV`. None leaves a given estimator's settings as they are.
    ranker : estimator or None
        Anything with `feature_importances_` once fitted; None is `BayesianSVC()`. Wrap a fitted
        one in `sklearn.frozen.FrozenEstimator` to reuse it.
    cv : int, splitter or iterable of splits
        A number means that many shuffled, stratified folds. Every k sees the same folds.
    scoring, n_jobs
        As for `GridSearchCV`.
    patience : int
        The longest plateau that the search crosses.
    max_features : int or None
        The most features to try.
    random_state : int, RandomState or None
        Seeds the folds and the default ranker.

    Attributes
    ----------
    ranker_, relevances_
        The fitted ranker and its relevances.
    order_ : array
        Column numbers, most relevant first.
    n_features_ : int
        How many were kept.
    cv_results_ : dict of lists
        `n_features`, `mean_test_score`, `standard_error` and `params` for each k tried. The ranking
        has seen every fold, so these scores are optimistic.
    best_params_, estimator_
        The settings chosen, and the estimator fitted with them on `transform(X)`.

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
        scoring: str | Callable | None = None,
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
        search = self._grid_search(x, labels)
        self._rank(x, labels)

        sizes = range(1, len(self.order_[: self.max_features]) + 1)
        subsets = (x[:, np.sort(self.order_[:k])] for k in sizes)
        results, chosen = forward_search(search, subsets, labels, self.patience)
        self.cv_results_, self.n_features_ = results, chosen
        self.best_params_ = results["params"][chosen - 1]
        self.estimator_ = clone(search.estimator).set_params(**clone(self.best_params_, safe=False))
        self.estimator_.fit(x[:, self._get_support_mask()], labels)
        return self

    def _grid_search(self, x: np.ndarray, labels: np.ndarray) -> GridSearchCV:
        estimator, grid = default_learner() if self.estimator is None else (self.estimator, {})
        splitter = self.cv
        try:
            if isinstance(splitter, int | np.integer):
                splitter = StratifiedKFold(splitter, shuffle=True, random_state=self.random_state)
            folds = list(check_cv(splitter, labels, classifier=True).split(x, labels))
        except ValueError as error:
            raise InputError(f"The rows cannot be split with cv={self.cv!r}: {error}") from error
        return GridSearchCV(
            estimator,
            grid if self.param_grid is None else self.param_grid,
            scoring=self.scoring,
            cv=folds,
            n_jobs=self.n_jobs,
            refit=False,
            error_score="raise",
        )

    def _rank(self, x: np.ndarray, labels: np.ndarray) -> None:
        default = BayesianSVC(random_state=self.random_state)
        self.ranker_ = clone(default if self.ranker is None else self.ranker).fit(x, labels)
        self.relevances_ = np.asarray(getattr(self.ranker_, "feature_importances_", ()))
        if self.relevances_.shape != (x.shape[1],):
            raise InputError("The ranker must have feature_importances_, one per column of X.")
        self.order_ = np.argsort(-self.relevances_, kind="stable")

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.order_[: self.n_features_])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
