"""Bring inputs to the form a network takes, a batch at a time."""

import sys
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentbn.errors import InputError, LatentbnWarning
from latentbn.progress import progress

Shape = tuple[int | None, ...]
MAX_INPUTS = 50_000_000
SCALE_SAMPLE_ROWS = 128
SCALE_TOLERANCE = 10


@dataclass(frozen=True)
class Inputs:
    """Rows in memory or in a mapped file, which become finite float32 only as they are read."""

    rows: np.ndarray
    source: str = "the inputs"
    scale: float | None = None
    names: Sequence[str] | None = None  # of each row, such as its file
    columns: Sequence[str] | None = None  # of a table with a header

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.rows.shape[1:]

    def name(self, row: int) -> str:
        """What a user calls a row: its file, its line or its number."""
        return f"row {row}" if self.names is None else self.names[row]

    def take(self, index: slice | np.ndarray) -> np.ndarray:
        """Read some rows, scaled and checked."""
        with np.errstate(over="ignore", invalid="ignore"):
            batch = np.asarray(self.rows[index], dtype=np.float32)
            if self.scale is not None:
                batch = batch / np.float32(1 / self.scale)  # Bit for bit x / 255 at scale 1/255.
        finite = np.isfinite(batch)
        if not finite.all():
            first = finite.reshape(len(batch), -1).all(axis=1).argmin()
            raise InputError(
                f"In {self.source}, {self.name(np.arange(len(self))[index][first])} "
                "holds NaN, infinity or a value too large for float32. Remove or repair it."
            )
        return batch

    def subset(self, index: np.ndarray) -> "Inputs":
        """The rows in `index`, held in a temporary file so that memory stays bounded."""
        blocks = np.array_split(index, max(1, len(index) * self.rows[0].nbytes >> 26))
        names = [self.name(i) for i in index]
        return replace(self, rows=spool((self.rows[b] for b in blocks), self.source), names=names)

    def at_most(self, count: int, random_state: int | None) -> "Inputs":
        """These inputs, or a random `count` of them, in order, if there are more."""
        if len(self) <= count:
            return self
        drawn = np.random.default_rng(random_state).choice(len(self), count, replace=False)
        return self.subset(np.sort(drawn))

    def sample(self) -> np.ndarray:
        """A few rows from all over the inputs."""
        spread = np.linspace(0, len(self) - 1, min(len(self), SCALE_SAMPLE_ROWS))
        return self.take(spread.astype(int))

    def magnitude(self) -> float:
        """The largest absolute value of a typical row."""
        sample = self.sample()
        return float(np.median(np.abs(sample).reshape(len(sample), -1).max(axis=1)))

    def looks_like_raw_pixels(self) -> bool:
        """Whether no scale was given for what seem to be images of whole numbers, as 0 to 255."""
        sample = self.sample()
        if self.scale is not None or sample.min() < 0 or sample.max() <= 1 or (sample % 1).any():
            return False
        flattened_image = sample[0].size >= 64 and 250 <= sample.max() <= 255
        return len(self.shape) >= 3 or self.rows.dtype in (np.uint8, np.uint16) or flattened_image


def spool(batches: Iterable[np.ndarray], source: str) -> np.ndarray:
    """Write batches to a temporary file, and map it as one array."""
    first, count = None, 0
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            first = batch if first is None else first
            if batch.shape[1:] != first.shape[1:]:
                raise InputError(
                    f"Row {count} of {source} has shape {batch.shape[1:]}, but earlier rows have "
                    f"{first.shape[1:]}. Pad or resize them to one shape."
                )
            file.write(np.ascontiguousarray(batch, dtype=first.dtype).data)
            count += len(batch)
        if first is None or count == 0:
            return np.empty((0,))
        file.flush()
        return np.memmap(file, first.dtype, "r", shape=(count, *first.shape[1:]))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _fits(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        wanted in (None, size) for size, wanted in zip(shape, expected, strict=True)
    )


def _from_dataset(dataset: Any, expected: Shape | None) -> np.ndarray:
    """Read a `tf.data.Dataset` once: it may shuffle, so a second pass could differ."""
    if dataset.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats for ever. Remove .repeat(), or add .take(n).")
    if isinstance(dataset.element_spec, tuple):
        dataset = dataset.map(lambda inputs, *labels: inputs)
    if not hasattr(dataset.element_spec, "shape"):
        raise InputError("The dataset must yield inputs, or (inputs, labels) pairs.")
    element = tuple(dataset.element_spec.shape)
    if expected is not None and element[:1] != (None,):
        single = _fits(element, expected) or _fits((*element, 1), expected)
        dataset = dataset.batch(256) if single else dataset
    return spool(progress(dataset.as_numpy_iterator(), "reading the dataset"), "the dataset")


def _shaped(rows: np.ndarray, expected: Shape, source: str) -> np.ndarray:
    """Add or drop axes of length 1, and flatten or unflatten rows. Never reorder axes."""
    shape = rows.shape[1:]
    if _fits(shape, expected):
        return rows
    if _fits((*shape, 1), expected):
        return rows[..., None]
    sizes = [size for size in expected if size is not None]
    flat = 1 in (len(shape), len(sizes)) and np.prod(shape) == np.prod(sizes)
    if (
        len(sizes) == len(expected)
        and shape
        and (flat or _without_ones(shape) == _without_ones(expected))
    ):
        return rows.reshape(len(rows), *sizes)
    hint = " For a single input, pass x[None]." if _fits(rows.shape, expected) else ""
    raise InputError(
        f"Each row of {source} has shape {shape}, but the model takes {expected}. "
        f"Give one input per row, in that shape.{hint}"
    )


def as_inputs(x: Any, expected: Shape | None = None) -> Inputs:
    """Accept an array, a mapped array, a DataFrame, a `tf.data.Dataset` or `Inputs`."""
    if isinstance(x, Inputs):
        inputs = x
    elif hasattr(x, "element_spec"):
        inputs = Inputs(_from_dataset(x, expected), "the dataset")
    else:
        try:
            is_table = hasattr(x, "columns")
            inputs = Inputs(x.to_numpy(float, na_value=np.nan) if is_table else np.asarray(x))
        except (ValueError, TypeError) as error:
            raise InputError(f"The inputs are not numbers of one shape: {error}") from error
    rows, source = inputs.rows, inputs.source
    if rows.dtype.kind not in "biuf" or rows.ndim == 0:
        raise InputError(
            f"Expected an array of real numbers in {source}, not {rows.dtype} of shape "
            f"{rows.shape}. To read a file or folder, call latentbn.load_inputs."
        )
    if rows.size == 0:
        raise InputError(f"There are no rows in {source} (shape {rows.shape}). Give at least one.")
    if len(rows) > MAX_INPUTS:
        raise InputError(f"{len(rows):,} rows are over the limit of {MAX_INPUTS:,}. Give a sample.")
    return inputs if expected is None else replace(inputs, rows=_shaped(rows, expected, source))


def as_labels(y: Any, n_inputs: int, n_classes: int) -> np.ndarray:
    """Class numbers of shape (N,), from that shape, from (N, 1) or from one-hot rows."""
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] in (1, n_classes):
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
    if labels.shape != (n_inputs,) or not np.isin(labels, np.arange(n_classes)).all():
        raise InputError(
            f"Expected {n_inputs} labels from 0 to {n_classes - 1}, or one-hot rows; "
            f"got an array of shape {np.shape(y)} and type {labels.dtype}."
        )
    return labels.astype(np.int64)


def warn_if_rescaled(inputs: Inputs, fitted_magnitude: float) -> None:
    """Report inputs whose values are far larger or smaller than those at fitting."""
    magnitude = inputs.magnitude()
    smaller, larger = sorted((magnitude, fitted_magnitude))
    if smaller > 0 and larger > SCALE_TOLERANCE * smaller:
        warnings.warn(
            f"The values in {inputs.source} reach about {magnitude:.3g}, but those at fitting "
            f"reached about {fitted_magnitude:.3g}. If their units differ, rescale them "
            "(--scale on the command line).",
            LatentbnWarning,
            stacklevel=3,
        )
