"""What the abstraction and the decision network share: latent features, cut into intervals."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.features import FeatureReader
from latentbn.analysis.fitted import FittedToModel
from latentbn.errors import require_choice
from latentbn.method.extraction import Extractor, extractor_arrays, extractor_from
from latentbn.method.intervals import encode
from latentbn.models.protocol import Probe
from latentbn.storage import Arrays


class Discretised(FittedToModel):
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
        return [(i, j) for i, e in enumerate(self.extractors_, 1) for j in range(len(e.offset))]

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
        """`values` as they are, unless they name their features and so may come sorted."""
        named = isinstance(values, pd.Series) and isinstance(values.index, pd.MultiIndex)
        return values.reindex(self.feature_index_) if named else values

    def features(self, x: Any) -> np.ndarray:
        """The (inputs, features) values before they are cut into intervals."""
        inputs = self.checked_inputs(x)
        return self._reader.read(inputs)

    def transform(self, x: Any) -> np.ndarray:
        """The (inputs, features) interval numbers."""
        return encode(self.features(x), self.cuts_)

    def _feature_arrays(self) -> dict[str, np.ndarray]:
        arrays = {f"node{n}_cuts": cuts for n, cuts in enumerate(self.cuts_)}
        for i, extractor in enumerate(self.extractors_):
            arrays |= extractor_arrays(extractor, f"layer{i}_")
        return arrays

    def _restore_features(self, arrays: Arrays) -> None:
        self.extractors_ = [extractor_from(arrays, f"layer{i}_") for i in range(len(self.layers_))]
        self.cuts_ = [arrays[f"node{n}_cuts"] for n in range(len(self._nodes()))]
