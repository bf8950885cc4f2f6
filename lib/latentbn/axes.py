"""Directions in a layer's activations, from which the extractors make features.

Principal axes, for centred activations A, largest variances first:

    (A^T A / n) v = variance * v

Discriminant axes, which are our addition, tell the model's *predicted* classes apart:

    maximise  w^T S_between w / w^T (S_within + 0.3 I) w        (Fisher's criterion, with shrinkage)

C classes give at most C - 1 of those. Further ones are the principal axes of what they leave over.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.extmath import randomized_svd

from latentbn.errors import warn

BLOCK_VALUES = 1 << 20  # rows that stay in the processor's cache between two products
EXTRA_VECTORS = 5
MAX_PASSES = 30
TOLERANCE = 1e-4
WARM_UP_ROWS = 2_000
RANK_TOLERANCE = 1e-6
SHRINKAGE = 0.3  # chosen on the design part of CIFAR-10
# S_within is square in the neurons, so a wider layer is first reduced to a subspace.
MAX_DIRECT_WIDTH, REDUCED_WIDTH, REDUCTION_ROWS = 2_048, 256, 2_000


def row_blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive views of `rows`, each small enough for the cache."""
    size = max(16, BLOCK_VALUES // rows.shape[1])
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _times_covariance(centred: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    single = np.asfortranarray(vectors, dtype=np.float32)
    total = np.zeros(vectors.shape[::-1])
    for block in row_blocks(centred):
        total += (block @ single).T @ block
    return total.T / len(centred)


def _lanczos(
    centred: np.ndarray, start: np.ndarray, count: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Block Lanczos, until the first `count` pairs have small residuals."""
    basis = np.linalg.qr(start)[0]
    images = _times_covariance(centred, basis)
    block, width = start.shape[1], centred.shape[1]
    for _ in range(MAX_PASSES):
        values, rotation = np.linalg.eigh(basis.T @ images)
        values, rotation = values[::-1][:block], rotation[:, ::-1][:, :block]
        vectors = basis @ rotation
        residuals = images @ rotation - vectors * values
        allowed = np.maximum(tolerance * values, RANK_TOLERANCE * values[0])
        if (np.linalg.norm(residuals, axis=0) <= allowed)[:count].all() or len(basis.T) == width:
            break
        fresh = np.linalg.qr(np.hstack([basis, residuals]))[0][:, basis.shape[1] :]
        basis = np.hstack([basis, fresh])
        images = np.hstack([images, _times_covariance(centred, fresh)])
    else:
        if tolerance <= TOLERANCE:  # and not for a rough start
            warn(
                f"The principal axes did not converge in {MAX_PASSES} passes, as when many have "
                "nearly the same variance. The features are near mixtures of the leading axes."
            )
    return values, vectors


def with_positive_peaks(axes: np.ndarray) -> np.ndarray:
    """Each column turned so that its largest loading is positive, as in scikit-learn's PCA."""
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def principal_axes(
    centred: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest variances and their (columns, count) axes; zeros beyond the rank.

    scikit-learn's randomised PCA copies the matrix and reads it 16 times or more, which costs
    more than the forward pass that made it.
    """
    width = centred.shape[1]
    start = rng.standard_normal((width, min(count + EXTRA_VECTORS, width)))
    if len(centred) >= 4 * WARM_UP_ROWS:
        start = _lanczos(centred[:: len(centred) // WARM_UP_ROWS], start, count, 0.05)[1]
    values, vectors = _lanczos(centred, start, count, TOLERANCE)
    rank = int(np.sum(values[:count] > max(RANK_TOLERANCE * values[0], 0)))
    variances, axes = np.zeros(count), np.zeros((width, count))
    variances[:rank], axes[:, :rank] = values[:rank], vectors[:, :rank]
    return variances, with_positive_peaks(axes)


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
