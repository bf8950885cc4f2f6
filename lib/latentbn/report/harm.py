"""What a batch's shift costs, whether that is too much, and what to do next."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentbn.errors import InputError, listed, spelt
from latentbn.inputs.arrays import Inputs
from latentbn.monitor.accuracy import Estimate, with_labels
from latentbn.monitor.monitor import Monitor
from latentbn.report.folder import Manifest

N_TO_LABEL = 50
USUAL_LIMIT = 10  # points, which words the advice where the user sets no limit


def what_is_needed() -> str:
    """The remedy for an analysis that cannot estimate the accuracy."""
    return (
        f"run this release's analyze with {spelt('labels=')}, or with labelled calibration inputs"
    )


@dataclass(frozen=True)
class Harm:
    """`usual` is the calibration inputs' accuracy. `to_label` names rows, in a random order."""

    estimate: Estimate | None
    usual: float | None
    shifted: bool
    max_drop: float | None
    to_label: list[str]
    worst_high: float = 1.0  # the lowest upper end among the windows that have shifted

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        monitor: Monitor,
        inputs: Inputs,
        table: pd.DataFrame,
        shifted: bool,
        max_drop: float | None,
        worst_high: float = 1.0,
    ) -> "Harm":
        """`table` has a row for each of the `inputs`."""
        kept, labels = manifest.calibration, np.asarray(table.get("label", [-1]))
        usual = monitor.accuracy_.accuracy if monitor.accuracy_ else None
        if kept.get("n_correct") is not None:
            usual = kept["n_correct"] / kept.get("n_labels", kept["n_inputs"])
        estimate = monitor.estimate_accuracy(inputs) if monitor.accuracy_ else None
        if labels.max() >= 0:
            estimate, worst_high = with_labels(estimate, table["predicted"].to_numpy(), labels), 1
        if max_drop is not None and (estimate is None or usual is None):
            raise InputError(f"To use {spelt('max_drop')}, {what_is_needed()}.")
        waiting = table[table["label"] < 0] if "label" in table else table
        names = waiting.nsmallest(N_TO_LABEL, "label_order")["input"].tolist()
        return cls(estimate, usual, shifted, max_drop, names, worst_high)

    def _below(self, accuracy: float) -> bool:
        limit = USUAL_LIMIT if self.max_drop is None else self.max_drop
        return self.usual is not None and 100 * (self.usual - accuracy) >= limit - 1e-9

    @property
    def likely(self) -> bool:
        """Whether the limit is likely passed. In a small clean batch, chance alone must not do."""
        if self.estimate is None or self.usual is None:
            return False
        is_real = self.shifted or self.estimate.high < self.usual
        return is_real and self._below(min(self.estimate.value, self.worst_high))

    def accuracy_line(self) -> str:
        """The estimate beside the calibration's accuracy."""
        if (found := self.estimate) is None:
            return f"The accuracy is unknown. To have it estimated, {what_is_needed()}."
        basis = f"from {found.n_labels:,} labels" if found.n_labels else "without labels"
        line = (
            f"Estimated accuracy, {basis}: {found.value:.1%} ({found.low:.1%} to {found.high:.1%})"
        )
        return line + (
            f", against {self.usual:.1%} on the calibration inputs." if self.usual else "."
        )

    def next_step(self) -> str:
        """One or two sentences of advice."""
        limit = f"{USUAL_LIMIT if self.max_drop is None else self.max_drop:g} points"
        label = (
            f" Label these {len(self.to_label)} randomly drawn inputs first, and check again with "
            f"{spelt('labels=')}: {listed(self.to_label, 3)} (see the column label_order)."
        ) * bool(self.to_label)
        if self.likely:
            return (
                f"Next: hold back these predictions, since {limit} or more are likely lost.{label}"
            )
        if self.estimate is None or self.usual is None:
            if self.shifted:
                return f"Next: find out what the shift costs.{label}"
        elif self._below(self.estimate.low):
            return f"Next: make sure, since a loss of {limit} is unlikely but possible.{label}"
        elif self.shifted:
            doubt = " An attack would fool that estimate." * (not self.estimate.n_labels)
            return f"Next: look for the cause, though under {limit} seem lost.{doubt}{label}"
        return "Next: carry on, and keep labelling a few inputs at random."
