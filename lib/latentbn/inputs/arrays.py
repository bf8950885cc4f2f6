"""`Inputs`: rows that are read a batch at a time, from whatever holds them."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from latentbn.errors import InputError, listed, warn
from latentbn.inputs.parts import (
    LABEL_NAMES,
    Named,
    Packed,
    Slots,
    as_array,
    by_position,
    for_model,
    joined,
    packed,
)
from latentbn.inputs.streams import batches_of, is_shuffled, spool
from latentbn.progress import progress

Shape = tuple[int | None, ...]
PerChannel = float | Sequence[float] | None
SCALE_SAMPLE_ROWS = 128
BLOCK_VALUES = 1 << 20
MAX_INPUTS = 50_000_000
SCALE_TOLERANCE = 10
GIVEN_ROWS = 4
ALL = slice(None)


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
    as_given: tuple[int, Named] | None = None  # a few parts as they came, from that stored row on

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
        return map(np.extract, self.packing.is_content(batch), batch) if self.packing else batch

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


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _fits(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        wanted in (None, size) for size, wanted in zip(shape, expected, strict=True)
    )


def _of_parts(
    batches: Sequence[Named], slots: Slots, columns: Mapping[str, Any], **about: Any
) -> Inputs:
    """Inputs from batches that `for_model` gave. The shortest one is kept as it came."""
    arrays, parts = joined(batches)
    parts = [part._replace(columns=tuple(columns.get(part.name, ()))) for part in parts]
    rows, packing = packed(arrays, parts, slots.fitted)
    number = int(np.argmin([sum(part[0].size for part in batch.values()) for batch in batches]))
    start = sum(len(batch[parts[0].name]) for batch in batches[:number])
    few = {name: part[:GIVEN_ROWS].copy() for name, part in batches[number].items()}
    return Inputs(rows, packing=packing, as_given=(start, few), **about)


def _from_dataset(x: Any, expected: Shape | None, slots: Slots) -> Inputs | None:
    def is_one_input(shape: Shape) -> bool:
        return expected is not None and (_fits(shape, expected) or _fits((*shape, 1), expected))

    if (batches := batches_of(x, is_one_input, slots)) is None:
        return None
    labels: list[Any] = []

    def inputs() -> Iterable[Any]:
        for batch, own in progress(batches, "reading the dataset"):
            # Only class numbers or one-hot rows: an autoencoder's targets would fill the memory.
            labels.append(own if own is not None and own.ndim in (1, 2) else None)
            yield batch

    first = next(rest := iter(inputs()), np.empty(0))
    every: Any = chain([first], rest)
    remedy = "Pad or resize them to one shape, or yield dicts with a padding mask."
    about: dict[str, Any] = {"source": "the dataset", "shuffled": is_shuffled(x)}
    if isinstance(first, dict):
        found = _of_parts(list(every), slots, {}, **about)
    else:
        found = Inputs(spool(every, "the dataset", remedy), **about)
    usable = all(own is not None for own in labels) and len({own.shape[1:] for own in labels}) == 1
    return replace(found, stored_labels=np.concatenate(labels)) if usable else found


def _from_container(x: Any, slots: Slots, columns: Sequence[str] | None) -> Inputs | None:
    """Inputs from a dict or a tuple of parts. A tuple or list of plain rows is no such thing."""
    if isinstance(x, tuple | list) and len(x) > 1 and all(hasattr(part, "shape") for part in x):
        fits = len(x) <= max(len(slots.names), slots.by_position) and isinstance(x, tuple)
        differ = isinstance(x, tuple) and not slots.names and len({p.shape for p in x}) > 1
        x = by_position(x, slots) if fits or differ or len(x) == slots.required else x
    if not isinstance(x, Mapping):
        return None
    given, labels = for_model(x, slots)
    tables = {str(k): v for k, v in x.items() if hasattr(v, "columns") and k not in LABEL_NAMES}
    if not isinstance(given, dict):
        own = [table for table in tables.values() if table.shape == given.shape]
        return replace(_from_frame(own[0], columns) if own else Inputs(given), stored_labels=labels)
    wanted, names = {part.name: part.columns for part in slots.fitted}, {}
    for name in tables.keys() & given.keys():
        names[name] = list(map(str, tables[name].columns))
        given[name] = given[name][:, _column_order(names[name], wanted.get(name)) or slice(None)]
    return _of_parts([given], slots, names, stored_labels=labels)


def _repacked(inputs: Inputs, packing: Packed, slots: Slots) -> Inputs:
    """Inputs with several parts, with those that the model uses in the order of fitting."""
    if Packed(slots.fitted).is_like(packing):
        return inputs
    arrays, first = packing.split(inputs.stored), packing.unpacked(np.nan_to_num(inputs.stored[:1]))
    used, _ = for_model(first, slots)
    if not isinstance(used, dict):
        lone = next(name for name in first if first[name] is used)
        return replace(inputs, stored=arrays[lone], packing=None, as_given=None)
    if not slots.fitted and used.keys() == arrays.keys():
        return inputs
    rows, again = packed(arrays, (it for it in packing.parts if it.name in used), slots.fitted)
    return replace(inputs, stored=rows, packing=again)


def _column_order(found: list[str], wanted: Sequence[str] | None) -> list[int] | None:
    """Where the columns seen at fitting stand now, or None if they go by position."""
    if not wanted or found == list(wanted):
        return None
    numbered = any(all(name.isdecimal() for name in names) for names in (found, wanted))
    if numbered and not set(found) & set(wanted):  # One of the two tables had no names.
        return None
    exact, folded = defaultdict(list), defaultdict(list)
    for place, name in enumerate(found):
        exact[name].append(place)
        folded[name.strip().casefold()].append(place)
    places = [exact[name] or folded[name.strip().casefold()] for name in wanted]
    if missing := [repr(name) for name, own in zip(wanted, places, strict=True) if not own]:
        raise InputError(
            f"The table lacks the column {listed(missing, 1)}, which it had at fitting. Rename its "
            "columns, or pass x.to_numpy() to go by position."
        )
    order = [place for own in places for place in own]
    if not len(order) == len(set(order)) == len(wanted):
        raise InputError("The table has two columns of one name. Give each its own.")
    return order


def _from_frame(frame: Any, wanted: Sequence[str] | None) -> Inputs:
    names = [str(name) for name in frame.columns]
    frame = frame.iloc[:, _column_order(names, wanted) or slice(None)]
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
    x: Any,
    expected: Shape | None = None,
    columns: Sequence[str] | None = None,
    slots: Slots | None = None,
) -> Inputs:
    """Accept an array, a tensor, a DataFrame, a `tf.data.Dataset`, a `DataLoader` or `Inputs`.

    A table with names is brought to the order of `columns`. A dict or a tuple holds the parts that
    go into a model's `slots`.
    """
    if getattr(x, "stands_for_model", None) is True:
        raise InputError("Saved activations stand in for the model too. Pass None as the model.")
    slots, inputs = (slots or Slots())._replace(fitted=getattr(expected, "parts", ())), None
    if isinstance(x, Inputs):
        inputs = _repacked(x, x.packing, slots) if x.packing else x
    elif (inputs := _from_container(x, slots, columns)) is None:
        inputs = _from_dataset(x, expected, slots)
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
            f"{rows.shape}. Give an array, a table, a dict of arrays, a list of dicts, a dataset "
            "or a DataLoader. To read a file or folder, call latentbn.load_inputs."
        )
    if rows.size == 0 or not len(inputs):
        raise InputError(f"There are no rows in {source} (shape {rows.shape}). Give at least one.")
    if len(rows) > MAX_INPUTS:
        raise InputError(f"{len(rows):,} rows are over the limit of {MAX_INPUTS:,}. Give a sample.")
    if slots.required > 1 and not inputs.packing:
        names = ", ".join(slots.names[: slots.required])
        raise InputError(
            f"The model takes {slots.required} inputs ({names}). Give a dict or tuple."
        )
    if inputs.packing and (inputs.scale is not None or inputs.offset is not None):
        raise InputError("Inputs with several parts take no scale or offset. Scale them first.")
    if expected is not None and isinstance(expected, Packed) != bool(inputs.packing):
        raise InputError(
            f"Each row of {source} is {inputs.shape}, but the model takes {expected} here. Give "
            "the same parts as at fitting."
        )
    if expected is None or inputs.packing:
        return inputs
    return replace(inputs, stored=_shaped(rows, expected, source))


def warn_if_rescaled(inputs: Inputs, fitted_magnitude: float) -> None:
    """Report inputs whose values are far larger or smaller than those at fitting."""
    magnitude = inputs.magnitude()
    smaller, larger = sorted((magnitude, fitted_magnitude))
    if not inputs.packing and smaller > 0 and larger > SCALE_TOLERANCE * smaller:
        warn(
            f"The values in {inputs.source} reach about {magnitude:.3g}, but those at fitting "
            f"reached about {fitted_magnitude:.3g}. If their units differ, rescale them, "
            f"or read them with `scale=`."
        )
