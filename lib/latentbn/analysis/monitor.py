"""Flag unusual inputs and batches, having seen clean data only. This method is ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis import surprise as statistics
from latentbn.analysis.features import fitting_rows, n_neurons
from latentbn.analysis.fitted import FittedToModel
from latentbn.analysis.surprise import ClassGaussians, halving_cuts, logit_margin, surprise
from latentbn.errors import InputError
from latentbn.models.keras.backend import keras
from latentbn.models.keras.tracing import fingerprint, select_layers
from latentbn.models.tap import Probe, Tap
from latentbn.storage import read_archive, write_archive

MIN_FIT_INPUTS = 30
MAX_CHANNELS = 8_192
OUTPUT = "(output)"
# Bits that a node may have before it adds to the score. Clean inputs often have a few, which
# would drown the first layer's signal. Chosen on the design parts of MNIST and CIFAR-10; saved
# calibration scores depend on them, so a change needs a new format version.
LOW_MARGIN_ALLOWANCE, LATE_ALLOWANCE = 3, 8


@dataclass(frozen=True)
class BatchTest:
    """The result of `Monitor.test_batch`. A small `p_value` is evidence of a shift."""

    p_value: float
    n_inputs: int
    flagged_share: float  # of inputs whose own p-value is at most 0.05


class Monitor(FittedToModel):
    """Scores how unusual an input is to a classifier; higher is more unusual.

    Each layer has a `distance` node: the Mahalanobis distance of its channel means to those of
    the predicted class. The output has a `low margin` and a `high margin` node for the lead of
    the top logit. A node's surprise is -log2 of the share of fitting inputs that were as extreme.
    The score adds the first layer's surprise, the low margin's beyond 3 bits and every other
    node's beyond 8. It is no defence against an attacker who knows the monitor.
    """

    def __init__(
        self, model: keras.Model, layers: Sequence[str] | None = None, random_state: int | None = 0
    ) -> None:
        self.model = model
        self.layers = layers
        self.random_state = random_state

    def fit(self, x: Any) -> "Monitor":
        """Learn what is usual from clean inputs, such as the training set."""
        inputs = self._fitting_inputs(x, least=MIN_FIT_INPUTS)
        layers = select_layers(self.model, inputs.shape, self.layers)
        for layer in layers:
            if (channels := n_neurons(layer, "mean")) > MAX_CHANNELS:
                raise InputError(
                    f"Layer {layer.name!r} has {channels:,} channels, over the monitor's limit of "
                    f"{MAX_CHANNELS:,}. Choose a narrower layer, or one before it is flattened."
                )
        rng = np.random.default_rng(self.random_state)
        working_width = 6 * max(n_neurons(layer, "mean") for layer in layers)  # float64 copies
        sample = fitting_rows(layers, "mean", len(inputs), working_width, rng)
        probes = [Probe(layer.name, "mean") for layer in layers]
        *means, logits = Tap(self.model, inputs.shape, probes, logits=True).read(inputs, sample)
        # Distances look too small on the rows that fitted the Gaussians, so others set the cuts.
        held, used = np.split(rng.permutation(len(logits)), [len(logits) // 3])
        classes = logits[used].argmax(axis=1)
        self.gaussians_ = [ClassGaussians.fit(m[used], classes, logits.shape[1]) for m in means]
        whitened = [m[held] @ g.whitening for m, g in zip(means, self.gaussians_, strict=True)]
        values = self._node_values([*whitened, logits[held]])
        self.cuts_ = np.array([halving_cuts(column) for column in values.T])
        self.layers_, self.calibration_ = [layer.name for layer in layers], np.empty(0)
        vars(self).pop("_tap", None)
        self._remember(inputs)
        return self

    def calibrate(self, x: Any) -> "Monitor":
        """Set the p-values' scale on clean inputs that neither the network nor `fit` has seen."""
        self.calibration_ = np.sort(self.score(x))
        return self

    @cached_property
    def _tap(self) -> Tap:
        pairs = zip(self.layers_, self.gaussians_, strict=True)
        probes = [Probe(name, "mean", gaussians.whitening) for name, gaussians in pairs]
        return Tap(self.model, self.input_shape_, probes, logits=True)

    @property
    def node_index_(self) -> pd.MultiIndex:
        """(layer, node) for each column of `surprises`."""
        nodes = [(name, "distance") for name in self.layers_]
        nodes += [(OUTPUT, "low margin"), (OUTPUT, "high margin")]
        return pd.MultiIndex.from_tuples(nodes, names=["layer", "node"])

    def _node_values(self, readings: list[np.ndarray]) -> np.ndarray:
        *whitened, logits = readings
        classes, margin = logits.argmax(axis=1), logit_margin(logits)
        pairs = zip(self.gaussians_, whitened, strict=True)
        return np.column_stack([*(g.distances(w, classes) for g, w in pairs), -margin, margin])

    def surprises(self, x: Any) -> pd.DataFrame:
        """Each node's surprise in bits, with a row per input."""
        inputs = self.checked_inputs(x)
        values = np.vstack([self._node_values(batch) for batch in self._tap.batches(inputs)])
        bits = np.column_stack(list(map(surprise, values.T, self.cuts_)))
        return pd.DataFrame(bits, columns=self.node_index_)

    def _combined(self, bits: pd.DataFrame) -> np.ndarray:
        allowances = np.full(bits.shape[1], LATE_ALLOWANCE)
        allowances[[0, len(self.layers_)]] = 0, LOW_MARGIN_ALLOWANCE
        return np.maximum(bits.to_numpy() - allowances, 0).sum(axis=1)

    def score(self, x: Any) -> np.ndarray:
        """One score per input."""
        return self._combined(self.surprises(x))

    def _calibration(self) -> np.ndarray:
        self._require_fitted()
        if not self.calibration_.size:
            raise InputError("This Monitor is not calibrated. Call calibrate(x_clean) first.")
        return self.calibration_

    def p_values(self, x: Any) -> np.ndarray:
        """Conformal p-values: a clean input gets at most p with probability at most p."""
        calibration = self._calibration()
        return statistics.conformal_p_values(self.score(x), calibration)

    def explain(self, x: Any) -> pd.DataFrame:
        """Per input: its score, its p-value once calibrated, and its most surprising node."""
        bits = self.surprises(x)
        table = self.node_index_[bits.to_numpy().argmax(axis=1)].to_frame(index=False)
        table.insert(0, "score", self._combined(bits))
        if self.calibration_.size:
            p_values = statistics.conformal_p_values(table["score"].to_numpy(), self.calibration_)
            table.insert(1, "p_value", p_values)
        return table.assign(surprise=bits.max(axis=1))

    def test_scores(self, scores: Any) -> BatchTest:
        """`test_batch` for inputs that are already scored."""
        calibration, scores = self._calibration(), np.asarray(scores)
        flagged = np.mean(statistics.conformal_p_values(scores, calibration) <= 0.05)
        return BatchTest(statistics.batch_p_value(scores, calibration), len(scores), float(flagged))

    def test_batch(self, x: Any) -> BatchTest:
        """Test whether `x` as a whole is more unusual than the calibration inputs."""
        self._calibration()
        return self.test_scores(self.score(x))

    def summary(self) -> pd.DataFrame:
        """Per node: its median, and the last cut that the fitting inputs set."""
        sign = np.where(self.node_index_.get_level_values("node") == "low margin", -1, 1)
        columns = {
            "median": sign * self.cuts_[:, 1],
            f"1 input in {2 ** (self.cuts_.shape[1] - 1)} is beyond": sign * self.cuts_[:, -1],
            "calibration inputs": len(self.calibration_),
        }
        return pd.DataFrame(columns, self.node_index_)

    def save(self, path: str | Path) -> None:
        """Write one file of plain arrays and JSON, as `Abstraction.save` does."""
        header = self._header()
        arrays = {"cuts": self.cuts_, "calibration": self.calibration_}
        for i, gaussians in enumerate(self.gaussians_):
            arrays |= {
                f"layer{i}_whitening": gaussians.whitening,
                f"layer{i}_means": gaussians.means,
            }
        write_archive(path, "monitor", header, arrays)

    @classmethod
    def load(cls, path: str | Path, model: keras.Model) -> "Monitor":
        """Read what `save` wrote. Any model but the one it was fitted on is refused."""
        with read_archive(path, "monitor", fingerprint(model)) as (header, arrays):
            monitor = cls(model, **header["settings"])
            monitor._restore(header)
            monitor.cuts_, monitor.calibration_ = arrays["cuts"], arrays["calibration"]
            monitor.gaussians_ = [
                ClassGaussians(arrays[f"layer{i}_whitening"], arrays[f"layer{i}_means"])
                for i in range(len(monitor.layers_))
            ]
        return monitor
