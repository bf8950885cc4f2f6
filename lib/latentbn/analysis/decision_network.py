"""A Bayesian network that stands for a classifier's decision. This method is ours."""

import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import MAX_FEATURES, MAX_INTERVALS
from latentbn.analysis.discretised import Discretised
from latentbn.analysis.features import fitting_rows
from latentbn.analysis.gradients import FeatureGradients, in_form_of
from latentbn.errors import InputError, LatentbnWarning, require_choice, require_count
from latentbn.inputs.arrays import Inputs, spans
from latentbn.method import extraction as extract
from latentbn.method.abstraction import fit_features
from latentbn.method.decision_tables import DecisionTables, balanced_cuts, importance_interval
from latentbn.method.integrated_gradients import STEPS, integrated_gradients
from latentbn.method.intervals import STRATEGIES, encode, interval_names
from latentbn.models.heads import Head, require_decisions
from latentbn.models.layers import hidden_layers
from latentbn.models.protocol import Layer, Probe
from latentbn.models.recording import recorded
from latentbn.models.tap import Tap
from latentbn.progress import progress
from latentbn.storage import read_archive, write_archive

MIN_DEFAULT_FEATURES = 3
MAX_UNPOOLED = 8_192
BASELINE_INPUTS = 1_000
POSTERIOR_ROWS = 2_048


def deciding_layer(layers: list[Layer]) -> Layer | None:
    """The last hidden layer; for a wide flattened one, its form before, which can be pooled."""
    hidden = hidden_layers(layers)
    if hidden and (width := hidden[-1].width(None)) > MAX_UNPOOLED:
        for layer in reversed(hidden):
            if layer.width(None) == width and len(layer.shape) > 1:
                return layer
            if layer.width(None) != width or layer.has_weights:
                break
    return hidden[-1] if hidden else None


def _mean_input(inputs: Inputs) -> np.ndarray:
    total = sum(inputs.take(span).sum(axis=0, dtype=float) for span in spans(len(inputs), 50))
    return np.asarray(total / len(inputs), np.float32)


class DecisionNetwork(Discretised):
    """Latent features as children of the class that the model predicts. It needs no labels.

    `model` and `head` are as for `Abstraction`. `layers=None` takes the last hidden layer.
    `extraction` is discriminant, pca, ica or rbf_kpca. `n_features=None` gives each layer one
    fewer than there are predicted classes, from 3 to 64. Intervals are cut as if the classes were
    equally common. `pooling="auto"` averages a layer of over 8,192 neurons over space.
    Fitting sets `layers_`, `extractors_`, `cuts_`, `tables_` and `baseline_`, the mean input.
    """

    head_: Head

    def __init__(
        self,
        model: Any,
        layers: Sequence[str] | None = None,
        extraction: str = "discriminant",
        n_features: int | None = None,
        n_intervals: int = 10,
        strategy: str = "quantile",
        pooling: str | None = "auto",
        smoothing: float = 0.1,
        random_state: int | None = 0,
        head: str | None = None,
    ) -> None:
        self.model = model
        self.layers = layers
        self.extraction = extraction
        self.n_features = n_features
        self.n_intervals = n_intervals
        self.strategy = strategy
        self.pooling = pooling
        self.smoothing = smoothing
        self.random_state = random_state
        self.head = head

    def _check_settings(self) -> None:
        require_choice("extraction", self.extraction, extract.ALL_EXTRACTIONS)
        require_choice("strategy", self.strategy, STRATEGIES)
        require_choice("pooling", self.pooling, ("auto", None, "mean"))
        if self.n_features is not None:
            require_count("n_features", self.n_features, 1, MAX_FEATURES)
        require_count("n_intervals", self.n_intervals, 2, MAX_INTERVALS)
        if not 0 < self.smoothing < np.inf:
            raise InputError(
                f"smoothing must be above 0, not {self.smoothing!r}, or an input that no class "
                "has shown would have no posterior."
            )

    @staticmethod
    def probes(layers: Sequence[Layer], pooling: str | None = "auto") -> list[Probe]:
        """What a decision network reads from these layers, beside the logits."""
        if pooling != "auto":
            return [Probe(layer, pooling) for layer in layers]
        wide = [it.width(None) > MAX_UNPOOLED and it.channel_axis is not None for it in layers]
        return [Probe(it, "mean" if pool else None) for it, pool in zip(layers, wide, strict=True)]

    def fit(self, x: Any) -> "DecisionNetwork":
        """Fit on `x`, or on a random sample of it if its activations exceed the memory budget."""
        self._check_settings()
        form, inputs, layers = self._begin_fit(x, self.layers, least=2)
        if self.layers is None:
            layers = [deciding_layer(form.layers(inputs.shape)) or layers[-1]]
        head, probes = form.head(inputs.shape), self.probes(layers, self.pooling)
        rng = np.random.default_rng(self.random_state)
        sample = fitting_rows(probes, len(inputs), 2 * extract.N_LANDMARKS, rng)
        inputs = inputs if sample is None else inputs.subset(sample)
        *activations, logits = Tap(form, inputs.shape, [*probes, head]).read(inputs)
        require_decisions(head, logits, inputs)
        classes = logits.argmax(axis=1)
        if (n_predicted := len(np.unique(classes))) == 1:
            warnings.warn(
                f"The model puts all {len(inputs):,} fitting inputs in class {classes[0]}, so "
                "there is no decision to explain. Check the inputs' scale, or add other classes.",
                LatentbnWarning,
                stacklevel=2,
            )
        count = self.n_features or min(max(n_predicted - 1, MIN_DEFAULT_FEATURES), MAX_FEATURES)
        named = zip([layer.name for layer in layers], activations, strict=True)
        self.extractors_, features = fit_features(named, self.extraction, count, rng, classes)
        self.cuts_ = [
            balanced_cuts(f, classes, self.n_intervals, self.strategy) for f in features.T
        ]
        sizes = [len(cuts) + 1 for cuts in self.cuts_]
        self.tables_ = DecisionTables.count(
            encode(features, self.cuts_), classes, sizes, logits.shape[1], self.smoothing
        )
        self.head_, self.spreads_ = head, features.std(axis=0)
        self.poolings_ = [probe.pooling for probe in probes]
        few = inputs.at_most(BASELINE_INPUTS, self.random_state)
        self.baseline_ = _mean_input(few) if inputs.shape else np.empty(0, np.float32)
        self._end_fit(form, inputs, layers)
        return self

    @property
    def probes_(self) -> list[Probe]:
        """What each extractor takes from its layer."""
        return list(map(Probe, self.layer_info_, self.poolings_))

    @cached_property
    def _gradients(self) -> FeatureGradients:
        # Rounded, since a model that takes tokens would reject their mean.
        return FeatureGradients(self._reader, Inputs(self.baseline_.round()[None]))

    @cached_property
    def baseline_features_(self) -> np.ndarray:
        """The features of `baseline_`, from which attributions start."""
        return self._gradients.values(self.baseline_[None])[0]

    def has_gradient(self) -> bool:
        """Whether `attribution` applies: not to tokens, saved activations or kernel features."""
        self._require_fitted()
        self._require_same_model("This DecisionNetwork")
        try:
            return bool(self._gradients)
        except InputError:
            return False

    def _observed(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the model's own predictions, from one pass."""
        inputs = self.checked_inputs(x)
        inputs = inputs if inputs.recording else recorded(inputs, [self.head_])
        codes = encode(self._reader.read(inputs), self.cuts_)
        batches = Tap(self.form_, self.input_shape_, [self.head_]).batches(inputs)
        if (classes := np.concatenate([z.argmax(1) for (z,) in batches])).max() >= self.n_classes_:
            raise InputError(f"Expected logits of {self.n_classes_} classes, as at fitting.")
        return codes, classes

    @property
    def n_classes_(self) -> int:
        """The number of the model's classes, predicted or not."""
        return len(self.tables_.prior)

    def _most_probable(self, codes: np.ndarray) -> np.ndarray:
        blocks = spans(len(codes), POSTERIOR_ROWS)
        return np.concatenate([self.tables_.log_joint(codes[b]).argmax(axis=1) for b in blocks])

    def predict_proba(self, x: Any) -> np.ndarray:
        """The (inputs, classes) posterior of the decision, given the features' intervals."""
        codes = self.transform(x)
        return self.tables_.posterior(codes)

    def predict(self, x: Any) -> np.ndarray:
        """The class that the model most probably predicts, given the features' intervals."""
        return self._most_probable(self.transform(x))

    def fidelity(self, x: Any) -> float:
        """The share of the model's predictions that `predict` matches. Give held-out inputs."""
        codes, classes = self._observed(x)
        return float(np.mean(self._most_probable(codes) == classes))

    def _labelled(self, values: np.ndarray) -> pd.DataFrame:
        classes = pd.RangeIndex(self.n_classes_, name="class")
        return pd.DataFrame(values, self.feature_index_, classes)

    def importance(self, x: Any = None) -> pd.DataFrame:
        """A row per feature and a column per class, from 0 to 1.

        Each is the share of the uncertainty about "this class or not" that the feature removes,
        exact from the tables: those counted on `x`, or without `x` the fitted ones.
        """
        self._require_fitted()
        tables = self.tables_ if x is None else self.tables_.recounted(*self._observed(x))
        return self._labelled(tables.importance())

    def importance_interval(
        self, x: Any, repeats: int = 200, random_state: int | None = 0
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and the upper ends of 95% bootstrap intervals for `importance(x)`."""
        require_count("repeats", repeats, 2)
        observed, rng = self._observed(x), np.random.default_rng(random_state)
        low, high = importance_interval(self.tables_, *observed, repeats, rng)
        return self._labelled(low), self._labelled(high)

    def attribution(
        self, x: Any, feature: tuple[str, int], baseline: Any = None, tolerance: float = 0.02
    ) -> Any:
        """How much each value of each input raises `feature`, in the shape of `x`.

        These are integrated gradients from `baseline`, one input, by default `baseline_`. An
        input's attributions add up to its feature's difference from the baseline's, within
        `tolerance` standard deviations of the feature, or a warning says by how much they miss.
        """
        inputs, column = self.checked_inputs(x), self._column(feature)
        if not tolerance > 0:
            raise InputError(f"tolerance must be above 0, not {tolerance!r}.")
        gradients, spread = self._gradients, float(self.spreads_[column]) or 1.0
        start = self.baseline_[None] if baseline is None else self._one_input(baseline)
        differences = self._reader.read(inputs)[:, column] - gradients.values(start)[0, column]
        gradient = partial(gradients.of_feature, column=column)
        maps, gaps = np.empty((len(inputs), *inputs.shape), np.float32), np.empty(len(inputs))
        for span in progress(spans(len(inputs), gradients.batch_size), "attribution"):
            maps[span], gaps[span] = integrated_gradients(
                gradient, inputs.take(span), start, differences[span], tolerance * spread
            )
        if missed := int(np.sum(gaps > tolerance * spread)):
            warnings.warn(
                f"After {STEPS[-1]} steps, the attributions of {missed} inputs still miss the "
                f"feature's change, by up to {gaps.max() / spread:.2g} standard deviations. The "
                "model may jump, as rounding does, which no gradient shows.",
                LatentbnWarning,
                stacklevel=2,
            )
        rows = in_form_of(x, inputs, maps)
        return rows.set_axis(x.index) if isinstance(x, pd.DataFrame) else rows

    def _one_input(self, baseline: Any) -> np.ndarray:
        row = (
            baseline.to_frame().T if isinstance(baseline, pd.Series) else np.asarray(baseline)[None]
        )
        if np.size(row) != self.baseline_.size:
            raise InputError(
                f"The baseline must be one input, of shape {self.input_shape_}, not "
                f"{np.shape(baseline)}."
            )
        return self.form_.inputs(row, self.input_shape_, self.columns_).take(slice(None))

    def table(self, layer: str, component: int) -> pd.DataFrame:
        """P(interval | decision) for one feature: a row per class and a column per interval."""
        column = self._column((layer, component))
        values, names = self.tables_.conditionals[column], interval_names(self.cuts_[column])
        return pd.DataFrame(values, columns=names).rename_axis("class")

    def summary(self) -> pd.DataFrame:
        """Per feature: variance explained, intervals, and I(feature; decision) / H(decision)."""
        columns = {
            "node": [str(node) for node in self._nodes()],
            "explained_variance": np.concatenate([e.variance_share for e in self.extractors_]),
            "intervals": self.tables_.sizes,
            "information": self.tables_.information(),
        }
        return pd.DataFrame(columns, self.feature_index_)

    def to_pgmpy(self) -> Any:
        """A pgmpy network with the node `decision`, and feature (i, j) as its child `f{i}_{j}`."""
        names = [f"f{i}_{j}" for i, j in self._nodes()]
        return self.tables_.to_pgmpy(names)

    def save(self, path: str | Path) -> None:
        """Write one file of plain arrays and JSON. It holds the mean fitting input."""
        header = self._header() | {"poolings": self.poolings_}
        arrays = self._feature_arrays() | {"baseline": self.baseline_, "spreads": self.spreads_}
        arrays |= {f"node{n}_counts": counts for n, counts in enumerate(self.tables_.counts)}
        write_archive(path, "decision_network", header, arrays)

    @classmethod
    def load(cls, path: str | Path, model: Any) -> "DecisionNetwork":
        """Read what `save` wrote. Any model but the one it was fitted on is refused."""
        with read_archive(path, "decision_network") as (header, arrays):
            network = cls(model, **header["settings"])
            network._restore(header, path)
            network.poolings_ = header["poolings"]
            network.baseline_, network.spreads_ = arrays["baseline"], arrays["spreads"]
            network._restore_features(arrays)
            counts = [arrays[f"node{n}_counts"] for n in range(len(network.cuts_))]
            network.tables_ = DecisionTables(counts, network.smoothing)
        return network
