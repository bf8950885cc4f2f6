"""Discriminant features: the directions in a layer that tell the model's decisions apart.

    maximise  w^T S_between w / w^T (S_within + 0.3 I) w        (Fisher's criterion, with shrinkage)

on standardised neurons, with the *predicted* classes as groups. C classes give at most C - 1
such directions. Further features are the principal components of what those leave unexplained.
"""

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.extmath import randomized_svd

from latentbn.method.eigen import RANK_TOLERANCE, principal_axes, row_blocks

SHRINKAGE = 0.3  # chosen on the design part of CIFAR-10
# S_within is square in the neurons, so a wider layer is first reduced to a subspace.
MAX_DIRECT_WIDTH, REDUCED_WIDTH, REDUCTION_ROWS = 2_048, 256, 2_000


def _fisher_axes(rows: np.ndarray, between: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` axes, the best first. S_between is `between.T @ between`."""
    total = (rows.T @ rows).astype(float) / len(rows)
    within = total - between.T @ between + SHRINKAGE * np.eye(rows.shape[1])
    root = linalg.cholesky(within, lower=True)
    whitened = linalg.solve_triangular(root, between.T, lower=True)
    axes, spreads, _ = np.linalg.svd(whitened, full_matrices=False)
    rank = min(count, len(between) - 1, int(np.sum(spreads**2 > RANK_TOLERANCE)))
    return linalg.solve_triangular(root.T, axes[:, :rank])


def _subspace(rows: np.ndarray, between: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An orthonormal basis of the class means and the leading principal axes."""
    sample = rows[rng.permutation(len(rows))[:REDUCTION_ROWS]]
    leading = randomized_svd(sample, REDUCED_WIDTH, n_iter=1, random_state=rng.integers(2**31))[2]
    return np.linalg.qr(np.vstack([between, leading]).T.astype(np.float32))[0]


def discriminant_axes(
    centred: np.ndarray, classes: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (inputs, count) features, their (columns, count) axes and (count, columns) directions.

    A direction is the regression of the neurons on its feature, so it moves no other feature.
    Features beyond the layer's rank are 0. `centred` is overwritten.
    """
    n_rows, width = centred.shape
    _, groups, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    members = sparse.csr_array((np.ones(n_rows, np.float32), (groups, np.arange(n_rows))))
    between = (members @ centred) / np.sqrt(sizes * n_rows)[:, None]
    if width <= MAX_DIRECT_WIDTH:
        axes = _fisher_axes(centred, between, count)
    else:
        basis = _subspace(centred, between, rng)
        axes = basis @ _fisher_axes(centred @ basis, between @ basis, count)
    # The class that stands out most along an axis is put on its high side.
    centres = between @ axes
    axes *= np.sign(centres[np.abs(centres).argmax(axis=0), np.arange(axes.shape[1])])
    scores = centred @ axes.astype(np.float32)
    directions = np.linalg.solve(scores.T.astype(float) @ scores, scores.T @ centred)
    if (missing := count - axes.shape[1]) == 0:
        return scores, axes, directions
    for block in row_blocks(centred):
        block -= (block @ axes.astype(np.float32)) @ directions.astype(np.float32)
    variances, rest = principal_axes(centred, missing, rng)
    rest *= variances > RANK_TOLERANCE * width  # If nothing is left, rounding errors are.
    return (
        np.hstack([scores, centred @ rest.astype(np.float32)]),
        np.hstack([axes, rest - axes @ (directions @ rest)]),
        np.vstack([directions, rest.T]),
    )
