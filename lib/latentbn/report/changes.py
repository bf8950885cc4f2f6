"""What `check` found in a batch, for its verdict and its page."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.comparison import Comparison
from latentbn.analysis.input_summary import InputSummary, input_kind
from latentbn.analysis.monitor import Monitor
from latentbn.analysis.two_sample import share_p_values
from latentbn.inputs.arrays import Inputs
from latentbn.report.manifest import Manifest


@dataclass(frozen=True)
class Changes:
    """`comparison` is None for an analysis of format 1, and `test` is the test that was run."""

    manifest: Manifest
    bn: Abstraction
    monitor: Monitor
    inputs: Inputs
    table: pd.DataFrame
    comparison: Comparison | None
    test: str
    p_value: float
    alpha: float

    @property
    def shifted(self) -> bool:
        """The verdict."""
        return self.p_value <= self.alpha

    def class_name(self, number: int) -> str:
        """What a user calls a class."""
        names = self.manifest.class_names
        return names[number] if names else f"class {number}"

    def input_summaries(self) -> tuple[InputSummary | None, InputSummary | None]:
        """Those of the calibration inputs and of the batch, as far as there are any."""
        before, inputs = self.monitor.input_summary_, self.inputs
        if not inputs.shape:
            return None, None
        kind = before.kind if before else input_kind(inputs, self.bn.form_.layers(inputs.shape))
        return before, InputSummary.of(inputs, kind, self.bn.columns_)

    def interval_counts(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each feature's counts before and now. Format 1 has only those of the fitting inputs."""
        network, stored = self.bn.network_, self.manifest.calibration.get("interval_counts")
        before = stored or [table.counts.sum(axis=0) for table in network.tables_]
        codes = zip(self.bn.transform(self.inputs).T, network.sizes, strict=True)
        return [np.array(c, int) for c in before], [np.bincount(c, None, n) for c, n in codes]


def feature_changes(before: list[np.ndarray], now: list[np.ndarray]) -> pd.DataFrame:
    """Per feature: the share of inputs that would have to change interval, and a p-value.

    Each interval and each cut gets Fisher's exact test, with a correction for their number.
    """
    rows = []
    for old, new in zip(before, now, strict=True):
        old_sets, new_sets = (np.concatenate([c, np.cumsum(c)[1:-2]]) for c in (old, new))
        least = share_p_values(old_sets, old.sum(), new_sets, new.sum()).min()
        moved = np.abs(new / new.sum() - old / old.sum()).sum() / 2
        rows.append((moved, min(least * len(before), 1)))
    return pd.DataFrame(rows, columns=["share moved", "p_value"])
