"""The Bayesian-network abstraction of a neural network's hidden layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentbn.atomic import write_text
from latentbn.errors import require_choice, require_count, warn
from latentbn.inputs.arrays import Inputs
from latentbn.models.fitted import fitting_rows
from latentbn.models.forms import InputsLike, ModelLike
from latentbn.models.heads import Head, require_decisions
from latentbn.models.protocol import Layer, Model, Probe
from latentbn.models.tap import Probes, Recording, Tap
from latentbn.paper import extraction as extract
from latentbn.paper.extraction import fit_features
from latentbn.paper.features import FeatureReader, LatentFeatures
from latentbn.paper.intervals import STRATEGIES, encode, fit_cuts, interval_names
from latentbn.paper.network import network_for
from latentbn.storage import Arrays

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork
    from sklearn.base import TransformerMixin

MAX_FEATURES, MAX_INTERVALS = 64, 1_000


@dataclass(eq=False, repr=False)
class Abstraction(LatentFeatures):
    """The paper's Bayesian network over the hidden layers of a neural network.

    It extracts a few features from each layer, cuts each feature into intervals, and counts how the
    intervals of one layer depend on those of the layer before.

    Parameters
    ----------
    model
        A Keras model, a PyTorch module, or None if `x` holds saved `Activations`.
    layers
        Names of layers. None picks up to three, spread over the network's depth.
    extraction
        "pca", "ica", "rbf_kpca" or, for a classifier, "discriminant". Or a scikit-learn
        transformer, which is cloned for each layer and fitted on its standardised neurons, and on
        the predicted classes if it needs any. That sets the number of features itself, and cannot
        be saved.
    n_features
        Features per layer.
    n_intervals
        Intervals per feature.
    strategy
        Where to cut: "quantile", "uniform" or "density".
    extended
        If true, two of the intervals lie beyond the range of the fitting inputs.
    pooling
        None flattens a layer, as the paper does. "mean" averages each channel over space.
    random_state
        Seeds what is drawn at random.
    smoothing
        A count that is added to every cell of the tables.
    head
        As for `logits`. Only discriminant features and the measures of importance need it.

    Attributes
    ----------
    layers_
        The names of the layers, in network order.
    extractors_
        Each layer's extractor.
    cuts_
        Each feature's cut points.
    network_
        The `LayeredNetwork` over the intervals.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> bn.transform(x[:5]).shape, bn.table("activation_5", 0).shape
    ((5, 6), (9, 3))
    >>> bn.save("bn.npz")
    >>> again = lb.Abstraction.load("bn.npz", model)
    >>> np.allclose(again.probability(x), bn.probability(x))
    True
    """

    model: ModelLike
    layers: Sequence[str] | None = None
    extraction: "str | TransformerMixin" = "pca"
    n_features: int = 3
    n_intervals: int = 10
    strategy: str = "quantile"
    extended: bool = False
    pooling: str | None = None
    random_state: int | None = 0
    smoothing: float = 0.0
    head: str | int | None = None

    _file_kind = "abstraction"

    def check_settings(self) -> None:
        """Refuse settings that cannot be fitted."""
        extract.require_extraction(self.extraction)
        require_choice("strategy", self.strategy, STRATEGIES)
        require_choice("extended", self.extended, (False, True))
        require_choice("pooling", self.pooling, (None, "mean"))
        require_count("n_features", self.n_features, 1, MAX_FEATURES)
        require_count("n_intervals", self.n_intervals, 3 if self.extended else 2, MAX_INTERVALS)

    def fit(self, x: InputsLike) -> "Abstraction":
        """Fit the extractors, the intervals and the tables.

        If the activations exceed the memory budget, the extractors are fitted on a random sample
        that fits, and the intervals and tables still on all inputs.

        Parameters
        ----------
        x
            An array, a tensor, a DataFrame, a `tf.data.Dataset`, a `DataLoader`, the result of
            `load_inputs`, or saved `Activations`.

        Returns
        -------
        Abstraction
            Itself.
        """
        self.fit_and_record(x, ())
        return self

    def fit_and_record(self, x: InputsLike, also: Probes) -> Recording:
        """`fit`, in a pass that keeps the features, and what the probes in `also` read.

        :meta private:
        """
        self.check_settings()
        form, inputs, layers = self._begin_fit(x, self.layers, least=2)
        recording = self._project(form, inputs, layers, also)
        features = recording.features()
        cuts = [fit_cuts(f, self.n_intervals, self.strategy, self.extended) for f in features.T]
        network = network_for(cuts, len(layers), self.smoothing).fit(encode(features, cuts))
        self._end_fit(form, inputs, layers)
        self._reader, self.cuts_, self.network_ = recording.reader, cuts, network
        self.extractors_ = recording.reader.extractors
        self._warn_of_single_intervals()
        return recording

    def _project(self, form: Model, inputs: Inputs, layers: list[Layer], also: Probes) -> Recording:
        """Fit an extractor to each layer, and record the inputs' features and `also`."""
        probes = [Probe(layer, self.pooling) for layer in layers]
        self.head_ = form.head(inputs.shape) if extract.needs_classes(self.extraction) else None
        wanted = (*also, self.head_) if self.head_ else also
        width = 2 * extract.N_LANDMARKS if self.extraction == "rbf_kpca" else 0
        width += form.n_classes(inputs.shape) if any(isinstance(it, Head) for it in wanted) else 0
        rng = np.random.default_rng(self.random_state)
        sample = fitting_rows(probes, len(inputs), width, rng)
        rows, classes = np.arange(len(inputs)) if sample is None else sample, None
        found = Tap(form, inputs.shape, probes).read(inputs, sample, wanted)
        activations, readings = found[: len(probes)], found[len(probes) :]
        if self.head_:
            require_decisions(self.head_, readings[-1], inputs.subset(rows))
            classes = readings[-1].argmax(axis=1)
        named = zip([layer.name for layer in layers], activations, strict=True)
        extractors, features = fit_features(named, self.extraction, self.n_features, rng, classes)
        del found, activations, named  # The other inputs need their memory.
        reader = FeatureReader(form, inputs.shape, probes, extractors)
        return reader.record(inputs, also, [features, *readings[: len(also)]], rows)

    def _warn_of_single_intervals(self) -> None:
        if single := self.feature_index_[self.network_.sizes == 1].tolist():
            warn(
                f"The features {single} have a single interval, since their values are constant "
                "or mostly tied. They have no neighbour to shift to, so their sensitivity is 0."
            )

    @property
    def probes_(self) -> list[Probe]:
        """What each extractor takes from its layer."""
        return [Probe(layer, self.pooling) for layer in self.layer_info_]

    def probability(self, x: InputsLike) -> np.ndarray:
        """Pr(x in B): the joint probability of each input's intervals.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        numpy.ndarray
            One probability per input.
        """
        codes = self.transform(x)
        return self.network_.probability(codes)

    def table(self, layer: str, component: int) -> pd.DataFrame:
        """One node's full table of probabilities.

        Parameters
        ----------
        layer
            The name of the layer.
        component
            The number of its feature, from 0.

        Returns
        -------
        pandas.DataFrame
            A row per combination of its parents' intervals, and a column per interval.
        """
        column = self._column((layer, component))
        table = self.network_.tables_[column]
        values, rows = table.dense(), pd.Index(["marginal"])
        if table.parents:
            names = [str(self.network_.nodes[parent]) for parent in table.parents]
            rows = pd.MultiIndex.from_product(list(map(range, table.parent_sizes)), names=names)
        return pd.DataFrame(values, rows, interval_names(self.cuts_[column]))

    def summary(self) -> pd.DataFrame:
        """Per feature: the paper's label, its layer's width, variance explained and intervals."""
        self._require_fitted()
        columns = {
            "node": [str(node) for node in self.network_.nodes],
            "neurons": [
                self.layer_info_[i - 1].width(self.pooling) for i, _ in self.network_.nodes
            ],
            "explained_variance": np.concatenate([e.variance_share for e in self.extractors_]),
            "intervals": self.network_.sizes,
            "parent_combinations_seen": [len(table.seen) for table in self.network_.tables_],
        }
        return pd.DataFrame(columns, self.feature_index_)

    def to_pgmpy(self) -> "DiscreteBayesianNetwork":
        """A pgmpy network for inference. Feature (i, j) is the node `f{i}_{j}`."""
        self._require_fitted()
        return self.network_.to_pgmpy()

    def to_bif(self, path: str | Path) -> None:
        """Write the network in the Bayesian Interchange Format, through pgmpy.

        Parameters
        ----------
        path
            The file to write.
        """
        network = self.to_pgmpy()
        from pgmpy.readwrite import BIFWriter

        write_text(path, str(BIFWriter(network)))

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        extract.require_storable(self.extraction)
        header, arrays = super()._stored()
        for n, table in enumerate(self.network_.tables_):
            arrays |= {f"node{n}_seen": table.seen, f"node{n}_counts": table.counts}
        return header, arrays

    def _restore_parts(self, header: dict[str, Any], arrays: Arrays) -> None:
        super()._restore_parts(header, arrays)
        nodes = range(len(self.cuts_))
        tables = [(arrays[f"node{n}_seen"], arrays[f"node{n}_counts"]) for n in nodes]
        self.network_ = network_for(self.cuts_, len(self.layers_), self.smoothing).restore(tables)
