"""Decide how a model's output becomes class logits, or why it cannot."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from latentbn.errors import InputError, require_choice

HEADS = ("logits", "softmax", "sigmoid")
TINY = float(np.finfo(np.float32).tiny)
_REGRESSION_LOSS = re.compile(
    r"^(mse|mae|mape|msle)$|^mean(squared|absolute)|huber|logcosh|poisson"
)
ENOUGH_INPUTS = 30  # to judge a model by its outputs
MIN_AUTOENCODER_WIDTH = 5


def read_head(head: str | int | None) -> tuple[int | None, str | None]:
    """Which of several outputs the argument `head` picks, and what it says that one is.

    >>> read_head("softmax"), read_head(1), read_head("1:logits")
    ((None, 'softmax'), (1, None), (1, 'logits'))
    """
    number, _, kind = str(head).partition(":")
    named = (kind or None) if number.isdecimal() else head
    require_choice("head", named, (None, *HEADS))
    return int(number) if number.isdecimal() else None, (named and str(named)) or None


def _remedy() -> str:
    return (
        "If it is a classifier with one class per input, give `head=` what it returns: "
        "logits, softmax or sigmoid. Abstraction, sensitivity and coverage need no classifier."
    )


def _no_classifier(reason: str) -> InputError:
    return InputError(f"This needs a classifier, but {reason}. {_remedy()}")


@dataclass(frozen=True)
class Head:
    """Which scores to read, and what they are.

    The values before a final softmax or sigmoid are preferred, since it rounds to exactly 1.
    """

    before_squashing: bool = False
    probabilities: bool = False
    assumed: bool = field(default=False, compare=False)  # Nothing showed them to be logits.

    def logits(self, scores: Any, xp: Any = np) -> Any:
        """(inputs, classes) logits from (inputs, units) scores. One unit gives two classes."""
        single = scores.shape[1] == 1
        if self.probabilities:
            rest = xp.log(xp.maximum(1 - scores, 0.0) + TINY) if single else 0.0
            scores = xp.log(xp.maximum(scores, 0.0) + TINY) - rest
        return xp.concatenate([xp.zeros_like(scores), scores], 1) if single else scores


@dataclass(frozen=True)
class Ending:
    """The evidence on a model's output."""

    output: np.ndarray  # for a few inputs
    squashing: str | None = None  # "softmax" or "sigmoid", if one ran after the last weights
    intact: bool = False  # Only reshapes and casts follow it.
    loss: str | None = None
    tolerance: float = 1e-4

    def with_input(self, before: np.ndarray | None) -> "Ending":
        """The ending is intact if a softmax or sigmoid of `before` really gives the output."""
        output = self.output.reshape(len(self.output), -1)
        if before is None or before.size != output.size:
            return self
        before, allowed = before.reshape(output.shape), max(self.tolerance, 1e-3)
        candidates = special.softmax(before, axis=1), special.expit(before)
        intact = any(np.allclose(it, output, atol=allowed, equal_nan=True) for it in candidates)
        return replace(self, intact=intact, squashing=self.squashing or "softmax")

    @property
    def scores(self) -> np.ndarray:
        """The output with a row per input."""
        if sum(size != 1 for size in self.output.shape[1:]) > 1:
            raise InputError(
                f"The model's output has shape {self.output.shape[1:]} per input. This needs a "
                "classifier, with one score per class. Abstraction, sensitivity and coverage don't."
            )
        return self.output.reshape(len(self.output), -1)

    def is_distribution(self, tolerance: float) -> bool:
        """Whether there are several scores, which add up to 1."""
        scores = self.scores
        adds_up = np.allclose(scores.sum(axis=1), 1, atol=tolerance)
        return bool(scores.shape[1] > 1 and scores.min() >= 0 and adds_up)

    def head(self, named: str | None, other_task: str | None = None) -> Head:
        """The head that the user named, or else the one that the evidence shows."""
        scores, loss = self.scores, re.sub(r"[\W_]", "", (self.loss or "").lower())
        bounded = -self.tolerance <= scores.min() and scores.max() <= 1 + self.tolerance
        single, squashed = scores.shape[1] == 1, Head(self.intact, not self.intact)
        several_sigmoids = self.squashing == "sigmoid" and bounded and not single
        if other_task and not named:
            raise _no_classifier(f"its configuration declares it {other_task}")
        if named == "logits":
            return Head()
        if named and not bounded:
            raise InputError(
                f"The model returns values from {scores.min():.3g} to {scores.max():.3g}, which "
                f'no {named} does. Use `head="logits"`.'
            )
        if named or (
            self.is_distribution(self.tolerance) and not (several_sigmoids and self.intact)
        ):
            return squashed
        if _REGRESSION_LOSS.search(loss):
            raise _no_classifier(
                f"its loss, {self.loss}, is that of a regression or an autoencoder"
            )
        if not single and "categorical" not in loss and (several_sigmoids or "binary" in loss):
            raise _no_classifier(
                f"its {scores.shape[1]} outputs are separate yes-or-no answers, as in a "
                "multi-label model or an autoencoder"
            )
        if single and self.squashing == "softmax" and self.intact:
            raise _no_classifier("it ends in a softmax over one unit, which is always 1")
        if single and self.squashing and not bounded:
            raise _no_classifier(f"it ends in a rescaled {self.squashing}")
        if self.squashing and bounded:
            return squashed
        return Head(assumed=single or not loss)


def require_decisions(head: Head, logits: np.ndarray, x: Any) -> None:
    """Judge, by its outputs for the inputs `x`, a model that was only assumed to give logits."""
    if not head.assumed or len(logits) < ENOUGH_INPUTS:
        return
    if logits.shape[1] == 2 and not logits[:, 0].any() and logits[:, 1].min() >= 0:
        raise _no_classifier(
            f"its one output lies between {logits[:, 1].min():.3g} and {logits[:, 1].max():.3g}, "
            "as that of a regression may. Read as a logit, it would put every input in class 1"
        )
    if logits.shape[1] == np.prod(x.shape) >= MIN_AUTOENCODER_WIDTH:
        rows = x.take(slice(1_000)).reshape(-1, logits.shape[1])
        if np.mean((logits[: len(rows)] - rows) ** 2) < rows.var(axis=0).mean() * 0.8:
            raise _no_classifier("its output reproduces its input, as that of an autoencoder does")
