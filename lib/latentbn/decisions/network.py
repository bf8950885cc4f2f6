"""A Bayesian network that stands for a classifier's decision. This method is ours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentbn.decisions.gradients import (
    STEPS,
    FeatureGradients,
    TokenGradients,
    in_form_of,
    integrated_gradients,
    word_embedding,
)
from latentbn.decisions.tables import DecisionTables, balanced_cuts, importance_interval
from latentbn.errors import InputError, RejectedError, require_choice, require_count, warn
from latentbn.inputs.arrays import Inputs, spans
from latentbn.inputs.parts import Packed
from latentbn.models.fitted import fitting_rows
from latentbn.models.forms import InputsLike, ModelLike
from latentbn.models.heads import Head, require_decisions
from latentbn.models.layers import hidden_layers
from latentbn.models.protocol import Layer, Probe
from latentbn.models.tap import Tap
from latentbn.paper import extraction as extract
from latentbn.paper.abstraction import MAX_FEATURES, MAX_INTERVALS
from latentbn.paper.extraction import fit_features
from latentbn.paper.features import LatentFeatures
from latentbn.paper.intervals import STRATEGIES, encode, interval_names
from latentbn.progress import progress
from latentbn.storage import Arrays

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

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


def _in_every_row(tokens: np.ndarray) -> np.ndarray:
    """The tokens that tell no input from another, such as those that open and close a text."""
    return reduce(np.intersect1d, tokens, np.unique(tokens[0]))


@dataclass(eq=False, repr=False)
class DecisionNetwork(LatentFeatures):
    """Naive Bayes: latent features as children of the model's prediction. It needs no labels.

    Parameters
    ----------
    model
        A Keras model, a PyTorch module, or None if `x` holds saved `Activations`.
    layers
        Names of layers. None takes the last hidden one.
    extraction
        "discriminant", "pca", "ica" or "rbf_kpca".
    n_features
        Features per layer. None is one fewer than there are predicted classes, from 3 to 64.
    n_intervals, strategy
        As for `Abstraction`, but cut as if the classes were equally common.
    pooling
        As for `Abstraction`. "auto" averages a layer of over 8,192 neurons over space.
    smoothing
        A count, above 0, that is added to every cell of the tables.
    random_state
        Seeds what is drawn at random.
    head
        What the model returns, where that is unclear: "logits", "softmax" or "sigmoid". A
        number picks one of several outputs.

    Attributes
    ----------
    layers_, extractors_, cuts_
        As for `Abstraction`.
    tables_
        The counts of each feature's intervals, by predicted class.
    baseline_
        The mean input.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> network = lb.DecisionNetwork(model).fit(x[:150])
    >>> network.fidelity(x[150:]) > 0.8
    True
    >>> feature = network.importance()[7].idxmax()  # the one that tells most about sevens
    >>> network.attribution(x[:2], feature).shape
    (2, 28, 28, 1)
    """

    model: ModelLike
    layers: Sequence[str] | None = None
    extraction: str = "discriminant"
    n_features: int | None = None
    n_intervals: int = 10
    strategy: str = "quantile"
    pooling: str | None = "auto"
    smoothing: float = 0.1
    random_state: int | None = 0
    head: str | int | None = None

    head_: Head = field(init=False)
    fixed_tokens_ = np.empty(0, np.float32)
    _file_kind = "decision_network"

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
        """What a decision network reads from these layers, beside the logits.

        :meta private:
        """
        if pooling != "auto":
            return [Probe(layer, pooling) for layer in layers]
        wide = [it.width(None) > MAX_UNPOOLED and it.channel_axis is not None for it in layers]
        return [Probe(it, "mean" if pool else None) for it, pool in zip(layers, wide, strict=True)]

    def fit(self, x: InputsLike) -> "DecisionNetwork":
        """Fit the extractors, the intervals and the tables.

        Parameters
        ----------
        x
            Inputs. If their activations exceed the memory budget, a random sample is used.

        Returns
        -------
        DecisionNetwork
            Itself.
        """
        self._check_settings()
        form, inputs, layers = self._begin_fit(x, self.layers, least=2)
        if self.layers is None:
            layers = [deciding_layer(form.layers(inputs.shape)) or layers[-1]]
        head, probes = form.head(inputs.shape), self.probes(layers, self.pooling)
        rng = np.random.default_rng(self.random_state)
        sample = fitting_rows(
            probes, len(inputs), 2 * extract.N_LANDMARKS + form.n_classes(inputs.shape), rng
        )
        inputs = inputs if sample is None else inputs.subset(sample)
        *activations, logits = Tap(form, inputs.shape, [*probes, head]).read(inputs)
        require_decisions(head, logits, inputs)
        classes = logits.argmax(axis=1)
        if (n_predicted := len(np.unique(classes))) == 1:
            warn(
                f"The model puts all {len(inputs):,} fitting inputs in class {classes[0]}, so "
                "there is no decision to explain. Check the inputs' scale, or add other classes."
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
        if self.reads_tokens():
            self.fixed_tokens_ = _in_every_row(few.first_part().take(slice(None)))
        return self

    @property
    def probes_(self) -> list[Probe]:
        """What each extractor takes from its layer."""
        return list(map(Probe, self.layer_info_, self.poolings_))

    @cached_property
    def _example(self) -> Inputs:
        """The mean input, rounded, since a model that takes tokens would reject their mean."""
        packing = self.input_shape_ if isinstance(self.input_shape_, Packed) else None
        example = Inputs(self.baseline_.round()[None], packing=packing)
        try:
            self.form_.layers(self.input_shape_)
        except RejectedError:  # It was just loaded, and takes no made-up inputs.
            self.checked_inputs(example)
        return example

    @cached_property
    def _gradients(self) -> FeatureGradients:
        return FeatureGradients(self._reader, self._example)

    def reads_tokens(self) -> bool:
        """Whether the inputs are tokens, so that `attribution` goes through their embeddings."""
        self._require_fitted()
        shape, packing = self.input_shape_, self._example.packing if self.input_shape_ else None
        if len(packing.parts[0].shape if packing else shape) != 1 or not word_embedding(
            self.form_, shape
        ):
            return False
        return packing.parts[0].dtype == "int64" if packing else not self.has_gradient()

    @cached_property
    def baseline_features_(self) -> np.ndarray:
        """The features of `baseline_`, from which attributions start."""
        return self._gradients.values(self.baseline_[None])[0]

    def has_gradient(self) -> bool:
        """Whether the features have a gradient by the inputs: not for tokens, saved activations or
        kernel features."""
        self._require_fitted()
        self._require_same_model("This DecisionNetwork")
        try:
            return bool(self._gradients)
        except InputError:
            return False

    def _observed(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the model's own predictions, from one pass."""
        inputs = self.checked_inputs(x)
        batches = self._reader.batches(inputs, also=(self.head_,))
        parts = [(encode(values, self.cuts_), z.argmax(axis=1)) for values, z in batches]
        codes, classes = map(np.concatenate, zip(*parts, strict=True))
        if classes.max() >= self.n_classes_:
            raise InputError(f"Expected logits of {self.n_classes_} classes, as at fitting.")
        return codes, classes

    @property
    def n_classes_(self) -> int:
        """The number of the model's classes, predicted or not."""
        return len(self.tables_.prior)

    def _most_probable(self, codes: np.ndarray) -> np.ndarray:
        blocks = spans(len(codes), POSTERIOR_ROWS)
        return np.concatenate([self.tables_.log_joint(codes[b]).argmax(axis=1) for b in blocks])

    def predict_proba(self, x: InputsLike) -> np.ndarray:
        """The posterior of the model's decision, given the features' intervals.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        numpy.ndarray
            A row per input and a column per class.
        """
        codes = self.transform(x)
        return self.tables_.posterior(codes)

    def predict(self, x: InputsLike) -> np.ndarray:
        """The class that the model most probably predicts, given the features' intervals.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        numpy.ndarray
            A class number per input.
        """
        return self._most_probable(self.transform(x))

    def fidelity(self, x: InputsLike) -> float:
        """How well this network stands for the model.

        Parameters
        ----------
        x
            Inputs that were held out from fitting.

        Returns
        -------
        float
            The share of the model's predictions that `predict` matches.
        """
        codes, classes = self._observed(x)
        return float(np.mean(self._most_probable(codes) == classes))

    def _labelled(self, values: np.ndarray) -> pd.DataFrame:
        classes = pd.RangeIndex(self.n_classes_, name="class")
        return pd.DataFrame(values, self.feature_index_, classes)

    def importance(self, x: InputsLike | None = None) -> pd.DataFrame:
        """The share of the uncertainty about "this class or not" that each feature removes.

        Parameters
        ----------
        x
            Inputs to count the tables on. None takes the fitted tables.

        Returns
        -------
        pandas.DataFrame
            A row per feature and a column per class, from 0 to 1.
        """
        self._require_fitted()
        tables = self.tables_ if x is None else self.tables_.recounted(*self._observed(x))
        return self._labelled(tables.importance())

    def importance_interval(
        self, x: InputsLike, repeats: int = 200, random_state: int | None = 0
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """95% bootstrap intervals for `importance(x)`.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.
        repeats
            The number of resamples.
        random_state
            Seeds what is drawn at random.

        Returns
        -------
        tuple of pandas.DataFrame
            The lower ends, and the upper ends.
        """
        require_count("repeats", repeats, 2)
        observed, rng = self._observed(x), np.random.default_rng(random_state)
        low, high = importance_interval(self.tables_, *observed, repeats, rng)
        return self._labelled(low), self._labelled(high)

    def attribution(
        self,
        x: InputsLike,
        feature: tuple[str, int],
        baseline: ArrayLike | None = None,
        tolerance: float = 0.02,
    ) -> np.ndarray | pd.DataFrame | dict[str, np.ndarray]:
        """How much each value of each input raises a feature, by integrated gradients.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.
        feature
            The layer's name and the component's number.
        baseline
            One input to start from. None is `baseline_`. Tokens start from the mean embedding, but
            padding and the tokens that every fitting input had stay as they are.
        tolerance
            An input's attributions add up to its feature's difference from the baseline's, within
            this many standard deviations of the feature, or a warning says by how much they miss.

        Returns
        -------
        numpy.ndarray or pandas.DataFrame
            The attributions, in the form of `x`. For tokens, one number for each.
        """
        inputs, column = self.checked_inputs(x), self._column(feature)
        if not tolerance > 0:
            raise InputError(f"tolerance must be above 0, not {tolerance!r}.")
        spread, tokens = (
            float(self.spreads_[column]) or 1.0,
            self.reads_tokens(),
        )
        if baseline is not None and (tokens or inputs.packing):
            raise InputError("Tokens, and inputs with several parts, take no baseline.")
        if tokens:
            found = self._token_maps(inputs, column, tolerance * spread)
        else:
            start = self.baseline_[None] if baseline is None else self._one_input(baseline)
            found = self._maps(inputs, column, start, tolerance * spread)
        maps, gaps = map(np.concatenate, zip(*found, strict=True))
        if missed := int(np.sum(gaps > tolerance * spread)):
            warn(
                f"After {STEPS[-1]} steps, the attributions of {missed} inputs still miss the "
                f"feature's change, by up to {gaps.max() / spread:.2g} standard deviations. The "
                "model may jump, as rounding does, which no gradient shows."
            )
        rows: Any = maps if tokens and inputs.packing else in_form_of(x, inputs, maps)
        return rows.set_axis(x.index) if isinstance(x, pd.DataFrame) else rows

    def _maps(
        self, inputs: Inputs, column: int, start: np.ndarray, tolerance: float
    ) -> Iterator[Any]:
        if inputs.shape != self.input_shape_:
            raise InputError(
                f"Attributions need the shape of the fitting inputs: {self.input_shape_}."
            )
        gradients, features = self._gradients, self._reader.read(inputs)[:, column]
        gradient = partial(gradients.of_feature, column=column)
        for span in progress(spans(len(inputs), gradients.batch_size), "attribution"):
            x = inputs.take(span)
            if inputs.packing:  # Whole numbers and masks have no path, and stay as they are.
                start = np.where(inputs.packing.is_measured(), self.baseline_, x)
            differences = features[span] - gradients.values(start)[:, column]
            yield integrated_gradients(gradient, x, start, differences, tolerance)

    def _token_maps(self, inputs: Inputs, column: int, tolerance: float) -> Iterator[Any]:
        gradients = TokenGradients(self._reader, inputs.shape, column)
        for span in progress(spans(len(inputs), gradients.batch_size), "attribution"):
            x, packing = inputs.take(span), inputs.packing
            kept = np.isin(
                next(iter(packing.split(x).values())) if packing else x, self.fixed_tokens_
            )
            if packing and packing.mask:
                kept |= ~packing.is_real(x)
            yield gradients.attributions(x, kept, tolerance)

    def _one_input(self, baseline: Any) -> np.ndarray:
        is_row = isinstance(baseline, pd.Series)
        row = baseline.to_frame().T if is_row else np.asarray(baseline)[None]
        if np.size(row) != self.baseline_.size:
            raise InputError(
                f"The baseline must be one input, of shape {self.input_shape_}, not "
                f"{np.shape(baseline)}."
            )
        return self.form_.inputs(row, self.input_shape_, self.columns_).take(slice(None))

    def table(self, layer: str, component: int) -> pd.DataFrame:
        """P(interval | decision) for one feature.

        Parameters
        ----------
        layer
            The name of the layer.
        component
            The number of its feature, from 0.

        Returns
        -------
        pandas.DataFrame
            A row per class and a column per interval.
        """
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

    def to_pgmpy(self) -> "DiscreteBayesianNetwork":
        """A pgmpy network with the node `decision`, and feature (i, j) as its child `f{i}_{j}`."""
        names = [f"f{i}_{j}" for i, j in self._nodes()]
        return self.tables_.to_pgmpy(names)

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = super()._stored()[1] | {"baseline": self.baseline_, "spreads": self.spreads_}
        arrays["fixed_tokens"] = self.fixed_tokens_
        arrays |= {f"node{n}_counts": counts for n, counts in enumerate(self.tables_.counts)}
        return {"poolings": self.poolings_}, arrays

    def _restore_parts(self, header: dict[str, Any], arrays: Arrays) -> None:
        super()._restore_parts(header, arrays)
        self.poolings_ = header["poolings"]
        self.baseline_, self.spreads_ = arrays["baseline"], arrays["spreads"]
        self.fixed_tokens_ = arrays.get("fixed_tokens", self.fixed_tokens_)
        counts = [arrays[f"node{n}_counts"] for n in range(len(self.cuts_))]
        self.tables_ = DecisionTables(counts, self.smoothing)
