import numpy as np
import pytest

import latentbn as lb
from latentbn.decisions.generation import code_reached_cells, select_codes
from latentbn.paper.coverage import code_coverage

NETWORK = lb.LayeredNetwork([[2], [3]]).fit([[0, 0]])


@pytest.mark.parametrize(
    ("codes", "bfcov", "bfdcov"),
    [
        ([[0, 0]], (1 / 2 + 1 / 3) / 2, 5 / 6),  # Cell (1, 0) is open; four cells are let off.
        ([[0, 0], [1, 1]], (1 + 2 / 3) / 2, 4 / 6),
        ([[0, 0], [1, 1], [0, 1]], (1 + 2 / 3) / 2, 5 / 6),  # A new combination of old intervals.
        ([[a, b] for a in range(2) for b in range(3)], 1, 1),
    ],
)
def test_cases_counted_by_hand(codes, bfcov, bfdcov):
    assert code_coverage(NETWORK, np.array(codes)).tolist() == pytest.approx(
        [bfcov, bfdcov, bfcov * bfdcov]
    )


def test_weights_shift_the_mean():
    found = code_coverage(NETWORK, np.array([[0, 0], [1, 1]]), weights=[3, 1])
    assert found["bfcov"] == pytest.approx(0.75 * 1 + 0.25 * 2 / 3)
    with pytest.raises(lb.InputError, match="2 weights"):
        code_coverage(NETWORK, np.array([[0, 0]]), weights=[1])


def test_weights_are_matched_by_feature(dense_bn, rows):
    weights = dense_bn.summary()["explained_variance"]
    assert lb.coverage(dense_bn, rows[:4], weights[::-1]).equals(
        lb.coverage(dense_bn, rows[:4], weights)
    )


@pytest.mark.parametrize("seed", range(5))
def test_selection_keeps_the_coverage_with_fewer_inputs(seed):
    codes = np.random.default_rng(seed).binomial(4, 0.3, size=(800, 4))
    network = lb.LayeredNetwork([[5, 5], [5, 5]]).fit(codes)
    everything, chosen, few = (
        code_coverage(network, codes),
        select_codes(network, codes),
        select_codes(network, codes, "bfcov"),
    )
    assert len(few) < len(set(chosen)) == len(chosen) < 160
    assert code_coverage(network, codes[chosen]).equals(everything)
    assert code_coverage(network, codes[few])["bfcov"] == everything["bfcov"]
    assert code_coverage(network, codes[: len(chosen)])["bfxcov"] < everything["bfxcov"]


def test_uncovered_lists_all_intervals_but_those_reached(dense_bn, rows):
    missed, values = lb.uncovered(dense_bn, rows[:1]), dense_bn.features(rows[:1])[0]
    assert len(missed) == 4 * 3
    reached = np.repeat(values, 3)
    assert not ((missed["low"] <= reached) & (reached < missed["high"])).any()
    assert lb.uncovered(dense_bn, rows[lb.select_tests(dense_bn, rows, "bfcov")]).empty


@pytest.mark.parametrize("seed", range(5))
def test_the_share_of_reached_cells_never_falls_though_bfdcov_does(seed):
    codes = np.random.default_rng(seed).binomial(4, 0.4, size=(60, 3))
    network = lb.LayeredNetwork([[5, 5], [5]]).fit(codes)
    shares = [code_reached_cells(network, codes[:n]) for n in range(1, 61)]
    assert shares == pytest.approx([len(np.unique(codes[:n], axis=0)) / 125 for n in range(1, 61)])
    assert code_coverage(network, codes[:1])["bfdcov"] > code_coverage(network, codes)["bfdcov"]
