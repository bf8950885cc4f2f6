"""Does a class rest on one small fixed region of the input?

    share = max over small regions R of  sum over R of m+  /  sum over the input of m+

where m is the class's mean attribution map and m+ its positive part. What moves from input to
input is spread out by the mean, so only a fixed region can hold a large share.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

REGION_SHARE = 1 / 32  # of the positions: 5 x 5 of 28 x 28 pixels
MAX_CHANNELS = 4  # A shorter axis counts colours or sensors, and no region divides it.
FAINT = 0.15  # of the region's peak


class HotSpot(NamedTuple):
    """A mask in the shape of one input, and its share of the positive mean attribution."""

    mask: np.ndarray
    share: float


def hot_spot(mean_map: np.ndarray) -> HotSpot:
    """The small region that holds most: a box, or in a flat input any few columns."""
    channels = [axis for axis, size in enumerate(mean_map.shape) if size <= MAX_CHANNELS]
    channels = channels if len(channels) < mean_map.ndim else []
    positive = np.maximum(mean_map.sum(tuple(channels), float, keepdims=True), 0)
    mask = np.zeros(positive.shape, bool)
    if positive.ndim == 1:
        mask[np.argsort(-positive)[: max(1, int(REGION_SHARE * len(mask)))]] = True
    else:
        fraction = REGION_SHARE ** (1 / (positive.ndim - len(channels)))
        sides = [max(1, round(fraction * size)) for size in positive.shape]
        sums = uniform_filter(positive, sides, mode="constant")
        corner = np.array(np.unravel_index(sums.argmax(), sums.shape)) - np.array(sides) // 2
        mask[tuple(map(slice, corner.clip(0), corner + sides))] = True
    mask &= positive >= FAINT * positive[mask].max()
    if positive.ndim > 1:  # the smallest box around what is left
        mask[tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(mask))] = True
    share = float(positive[mask].sum() / (positive.sum() or 1))
    return HotSpot(np.broadcast_to(mask, mean_map.shape), share)
