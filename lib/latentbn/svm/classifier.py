"""The Bayesian SVM as a scikit-learn classifier."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from latentbn.errors import InputError, require_count
from latentbn.progress import progress
from latentbn.svm.kernels import KERNELS
from latentbn.svm.posterior import HyperparameterPosterior, descend

MAX_ROWS = 5_000
MAX_CELLS = 50_000_000  # of a sparse table; a fit holds about five dense copies
START_SPREAD = 1.0  # standard deviation of a restart's log hyperparameters about the first start


class BayesianSVC(ClassifierMixin, BaseEstimator):
    """A support vector classifier that gives probabilities and a relevance for every feature.

    The latent function has a Gaussian-process prior with one parameter κa per feature, and the
    labels have the trigonometric likelihood. The κa are fitted by maximising the evidence, and a
    feature's relevance is κa / Σ κa. More than two classes are fitted one against the rest.

    Parameters
    ----------
    kernel : "gaussian" or "linear"
        The covariance function of the prior.
    n_starts : int
        Descents per two-class problem. The first starts at κa = 1/features, κ0 = κb = 1; the
        others at random around that point.
    standardize : bool
        Scale each column to variance 1. If False, all columns are divided by one number, which
        keeps their relative scales. With more columns than rows, those that are mostly zero always
        share one number, or rare words would drown common ones. Columns are centred either way.
    prior_width : "auto", float or None
        Standard deviation of a Gaussian prior on the ln κa about their mean; None for no prior.
        "auto" is 1 with more features than rows, and None otherwise.
    max_iter : int
        Evaluations of the evidence per descent.
    max_samples : int or None
        Fit on at most this many rows, drawn class by class. Needed beyond 5,000 rows.
    groups : array of shape (features,) or None
        Features with the same entry share one κa, as the indicators of one category should.
    random_state : int, RandomState or None
        Seeds the restarts and the draw of rows.

    Attributes
    ----------
    relevances_ : array of shape (features,)
        The means over the starts. They add up to 1.
    relevances_std_ : array of shape (features,)
        The standard deviations over the starts.
    class_relevances_ : array of shape (problems, features)
        The means for each class against the rest; one row for two classes.
    posteriors_ : list of HyperparameterPosterior
        One per problem. Their kernels see `((X - offset_) / scale_)[:, varying_]`.
    support_ : array
        Numbers of the training rows that are a support vector at a problem's best minimum.
    n_iter_ : int
        Evaluations that the longest descent took.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(80, 4))
    >>> int(BayesianSVC().fit(X, np.abs(X[:, 2]) > 0.7).relevances_.argmax())
    2
    """

    groups: ArrayLike | None = None  # for estimators that were pickled without it

    def __init__(
        self,
        kernel: str = "gaussian",
        *,
        n_starts: int = 1,
        standardize: bool = True,
        prior_width: float | str | None = "auto",
        max_iter: int = 30,
        max_samples: int | None = None,
        groups: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_starts = n_starts
        self.standardize = standardize
        self.prior_width = prior_width
        self.max_iter = max_iter
        self.max_samples = max_samples
        self.groups = groups
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the hyperparameters and the latent function.

        Parameters
        ----------
        X
            A row per example and a column per feature.
        y
            A class label per row.

        Returns
        -------
        BayesianSVC
            Itself.
        """
        self._check_settings()
        features, labels = check_training_data(self, X, y)
        if self.groups is not None and np.shape(self.groups) != features.shape[1:]:
            raise InputError(f"groups needs one entry for each of {features.shape[1]} features.")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        random = check_random_state(self.random_state)
        rows = self._choose_rows(codes, random)
        features = dense(features[rows])
        self._fit_scaling(features)
        x, codes = self._scaled(features), codes[rows]

        positives = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        self.posteriors_ = [
            self._fit_two_classes(x, np.where(codes == positive, 1.0, -1.0), random)
            for positive in _progress_if_several(positives, "Classes")
        ]
        # Weighting by evidence would in effect pick one start; the plain mean is steadier.
        relevances = np.zeros((len(positives), self.n_starts, features.shape[1]))
        relevances[..., self.varying_] = [posterior.relevances for posterior in self.posteriors_]
        self.class_relevances_ = relevances.mean(axis=1)
        self.relevances_ = self.class_relevances_.mean(axis=0)
        self.relevances_std_ = relevances.mean(axis=0).std(axis=0)
        best = [posterior.minima[posterior.weights.argmax()] for posterior in self.posteriors_]
        self.support_ = rows[np.any([minimum.latent.alpha > 0 for minimum in best], axis=0)]
        self.n_iter_ = max(end.n_evaluations for each in self.posteriors_ for end in each.minima)
        return self

    @property
    def feature_importances_(self) -> np.ndarray:
        """`relevances_`, under the name that `SelectFromModel` and `RFE` look for."""
        check_is_fitted(self)
        return self.relevances_

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        X
            A row per example and a column per feature.

        Returns
        -------
        numpy.ndarray
            A row per example, and a column per class in the order of `classes_`.
        """
        positive = self._predict_problems(X)[0]
        if len(self.classes_) == 2:
            return np.hstack([1 - positive, positive])
        positive = np.maximum(positive, np.finfo(float).tiny)  # every problem may say "the rest"
        return positive / positive.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class.

        Parameters
        ----------
        X
            A row per example and a column per feature.

        Returns
        -------
        numpy.ndarray
            A label per row.
        """
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def latent_mean_and_variance(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The posterior moments of the latent function f.

        Parameters
        ----------
        X
            A row per example and a column per feature.

        Returns
        -------
        tuple of numpy.ndarray
            The means and the variances: of shape (rows,) for two classes, else (rows, classes).
        """
        _, mean, variance = self._predict_problems(X)
        return (mean[:, 0], variance[:, 0]) if len(self.classes_) == 2 else (mean, variance)

    def _predict_problems(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = self._scaled(dense(_validated(self, X, reset=False)))
        return np.stack([posterior.predict(x) for posterior in self.posteriors_], axis=-1)

    def _check_settings(self) -> None:
        if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
            raise InputError(f"Unknown kernel {self.kernel!r}. Choose {' or '.join(KERNELS)}.")
        require_count("n_starts", self.n_starts)
        require_count("max_iter", self.max_iter)
        if self.max_samples is not None:
            require_count("max_samples", self.max_samples)
        width: Any = self.prior_width
        if width not in ("auto", None) and not (isinstance(width, Real) and float(width) > 0):
            raise InputError(f"prior_width must be 'auto', None or above 0, not {width!r}.")

    def _choose_rows(self, codes: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        n_rows = min(len(codes), self.max_samples or len(codes))
        if n_rows > MAX_ROWS:
            raise InputError(
                f"{n_rows:,} rows are too many: time grows with their cube, and the limit is "
                f"{MAX_ROWS:,}. Set max_samples, for example to 2000, to fit on a random sample."
            )
        if n_rows == len(codes):
            return np.arange(n_rows)
        if n_rows < len(self.classes_):
            raise InputError(f"max_samples={n_rows} cannot hold {len(self.classes_)} classes.")
        # Each class is spread over [0, 1) from 0, so the sample keeps the shares and every class.
        position = np.empty(len(codes))
        for code, count in enumerate(np.bincount(codes)):
            position[codes == code] = random.permutation(count) / count
        return np.sort(np.argsort(position, kind="stable")[:n_rows])

    def _fit_scaling(self, features: np.ndarray) -> None:
        magnitude = np.abs(features).max(axis=0)
        # A column that varies only in its last digits holds rounding error, not information.
        self.varying_ = np.ptp(features, axis=0) > 4 * np.finfo(float).eps * magnitude
        if not self.varying_.any():
            raise InputError("Every feature is constant, so none can tell the classes apart.")
        magnitude[magnitude == 0] = 1
        bounded = features / magnitude  # its squares neither overflow nor vanish
        self.offset_ = bounded.mean(axis=0) * magnitude
        spread = (bounded.std(axis=0) * magnitude)[self.varying_]
        is_wide = len(spread) > len(features)
        mostly_zero = (features == 0).mean(axis=0)[self.varying_] > 0.5
        if (shared := (mostly_zero & is_wide) | (not self.standardize)).any():
            largest = spread[shared].max()
            spread[shared] = largest * np.sqrt(np.mean((spread[shared] / largest) ** 2))
        self.scale_ = np.ones(features.shape[1])
        self.scale_[self.varying_] = spread

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(((features - self.offset_) / self.scale_)[:, self.varying_])

    def _fit_two_classes(
        self, x: np.ndarray, y: np.ndarray, random: np.random.RandomState
    ) -> HyperparameterPosterior:
        n_rows, n_features = x.shape
        groups = None
        if self.groups is not None:
            groups = np.unique(np.asarray(self.groups)[self.varying_], return_inverse=True)[1]
        n_parameters = n_features if groups is None else groups.max() + 1
        automatic = 1.0 if n_parameters > n_rows else None
        width = automatic if isinstance(self.prior_width, str) else self.prior_width
        # With κa near 1 all rows would be far apart, and the gradient would vanish.
        first = KERNELS[self.kernel](np.full(n_features, 1 / n_features))
        shifts = random.normal(0, START_SPREAD, (self.n_starts - 1, len(first.logs)))
        if groups is not None:
            shifts[:, -n_features:] = shifts[:, -n_features:][:, groups]
        starts = [first, *(first.from_logs(first.logs + shift) for shift in shifts)]
        descents = _progress_if_several(starts, "Starts")
        minima = [descend(x, y, start, width, self.max_iter, groups) for start in descents]
        return HyperparameterPosterior(minima)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def dense(x: Any) -> Any:
    """The table with its zeros written out, if it is sparse."""
    if issparse(x) and x.shape[0] * x.shape[1] > MAX_CELLS:
        raise InputError(
            f"A sparse table of {x.shape[0]:,} by {x.shape[1]:,} is too large to write out. Keep "
            "fewer columns first, as in make_pipeline(SelectKBest(k=1000), BayesianSVC())."
        )
    return x.toarray() if issparse(x) else x


def _progress_if_several(items: Sequence[Any], label: str) -> Iterable[Any]:
    return progress(items, label) if len(items) > 1 else items


def _validated(estimator: BaseEstimator, x: ArrayLike, **options: Any) -> Any:
    """What scikit-learn's `validate_data` returns, with our errors."""
    options |= {"dtype": float, "accept_sparse": "csr", "ensure_all_finite": issparse(x)}
    try:
        checked = validate_data(estimator, x, **options)
        if "y" in options:
            check_classification_targets(checked[1])
    except ValueError as error:
        raise InputError(str(error)) from error
    features = checked[0] if "y" in options else checked
    if not issparse(features) and not np.isfinite(features).all():
        row, column = np.argwhere(~np.isfinite(features))[0]
        names = getattr(estimator, "feature_names_in_", None)
        name = f"{column + 1} (counted from 1)" if names is None else repr(names[column])
        raise InputError(
            f"X holds NaN or infinity, first in row {row} (counted from 0), column {name}. "
            "Drop such rows, or fill them in, for example with sklearn.impute.SimpleImputer."
        )
    return checked


def check_training_data(estimator: BaseEstimator, x: ArrayLike, y: Any) -> tuple[Any, np.ndarray]:
    """Return finite float features and their class labels, and note the columns on `estimator`."""
    if y is not None and pd.isna(np.asarray(y)).any():
        raise InputError("y holds NaN or another missing label. Drop those rows.")
    features, labels = _validated(estimator, x, y=y)
    if (labels == labels[0]).all():
        raise InputError(f"All rows belong to one class, '{labels[0]}'. At least two are needed.")
    return features, labels
