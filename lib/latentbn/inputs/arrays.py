"""Bring inputs to the form a network takes, a batch at a time."""

import tempfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from latentbn.errors import InputError, spelt, warn
from latentbn.inputs.streams import as_array, batches_of
from latentbn.progress import progress

Shape = tuple[int | None, ...]
PerChannel = float | Sequence[float] | None
MAX_INPUTS = 50_000_000
SCALE_SAMPLE_ROWS = 128
SCALE_TOLERANCE = 10
BLOCK_VALUES = 1 << 20


def spans(n_rows: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` rows."""
    return [slice(start, start + size) for start in range(0, n_rows, size)]


@dataclass(frozen=True)
class Inputs:
    """Rows in memory or in a mapped file, which become finite float32 only as they are read.

    A subset shares `stored`, and all that is kept per stored row, and has an `index` into it.
    """

    stored: Any
    source: str = "the inputs"
    scale: PerChannel = None
    names: Sequence[str] | None = None  # of each stored row, such as its file
    columns: Sequence[str] | None = None  # of a table with a header
    offset: PerChannel = None
    stored_labels: np.ndarray | None = None  # as they came with the inputs, perhaps as names
    index: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.stored if self.index is None else self.index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.stored.shape[1:]

    @property
    def rows(self) -> np.ndarray:
        """All rows, as they are stored."""
        return self.stored if self.index is None else self.stored[self.index]

    @property
    def labels(self) -> np.ndarray | None:
        """A label per row, if the inputs came with any."""
        return None if self.stored_labels is None else self.stored_labels[self.numbers(slice(None))]

    def numbers(self, index: slice | np.ndarray) -> np.ndarray:
        """Where some rows stand in `stored`."""
        if self.index is not None:
            return self.index[index]
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        return np.flatnonzero(index) if np.asarray(index).dtype == bool else np.asarray(index)

    def name(self, row: int) -> str:
        """What a user calls a row: its file, its line or its number."""
        number = row if self.index is None else self.index[row]
        return f"row {number}" if self.names is None else self.names[number]

    def _per_channel(self, values: Any, what: str) -> np.ndarray:
        values, shape = np.ravel(values).astype(float), self.shape
        if len(values) in (1, *shape[-1:]):
            return values
        if shape[:1] == values.shape:
            return values.reshape(-1, *[1] * (len(shape) - 1))
        raise InputError(
            f"The {what} has {len(values)} numbers, but each row of {self.source} has shape "
            f"{shape}. Give one number, or one per channel."
        )

    def values(self, index: slice | np.ndarray) -> np.ndarray:
        """Some rows, scaled but not checked."""
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self.stored[index if self.index is None else self.index[index]]
            batch = np.asarray(rows, dtype=np.float32)
            if self.scale is not None:  # Bit for bit x / 255 at scale 1/255.
                batch = batch / (1 / self._per_channel(self.scale, "scale")).astype(np.float32)
            if self.offset is not None:
                batch = batch + self._per_channel(self.offset, "offset").astype(np.float32)
        return batch

    def take(self, index: slice | np.ndarray) -> np.ndarray:
        """Read some rows, scaled and checked."""
        batch = self.values(index)
        if not np.isfinite(batch).all():
            raise InputError(
                f"In {self.source}, {self.name(np.arange(len(self))[index][_gaps(batch).argmax()])}"
                " holds NaN, infinity or a value too large for float32. Remove or repair it."
            )
        return batch

    def _blocks(self) -> Iterable[np.ndarray]:
        return map(self.values, spans(len(self), 1 + BLOCK_VALUES // self.values(slice(1)).size))

    def incomplete(self) -> np.ndarray:
        """Whether each row has a value that is missing or not finite."""
        return np.concatenate([_gaps(block) for block in self._blocks()])

    def checksums(self) -> np.ndarray:
        """A CRC-32 of each row's values."""
        rows = (row for block in self._blocks() for row in block.reshape(len(block), -1))
        return np.fromiter((zlib.crc32(row.tobytes()) for row in rows), np.uint32, len(self))

    def subset(self, index: np.ndarray) -> Self:
        """The rows in `index`. Nothing is copied."""
        return replace(self, index=self.numbers(index))

    def at_most(self, count: int, random_state: int | None) -> Self:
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
        sample, scaled = self.sample(), self.scale is not None or self.offset is not None
        if scaled or sample.min() < 0 or sample.max() <= 1 or (sample % 1).any():
            return False
        flattened_image = sample[0].size >= 64 and 250 <= sample.max() <= 255
        return len(self.shape) >= 3 or self.stored.dtype in (np.uint8, np.uint16) or flattened_image


def _gaps(batch: np.ndarray) -> np.ndarray:
    return ~np.isfinite(batch).reshape(len(batch), -1).all(axis=1)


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


def _from_dataset(x: Any, expected: Shape | None) -> Inputs | None:
    def is_one_input(shape: Shape) -> bool:
        return expected is not None and (_fits(shape, expected) or _fits((*shape, 1), expected))

    if (batches := batches_of(x, is_one_input)) is None:
        return None
    labels: list[Any] = []

    def inputs() -> Iterable[np.ndarray]:
        for batch, own in progress(batches, "reading the dataset"):
            # Only class numbers or one-hot rows: an autoencoder's targets would fill the memory.
            labels.append(own if own is not None and own.ndim in (1, 2) else None)
            yield batch

    rows = spool(inputs(), "the dataset")
    labelled = labels and all(own is not None for own in labels)
    return Inputs(rows, "the dataset", stored_labels=np.concatenate(labels) if labelled else None)


def _column_order(found: list[str], wanted: Sequence[str]) -> list[int] | None:
    """Where the columns seen at fitting stand now, or None if only their position can tell."""
    if set(wanted) <= set(found):
        if any(found.count(name) > 1 for name in set(wanted)) and found != list(wanted):
            raise InputError("The table has two columns of one name. Give each its own.")
        return None if found == list(wanted) else [found.index(name) for name in wanted]
    if set(wanted) & set(found):
        missing = [name for name in wanted if name not in found]
        raise InputError(
            f"The table lacks the column {missing[0]!r}{' and others' * (len(missing) > 1)}, which "
            "it had at fitting. Rename its columns, or pass x.to_numpy() to go by position."
        )
    warn("The table has none of the column names seen at fitting, so it is read by position.")
    return None


def _from_frame(frame: Any, wanted: Sequence[str] | None) -> Inputs:
    names = [str(name) for name in frame.columns]
    if wanted and (order := _column_order(names, wanted)):
        frame = frame.iloc[:, order]
    return Inputs(frame.to_numpy(float, na_value=np.nan), columns=list(wanted or names))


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


def as_inputs(
    x: Any, expected: Shape | None = None, columns: Sequence[str] | None = None
) -> Inputs:
    """Accept an array, a tensor, a DataFrame, a `tf.data.Dataset`, a `DataLoader` or `Inputs`.

    A table with names is brought to the order of `columns`.
    """
    if getattr(x, "stands_for_model", None) is True:
        raise InputError("Saved activations stand in for the model too. Pass None as the model.")
    inputs = x if isinstance(x, Inputs) else _from_dataset(x, expected)
    if inputs is None:
        try:
            inputs = _from_frame(x, columns) if hasattr(x, "columns") else Inputs(as_array(x))
        except InputError:
            raise
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"The inputs are not numbers of one shape: {error}") from error
    elif columns and inputs.columns and (order := _column_order(list(inputs.columns), columns)):
        flat = inputs.stored.reshape(len(inputs.stored), -1)
        inputs = replace(inputs, stored=flat[:, order], columns=columns)
    rows, source = inputs.stored, inputs.source
    if rows.dtype.kind not in "biuf" or rows.ndim == 0:
        raise InputError(
            f"Expected an array of real numbers in {source}, not {rows.dtype} of shape "
            f"{rows.shape}. To read a file or folder, call latentbn.load_inputs."
        )
    if rows.size == 0 or not len(inputs):
        raise InputError(f"There are no rows in {source} (shape {rows.shape}). Give at least one.")
    if len(rows) > MAX_INPUTS:
        raise InputError(f"{len(rows):,} rows are over the limit of {MAX_INPUTS:,}. Give a sample.")
    return inputs if expected is None else replace(inputs, stored=_shaped(rows, expected, source))


def warn_if_rescaled(inputs: Inputs, fitted_magnitude: float) -> None:
    """Report inputs whose values are far larger or smaller than those at fitting."""
    magnitude = inputs.magnitude()
    smaller, larger = sorted((magnitude, fitted_magnitude))
    if smaller > 0 and larger > SCALE_TOLERANCE * smaller:
        warn(
            f"The values in {inputs.source} reach about {magnitude:.3g}, but those at fitting "
            f"reached about {fitted_magnitude:.3g}. If their units differ, rescale them, "
            f"or read them with {spelt('scale=')}."
        )
