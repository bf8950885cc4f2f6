"""Choose the rows of each fit, and the rows that are held out to judge it."""

from typing import NamedTuple

import numpy as np

FEWEST_FITS, MOST_FITS = 5, 10
MOST_HELD_OUT = 2_000


class Split(NamedTuple):
    """Row numbers for one fit."""

    sample: np.ndarray
    held_out: np.ndarray


def sample_size(n_columns: int) -> int:
    """Rows per fit. Time grows with their cube, but a wide table needs more of them."""
    return int(np.clip(4 * n_columns, 1_000, 2_000))


def class_quotas(available: np.ndarray, size: int) -> np.ndarray:
    """How many rows each class gives to a sample of at most `size`.

    A quarter of the sample is shared out equally, so that a rare class is not left with a handful
    of rows. The rest goes by the classes' sizes.
    """
    if available.sum() <= size:
        return available
    assured = np.minimum(available, max(size // (4 * len(available)), 1))
    left = np.cumsum(available - assured)
    return assured + np.diff(left * (size - assured.sum()) // left[-1], prepend=0)


def shuffled_classes(codes: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Each class's row numbers, in a random order that does not depend on the classes' names."""
    order = random.permutation(len(codes))
    return [order[codes[order] == code] for code in range(codes.max() + 1)]


def stratified_sample(classes: list[np.ndarray], size: int) -> np.ndarray:
    """The first rows of each class, `size` in all."""
    quotas = class_quotas(np.array([len(rows) for rows in classes]), size)
    return np.sort(np.concatenate([rows[:n] for rows, n in zip(classes, quotas, strict=True)]))


def splits(codes: np.ndarray, size: int, random: np.random.Generator) -> list[Split]:
    """Cut each class into folds. A fit holds one out, and samples the rows that follow it.

    On a short table this is five-fold cross-validation. On a long one the samples overlap as
    little as they can. No row is held out twice, and a class's only row never is.
    """
    n_fits = int(np.clip(np.ceil(len(codes) / size), FEWEST_FITS, MOST_FITS))
    classes = [np.array_split(rows, n_fits) for rows in shuffled_classes(codes, random)]
    alone = np.bincount(codes) == 1
    result = []
    for fit in range(n_fits):
        held_out, others = [], []
        for folds, is_alone in zip(classes, alone, strict=True):
            held_out.append(folds[fit][:0] if is_alone else folds[fit])
            others.append(np.concatenate(folds if is_alone else folds[fit + 1 :] + folds[:fit]))
        result.append(
            Split(stratified_sample(others, size), stratified_sample(held_out, MOST_HELD_OUT))
        )
    return result
