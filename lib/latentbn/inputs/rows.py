"""`Inputs`: rows that stay where they are stored, and are read a batch at a time."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.parts import Packed

Shape = tuple[int | None, ...]
PerChannel = float | Sequence[float] | None
SCALE_SAMPLE_ROWS = 128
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
    packing: Packed | None = None  # if each row holds several parts
    shuffled: bool = False  # by the loader that they came from
    from_images: bool = False  # They have their channels last only because image files do.
    label_columns: Sequence[str] = ()  # those of `columns` that are named like labels

    def __len__(self) -> int:
        return len(self.stored if self.index is None else self.index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.packing or self.stored.shape[1:]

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
        rows = (row for block in self._blocks() for row in self._without_padding(block))
        return np.fromiter((zlib.crc32(row.tobytes()) for row in rows), np.uint32, len(self))

    def _without_padding(self, batch: np.ndarray) -> Iterable[np.ndarray]:
        if self.packing is None or (real := self.packing.is_real(batch)) is None:
            return batch
        parts = self.packing.split(batch).values()
        stepwise = [part.shape[:2] == real.shape for part in parts]
        return (
            np.hstack(
                [
                    (one[own] if steps else one).ravel()
                    for one, steps in zip(row, stepwise, strict=True)
                ]
            )
            for own, *row in zip(real, *parts, strict=True)
        )

    def first_part(self) -> "Inputs":
        """What pages show of inputs with several parts: the first, with zeros for padding."""
        if self.packing is None:
            return self
        rows = self.rows
        first, real = next(iter(self.packing.split(rows).values())), self.packing.is_real(rows)
        first = (first.T * real.T).T if np.shape(real) == first.shape[:2] else first
        names = list(map(self.name, range(len(self))))
        return Inputs(first[:, None] if first.ndim == 1 else first, self.source, names=names)

    def require_in_order(self, partner: str) -> None:
        """Refuse to pair shuffled inputs with something else, row for row."""
        if self.shuffled:
            raise InputError(
                f"The loader shuffles its inputs, so they are not in the order of {partner}. "
                "Turn shuffling off."
            )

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
        if scaled or self.packing or sample.min() < 0 or sample.max() <= 1 or (sample % 1).any():
            return False
        flattened_image = sample[0].size >= 64 and 250 <= sample.max() <= 255
        return len(self.shape) >= 3 or self.stored.dtype in (np.uint8, np.uint16) or flattened_image


def _gaps(batch: np.ndarray) -> np.ndarray:
    return ~np.isfinite(batch).reshape(len(batch), -1).all(axis=1)
