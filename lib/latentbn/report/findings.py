"""What `analyze` hands to its report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.classes import ClassProfile
from latentbn.analysis.decision_network import DecisionNetwork
from latentbn.analysis.monitor import Monitor
from latentbn.inputs.arrays import Inputs


@dataclass(frozen=True)
class Findings:
    """`logits` and `truth`, the true class numbers if known, belong to the `held` inputs."""

    title: str
    bn: Abstraction
    monitor: Monitor
    held: Inputs
    logits: np.ndarray
    truth: np.ndarray | None
    class_names: list[str] | None
    examples: Inputs  # some of `held`
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    network: DecisionNetwork
    profiles: list[ClassProfile]

    @property
    def names(self) -> list[str]:
        """What to call each class: its name, or else its number."""
        return self.class_names or list(map(str, range(self.logits.shape[1])))
