"""Plain statistics of the inputs themselves, which put a shift into words. They test nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from latentbn.inputs.arrays import BLOCK_VALUES, Inputs, spans
from latentbn.inputs.images import channels_last, is_image
from latentbn.models.protocol import Layer

MAX_INPUTS = 1_000
MIN_PLAIN_SIDE, MAX_ASPECT = 8, 2
CHANNELS_FIRST = "channels-first sequences"
NOTABLE_SHIFT, NOTABLE_LEVEL = 0.3, 0.05  # sd, and the share of false discoveries


def as_images(batch: np.ndarray) -> np.ndarray | None:
    """The batch as (inputs, height, width, channels), or None if it does not look like images."""
    if batch.ndim == 3:  # With no channel axis, only the proportions tell it from a sequence.
        short, long = sorted(batch.shape[1:])
        return batch[..., None] if short >= max(MIN_PLAIN_SIDE, long / MAX_ASPECT) else None
    batch = channels_last(batch)
    return batch if is_image(batch[0]) else None


def as_sequences(batch: np.ndarray, kind: str) -> np.ndarray:
    """The batch as (inputs, steps, channels)."""
    return batch.swapaxes(1, 2) if kind == CHANNELS_FIRST else batch.reshape(*batch.shape[:2], -1)


def input_kind(inputs: Inputs, layers: Sequence[Layer]) -> str:
    """Tell "images", "tokens", a "table", "sequences" and other "arrays" apart, by the inputs and
    all the model's layers."""
    if inputs.packing:
        first = inputs.packing.parts[0]
        if first.dtype == "int64" and len(first.shape) == 1:
            return "tokens"
        inputs = inputs.at_most(MAX_INPUTS, 0).first_part()
    sample, shape = inputs.sample(), inputs.shape
    stepwise = [layer for layer in layers if len(layer.shape) == 2 and layer.has_weights]
    if len(shape) == 1:
        embedded = any(layer.shape[0] == shape[0] for layer in stepwise)
        return "tokens" if embedded and sample.min() >= 0 and not (sample % 1).any() else "table"
    if len(shape) == 2 and stepwise:
        return CHANNELS_FIRST if stepwise[0].channel_axis == 0 else "sequences"
    if as_images(sample) is not None:
        return "images"
    return "sequences" if len(shape) == 2 else "arrays"


def _of_images(images: np.ndarray) -> dict[str, np.ndarray]:
    grey = images[..., :3].mean(axis=3)
    contrast = grey.std(axis=(1, 2))
    steps = sum(np.abs(np.diff(grey, axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)) / 2
    found = {"brightness": grey.mean(axis=(1, 2)), "contrast": contrast}
    found["sharpness"] = steps / np.maximum(contrast, 1e-12)
    if images.shape[3] > 1:
        found["colourfulness"] = np.abs(images[..., :3] - grey[..., None]).mean(axis=(1, 2, 3))
    return found


def _measured(batch: np.ndarray, kind: str, columns: Sequence[str] | None) -> pd.DataFrame:
    """A row per input and a column per statistic."""
    if kind == "table":
        names = [f"column {name!r}" for name in columns or range(1, batch.shape[1] + 1)]
        return pd.DataFrame(batch, columns=names)
    if kind == "tokens":
        used = np.count_nonzero(batch, axis=1)
        found = {
            "length without padding": used,
            "number of distinct tokens": 1 + np.count_nonzero(np.diff(np.sort(batch)), axis=1),
            "mean token number": batch.sum(axis=1) / np.maximum(used, 1),
        }
    elif kind.endswith("sequences"):
        steps = as_sequences(batch, kind)
        found = {
            f"{name} of channel {number}": column
            for name, values in (("level", steps.mean(axis=1)), ("spread", steps.std(axis=1)))
            for number, column in enumerate(values.T, start=1)
        }
    elif (images := as_images(batch)) is not None:
        found = _of_images(images)
    else:
        flat = batch.reshape(len(batch), -1)
        found = {"level": flat.mean(axis=1), "spread": flat.std(axis=1)}
    return pd.DataFrame(found)


@dataclass(frozen=True)
class InputSummary:
    """Each statistic's mean and standard deviation over a sample, and the range of its values."""

    kind: str
    n_inputs: int
    limits: list[float]
    names: list[str]
    means: list[float]
    deviations: list[float]

    @classmethod
    def of(cls, inputs: Inputs, kind: str, columns: Sequence[str] | None) -> "InputSummary":
        """Summarise a bounded sample of `inputs`."""
        few = inputs.at_most(MAX_INPUTS, 0).first_part()
        sample = (few if inputs.packing else inputs).sample()
        blocks = map(few.take, spans(len(few), 1 + BLOCK_VALUES // sample[0].size))
        table = pd.concat([_measured(block, kind, columns) for block in blocks]).astype(float)
        if inputs.packing and kind == "tokens":  # With a mask, padding is no token.
            table["number of distinct tokens"] -= table["length without padding"] < few.shape[0]
        limits = [float(sample.min()), float(sample.max())]
        return cls(kind, len(few), limits, list(table), [*table.mean()], [*table.std(ddof=0)])

    def furthest_cells(self, row: np.ndarray, most: int = 3) -> str:
        """For a table: the cells of a row that lie furthest from their columns' means."""
        gaps = ((pd.Series(row) - self.means) / self.deviations).fillna(0)
        return "; ".join(
            f"{self.names[i].removeprefix('column ')} = {row[i]:.4g} ({gaps[i]:+.1f} sd)"
            for i in gaps.abs().nlargest(most).index
        )

    def changes(self, new: "InputSummary") -> pd.DataFrame:
        """Per statistic, largest first: its `shift` in these inputs' standard deviations, and
        whether that is `notable`, which is sizeable and well beyond chance."""
        columns = {"before": self.means, "sd before": self.deviations}
        table = pd.DataFrame(columns | {"now": new.means, "sd now": new.deviations}, self.names)
        gap = table["now"] - table["before"]
        gap = gap.mask(gap.abs() <= 1e-6 * table["before"].abs(), 0)
        table["shift"] = (gap / table["sd before"]).fillna(0)
        error = np.sqrt(1 / self.n_inputs + 1 / new.n_inputs)
        chances = stats.false_discovery_control(2 * stats.norm.sf(table["shift"].abs() / error))
        table["notable"] = (table["shift"].abs() > NOTABLE_SHIFT) & (chances <= NOTABLE_LEVEL)
        return table.sort_values("shift", key=abs, ascending=False, kind="stable")
