"""Feature extraction, the maps lambda_ij of section 3, by the three techniques of section 5.2.

PCA and ICA     feature j of layer i = h_i(x) @ w_ij + b_ij
kernel PCA      feature j of layer i = rbf(h_i(x), landmarks) @ w_ij + b_ij

`extraction="discriminant"` is not in the paper. Its axes come from `latentbn.axes`. A user's own
scikit-learn transformer can stand in for any of them.
"""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags

from latentbn.axes import discriminant_axes, principal_axes, row_blocks, with_positive_peaks
from latentbn.errors import InputError, require_choice, warn

EXTRACTIONS = ("pca", "ica", "rbf_kpca")  # the paper's
DISCRIMINANT = "discriminant"
ALL_EXTRACTIONS = (*EXTRACTIONS, DISCRIMINANT)
N_LANDMARKS = 1_000
MAX_TRANSFORMED = 64
KERNEL_BLOCK_ROWS = 1_024
ICA_MAX_ITERATIONS = 1_000
ICA_STEP = 0.2  # of Newton's


@dataclass(frozen=True)
class LinearExtractor:
    """features = activations @ matrix + offset.

    Adding a multiple of `directions[j]` to the activations moves feature j alone.
    """

    matrix: np.ndarray
    offset: np.ndarray
    directions: np.ndarray
    variance_share: np.ndarray

    def transform(self, activations: np.ndarray) -> np.ndarray:
        """The (inputs, features) values."""
        return activations @ self.matrix + self.offset


@dataclass(frozen=True)
class KernelExtractor:
    """features = rbf(standardised activations, landmarks) @ matrix + offset."""

    mean: np.ndarray
    scale: np.ndarray
    landmarks: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray
    variance_share: np.ndarray

    def transform(self, activations: np.ndarray) -> np.ndarray:
        """The (inputs, features) values."""
        kernel = _rbf((activations - self.mean) / self.scale, self.landmarks)
        return (kernel @ self.matrix + self.offset).astype(np.float32)


@dataclass(frozen=True)
class TransformerExtractor:
    """features = transformer.transform(standardised activations)."""

    mean: np.ndarray
    scale: np.ndarray
    transformer: Any
    variance_share: np.ndarray

    def transform(self, activations: np.ndarray) -> np.ndarray:
        """The (inputs, features) values."""
        return _transformed(self.transformer, (activations - self.mean) / self.scale)


Extractor = LinearExtractor | KernelExtractor | TransformerExtractor


def require_extraction(extraction: Any) -> None:
    """Refuse what is neither one of our names nor a scikit-learn transformer."""
    if extraction is None or isinstance(extraction, str):
        return require_choice("extraction", extraction, ALL_EXTRACTIONS)
    if isinstance(extraction, type):
        raise InputError(f"extraction is a class. Give an instance: {extraction.__name__}().")
    for method in ("fit", "transform"):
        if not hasattr(extraction, method):
            raise InputError(
                f"extraction is a {type(extraction).__name__}, which has no method {method}. It "
                "must be a name, or a transformer that is fitted and then applied to new inputs."
            )
    return None


def needs_classes(extraction: Any) -> bool:
    """Whether it is fitted to the model's predicted classes, as it or one of its steps says."""
    if isinstance(extraction, str):
        return extraction == DISCRIMINANT
    steps = [extraction, *getattr(extraction, "get_params", dict)().values()]
    tags = [get_tags(it) for it in steps if isinstance(it, BaseEstimator)]
    arguments = inspect.signature(extraction.fit).parameters.values()
    required = [
        it for it in arguments if it.default is it.empty and it.kind == it.POSITIONAL_OR_KEYWORD
    ]
    return len(required) > 1 or any(it.target_tags.required for it in tags)


def require_storable(extraction: Any) -> None:
    """Refuse to save a user's transformer."""
    if not isinstance(extraction, str):
        raise InputError(
            f"Features from a {type(extraction).__name__} cannot be saved: our files hold only "
            "arrays, so that opening one runs no code. Use an extraction by name, or fit an "
            "Abstraction and pickle it."
        )


def extractor_arrays(extractor: Extractor, prefix: str) -> dict[str, np.ndarray]:
    """An extractor as named arrays, for a file."""
    return {f"{prefix}{f.name}": getattr(extractor, f.name) for f in fields(extractor)}


def extractor_from(arrays: dict[str, np.ndarray], prefix: str) -> Extractor:
    """The inverse of `extractor_arrays`."""
    kind = KernelExtractor if f"{prefix}landmarks" in arrays else LinearExtractor
    return kind(**{f.name: arrays[f"{prefix}{f.name}"] for f in fields(kind)})


def _rbf(rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """exp(-||a - b||^2 / neurons), which is scikit-learn's default width."""
    kernel = np.empty((len(rows), len(landmarks)), np.float32)
    landmark_norms = np.einsum("ij,ij->i", landmarks, landmarks)
    for start in range(0, len(rows), KERNEL_BLOCK_ROWS):
        block = rows[start : start + KERNEL_BLOCK_ROWS]
        squared = np.einsum("ij,ij->i", block, block)[:, None] + landmark_norms
        squared -= 2 * (block @ landmarks.T)
        np.exp(-np.maximum(squared, 0) / rows.shape[1], out=kernel[start : start + len(block)])
    return kernel


def _centre(rows: np.ndarray, standardise: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Centre, and perhaps scale, in place. Return the mean, the scale and the variance left."""
    # Summing differences from one row keeps a constant neuron's variance at exactly 0.
    origin = rows[0].copy()
    total, squares = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    for block in row_blocks(rows):
        block -= origin
        total += np.ones(len(block), np.float32) @ block
        squares += np.einsum("ij,ij->j", block, block)
    shift = total / len(rows)
    variance = np.maximum(squares / len(rows) - shift**2, 0)
    constant = np.sqrt(variance) <= 1e-6 * np.abs(origin + shift)  # rounding, not signal
    scale = np.where(constant | (not standardise), 1, np.sqrt(variance)).astype(np.float32)
    shift, gain = shift.astype(np.float32), np.where(constant, 0, 1 / scale).astype(np.float32)
    for block in row_blocks(rows):
        block -= shift
        block *= gain
    return origin + shift, scale, float(np.sum(variance * gain**2)) or 1.0


def _short_step(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """FastICA's log-cosh contrast, with a slope that makes it Hyvarinen's stabilised form.

    The fixed points are the same. Whole steps jump about where sources are nearly Gaussian, and
    rounding then decides which solution they land on.
    """
    squashed = np.tanh(sources)
    beta, slope = (sources * squashed).mean(axis=-1), (1 - squashed**2).mean(axis=-1)
    return squashed, beta - (beta - slope) / ICA_STEP


def _unmixing(scores: np.ndarray, layer: str, rng: np.random.Generator) -> np.ndarray:
    """FastICA's matrix from principal scores to independent sources of unit variance."""
    # scikit-learn's own whitening would take each score's sign from rounding errors.
    spread = scores.std(axis=0, dtype=np.float64)
    ica = FastICA(whiten=False, fun=_short_step, tol=1e-4 * ICA_STEP**2,
                  max_iter=ICA_MAX_ITERATIONS, random_state=rng.integers(2**31))  # fmt: skip
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        ica.fit(scores / spread)
    if ica.n_iter_ >= ICA_MAX_ITERATIONS:
        warn(
            f"FastICA did not converge on layer {layer!r}, so its features are an arbitrary "
            "rotation of the principal components. Try more inputs, or extraction='pca'."
        )
    return with_positive_peaks(ica.components_.T) / spread[:, None]


def _unscaled(
    axes: np.ndarray, directions: np.ndarray, share: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> LinearExtractor:
    """The extractor for raw activations, from the axes and directions of centred, scaled ones."""
    matrix = axes / scale[:, None]
    parts = (matrix, -mean @ matrix, directions * scale, share)
    return LinearExtractor(*(np.ascontiguousarray(part, np.float32) for part in parts))


def _fit_linear(
    rows: np.ndarray, count: int, independent: bool, layer: str, rng: np.random.Generator
) -> tuple[Extractor, np.ndarray]:
    mean, scale, total_variance = _centre(rows, standardise=not independent)
    variances, axes = principal_axes(rows, count, rng)
    scores = rows @ axes.astype(np.float32)
    directions, rank = axes.T.copy(), np.count_nonzero(variances)
    if independent and rank:
        unmixing = _unmixing(scores[:, :rank], layer, rng)
        scores[:, :rank], axes[:, :rank] = scores[:, :rank] @ unmixing, axes[:, :rank] @ unmixing
        directions[:rank] = np.linalg.solve(unmixing, directions[:rank])
        variances = np.sum(directions**2, axis=1)
    return _unscaled(axes, directions, variances / total_variance, mean, scale), scores


def _fit_discriminant(
    rows: np.ndarray, classes: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Extractor, np.ndarray]:
    mean, scale, total_variance = _centre(rows, standardise=True)
    scores, axes, directions = discriminant_axes(rows, classes, count, rng)
    variances = scores.var(axis=0) * np.sum(directions**2, axis=1)
    return _unscaled(axes, directions, variances / total_variance, mean, scale), scores


def _fit_kernel(
    rows: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Extractor, np.ndarray]:
    """Nystrom's approximation: PCA of the kernel to some landmarks, whitened by their own."""
    mean, scale, _ = _centre(rows, standardise=True)
    landmarks = rows[np.sort(rng.permutation(len(rows))[:N_LANDMARKS])]
    values, vectors = np.linalg.eigh(_rbf(landmarks, landmarks).astype(np.float64))
    kept = values > 1e-6 * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    kernel = _rbf(rows, landmarks)
    centre = kernel.mean(axis=0, dtype=np.float64)
    mapped = np.empty((len(rows), whitening.shape[1]), np.float32)
    for start in range(0, len(rows), KERNEL_BLOCK_ROWS):
        span = slice(start, start + KERNEL_BLOCK_ROWS)
        mapped[span] = (kernel[span] - centre.astype(np.float32)) @ whitening.astype(np.float32)
    variances, axes = principal_axes(mapped, count, rng)
    matrix = whitening @ axes
    offset = -centre @ matrix
    # In feature space every input has norm 1, so the total variance is 1 - mean kernel value.
    share = variances / max(1 - centre.mean(), 1e-12)
    features = np.vstack([block @ matrix + offset for block in row_blocks(kernel)])
    return KernelExtractor(mean, scale, landmarks, matrix, offset, share), features.astype("f")


@contextmanager
def _blaming(transformer: Any) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The user's transformer can raise anything.
        raise InputError(
            f"{type(transformer).__name__} raised {type(error).__name__}: {error} It gets "
            "standardised neurons, which take both signs. If it needs positive values, put "
            "MinMaxScaler(clip=True) before it in a pipeline."
        ) from error


def _transformed(transformer: Any, rows: np.ndarray) -> np.ndarray:
    with _blaming(transformer):
        found = transformer.transform(rows)
    found = np.asarray(found.toarray() if sparse.issparse(found) else found, np.float32)
    name = type(transformer).__name__
    if found.ndim != 2 or len(found) != len(rows) or not 0 < found.shape[1] <= MAX_TRANSFORMED:
        raise InputError(
            f"{name} turned {len(rows):,} inputs into an array of shape {found.shape}. It must "
            f"give a row per input and 1 to {MAX_TRANSFORMED} columns: set its n_components."
        )
    if not np.isfinite(found).all():
        raise InputError(f"{name} gave features that are NaN or infinite. Change its settings.")
    return found


def _fit_transformer(
    given: Any, rows: np.ndarray, classes: Any, rng: np.random.Generator
) -> tuple[Extractor, np.ndarray]:
    """A feature's share of the variance is what a straight line through it explains, as in PCA."""
    mean, scale, total_variance = _centre(rows, standardise=True)
    transformer = clone(given, safe=False)
    for name, value in getattr(transformer, "get_params", dict)().items():
        if name.endswith("random_state") and value is None:
            transformer.set_params(**{name: int(rng.integers(2**31))})
    with _blaming(transformer):  # Some keep the array, and some overwrite it.
        transformer.fit(*(rows.copy(), classes) if needs_classes(given) else (rows.copy(),))
    features = _transformed(transformer, rows.copy())
    centred = features - features.mean(axis=0)
    explained = np.square(centred.T @ rows).sum(axis=1) / (np.square(centred).sum(axis=0) + 1e-30)
    share = explained / len(rows) / total_variance
    return TransformerExtractor(mean.astype(np.float32), scale, transformer, share), features


def fit_extractor(
    extraction: Any,
    activations: np.ndarray,
    n_features: int,
    layer: str,
    rng: np.random.Generator,
    classes: Any = None,
) -> tuple[Extractor, np.ndarray]:
    """Return the extractor and the features of `activations`, which it overwrites to save memory.

    All but ICA standardise each neuron first. Features beyond the layer's rank are constant 0.
    The predicted `classes` are for those that `needs_classes` names.
    """
    if not isinstance(extraction, str):
        return _fit_transformer(extraction, activations, classes, rng)
    if extraction == DISCRIMINANT:
        return _fit_discriminant(activations, classes, n_features, rng)
    if extraction == "rbf_kpca":
        return _fit_kernel(activations, n_features, rng)
    return _fit_linear(activations, n_features, extraction == "ica", layer, rng)


def fit_features(
    activations: Iterable[tuple[str, np.ndarray]],
    extraction: Any,
    n_features: int,
    rng: np.random.Generator,
    classes: np.ndarray | None = None,
) -> tuple[list[Extractor], np.ndarray]:
    """The extractors of (layer, rows) pairs, and their features. It overwrites the rows."""
    fitted = [
        fit_extractor(extraction, rows, n_features, layer, rng, classes)
        for layer, rows in activations
    ]
    if len(widths := {values.shape[1] for _, values in fitted}) > 1:
        raise InputError(
            f"The layers got different numbers of features, {sorted(widths)}. Set the "
            "transformer's n_components to a whole number."
        )
    return [extractor for extractor, _ in fitted], np.hstack([values for _, values in fitted])
