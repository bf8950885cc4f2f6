"""Flag unusual inputs and batches, having seen clean data only. This method is ours."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentbn.errors import InputError, warn
from latentbn.inputs.arrays import Inputs, spans
from latentbn.inputs.labels import label_numbers
from latentbn.models.fitted import FittedToModel, fitting_rows
from latentbn.models.forms import InputsLike, ModelLike
from latentbn.models.heads import Head, require_decisions
from latentbn.models.protocol import Layer, Probe
from latentbn.models.tap import Tap
from latentbn.monitor import comparison, surprise as statistics
from latentbn.monitor.accuracy import AccuracyModel, Estimate, with_labels
from latentbn.monitor.comparison import Comparison, Readings
from latentbn.monitor.input_summary import InputSummary, input_kind
from latentbn.monitor.nodes import LOGITS, Node, Pooled, View, excess, fit_nodes, version_1_nodes
from latentbn.progress import progress
from latentbn.storage import Arrays

MIN_FIT_INPUTS = 30
SHIFT_LEVEL = 0.01  # at which `estimate_accuracy` takes a batch to have shifted
MAX_CHANNELS = 8_192
BLOCK_VALUES = 1 << 22
READINGS = ("margins", "classes", "scores")


@dataclass(frozen=True)
class BatchTest:
    """The result of `Monitor.test_batch`. A small `p_value` is evidence of a shift."""

    p_value: float
    n_inputs: int
    flagged_share: float  # of inputs whose own p-value is at most 0.05


class Monitor(FittedToModel):
    """Scores how unusual an input is to a classifier, and compares batches with clean inputs.

    Each layer has a `distance` node: the Mahalanobis distance of its channel means to those of the
    predicted class. The first layer's `log distance` is the same for their logarithms. The output
    has a `distance` node for the logits, and a `low margin` and a `high margin` node for the lead
    of the top one. A node's surprise is -log2 of the share of fitting inputs that were as extreme.
    It counts towards the score only above a threshold, the allowance in `summary`. The monitor is
    no defence against an attacker who knows it.

    Parameters
    ----------
    model
        A Keras model, a PyTorch module, or None if `x` holds saved `Activations`.
    layers
        Names of layers. None picks up to three, spread over the network's depth.
    random_state
        Seeds what is drawn at random.
    head
        What the model returns, where that is unclear: "logits", "softmax" or "sigmoid". A
        number picks one of several outputs.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> monitor = lb.Monitor(model).fit(x[:120]).calibrate(x[120:180])
    >>> inverted = 1 - x[180:]
    >>> monitor.compare(inverted).p_value < 0.01
    True
    >>> list(monitor.explain(inverted))
    ['score', 'p_value', 'layer', 'node', 'surprise']
    """

    _file_kind = "monitor"
    head_: Head
    fitting_checksums_ = np.empty(0, np.uint32)
    views_: Sequence[View] = ()  # for `compare`; format 1 has none
    reference_: Readings | None = None
    class_counts_ = np.empty(0, int)
    input_summary_: InputSummary | None = None
    accuracy_: AccuracyModel | None = None

    def __init__(
        self,
        model: ModelLike,
        layers: Sequence[str] | None = None,
        random_state: int | None = 0,
        head: str | int | None = None,
    ) -> None:
        self.model = model
        self.layers = layers
        self.random_state = random_state
        self.head = head

    @staticmethod
    def probes(layers: Sequence[Layer]) -> list[Probe]:
        """What a monitor reads from these layers, beside the logits.

        :meta private:
        """
        means = [Probe(layer, "mean") for layer in layers]
        return means + [Probe(layer, "rms") for layer in layers if layer.space]

    def fit(self, x: InputsLike) -> "Monitor":
        """Learn what is usual.

        Parameters
        ----------
        x
            Clean inputs, such as the training set.

        Returns
        -------
        Monitor
            Itself.
        """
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
        working_width += 3 * form.n_classes(inputs.shape)  # the logits, and their two parts
        sample = fitting_rows(probes, len(inputs), working_width, rng)
        fitting = inputs if sample is None else inputs.subset(sample)
        pooled = _named(probes, Tap(form, inputs.shape, [*probes, head]).read(fitting))
        require_decisions(head, pooled[LOGITS], fitting)
        means = [pooled[layer.name, "mean"] for layer in layers]
        gaussians, used, held = statistics.fit_layer_gaussians(means, pooled[LOGITS], rng)
        self.nodes_ = fit_nodes(layers, gaussians, pooled, used)
        self.views_ = [comparison.compared_view(layer).fitted(pooled, used) for layer in layers]
        unseen = {key: rows[held] for key, rows in pooled.items()}
        self.cuts_ = np.array(
            [statistics.halving_cuts(node.values(unseen)) for node in self.nodes_]
        )
        self.head_, self.calibration_ = head, np.empty(0)
        self.reference_ = self.input_summary_ = self.accuracy_ = None
        self.fitting_checksums_ = statistics.smallest_checksums(fitting.checksums())
        self._end_fit(form, inputs, layers)
        return self

    def calibrate(
        self, x: InputsLike, labels: ArrayLike | None = None, independent: bool = False
    ) -> "Monitor":
        """Set the p-values' scale.

        Parameters
        ----------
        x
            Clean inputs that neither the network nor `fit` has seen.
        labels
            Their true class numbers, for `estimate_accuracy`. An unknown one is -1 or NaN.
        independent
            Vouch that `x` are independent draws. Otherwise a series, or many copies, are refused.

        Returns
        -------
        Monitor
            Itself.
        """
        inputs = self.checked_inputs(x)
        statistics.require_apart(self.fitting_checksums_, inputs.checksums())
        accuracy = None if labels is None else AccuracyModel.fit(*self._labelled(inputs, labels))
        if not self.views_:
            self.calibration_, self.accuracy_ = np.sort(self.score(inputs)), accuracy
            return self
        reference, counts, scores = self._read(inputs, comparison.MAX_REFERENCE_INPUTS)
        if not independent:
            self.require_independent(inputs, counts, reference)
        self.reference_, self.class_counts_ = reference, counts
        self.calibration_, self.accuracy_ = np.sort(scores), accuracy
        if inputs.shape:  # Saved activations come without their inputs.
            kind = input_kind(inputs, self.form_.layers(self.input_shape_))
            self.input_summary_ = InputSummary.of(inputs, kind, self.columns_)
        return self

    def require_independent(
        self, inputs: Inputs, class_counts: np.ndarray, read: Readings | None = None
    ) -> None:
        """Refuse a series or many copies. `read` saves a pass, if it is of all the inputs.

        :meta private:
        """
        if read is None or len(read) < len(inputs):
            first = np.arange(min(len(inputs), comparison.MAX_REFERENCE_INPUTS))
            read = self.readings(inputs.subset(first))
        statistics.require_independent(inputs, read.residuals, read.classes, class_counts)

    @cached_property
    def _tap(self) -> Tap:
        return Tap(self.form_, self.input_shape_, [*self.probes(self.layer_info_), self.head_])

    def _pooled(self, inputs: Inputs) -> Iterator[Pooled]:
        probes = self.probes(self.layer_info_)
        # In large blocks: NumPy's threads keep spinning after a product, and slow the network.
        width = sum(probe.layer.width("mean") for probe in probes) + len(self.gaussians_[0].means)
        size = 1 + BLOCK_VALUES // width
        for span in progress(spans(len(inputs), size), "scoring"):
            yield _named(probes, self._tap.read(inputs, np.arange(*span.indices(len(inputs)))))

    @property
    def node_index_(self) -> pd.MultiIndex:
        """(layer, node) for each column of `surprises`."""
        names = [(node.layer, node.name) for node in self.nodes_]
        return pd.MultiIndex.from_tuples(names, names=["layer", "node"])

    @property
    def gaussians_(self) -> list[statistics.ClassGaussians]:
        """Those of each layer's `distance` node."""
        return [node.view.gaussians for node in self.nodes_[: len(self.layers_)] if node.view]

    def _bits(self, pooled: Pooled) -> np.ndarray:
        pairs = zip(self.nodes_, self.cuts_, strict=True)
        return np.column_stack(
            [statistics.surprise(node.values(pooled), cuts) for node, cuts in pairs]
        )

    def surprises(self, x: InputsLike) -> pd.DataFrame:
        """Each node's surprise, in bits.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        pandas.DataFrame
            A row per input and a column per node.
        """
        bits = np.vstack(list(map(self._bits, self._pooled(self.checked_inputs(x)))))
        return pd.DataFrame(bits, columns=self.node_index_)

    def score(self, x: InputsLike) -> np.ndarray:
        """How unusual each input is.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        numpy.ndarray
            One score per input. Higher is more unusual.
        """
        return excess(self.surprises(x), self.nodes_)

    def _calibration(self) -> np.ndarray:
        self._require_fitted()
        if not self.calibration_.size:
            raise InputError("This Monitor is not calibrated. Call calibrate(x_clean) first.")
        return self.calibration_

    def p_values(self, x: InputsLike) -> np.ndarray:
        """Conformal p-values: a clean input gets at most p with probability at most p.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        numpy.ndarray
            One p-value per input.
        """
        calibration = self._calibration()
        return statistics.conformal_p_values(self.score(x), calibration)

    def explain(self, x: InputsLike) -> pd.DataFrame:
        """Say where each input is most unusual.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        pandas.DataFrame
            A row per input: its score, its p-value once calibrated, and its most surprising node.
        """
        bits = self.surprises(x)
        table = self.node_index_[bits.to_numpy().argmax(axis=1)].to_frame(index=False)
        table.insert(0, "score", excess(bits, self.nodes_))
        if self.calibration_.size:
            p_values = statistics.conformal_p_values(table["score"].to_numpy(), self.calibration_)
            table.insert(1, "p_value", p_values)
        return table.assign(surprise=bits.max(axis=1))

    def test_scores(self, scores: ArrayLike) -> BatchTest:
        """`test_batch` for inputs that are already scored.

        Parameters
        ----------
        scores
            What `score` gave.

        Returns
        -------
        BatchTest
            Its `p_value`, `n_inputs`, and the `flagged_share` whose own p-value is at most 0.05.
        """
        calibration, scores = self._calibration(), np.asarray(scores)
        flagged = np.mean(statistics.conformal_p_values(scores, calibration) <= 0.05)
        return BatchTest(statistics.batch_p_value(scores, calibration), len(scores), float(flagged))

    def test_batch(self, x: InputsLike) -> BatchTest:
        """Test whether a batch as a whole is more unusual than the calibration inputs.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        BatchTest
            Its `p_value`, `n_inputs`, and the `flagged_share` whose own p-value is at most 0.05.
        """
        self._calibration()
        return self.test_scores(self.score(x))

    def _read(self, inputs: Inputs, most: int) -> tuple[Readings, np.ndarray, np.ndarray]:
        """The readings of `most` random inputs, and all inputs' class counts and scores."""
        chosen = np.random.default_rng(0).permutation(len(inputs)) < most
        parts, scores, counts, start = [], [], np.zeros(1, int), 0
        for pooled in self._pooled(inputs):
            logits = pooled[LOGITS]
            classes, kept = logits.argmax(axis=1), chosen[start : start + len(logits)]
            counts, start = counts + np.bincount(classes, None, logits.shape[1]), start + len(kept)
            scores.append(excess(self._bits(pooled), self.nodes_))
            few = {key: rows[kept] for key, rows in pooled.items()}
            residuals = [view.residuals(few) for view in self.views_]
            margins = statistics.logit_margin(logits)
            parts.append(Readings(margins[kept], classes[kept], scores[-1][kept], residuals))
        return Readings.joined(parts), counts, np.concatenate(scores)

    def readings(self, x: InputsLike) -> Readings:
        """What `compare` takes from each input, for experiments on many batches.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        Readings
            `readings[rows]` takes some of them.
        """
        inputs = self.checked_inputs(x)
        return self._read(inputs, len(inputs))[0]

    def compare(self, x: InputsLike, n_splits: int = comparison.N_SPLITS) -> Comparison:
        """Test whether a batch differs from the calibration inputs in any way that a node can see.

        Unlike `test_batch`, it also finds inputs that are less unusual, and a new mix of classes.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.
        n_splits
            Random splits of the permutation test. More of them resolve smaller p-values.

        Returns
        -------
        Comparison
            Its `p_value` and `n_inputs`, and tables of the `nodes` and the `classes`.
        """
        self._calibration()
        if self.reference_ is None:
            raise InputError(
                "This Monitor is of format version 1, which keeps too little of the calibration "
                "inputs to compare with. Fit and calibrate it again, or call test_batch."
            )
        batch, counts, scores = self._read(self.checked_inputs(x), comparison.MAX_TESTED_INPUTS)
        nodes = comparison.compare_nodes(batch, self.reference_, self.layers_, n_splits)
        classes = comparison.compare_classes(self.class_counts_, counts)
        return Comparison(float(nodes["p_value"].min()), nodes, classes, len(scores))

    def _labelled(self, inputs: Inputs, labels: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        """The inputs' logits and class numbers."""
        if labels is not None:
            inputs.require_in_order("labels")
        logits = np.vstack([pooled[LOGITS] for pooled in self._pooled(inputs)])
        return logits, label_numbers(labels, *logits.shape)

    def estimate_accuracy(self, x: InputsLike, labels: ArrayLike | None = None) -> Estimate:
        """Estimate the share of a batch that the model gets right.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.
        labels
            Their true class numbers, with -1 or NaN for those that have not arrived. The rows
            that have one must be a random sample.

        Returns
        -------
        Estimate
            Its `value`, from 0 to 1, and a range from `low` to `high` that should hold the truth
            nine times in ten. With labels, all three rest on them. Without any, the value is a
            hopeful guess, and for a batch that has shifted the range runs from 0 to 1.
        """
        self._calibration()
        if self.accuracy_ is None:
            raise InputError(
                "To estimate the accuracy, this Monitor needs labelled calibration inputs. Call "
                "calibrate(x_clean, labels=y_clean)."
            )
        inputs = self.checked_inputs(x)
        logits, truth = self._labelled(inputs, labels)
        if truth.max() >= 0:
            sample_first = np.argsort(truth < 0)
            return with_labels(logits.argmax(axis=1)[sample_first], truth[sample_first])
        guess, test = (
            self.accuracy_.estimate(logits),
            self.compare if self.views_ else self.test_batch,
        )
        return guess.shifted() if test(inputs).p_value <= SHIFT_LEVEL else guess

    def summary(self) -> pd.DataFrame:
        """Per node: its median, the last cut that the fitting inputs set, and its allowance."""
        sign = np.where(self.node_index_.get_level_values("node") == "low margin", -1, 1)
        columns = {
            "median": sign * self.cuts_[:, 1],
            f"1 input in {2 ** (self.cuts_.shape[1] - 1)} is beyond": sign * self.cuts_[:, -1],
            "allowance in bits": [node.allowance for node in self.nodes_],
            "calibration inputs": len(self.calibration_),
        }
        return pd.DataFrame(columns, self.node_index_)

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        header: dict[str, Any] = {}
        arrays = {"cuts": self.cuts_, "calibration": self.calibration_}
        arrays["fitting_checksums"] = self.fitting_checksums_
        header["nodes"] = [
            vars(node) | {"view": node.view and node.view.stored(f"node{i}", arrays)}
            for i, node in enumerate(self.nodes_)
        ]
        header["views"] = [view.stored(f"view{i}", arrays) for i, view in enumerate(self.views_)]
        header["input_summary"] = self.input_summary_ and asdict(self.input_summary_)
        header["accuracy"] = self.accuracy_ and self.accuracy_.stored(arrays)
        if self.reference_ is not None:
            arrays["class_counts"] = self.class_counts_
            arrays |= {f"reference_{name}": getattr(self.reference_, name) for name in READINGS}
            arrays |= {f"reference_view{i}": a for i, a in enumerate(self.reference_.residuals)}
        return header, arrays

    def _restore_version_1(self, fingerprint: str | None, path: Any) -> None:
        super()._restore_version_1(fingerprint, path)
        form: Any = self.form_
        self.head_ = form.version_1_head(self.input_shape_)
        ending = form.ending(self.input_shape_)
        if ending.squashing and ending.scores.shape[1] == 1 and self.head_ == Head():
            warn(f"{path} scores the model's probability as a logit, and sees less. Fit it again.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "gaussians_" in state:  # pickled by release 0.1
            self.nodes_ = version_1_nodes(self.layers_, vars(self).pop("gaussians_"))

    def _restore_parts(self, header: dict[str, Any], arrays: Arrays) -> None:
        self.fitting_checksums_ = arrays.get("fitting_checksums", self.fitting_checksums_)
        self.cuts_, self.calibration_ = arrays["cuts"], arrays["calibration"]
        if header["version"] == 1:
            gaussians = [
                statistics.ClassGaussians(arrays[f"layer{i}_whitening"], arrays[f"layer{i}_means"])
                for i in range(len(self.layers_))
            ]
            self.nodes_ = version_1_nodes(self.layers_, gaussians)
            return
        self.nodes_ = [
            Node(**node | {"view": node["view"] and View.restored(node["view"], arrays)})
            for node in header["nodes"]
        ]
        self.views_ = [View.restored(entry, arrays) for entry in header["views"]]
        self.input_summary_ = header["input_summary"] and InputSummary(**header["input_summary"])
        if header.get("accuracy"):
            self.accuracy_ = AccuracyModel.restored(header["accuracy"], arrays)
        if self.views_ and self.calibration_.size:
            margins, classes, scores = (arrays[f"reference_{name}"] for name in READINGS)
            residuals = [arrays[f"reference_view{i}"] for i in range(len(self.views_))]
            self.reference_ = Readings(margins, classes, scores, residuals)
            self.class_counts_ = arrays["class_counts"]


def _named(probes: Sequence[Probe], readings: Sequence[np.ndarray]) -> Pooled:
    keys = [*((probe.layer.name, probe.pooling) for probe in probes), LOGITS]
    return dict(zip(keys, readings, strict=True))
