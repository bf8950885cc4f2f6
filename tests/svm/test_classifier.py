import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from latentbn.errors import InputError
from latentbn.study.tables import load_challenge
from latentbn.svm import BayesianSVC

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def xor(rows=150, seed=0):
    """Only columns 1 and 4 matter, and only together."""
    x = np.random.default_rng(seed).normal(size=(rows, 6))
    return x, x[:, 1] * x[:, 4] > 0


@pytest.mark.filterwarnings("default::UserWarning")
@parametrize_with_checks([BayesianSVC(max_iter=3), BayesianSVC("linear", n_starts=2, max_iter=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_finds_features_that_matter_only_together():
    model = BayesianSVC().fit(*xor())
    assert model.relevances_[[1, 4]].sum() > 0.98
    assert model.relevances_.sum() == pytest.approx(1)
    assert model.score(*xor(1500, seed=1)) > 0.9
    x, y = xor()
    margin = np.where(y, 1, -1) * model.latent_mean_and_variance(x)[0]
    assert 0 < len(model.support_) < len(y)
    assert margin[model.support_].max() < 1.01 and np.delete(margin, model.support_).min() > 0.99


def test_any_two_labels_give_the_same_model():
    x, y = xor(60)
    plain, named = BayesianSVC().fit(x, y), BayesianSVC().fit(x, np.where(y, "a", "b"))
    assert_allclose(named.predict_proba(x), plain.predict_proba(x)[:, ::-1], atol=1e-8)
    assert (named.predict(x) == np.where(plain.predict(x), "a", "b")).all()


def test_more_classes_go_one_against_the_rest():
    x = np.random.default_rng(0).normal(size=(120, 4))
    y = np.where(x[:, 0] > 0.4, 0, np.where(x[:, 2] > 0, 1, 2))
    model = BayesianSVC().fit(x, y)
    alone = [BayesianSVC().fit(x, y == label) for label in range(3)]
    assert_allclose(model.class_relevances_, [one.relevances_ for one in alone])
    positive = np.transpose([one.predict_proba(x)[:, 1] for one in alone])
    assert_allclose(model.predict_proba(x), positive / positive.sum(axis=1)[:, None], atol=1e-12)
    assert model.relevances_[[0, 2]].sum() > 0.95


def test_restarts_give_a_mixture_and_a_spread():
    x, y = xor(80)
    model = BayesianSVC(n_starts=4, random_state=0).fit(x, y)
    posterior = model.posteriors_[0]
    assert_allclose(model.relevances_, posterior.relevances.mean(axis=0))
    assert_allclose(model.relevances_std_, posterior.relevances.std(axis=0))
    assert model.relevances_std_.max() > 0
    evidence = np.exp(posterior.log_evidences)
    assert_allclose(posterior.weights, evidence / evidence.sum())
    logs = np.linspace(-40, 40, 4001)
    density = posterior.density(logs[:, None], which=[3])
    assert np.trapezoid(density, logs) == pytest.approx(1)
    assert np.trapezoid(density * logs, logs) == pytest.approx(
        posterior.weights @ posterior.centers[:, 3]
    )


def test_works_in_a_pipeline_with_column_names():
    x, y = xor()
    frame = pd.DataFrame(x, columns=list("abcdef"))
    steps = SelectFromModel(BayesianSVC()).set_output(transform="pandas"), BayesianSVC()
    pipeline = make_pipeline(*steps).fit(frame, y)
    assert pipeline[-1].feature_names_in_.tolist() == ["b", "e"]
    with pytest.raises(InputError, match="same order"):
        pipeline[-1].predict(frame[["e", "b"]])


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_units_and_order_of_columns_do_not_matter(kernel):
    x, y = xor(60)
    plain = BayesianSVC(kernel, max_iter=10).fit(x, y).relevances_
    rescaled = (x + 1000) * [1e200, 1e-200, -1, 1, 7, 1e9]
    assert_allclose(
        BayesianSVC(kernel, max_iter=10).fit(rescaled[:, ::-1], y).relevances_, plain[::-1]
    )


def test_without_standardizing_relative_scales_are_kept():
    x, y = xor(60)
    x = x * [1, 1, 1, 1, 1, 50]
    model = BayesianSVC(standardize=False, max_iter=10).fit(x, y)
    assert_allclose(model.scale_, np.sqrt(x.var(axis=0).mean()))
    larger = BayesianSVC(standardize=False, max_iter=10).fit(1e6 * x, y)
    assert_allclose(larger.relevances_, model.relevances_)


def test_in_a_wide_table_rare_columns_are_not_magnified():
    random = np.random.default_rng(0)
    x = np.c_[1000 * random.normal(size=30), random.poisson(np.linspace(0.05, 0.3, 60), (30, 60))]
    wide = BayesianSVC(max_iter=1).fit(x, x[:, 0] > 0)
    assert wide.scale_[0] == pytest.approx(x[:, 0].std())
    assert np.ptp(wide.scale_[wide.varying_][1:]) == 0
    tall = BayesianSVC(max_iter=1).fit(x[:, -9:], x[:, 0] > 0)
    assert_allclose(tall.scale_, x[:, -9:].std(axis=0))


def test_a_sparse_table_gives_the_dense_ones_result_unless_it_is_too_large():
    x, y = xor(40)
    x[np.abs(x) < 0.5] = 0
    expected = BayesianSVC(max_iter=3).fit(x, y).predict_proba(x)
    model = BayesianSVC(max_iter=3).fit(csr_array(x), y)
    assert_allclose(model.predict_proba(csr_array(x)), expected)
    with pytest.raises(InputError, match="SelectKBest"):
        BayesianSVC().fit(csr_array((40, 2_000_000)), y)
    with pytest.raises(InputError, match="NaN"):
        model.predict(csr_array(x * np.nan))


def test_the_prior_is_on_by_default_only_with_more_features_than_rows():
    x = np.random.default_rng(0).normal(size=(30, 100))
    y = x[:, 0] > 0

    def relevances(columns, width):
        return BayesianSVC("linear", prior_width=width).fit(x[:, :columns], y).relevances_

    assert_allclose(relevances(100, "auto"), relevances(100, 1))
    assert_allclose(relevances(10, "auto"), relevances(10, None))
    assert np.log(relevances(100, 1)).std() < np.log(relevances(100, None)).std() / 3
    assert relevances(100, 1).argmax() == 0


def test_constant_columns_get_nothing_and_duplicates_share():
    x, y = xor(80)
    relevances = BayesianSVC().fit(np.c_[x, np.full(80, 0.1), np.zeros(80), x[:, 1]], y).relevances_
    assert relevances[6] == relevances[7] == 0
    assert relevances[8] == pytest.approx(relevances[1])
    assert relevances[[1, 4, 8]].sum() > 0.95


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_rows_with_both_labels_get_one_half(kernel):
    x, y = xor(30)
    model = BayesianSVC(kernel).fit(np.r_[x, x], np.r_[y, ~y])
    assert_allclose(model.predict_proba(x), 0.5, atol=1e-4)


def test_unusable_data_is_refused_with_the_cause():
    x, y = xor(20)
    with pytest.raises(InputError, match="one class"):
        BayesianSVC().fit(x, np.ones(20))
    with pytest.raises(InputError, match="Every feature is constant"):
        BayesianSVC().fit(np.ones_like(x), y)
    with pytest.raises(InputError, match="missing label"):
        BayesianSVC().fit(x, ["a", "b", "a", None] * 5)
    x[3, 2] = np.nan
    with pytest.raises(InputError, match=r"NaN.*row 3.*column 'c'"):
        BayesianSVC().fit(pd.DataFrame(x, columns=list("abcdef")), y)
    with pytest.raises(InputError, match=r"column 3 \(counted from 1\)"):
        BayesianSVC().fit(x, y)


def test_a_search_that_has_not_settled_gives_no_evidence(monkeypatch):
    monkeypatch.setattr("latentbn.svm.laplace.MAX_NEWTON_STEPS", 1)
    with pytest.raises(InputError, match="had not settled"):
        BayesianSVC().fit(*xor(20))


@pytest.mark.parametrize(
    "setting",
    [{"kernel": "rbf"}, {"n_starts": 0}, {"max_iter": 1.5}, {"prior_width": 0}, {"max_samples": 1}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        BayesianSVC(**setting).fit(*xor(20))


def test_too_many_rows_are_refused_and_a_sample_keeps_rare_classes():
    x = np.random.default_rng(0).normal(size=(5001, 2))
    y = (x[:, 1] > 0).astype(int)
    y[4000] = 2
    with pytest.raises(InputError, match=r"5,000.*max_samples"):
        BayesianSVC().fit(x, y)
    model = BayesianSVC(max_samples=60, random_state=0).fit(x, y)
    assert 4000 in model.support_ and len(model.support_) <= 60
    assert model.score(x, y) > 0.9


def test_ripley(full_data):
    train, test = (pd.read_csv(full_data / f"synth.{part}.csv") for part in ("tr", "te"))
    model = BayesianSVC().fit(train[["xs", "ys"]], train["yc"])
    assert model.score(test[["xs", "ys"]], test["yc"]) >= 0.90
    assert log_loss(test["yc"], model.predict_proba(test[["xs", "ys"]])) <= 0.245


@pytest.mark.usefixtures("full_data")
@pytest.mark.slow
def test_the_defaults_suit_word_counts():
    # Training rows only. With every column standardised, it gets about a fifth of these wrong.
    data = load_challenge("dexter")
    x, y = data.x_train, data.y_train
    assert BayesianSVC().fit(x[:200], y[:200]).score(x[200:], y[200:]) >= 0.85
