"""The Bayesian-network abstraction of a neural network's hidden layers."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.discretised import Discretised
from latentbn.analysis.features import FeatureReader, fitting_rows
from latentbn.atomic import atomic_path
from latentbn.errors import LatentbnWarning, require_choice, require_count
from latentbn.method import extraction as extract
from latentbn.method.abstraction import fit_features, fit_network, network_for
from latentbn.method.intervals import STRATEGIES, interval_names
from latentbn.models.heads import require_decisions
from latentbn.models.protocol import Probe
from latentbn.models.tap import Tap
from latentbn.storage import read_archive, write_archive

MAX_FEATURES, MAX_INTERVALS = 64, 1_000


class Abstraction(Discretised):
    """Extract `n_features` per layer, cut each into `n_intervals`, and link layer to layer.

    `model` is a Keras model, a PyTorch module, or None if `x` will be saved `Activations`.
    `layers=None` picks sensible ones. `extraction` is pca, ica, rbf_kpca or, for a classifier,
    discriminant; `strategy` is quantile, uniform or density. With `extended`, two of the intervals
    lie beyond the fitting inputs. `pooling="mean"` averages each channel over space first.
    `smoothing` is added to every count. `head` is as for `logits`, and matters only to
    discriminant features and the measures of importance.
    Fitting sets `layers_`, `extractors_`, `cuts_` and `network_`.
    """

    def __init__(
        self,
        model: Any,
        layers: Sequence[str] | None = None,
        extraction: str = "pca",
        n_features: int = 3,
        n_intervals: int = 10,
        strategy: str = "quantile",
        extended: bool = False,
        pooling: str | None = None,
        random_state: int | None = 0,
        smoothing: float = 0.0,
        head: str | None = None,
    ) -> None:
        self.model = model
        self.layers = layers
        self.extraction = extraction
        self.n_features = n_features
        self.n_intervals = n_intervals
        self.strategy = strategy
        self.extended = extended
        self.pooling = pooling
        self.random_state = random_state
        self.smoothing = smoothing
        self.head = head

    def check_settings(self) -> None:
        """Refuse settings that cannot be fitted."""
        require_choice("extraction", self.extraction, extract.ALL_EXTRACTIONS)
        require_choice("strategy", self.strategy, STRATEGIES)
        require_choice("extended", self.extended, (False, True))
        require_choice("pooling", self.pooling, (None, "mean"))
        require_count("n_features", self.n_features, 1, MAX_FEATURES)
        require_count("n_intervals", self.n_intervals, 3 if self.extended else 2, MAX_INTERVALS)

    def fit(self, x: Any) -> "Abstraction":
        """Fit the extractors, intervals and tables on `x`.

        If the activations of `x` exceed the memory budget, the extractors are fitted on a random
        sample that fits, and the intervals and tables still on all of `x`.
        """
        self.check_settings()
        form, inputs, layers = self._begin_fit(x, self.layers, least=2)
        probes = [Probe(layer, self.pooling) for layer in layers]
        rng = np.random.default_rng(self.random_state)
        kernel_width = 2 * extract.N_LANDMARKS * (self.extraction == "rbf_kpca")
        sample = fitting_rows(probes, len(inputs), kernel_width, rng)
        classes, self.head_ = None, None
        if self.extraction == extract.DISCRIMINANT:
            self.head_ = head = form.head(inputs.shape)
            *rows, logits = Tap(form, inputs.shape, [*probes, head]).read(inputs, sample)
            require_decisions(head, logits, inputs if sample is None else inputs.subset(sample))
            classes = logits.argmax(axis=1)
        else:
            rows = Tap(form, inputs.shape, probes).read(inputs, sample)
        read = zip([layer.name for layer in layers], rows, strict=True)
        extractors, features = fit_features(read, self.extraction, self.n_features, rng, classes)
        del read, rows  # the activations
        reader = FeatureReader(form, inputs.shape, probes, extractors)
        reader.remember(inputs, sample, features)
        if sample is not None:
            rest = np.setdiff1d(np.arange(len(inputs)), sample, assume_unique=True)
            features = np.vstack([features, reader.read(inputs, rest)])
        self.cuts_, self.network_ = fit_network(
            features, len(layers), self.n_intervals, self.strategy, self.extended, self.smoothing
        )
        self._end_fit(form, inputs, layers)
        self.extractors_, self._reader = extractors, reader
        self._warn_of_single_intervals()
        return self

    def _warn_of_single_intervals(self) -> None:
        if single := self.feature_index_[self.network_.sizes == 1].tolist():
            warnings.warn(
                f"The features {single} have a single interval, since their values are constant "
                "or mostly tied. They have no neighbour to shift to, so their sensitivity is 0.",
                LatentbnWarning,
                stacklevel=3,
            )

    @property
    def probes_(self) -> list[Probe]:
        """What each extractor takes from its layer."""
        return [Probe(layer, self.pooling) for layer in self.layer_info_]

    def probability(self, x: Any) -> np.ndarray:
        """Pr(x in B) for each input: the joint probability of its intervals."""
        codes = self.transform(x)
        return self.network_.probability(codes)

    def table(self, layer: str, component: int) -> pd.DataFrame:
        """A node's full table: a row per parent combination and a column per interval."""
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

    def to_pgmpy(self) -> Any:
        """A pgmpy network for inference. Feature (i, j) is the node `f{i}_{j}`."""
        self._require_fitted()
        return self.network_.to_pgmpy()

    def to_bif(self, path: str | Path) -> None:
        """Write the network in the Bayesian Interchange Format, through pgmpy."""
        network = self.to_pgmpy()
        from pgmpy.readwrite import BIFWriter

        with atomic_path(path) as partial:
            partial.write_text(str(BIFWriter(network)), encoding="utf-8")

    def save(self, path: str | Path) -> None:
        """Write one file of plain arrays and JSON. It has the model's fingerprint only."""
        header, arrays = self._header(), self._feature_arrays()
        for n, table in enumerate(self.network_.tables_):
            arrays |= {f"node{n}_seen": table.seen, f"node{n}_counts": table.counts}
        write_archive(path, "abstraction", header, arrays)

    @classmethod
    def load(cls, path: str | Path, model: Any) -> "Abstraction":
        """Read what `save` wrote. Any model but the one it was fitted on is refused."""
        with read_archive(path, "abstraction") as (header, arrays):
            bn = cls(model, **header["settings"])
            bn._restore(header, path)
            bn._restore_features(arrays)
            nodes = range(len(bn.cuts_))
            tables = [(arrays[f"node{n}_seen"], arrays[f"node{n}_counts"]) for n in nodes]
            bn.network_ = network_for(bn.cuts_, len(bn.layers_), bn.smoothing).restore(tables)
        return bn
