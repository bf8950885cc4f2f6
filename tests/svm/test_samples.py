import numpy as np
import pytest
from scipy.stats import mannwhitneyu, norm
from sklearn.metrics import roc_auc_score

from latentbn.errors import InputError
from latentbn.svm import BayesianSVC, GaussianKernel, negative_log_evidence
from latentbn.svm.ranking.samples import (
    DEPENDENCE,
    HeldOutTrial,
    class_quotas,
    group_strengths,
    held_out_score,
    splits,
)


@pytest.mark.parametrize("seed", range(20))
def test_samples_hold_every_class_and_none_of_their_held_out_rows(seed):
    random = np.random.default_rng(seed)
    counts = np.ceil(np.exp(random.uniform(-1, 9, random.integers(2, 6)))).astype(int)
    codes = random.permutation(np.repeat(np.arange(len(counts)), counts))
    size = random.integers(len(counts), 1500)
    plan = splits(codes, size, random)
    for sample, held_out in plan:
        assert len(set(sample)) == len(sample) <= size and not set(sample) & set(held_out)
        assert set(codes[sample]) == set(codes)
    assert np.bincount(np.concatenate([held_out for _, held_out in plan])).max() == 1


def test_the_samples_of_a_long_table_cover_it_and_favour_a_rare_class():
    random = np.random.default_rng(0)
    plan = splits(np.arange(10_000) % 2, 1000, random)
    assert len(np.unique([sample for sample, _ in plan])) == 10_000
    assert class_quotas(np.array([99_000, 1_000]), 1000).tolist() == [868, 132]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_score_is_scikit_learns_auc_and_the_test_scipys(n_classes):
    random = np.random.default_rng(0)
    codes = random.integers(n_classes + 1, size=300) % n_classes
    shares = random.dirichlet(np.ones(n_classes), 300) + 0.1 * np.eye(n_classes)[codes]
    shares /= 1.1
    score, p_value = held_out_score([HeldOutTrial(codes, shares, None)])
    given = shares[:, 1] if n_classes == 2 else shares
    assert score == pytest.approx(
        roc_auc_score(codes, given, multi_class="ovr", average="weighted")
    )
    if n_classes == 2:
        test = mannwhitneyu(given[codes == 1], given[codes == 0], False, "greater")
        assert norm.isf(p_value) * DEPENDENCE**0.5 == pytest.approx(norm.isf(test.pvalue))


def test_a_rare_flag_counts_no_more_once_the_evidence_is_flat():
    x = np.c_[np.random.default_rng(0).normal(size=100), np.arange(100) < 3]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    kernels = [GaussianKernel(np.array([3.0, kappa])) for kappa in (1e-6, 10, 1e4)]
    _, apart, further = (negative_log_evidence(x, np.sign(x[:, 0]), k).value for k in kernels)
    assert apart == pytest.approx(further)
    strengths = np.array([group_strengths(kernel, x, np.arange(2)) for kernel in kernels])
    assert strengths[:, 0] == pytest.approx(3)
    assert strengths[:, 1] == pytest.approx([1e-6, 2 * 0.03 * 0.97, 2 * 0.03 * 0.97], rel=1e-3)


@pytest.mark.parametrize("n_levels", [2, 30, 100])
def test_no_category_counts_for_more_than_a_yes_no_column(n_levels):
    x, groups = np.eye(n_levels), np.zeros(n_levels)
    strengths = group_strengths(GaussianKernel(np.full(n_levels, 1e4)), x, groups)
    assert strengths.sum() == pytest.approx(0.5)


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_a_group_shares_one_parameter_from_every_start(kernel):
    x = np.c_[np.ones(80), np.random.default_rng(0).normal(size=(80, 3))]
    model = BayesianSVC(kernel, n_starts=2, groups=list("cabb"), random_state=0)
    _, noise, signal, partner = model.fit(x, x[:, 2] > 0).relevances_
    assert signal == partner > 10 * noise
    with pytest.raises(InputError, match="one entry for each"):
        model.fit(x[:, 1:], x[:, 2] > 0)
