"""Tell from its shape whether an input is an image, and where its channels are."""

from collections.abc import Sequence

import numpy as np

CHANNEL_COUNTS = (1, 3, 4)
MIN_IMAGE_SIDE = 6


def has_channels_first(shape: Sequence[int | None]) -> bool:
    """Whether one input's shape is (channels, height, width)."""
    return len(shape) == 3 and shape[0] in CHANNEL_COUNTS and shape[2] not in CHANNEL_COUNTS


def channels_last(batch: np.ndarray) -> np.ndarray:
    """A batch of images as matplotlib takes them; any other batch as it is."""
    return np.moveaxis(batch, 1, -1) if has_channels_first(batch.shape[1:]) else batch


def is_image(one: np.ndarray) -> bool:
    """Whether an input, with its channels last, can be drawn as a picture."""
    coloured_or_grey = one.ndim == 2 or (one.ndim == 3 and one.shape[2] in CHANNEL_COUNTS)
    return coloured_or_grey and min(one.shape[:2]) >= MIN_IMAGE_SIDE
