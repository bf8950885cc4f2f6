"""Read a model's latent features, and cut them into intervals: F_X = Discr(X) of section 3."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import require_choice
from latentbn.inputs.arrays import ALL, Inputs
from latentbn.models.fitted import FittedToModel
from latentbn.models.forms import InputsLike
from latentbn.models.protocol import Model, Probe
from latentbn.models.tap import Probes, Recording, Tap, gathered, recording_of
from latentbn.paper.extraction import Extractor, LinearExtractor, extractor_arrays, extractor_from
from latentbn.paper.intervals import encode
from latentbn.storage import Arrays


class FeatureReader:
    """Applies an extractor to each probe. Linear ones run inside the model's graph."""

    def __init__(
        self,
        model: Model,
        shape: tuple[int, ...],
        probes: Sequence[Probe],
        extractors: Sequence[Extractor],
    ) -> None:
        self.extractors = extractors
        projected = [
            Probe(probe.layer, probe.pooling, e.matrix if isinstance(e, LinearExtractor) else None)
            for probe, e in zip(probes, extractors, strict=True)
        ]
        self.tap = Tap(model, shape, projected)

    def batches(
        self, inputs: Inputs, index: np.ndarray | None = None, also: Probes = ()
    ) -> Iterator[list[np.ndarray]]:
        """Yield each batch's features, all extractors' side by side, and its readings of `also`."""
        for readings in self.tap.batches(inputs, index, also):
            features = [
                reading + e.offset if isinstance(e, LinearExtractor) else e.transform(reading)
                for e, reading in zip(self.extractors, readings, strict=False)
            ]
            yield [np.hstack(features), *readings[len(features) :]]

    def read(self, inputs: Inputs, index: np.ndarray | None = None) -> np.ndarray:
        """The (inputs, features) values."""
        if isinstance(inputs, Recording) and inputs.reader.extractors is self.extractors:
            return inputs.of(inputs.reader, ALL if index is None else index)
        return np.vstack([features for (features,) in self.batches(inputs, index)])

    def record(
        self, inputs: Inputs, also: Probes, first: Sequence[np.ndarray] = (), rows: Any = ()
    ) -> Recording:
        """Read the features and `also`. `first` has both for the `rows` that were read already."""
        rest = np.setdiff1d(np.arange(len(inputs)), rows, assume_unique=True)
        if len(rest):
            batches = self.batches(inputs, rest if first else None, also)
            first = gathered(chain([list(first)], batches) if first else batches, len(inputs), 1)
        readings = dict(zip([self, *also], first, strict=True))
        places = np.argsort(np.concatenate([rows, rest]))
        return recording_of(inputs, readings=readings, reader=self, places=places)


class LatentFeatures(FittedToModel):
    """Has an extractor for each layer, and cuts for each feature."""

    extractors_: list[Extractor]
    cuts_: list[np.ndarray]

    @property
    @abstractmethod
    def probes_(self) -> list[Probe]:
        """What each extractor takes from its layer."""

    @cached_property
    def _reader(self) -> FeatureReader:
        return FeatureReader(self.form_, self.input_shape_, self.probes_, self.extractors_)

    def _nodes(self) -> list[tuple[int, int]]:
        self._require_fitted()
        return [
            (i, j) for i, e in enumerate(self.extractors_, 1) for j in range(len(e.variance_share))
        ]

    @property
    def feature_index_(self) -> pd.MultiIndex:
        """(layer name, component) for each column of the features and codes."""
        pairs = [(self.layers_[i - 1], j) for i, j in self._nodes()]
        return pd.MultiIndex.from_tuples(pairs, names=["layer", "component"])

    def _column(self, feature: Any) -> int:
        features = self.feature_index_.tolist()
        feature = tuple(feature) if isinstance(feature, list) else feature
        require_choice("feature", feature, features)
        return features.index(feature)

    def in_feature_order(self, values: Any) -> Any:
        """`values` as they are, unless they name their features and so may come sorted.

        :meta private:
        """
        named = isinstance(values, pd.Series) and isinstance(values.index, pd.MultiIndex)
        return values.reindex(self.feature_index_) if named else values

    def features(self, x: InputsLike) -> np.ndarray:
        """The latent features, before they are cut into intervals.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        numpy.ndarray
            A row per input, and a column per entry of `feature_index_`.
        """
        inputs = self.checked_inputs(x)
        return self._reader.read(inputs)

    def transform(self, x: InputsLike) -> np.ndarray:
        """The number of the interval that each feature falls in.

        Parameters
        ----------
        x
            Inputs, in any form that `Abstraction.fit` takes.

        Returns
        -------
        numpy.ndarray
            A row per input, and a column per entry of `feature_index_`.
        """
        return encode(self.features(x), self.cuts_)

    def record(self, x: InputsLike, also: Probes) -> Recording:
        """One pass over `x` that keeps its features, and what the probes in `also` read.

        :meta private:
        """
        inputs = self.checked_inputs(x)
        return self._reader.record(inputs, also)

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {f"node{n}_cuts": cuts for n, cuts in enumerate(self.cuts_)}
        for i, extractor in enumerate(self.extractors_):
            arrays |= extractor_arrays(extractor, f"layer{i}_")
        return {}, arrays

    def _restore_parts(self, header: dict[str, Any], arrays: Arrays) -> None:
        self.extractors_ = [extractor_from(arrays, f"layer{i}_") for i in range(len(self.layers_))]
        self.cuts_ = [arrays[f"node{n}_cuts"] for n in range(len(self._nodes()))]
