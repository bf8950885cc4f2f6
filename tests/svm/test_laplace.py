import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from sklearn.metrics import log_loss

from latentbn.errors import InputError
from latentbn.svm import GaussianKernel, LinearKernel, negative_log_evidence
from latentbn.svm.laplace import LatentPosterior, positive_probability, trigonometric_loss

# The six-point and Ripley values were computed apart from this package.
X = np.array([[-2, 0], [-1, 1], [0.5, -1], [0, 0.5], [1.5, 0], [2.5, 2]])
Y = np.array([-1, -1, -1, 1, 1, 1])
KAPPA_A = np.array([0.25, 0.1])
KERNELS = [GaussianKernel, LinearKernel]


def close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


def random_problem(kernel_type, seed, rows=25, spread=1.0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4)) + 3
    y = np.where(x[:, 0] + random.normal(size=rows) > 3, 1.0, -1.0)
    n_logs = len(kernel_type(np.ones(4)).logs)
    return x, y, kernel_type.from_logs(random.normal(0, spread, n_logs))


def test_six_points_with_the_gaussian_kernel():
    kernel = GaussianKernel(KAPPA_A, kappa_b=1, kappa_0=10)
    value, gradient, alpha = negative_log_evidence(X, Y, kernel)
    close(value, 5.1039570806)
    close(gradient, [0.672719676, 0.054846669, 0.270843629, -0.168631039])
    assert np.flatnonzero(alpha).tolist() == [1, 2, 3, 4]
    latent = LatentPosterior(kernel, X, Y, alpha)
    expected = [-1.513359813, -0.558845114, -0.447006323, 0.268927008, 0.843491245, 1.489152958]
    close(latent.mean_and_variance(X)[0], expected)
    moments = latent.mean_and_variance(np.zeros((1, 2)))
    close(np.ravel(moments), [-0.064185771, 0.322947726])
    close(positive_probability(*moments), 0.464904376)


def test_six_points_with_the_linear_kernel():
    value, gradient, alpha = negative_log_evidence(X, Y, LinearKernel(KAPPA_A, kappa_b=1))
    close(value, 4.1958850424)
    close(gradient, [0.444116670, 0.029200679, 0.011682669])
    assert np.flatnonzero(alpha).tolist() == [0, 1, 2, 3, 4]


def test_ripley_at_fixed_hyperparameters(full_data):
    train, test = (pd.read_csv(full_data / f"synth.{part}.csv").to_numpy() for part in ("tr", "te"))
    x, y = train[:, :2], 2 * train[:, 2] - 1
    kernel = GaussianKernel(np.array([4.0, 1.0]), kappa_b=1, kappa_0=2)
    value, _, alpha = negative_log_evidence(x, y, kernel)
    close(value, 79.82540469)
    assert np.count_nonzero(alpha) == 174
    latent = LatentPosterior(kernel, x, y, alpha)
    close(latent.mean_and_variance(x[:3])[0], [-0.948894138, -1.724577890, -1.589379411])
    probability = positive_probability(*latent.mean_and_variance(test[:, :2]))
    assert ((probability > 0.5) != test[:, 2]).sum() == 95
    close(log_loss(test[:, 2], probability), 0.22896471)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kernel_type", KERNELS)
def test_gradient_matches_finite_differences(kernel_type, seed):
    x, y, kernel = random_problem(kernel_type, seed)

    def energy(logs):
        return negative_log_evidence(x, y, kernel_type.from_logs(logs)).value

    steps = 1e-5 * np.eye(len(kernel.logs))
    numeric = [(energy(kernel.logs + step) - energy(kernel.logs - step)) / 2e-5 for step in steps]
    close(negative_log_evidence(x, y, kernel).gradient, numeric)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kernel_type", KERNELS)
def test_latent_values_match_a_general_primal_solver(kernel_type, seed):
    x, y, kernel = random_problem(kernel_type, seed, rows=12)
    covariance = kernel.matrix(x)
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0))

    def risk(weights):
        margin = np.clip(y * (root @ weights), -1 + 1e-9, 1)
        return weights @ weights / 2 - 2 * np.log(np.cos(np.pi / 4 * (1 - margin))).sum()

    feasible = optimize.LinearConstraint(y[:, None] * root, lb=-0.999)
    best = optimize.minimize(risk, np.zeros(12), method="SLSQP", constraints=feasible, tol=1e-13)
    alpha = negative_log_evidence(x, y, kernel).alpha
    assert_allclose(covariance @ (y * alpha), root @ best.x, atol=1e-4)


@pytest.mark.parametrize("kernel_type", KERNELS)
def test_any_guess_leads_to_the_optimum_even_at_extreme_hyperparameters(kernel_type):
    for seed in range(40):
        x, y, kernel = random_problem(kernel_type, seed, rows=40, spread=5)
        guess = np.maximum(np.random.default_rng(seed).normal(0, 20, 40), 0)
        cold, warm = (negative_log_evidence(x, y, kernel, guess=g).alpha for g in (None, guess))
        margin = y * (kernel.matrix(x) @ (y * cold))
        assert_allclose(
            np.minimum(margin, 1), 1 - 4 / np.pi * np.arctan(2 / np.pi * cold), atol=1e-4
        )
        assert_allclose(warm, cold, atol=1e-4)


def test_memory_does_not_grow_with_rows_squared_times_features():
    x = np.random.default_rng(0).normal(size=(300, 200))
    tracemalloc.start()
    negative_log_evidence(x, np.sign(x[:, 0]), GaussianKernel(np.full(200, 1 / 200)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 300 * 300 * 8


@pytest.mark.parametrize("mean", [-3, -1, 0.3, 0.999, 2])
@pytest.mark.parametrize("deviation", [1e-4, 0.1, 1, 30])
def test_probability_matches_quadrature(mean, deviation):
    def integrand(z):
        latent = np.clip(mean + deviation * z, -1, 1)
        return np.cos(np.pi * (1 - latent) / 4) ** 2 * stats.norm.pdf(z)

    kinks = np.clip((np.array([-1, 1]) - mean) / deviation, -9, 9)
    expected = integrate.quad(integrand, -10, 10, points=kinks)[0]
    close(positive_probability(np.array([mean]), np.array([deviation**2])), expected)


def test_loss_has_the_three_pieces_of_its_definition():
    inside = 2 * np.log(1 / np.cos(np.pi / 4 * 0.7))
    assert_allclose(trigonometric_loss([-2, -1, 0.3, 1, 5]), [np.inf, np.inf, inside, 0, 0])


def test_labels_other_than_plus_and_minus_one_are_refused():
    with pytest.raises(InputError, match=r"-1 or \+1"):
        negative_log_evidence(X, Y > 0, LinearKernel(KAPPA_A))
