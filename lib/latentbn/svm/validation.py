"""Checks of data and settings that both estimators share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from latentbn.errors import InputError


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def _require_finite(estimator: BaseEstimator, x: np.ndarray) -> None:
    if not np.isfinite(x).all():
        row, column = np.argwhere(~np.isfinite(x))[0]
        name = getattr(estimator, "feature_names_in_", range(x.shape[1]))[column]
        raise InputError(
            f"X holds NaN or infinity, first in row {row} (counted from 0), column {name!r}. "
            "Drop such rows, or fill them in, for example with sklearn.impute.SimpleImputer."
        )


def check_training_data(
    estimator: BaseEstimator, x: ArrayLike, y: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return finite float features and their class labels, and note the columns on `estimator`."""
    if y is not None and pd.isna(np.asarray(y)).any():
        raise InputError("y holds NaN or another missing label. Drop those rows.")
    with _as_input_error():
        features, labels = validate_data(estimator, x, y, dtype=float, ensure_all_finite=False)
        check_classification_targets(labels)
    _require_finite(estimator, features)
    if (labels == labels[0]).all():
        raise InputError(f"All rows belong to one class, '{labels[0]}'. At least two are needed.")
    return features, labels


def check_new_data(estimator: BaseEstimator, x: ArrayLike) -> np.ndarray:
    """Return finite float features that have the columns `estimator` was fitted on."""
    with _as_input_error():
        features = validate_data(estimator, x, dtype=float, ensure_all_finite=False, reset=False)
    _require_finite(estimator, features)
    return features
