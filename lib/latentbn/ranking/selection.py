"""The slides' forward selection, a whole column at a time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from latentbn.errors import InputError
from latentbn.ranking.encoding import TableEncoder
from latentbn.ranking.sampling import shuffled_classes, stratified_sample
from latentbn.svm.selector import default_learner, forward_search

N_ROWS, N_FOLDS, PATIENCE = 2_000, 5, 10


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
    classes = [rows for rows in shuffled_classes(codes, random) if len(rows) >= N_FOLDS]
    if len(classes) < 2:
        raise InputError(
            f"The selection needs two classes of at least {N_FOLDS} rows. Add rows, or rank "
            "without it."
        )
    rows = stratified_sample(classes, N_ROWS)
    encoder = TableEncoder()
    x = encoder.fit_transform(ordered.iloc[rows])
    learner, grid = default_learner()
    # Unweighted, the learner would answer with the largest class whatever columns it is given.
    learner.set_params(standardscaler="passthrough", svc__class_weight="balanced")
    folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=int(random.integers(2**32)))
    search = GridSearchCV(learner, grid, scoring="balanced_accuracy", cv=folds, refit=False)
    subsets = (x[:, encoder.columns_ <= last] for last in range(ordered.shape[1]))
    results, chosen = forward_search(search, subsets, codes[rows], PATIENCE)
    return Selection(list(ordered.columns[:chosen]), pd.DataFrame(results), len(rows))
