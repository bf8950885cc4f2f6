import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from latentbn.errors import InputError
from latentbn.svm import BayesianFeatureSelector, BayesianSVC
from latentbn.svm.selector import fewest_features


class LeftToRight(BaseEstimator):
    def fit(self, x, y):
        self.feature_importances_ = -np.arange(x.shape[1])
        return self


@parametrize_with_checks(
    [BayesianFeatureSelector(GaussianNB(), ranker=BayesianSVC(max_iter=2), cv=2, patience=1)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_defaults_work_in_a_pipeline_with_column_names():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    y = np.where(frame["b"] * frame["d"] > 0, "same", "other")
    pipeline = make_pipeline(BayesianFeatureSelector(random_state=0), KNeighborsClassifier())
    pipeline.fit(frame[:150], y[:150])
    selector = pipeline[0]
    assert selector.get_feature_names_out().tolist() == ["b", "d"]
    assert pipeline.score(frame[150:], y[150:]) > 0.85
    assert selector.estimator_.score(selector.transform(frame[150:]), y[150:]) > 0.85


@pytest.mark.parametrize(("patience", "tried", "kept"), [(2, 3, 1), (5, 10, 5)])
def test_patience_decides_whether_a_plateau_is_crossed(patience, tried, kept):
    first, second, *noise = np.random.default_rng(0).normal(size=(10, 300))
    x = np.column_stack([first, first, first, first, second, *noise])
    selector = BayesianFeatureSelector(
        KNeighborsClassifier(), ranker=LeftToRight(), patience=patience, random_state=0
    ).fit(x, first * second > 0)
    assert selector.cv_results_["n_features"] == list(range(1, tried + 1))
    assert selector.get_support(indices=True).tolist() == list(range(kept))


def test_each_size_gets_the_best_score_of_the_grid():
    x = np.random.default_rng(0).normal(size=(90, 4))
    y, folds, counts = x[:, 0] + x[:, 1] + x[:, 3] > 0, KFold(3), [1, 15]
    selector = BayesianFeatureSelector(
        KNeighborsClassifier(),
        {"n_neighbors": counts},
        ranker=FrozenEstimator(LeftToRight().fit(x, y)),
        cv=folds.split(x),
        max_features=2,
        scoring="accuracy",
    ).fit(x, y)
    expected = [
        max(cross_val_score(KNeighborsClassifier(n), x[:, :k], y, cv=folds).mean() for n in counts)
        for k in (1, 2)
    ]
    assert selector.cv_results_["mean_test_score"] == pytest.approx(expected)
    assert selector.estimator_.n_neighbors == selector.best_params_["n_neighbors"]


def test_noise_in_a_wide_table_scores_as_noise():
    x, y = np.random.default_rng(0).normal(size=(60, 2000)), np.arange(60) % 2
    ranker = make_pipeline(SelectKBest(k=20), RidgeClassifier())
    selector = BayesianFeatureSelector(GaussianNB(), ranker=ranker, random_state=0).fit(x, y)
    assert selector.cv_results_["n_features"] == [1, 2, 4, 8, 16, 20]
    whole = make_pipeline(SelectKBest(k=20), GaussianNB())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    honest = cross_val_score(whole, x, y, cv=folds).mean()
    assert selector.cv_results_["mean_test_score"][-1] == pytest.approx(honest, abs=1e-9)
    assert honest < 0.7


def test_a_filtered_ranking_of_a_sparse_table_names_the_tables_own_columns():
    x = np.random.default_rng(0).poisson(0.3, (60, 200))
    x[:, 150] += 5 * (y := np.arange(60) % 2)
    ranker = make_pipeline(SelectKBest(k=4), BayesianSVC(max_iter=5))
    selector = BayesianFeatureSelector(ranker=ranker, cv=2).fit(csr_array(x), y)
    assert selector.get_support(indices=True).tolist() == [150]
    assert selector.estimator_.score(selector.transform(csr_array(x)), y) == 1


def test_a_rare_class_is_not_given_up():
    x = np.random.default_rng(0).normal(size=(900, 2))
    y = np.arange(900) % 20 == 0
    x[y] += 1.2
    selector = BayesianFeatureSelector(ranker=LeftToRight(), cv=3, random_state=0)
    selector.fit(x[:400], y[:400])
    assert selector.estimator_.predict(selector.transform(x[400:]))[y[400:]].mean() > 0.5


def test_a_gain_within_one_standard_error_buys_no_more_features():
    assert fewest_features([0.6, 0.89, 0.9], [0.02] * 3) == 2
    assert fewest_features([0.6, 0.87, 0.9], [0.02] * 3) == 3


@pytest.mark.parametrize(
    "setting",
    [
        {"patience": 0},
        {"cv": 50},
        {"ranker": GaussianNB()},
        {"ranker": make_pipeline(PCA(), LeftToRight())},
    ],
)
def test_bad_settings_are_named(setting):
    x = np.random.default_rng(0).normal(size=(20, 2))
    with pytest.raises(InputError, match=next(iter(setting))):
        BayesianFeatureSelector(**setting).fit(x, x[:, 0] > 0)
