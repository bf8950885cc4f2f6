import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest

import latentbn as lb


def random_case(seed):
    rng = np.random.default_rng(seed)
    counts = [rng.integers(2, 4, rng.integers(1, 3)).tolist() for _ in range(rng.integers(2, 4))]
    sizes = np.concatenate(counts)
    return counts, sizes, rng.integers(sizes, size=(rng.integers(4, 40), len(sizes)))


@pytest.mark.parametrize("seed", range(8))
def test_tables_and_joint_probabilities_equal_pgmpys_own_fit(seed):
    counts, sizes, codes = random_case(seed)
    smoothing = 0.5 * (seed % 2)
    network = lb.LayeredNetwork(counts, smoothing).fit(codes)
    exported = network.to_pgmpy()
    from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteMLE

    layers = [[f"f{i}_{j}" for j in range(len(layer))] for i, layer in enumerate(counts, 1)]
    names = [name for layer in layers for name in layer]
    states = {name: list(range(size)) for name, size in zip(names, sizes, strict=True)}
    edges = [edge for k in range(1, len(layers)) for edge in product(layers[k - 1], layers[k])]
    estimator = DiscreteMLE(state_names=states)
    if smoothing:
        estimator = DiscreteBayesianEstimator(
            states, prior_type="dirichlet", pseudo_counts=smoothing
        )
    oracle = type(exported)(edges).fit(pd.DataFrame(codes, columns=names), estimator=estimator)

    for name, table in zip(names, network.tables_, strict=True):
        expected = oracle.get_cpds(name).get_values()
        np.testing.assert_allclose(table.dense().T, expected, rtol=0, atol=1e-12)
        np.testing.assert_allclose(
            exported.get_cpds(name).get_values(), expected, rtol=0, atol=1e-12
        )
    every = np.array(list(product(*map(range, sizes))))
    some = np.vstack([codes[:10], every[:: len(every) // 10 + 1]])
    expected = [oracle.get_state_probability(dict(zip(names, row, strict=True))) for row in some]
    np.testing.assert_allclose(network.probability(some), expected, rtol=0, atol=1e-12)
    assert network.probability(every).sum() == pytest.approx(1, abs=1e-12)


def test_unseen_interval_is_zero_and_unseen_parents_are_uniform():
    network = lb.LayeredNetwork([[2, 2], [4]]).fit([[0, 0, 1], [1, 1, 2]])
    assert network.probability([[0, 0, 3]]) == 0
    assert network.probability([[0, 1, 3]]) == pytest.approx(1 / 2 * 1 / 2 * 1 / 4)


def test_eight_features_of_twelve_intervals_fit_and_only_the_export_is_refused():
    codes = np.random.default_rng(0).integers(12, size=(5000, 24))
    tracemalloc.start()
    network = lb.LayeredNetwork([[12] * 8] * 3).fit(codes)
    assert np.isfinite(network.log_prob(codes)).all()
    with pytest.raises(lb.InputError, match="over the limit"):
        network.to_pgmpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ([[0, 2]], "code 2 in column 1"),
        ([[-1, 0]], "code -1"),
        ([[0.5, 1]], "integer"),
        ([[0]], "shape"),
    ],
)
def test_bad_codes_are_refused(codes, message):
    with pytest.raises(lb.InputError, match=message):
        lb.LayeredNetwork([[2], [2]]).fit(codes)
