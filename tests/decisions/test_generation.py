import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.study.datasets import LAYERS


@pytest.mark.parametrize("seed", range(3))
def test_new_inputs_keep_their_bounds_and_each_adds_coverage(dense_bn, dense_model, rows, seed):
    rng = np.random.default_rng(seed)
    x, eps = rng.permutation(rows)[:15], np.array([0, *rng.random(5)])
    new, report = lb.generate_tests(dense_bn, x, eps, return_report=True, random_state=seed)
    seeds = x[report["seed"]]
    assert len(new) > 10
    assert (np.abs(new.astype(float) - seeds) <= eps).all()
    assert ((x.min(axis=0) <= new) & (new <= x.max(axis=0))).all()
    codes = dense_bn.transform(np.vstack([x, new]))
    groups = [[0], [1], [2], [3], [0, 1, 2], [0, 1, 3]]
    held = [
        sum(len(np.unique(codes[:end, group], axis=0)) for group in groups)
        for end in range(15, len(codes) + 1)
    ]
    assert np.diff(held).tolist() == report["gained"].tolist()
    assert report["gained"].min() >= 1
    before, after = (dense_model(inputs).numpy().argmax(axis=1) for inputs in (seeds, new))
    assert report["changed"].tolist() == (before != after).tolist()
    assert report["changed"].any()


def test_the_most_important_feature_comes_first(dense_bn, rows):
    for favourite in dense_bn.feature_index_[2:]:
        weights = pd.Series(dense_bn.feature_index_ == favourite, dense_bn.feature_index_)[::-1]
        _, report = lb.generate_tests(
            dense_bn, rows[:30], 0.5, weights=weights, max_attempts=5, return_report=True
        )
        assert set(zip(report["layer"], report["component"], strict=True)) == {favourite}


def test_nothing_left_to_reach_gives_no_inputs(dense_model, rows):
    bn = lb.Abstraction(dense_model, ["second"], n_features=1, n_intervals=2).fit(rows)
    new, report = lb.generate_tests(bn, pd.DataFrame(rows[:50]), return_report=True)
    assert (new.shape, len(report)) == ((0, 6), 0)


def test_generated_digits_gain_twice_what_noisy_copies_do(cnn, digits):
    bn = lb.Abstraction(cnn, LAYERS, n_features=2, n_intervals=5).fit(digits.x_train[:500])
    x = digits.x_test[:100]
    new = lb.generate_tests(bn, x, eps=0.1, max_attempts=64)
    signs = np.random.default_rng(0).choice([-1, 1], new.shape)
    noisy = np.clip(x[: len(new)] + 0.1 * signs, 0, 1)
    start, ours, noise = (lb.coverage(bn, np.vstack([x, m]))["bfdcov"] for m in (x, new, noisy))
    assert ours - start >= 2 * (noise - start) > 0
    assert 0 <= new.min() < new.max() <= 1


def test_bounds_may_be_per_column_and_open_at_one_end(dense_bn, rows):
    x = rows[:15]
    new = lb.generate_tests(dense_bn, x, eps=2, clip_values=(x.min(axis=0), np.inf))
    assert (new >= x.min(axis=0)).all()
    assert (new > x.max(axis=0)).any()


def test_refusals(dense_bn, dense_model, rows):
    cases = {
        "eps must be finite": {"eps": -1},
        "fits an input's shape": {"eps": [1, 2]},
        "outside clip_values": {"clip_values": (0, 1)},
        "lowest, highest": {"clip_values": 1},
        "lowest first": {"clip_values": (9, -9)},
        "4 finite weights": {"weights": [1, 2]},
        "max_attempts": {"max_attempts": 0},
    }
    for message, options in cases.items():
        with pytest.raises(lb.InputError, match=message):
            lb.generate_tests(dense_bn, rows[:20], **options)
    kernel = lb.Abstraction(dense_model, extraction="rbf_kpca").fit(rows[:100])
    with pytest.raises(lb.InputError, match="Kernel PCA"):
        lb.generate_tests(kernel, rows[:20])
