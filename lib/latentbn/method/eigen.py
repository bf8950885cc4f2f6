"""The principal axes that all three extractors of section 5.2 start from.

(A^T A / n) v = variance * v        for centred activations A, largest variances first
"""

from collections.abc import Iterator

import numpy as np

BLOCK_VALUES = 1 << 20  # rows that stay in the processor's cache between two products
EXTRA_VECTORS = 5
MAX_PASSES = 30
TOLERANCE = 1e-4
WARM_UP_ROWS = 2_000
RANK_TOLERANCE = 1e-6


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
