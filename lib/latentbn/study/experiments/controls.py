"""Noise of the size of an attack."""

import numpy as np

NOISE_ADJUSTMENTS = 8


def noise_like(x: np.ndarray, attacked: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`x` plus Gaussian noise with each image's L2 norm under the attack, after clipping."""

    def norms(change: np.ndarray) -> np.ndarray:
        return np.sqrt(np.sum(change**2, axis=tuple(range(1, x.ndim)), keepdims=True))

    wanted, noise = norms(attacked - x), rng.standard_normal(x.shape, dtype=np.float32)
    for _ in range(NOISE_ADJUSTMENTS):
        noise *= wanted / np.maximum(norms(np.clip(x + noise, 0, 1) - x), 1e-12)
    return np.clip(x + noise, 0, 1)
