"""The gate: has a batch lost too much accuracy, and if that is open, which labels will settle it?

It fails closed. Rows that have shifted pass only by their labels. With windows, the whole batch and
each spell must all pass, so the risk of a wrong pass is no higher than for one of them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from latentbn.models.tap import Recording
from latentbn.monitor.accuracy import AccuracyModel, Estimate, sample_sizes, with_labels
from latentbn.monitor.timeline import Shift

PASSED, UNDECIDED, HARMFUL = OUTCOMES = "passed", "undecided", "harmful"
LEAST_ASKED = 50  # A round asks for so many labels, or for half as many again as there are.
ROUNDING = 1e-9


class Ruling(NamedTuple):
    """On the rows from `start` to before `stop`. `wanted` are those to label next."""

    start: int
    stop: int
    shifted: bool
    estimate: Estimate | None
    outcome: str
    wanted: np.ndarray


def _casts_doubt(right: np.ndarray, known: np.ndarray, line: float) -> bool:
    """Whether the labels fall short of the line, or did in an earlier round."""
    shares = np.cumsum(right[known]) / np.arange(1, known.sum() + 1)
    return bool(np.any(shares[min(LEAST_ASKED, len(shares)) - 1 :] <= line))


def rule(
    predicted: np.ndarray,
    labels: np.ndarray,
    guess: Estimate | None,
    shifted: bool,
    usual: float | None,
    limit: float,
) -> tuple[Estimate | None, str, int]:
    """For rows in a random order: the estimate, the outcome, and how many from the top to label.

    A label of -1 has not arrived. The rows are harmful at an accuracy of `usual - limit` or less.
    """
    known = labels >= 0
    found = with_labels(predicted, labels, limit) if known.any() else guess
    shown = found.shifted() if found and shifted else found
    size, done = LEAST_ASKED, sample_sizes(known)[1]
    while size <= done:
        size += max(LEAST_ASKED, size // 2)
    if usual is None:
        return shown, UNDECIDED, 0
    line = usual - limit + ROUNDING
    if found and found.n_labels:
        if not found.low <= line < found.high:
            return shown, PASSED if found.low > line else HARMFUL, 0
        if found.high < usual or _casts_doubt(labels == predicted, known, line):
            return shown, UNDECIDED, size
    elif found and (found.value if shifted else found.high) <= line:
        return shown, HARMFUL, size  # Labels can still overturn a guess.
    return (shown, UNDECIDED, size) if shifted else (shown, PASSED, 0)


@dataclass(frozen=True)
class Gate:
    """`usual` is the calibration inputs' accuracy, and a loss of `limit` from it is harmful.

    `labels` has -1 for a label that has not arrived.
    """

    inputs: Recording
    predicted: np.ndarray
    labels: np.ndarray
    shift: Shift
    guesser: AccuracyModel | None
    usual: float | None
    limit: float

    @cached_property
    def _drawn(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.labels))

    def _in_random_order(self, start: int, stop: int) -> np.ndarray:
        return start + np.argsort(self._drawn[start:stop])

    def _ruling(self, start: int, stop: int, shifted: bool) -> Ruling:
        rows = self._in_random_order(start, stop)
        guesser = self.guesser
        guess = guesser.estimate(self.inputs.logits(slice(start, stop))) if guesser else None
        found = self.predicted[rows], self.labels[rows], guess, shifted, self.usual, self.limit
        estimate, outcome, size = rule(*found)
        wanted = rows[:size][self.labels[rows[:size]] < 0]
        return Ruling(start, stop, shifted, estimate, outcome, wanted)

    def _runs(self, marks: pd.DataFrame) -> list[tuple[int, int, bool]]:
        """Join neighbouring windows that have the same marks."""
        windows: pd.DataFrame = self.shift.windows
        runs = windows.groupby(marks.ne(marks.shift()).any(axis=1).cumsum())
        return [(it["start"].min(), it["stop"].max(), it["spell"].any()) for _, it in runs]

    @cached_property
    def whole(self) -> Ruling:
        """On the whole batch. Windows never clear what would need labels without them."""
        shifted = self.shift.found or self.shift.whole <= self.shift.alpha
        return self._ruling(0, len(self.labels), shifted)

    @cached_property
    def spells(self) -> list[Ruling]:
        """On each spell and the stretches between. Windows whose labels show a loss stand apart."""
        if (windows := self.shift.windows) is None:
            return []
        counts = (self.labels == self.predicted, self.labels >= 0)
        right, known = (np.add.reduceat(it, windows["start"], dtype=int) for it in counts)
        chances = stats.binom.cdf(right, known, max((self.usual or 0) - self.limit, 0))
        runs = self._runs(windows[["spell"]].assign(lost=chances <= self.shift.alpha / len(right)))
        return [self._ruling(*run) for run in runs] if len(runs) > 1 or runs[0][2] else []

    @property
    def rulings(self) -> list[Ruling]:
        """The worst first, and of two harmful ones that which labels have settled."""
        every = [self.whole, *self.spells]
        return sorted(every, key=lambda it: (-OUTCOMES.index(it.outcome), len(it.wanted) > 0))

    @cached_property
    def label_order(self) -> np.ndarray:
        """From 1. The whole batch and its spells take turns, and no label changes the order."""
        turns, windows = self._drawn.copy(), self.shift.windows
        for start, stop, shifted in [] if windows is None else self._runs(windows[["spell"]]):
            if shifted:
                turns[self._in_random_order(start, stop)] = np.arange(stop - start)
        return stats.rankdata(turns, "ordinal").astype(int)

    @property
    def to_label(self) -> np.ndarray:
        """The rows to label next: those without a label at the top of `label_order`."""
        wanted = np.concatenate([it.wanted for it in self.rulings])
        depth = self.label_order[wanted].max() if len(self.rulings[0].wanted) else 0
        top = np.argsort(self.label_order)[:depth]
        return top[self.labels[top] < 0]

    def timeline(self) -> pd.DataFrame | None:
        """The windows, each with its `accuracy` from `low` to `high`, where that is known."""
        if (windows := self.shift.windows) is None:
            return None
        bounds = windows[["start", "stop", "spell"]].to_numpy().tolist()
        throughout = self.whole.shifted and self.shift.onset is None
        found = (self._ruling(a, b, spell > 0 or throughout) for a, b, spell in bounds)
        return windows.join(_accuracies([it.estimate for it in found]).dropna(axis=1, how="all"))

    def spell_table(self) -> pd.DataFrame | None:
        """A row for each of `spells`."""
        if self.shift.windows is None:
            return None
        table = pd.DataFrame(self.spells, columns=Ruling._fields)
        return table[["start", "stop", "shifted", "outcome"]].join(_accuracies(table["estimate"]))


def _accuracies(estimates: list[Estimate | None]) -> pd.DataFrame:
    rows = [(it.value, it.low, it.high) if it else (np.nan,) * 3 for it in estimates]
    return pd.DataFrame(rows, columns=["accuracy", "low", "high"])
