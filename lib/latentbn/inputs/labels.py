"""True classes as the model's class numbers, and a test that the model agrees with them."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from latentbn.errors import InputError, listed

SHOWN_NAMES = 12
MIN_LABELS = 10
ABSENT = -1  # the number of a label that has not arrived
# These mean "not yet", unless a class has that name.
NOT_YET = {"", "-1", "-100", "?", "-", "none", "nan", "na", "n/a", "#n/a", "null"}
UNKNOWN = -2  # the number of a label that names no class
Names = Sequence[str] | None


class MisfitError(InputError):
    """Labels name the right number of classes, but the model does not agree with them."""


def as_labels(y: Any, n_inputs: int, n_classes: int) -> np.ndarray:
    """Class numbers of shape (N,), from that shape, from (N, 1) or from one-hot rows."""
    labels = _flat(np.asarray(y), n_classes)
    if labels.shape != (n_inputs,) or not np.isin(labels, np.arange(n_classes)).all():
        raise InputError(
            f"Expected {n_inputs} labels from 0 to {n_classes - 1}, or one-hot rows; "
            f"got an array of shape {np.shape(y)} and type {labels.dtype}."
        )
    return labels.astype(np.int64)


def _flat(labels: np.ndarray, n_classes: int) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] in (1, n_classes):
        if labels.shape[1] == 1:
            return labels[:, 0]
        blank = pd.isna(labels).any(axis=1) | (labels == labels[:, :1]).all(axis=1)
        return np.where(blank, ABSENT, labels.argmax(axis=1))
    return labels


def unmasked(labels: Any) -> np.ndarray:
    """An array with None for masked values."""
    if np.ma.is_masked(labels):
        return np.where(labels.mask, np.array(None), labels.data.astype(object))
    return np.asarray(labels)


def cell_text(value: Any) -> str:
    """A value as it was meant, whichever program saved it: 1.0 is "1", and NaN is empty."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    # macOS spells the accents in folder names another way.
    text = "" if pd.isna(value) else " ".join(unicodedata.normalize("NFC", text).split())
    text = text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text  # as `csv_text` guards it
    with suppress(ValueError):
        if not text.isdecimal() and "_" not in text and float(text).is_integer():
            return str(int(float(text)))
    return text


def bare(text: str) -> str:
    """What is left of a text once a spreadsheet has taken it for a number."""
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    return text.lstrip("0") or "0" if text.isdecimal() else text


def flat_labels(labels: Any, n_inputs: int, n_classes: int) -> np.ndarray:
    """One object per input. None stands for no labels at all."""
    labels = np.full(n_inputs, None) if labels is None else _flat(unmasked(labels), n_classes)
    if labels.shape != (n_inputs,):
        raise InputError(
            f"Expected {n_inputs:,} labels from 0 to {n_classes - 1}, or one-hot rows, with -1 "
            f"where none has arrived; got an array of shape {labels.shape}."
        )
    if labels.dtype.kind == "u" and (minus_one := np.iinfo(labels.dtype).max) > n_classes:
        return np.where(labels == minus_one, np.array(None), labels.astype(object))
    return labels.astype(object)


def _distinct(labels: Any, n_inputs: int, n_classes: int) -> tuple[np.ndarray, list[str]]:
    """Each label's place among the distinct ones, and those as text."""
    places, values = pd.factorize(flat_labels(labels, n_inputs, n_classes), use_na_sentinel=False)
    texts, merged = np.unique(list(map(cell_text, values)), return_inverse=True)
    return merged[places], texts.tolist()


def _looked_up(texts: Sequence[str], names: Sequence[object]) -> np.ndarray:
    """Each text's place among the names. The spelling that fits best counts."""
    ways = cell_text, lambda it: bare(cell_text(it)), lambda it: cell_text(it).casefold()
    numbers = np.array([ABSENT if text.lower() in NOT_YET else UNKNOWN for text in texts])
    for way in reversed(ways):
        places = {way(name): place for place, name in enumerate(names)}
        numbers = np.array([places.get(way(t), n) for t, n in zip(texts, numbers, strict=True)])
    return numbers


def label_numbers(labels: Any, n_inputs: int, n_classes: int) -> np.ndarray:
    """As `as_labels`, but a label that has not arrived is `ABSENT`."""
    places, texts = _distinct(labels, n_inputs, n_classes)
    numbers = _looked_up(texts, range(n_classes))
    if UNKNOWN in numbers:
        raise InputError(
            f"Expected {n_inputs:,} labels from 0 to {n_classes - 1}, with -1 where none has "
            f"arrived; one is {texts[numbers.argmin()]!r}."
        )
    return numbers[places]


def clash_with_numbers(names: Names) -> bool:
    """Whether a class's name could be taken for another's number, or for a gap among numbers."""
    texts = [bare(cell_text(name)).lower() for name in names or ()]
    return any(text.isdecimal() or text in NOT_YET for text in texts)


def _by_name(
    places: np.ndarray, texts: list[str], predicted: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    named, counted = _looked_up(texts, names), _looked_up(texts, range(len(names)))
    if UNKNOWN not in named and UNKNOWN not in counted:
        as_named, as_counted = (np.sum(it[places] == predicted) for it in (named, counted))
        if as_counted > 2 * as_named + MIN_LABELS:
            raise InputError(
                f"The classes are called {listed(names, SHOWN_NAMES)}, but these labels fit the "
                "model far better as class numbers that count from 0. Give the names."
            )
    if not clash_with_numbers(names):  # A person may type names beside the numbers that we wrote.
        named = np.where(named == UNKNOWN, counted, named)
    if UNKNOWN in named and UNKNOWN in counted:
        raise InputError(
            f"The label {texts[named.argmin()]!r} is none of the classes "
            f"{listed(names, SHOWN_NAMES)}. Correct it, or leave it empty."
        )
    return (counted if UNKNOWN in named else named)[places]


def _usual_orders(
    places: np.ndarray, texts: list[str], predicted: np.ndarray, n_classes: int
) -> Iterator[list[str]]:
    """The orders that training may have given the labels: sorted as numbers, or as text."""
    plain = [text for text in texts if text.lower() not in NOT_YET]
    for mark in [None, *sorted({*texts} - {*plain, "", "-100"})]:
        order = sorted(plain if mark is None else [*plain, mark])
        # -1 is a class. And "none" is, if the model finds it there.
        if len(order) == n_classes and (
            mark is None
            or mark == "-1"
            or np.mean(predicted[places == texts.index(mark)] == order.index(mark)) > 0.5
        ):
            with suppress(ValueError):
                yield sorted(order, key=float)
            yield order


def class_numbers(
    labels: Any, predicted: np.ndarray, n_classes: int, names: Names = None, numbered: bool = False
) -> tuple[np.ndarray, list[str] | None]:
    """Class numbers for the labels, with `ABSENT` for those not yet there, and the classes' names.

    Without `names`, the usual order that fits the predictions best is taken, and must fit well.
    `numbered` says that numbers from 0 are known to be the model's own.
    """
    places, texts = _distinct(labels, len(predicted), n_classes)
    if names:
        return _by_name(places, texts, predicted, names), list(names)
    counted = _looked_up(texts, range(n_classes))
    orders: list[Any] = [] if UNKNOWN in counted else [None]
    if not (orders and numbered):
        orders += _usual_orders(places, texts, predicted, n_classes)
    if not orders:
        raise InputError(
            f"The labels are {listed([*map(repr, filter(None, texts))], SHOWN_NAMES)}, but the "
            f"model has {n_classes} classes. Give analyze all their names in the model's order "
            f"with `class_names=`, or give class numbers from 0 to {n_classes - 1}. "
            "Leave a label empty if it has not arrived."
        )
    readings = [(_looked_up(texts, order or range(n_classes))[places], order) for order in orders]
    numbers, order = max(readings, key=lambda reading: np.sum(reading[0] == predicted))
    if order:
        require_fit(numbers, predicted, order, guessed_order=True)
    return numbers, order


def _beats_guessing(truth: np.ndarray, predicted: np.ndarray) -> tuple[bool, float]:
    """Whether they agree more than unrelated ones would (Cohen's kappa), and that usual share.

    A model may also lose to guessing the commonest class, but only by finding the rare ones.
    """
    n, size, right = len(truth), max(truth.max(), predicted.max()) + 1, truth == predicted
    p, q = (np.bincount(classes, minlength=size) / n for classes in (truth, predicted))
    recalls = pd.Series(right).groupby(truth).mean()
    finds_few = recalls.mean() < 0.25 + 0.75 / len(recalls)
    if len(recalls) > 1 and finds_few and stats.binom.cdf(right.sum(), n, p.max()) <= 0.01:
        return False, p.max()
    chance = float(p @ q)
    variance = max(chance + chance**2 - float((p * q) @ (p + q)), 1e-12) / n
    return right.mean() > chance + stats.norm.isf(0.01) * variance**0.5, chance


def _renumbering(truth: np.ndarray, predicted: np.ndarray) -> tuple[bool, dict[int, int]]:
    """Whether some label clearly stands for another class, and the class that each one fits."""
    counts = pd.DataFrame({"label": truth, "class": predicted}).value_counts()
    fits = dict(counts.groupby("label").idxmax().tolist())
    mutual = set(counts.groupby("class").idxmax())
    chances = [
        stats.binom.cdf(same := counts.get((a, a), 0) + counts.get((b, b), 0), same + n, 0.5)
        for (a, b), n in counts[[pair for pair in fits.items() if pair in mutual]].items()
        if fits.get(b) != b  # A class that is merely mistaken for a better one is no sign.
    ]
    return min(chances, default=1) * len(fits) <= 0.001, fits


def require_fit(
    labels: np.ndarray, predicted: np.ndarray, names: Names, guessed_order: bool = False
) -> None:
    """Refuse labels under which the model only guesses, or that swap some of its classes.

    Too few labels to tell are let through, unless the order of the classes was only guessed.
    """
    truth, predicted = labels[labels >= 0], predicted[labels >= 0]
    if not len(truth):
        return
    right = int(np.sum(truth == predicted))
    (beats, chance), (swapped, fits) = (
        _beats_guessing(truth, predicted),
        _renumbering(truth, predicted),
    )
    is_poor = stats.binom.cdf(right, len(truth), (1 + chance) / 2) <= 0.05
    if not swapped and (beats or not (is_poor or guessed_order)):
        return
    in_order = sorted(fits, key=fits.__getitem__)
    pairs = [f"{names[label] if names else label} is class {fits[label]}" for label in in_order]
    fitting = ""
    if len(set(fits.values())) == len(fits) and any(a != b for a, b in fits.items()):
        fitting = f" This order fits the labels better: {listed(pairs, 100)}."
    raise MisfitError(
        f"The model agrees with {right / len(truth):.0%} of {len(truth):,} labels, where guessing "
        f"gives {chance:.0%}.{fitting} The likely causes: its classes have another order or "
        f"numbering (name them in its order with analyze's `class_names=`); the labels "
        "are not in the order of the inputs; or the inputs' columns or scale are not those that "
        "it was trained on. To do without these labels, pass --no-labels, or labels=False."
    )
