"""Flag unusual inputs and batches, having seen clean data only. This method is ours."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis import surprise as statistics
from latentbn.analysis.features import fitting_rows
from latentbn.analysis.fitted import FittedToModel
from latentbn.analysis.repeats import require_apart, smallest_checksums
from latentbn.analysis.surprise import ClassGaussians, halving_cuts, logit_margin, surprise
from latentbn.errors import InputError, LatentbnWarning
from latentbn.models.heads import Head, require_decisions
from latentbn.models.protocol import Layer, Probe
from latentbn.models.tap import Tap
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

    head_: Head
    fitting_checksums_ = np.empty(0, np.uint32)

    def __init__(
        self,
        model: Any,
        layers: Sequence[str] | None = None,
        random_state: int | None = 0,
        head: str | None = None,
    ) -> None:
        self.model = model
        self.layers = layers
        self.random_state = random_state
        self.head = head

    @staticmethod
    def probes(layers: Sequence[Layer]) -> list[Probe]:
        """What a monitor reads from these layers, beside the logits."""
        return [Probe(layer, "mean") for layer in layers]

    def fit(self, x: Any) -> "Monitor":
        """Learn what is usual from clean inputs, such as the training set."""
        form, inputs, layers = self._begin_fit(x, self.layers, least=MIN_FIT_INPUTS)
        head, probes = form.head(inputs.shape), self.probes(layers)
        for layer in layers:
            if (channels := layer.width("mean")) > MAX_CHANNELS:
                raise InputError(
                    f"Layer {layer.name!r} has {channels:,} channels, over the monitor's limit of "
                    f"{MAX_CHANNELS:,}. Choose a narrower layer, or one before it is flattened."
                )
        rng = np.random.default_rng(self.random_state)
        working_width = 6 * max(layer.width("mean") for layer in layers)  # float64 copies
        sample = fitting_rows(probes, len(inputs), working_width, rng)
        fitting = inputs if sample is None else inputs.subset(sample)
        *means, logits = Tap(form, inputs.shape, [*probes, head]).read(fitting)
        require_decisions(head, logits, fitting)
        self.gaussians_, _, held = statistics.fit_layer_gaussians(means, logits, rng)
        whitened = [m[held] @ g.whitening for m, g in zip(means, self.gaussians_, strict=True)]
        values = self._node_values([*whitened, logits[held]])
        self.cuts_ = np.array([halving_cuts(column) for column in values.T])
        self.head_, self.calibration_ = head, np.empty(0)
        self.fitting_checksums_ = smallest_checksums(fitting.checksums())
        self._end_fit(form, inputs, layers)
        return self

    def calibrate(self, x: Any) -> "Monitor":
        """Set the p-values' scale on clean inputs that neither the network nor `fit` has seen."""
        inputs = self.checked_inputs(x)
        require_apart(self.fitting_checksums_, inputs.checksums())
        self.calibration_ = np.sort(self.score(inputs))
        return self

    @cached_property
    def _tap(self) -> Tap:
        pairs = zip(self.layer_info_, self.gaussians_, strict=True)
        probes = [Probe(layer, "mean", gaussians.whitening) for layer, gaussians in pairs]
        return Tap(self.form_, self.input_shape_, [*probes, self.head_])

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
        arrays["fitting_checksums"] = self.fitting_checksums_
        for i, gaussians in enumerate(self.gaussians_):
            arrays |= {
                f"layer{i}_whitening": gaussians.whitening,
                f"layer{i}_means": gaussians.means,
            }
        write_archive(path, "monitor", header, arrays)

    def _restore_version_1(self, fingerprint: str | None, path: Any) -> None:
        super()._restore_version_1(fingerprint, path)
        form: Any = self.form_
        self.head_ = form.version_1_head(self.input_shape_)
        ending = form.ending(self.input_shape_)
        if ending.squashing and ending.scores.shape[1] == 1 and self.head_ == Head():
            message = f"{path} takes the model's probability for a logit. Fit it again."
            warnings.warn(message, LatentbnWarning, stacklevel=4)

    @classmethod
    def load(cls, path: str | Path, model: Any) -> "Monitor":
        """Read what `save` wrote. Any model but the one it was fitted on is refused."""
        with read_archive(path, "monitor") as (header, arrays):
            monitor = cls(model, **header["settings"])
            monitor._restore(header, path)
            monitor.fitting_checksums_ = arrays.get("fitting_checksums", monitor.fitting_checksums_)
            monitor.cuts_, monitor.calibration_ = arrays["cuts"], arrays["calibration"]
            monitor.gaussians_ = [
                ClassGaussians(arrays[f"layer{i}_whitening"], arrays[f"layer{i}_means"])
                for i in range(len(monitor.layers_))
            ]
        return monitor
