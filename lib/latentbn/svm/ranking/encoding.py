"""Turn columns of numbers and categories, with gaps, into the features that a kernel sees."""

import unicodedata
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted

from latentbn.errors import InputError

MAX_LEVELS = 100


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a DataFrame so that two rows that differ in a column are about equally far apart.

    A column of numbers is standardised, with its mean in the gaps and a flag on them. Any other
    column, and one with only two values, gets an indicator per level, a gap being a level. The
    indicators are not standardised, which would push a rare level far from all other rows.

    Attributes
    ----------
    columns_ : array
        For each output feature, the position of the column that it comes from.
    groups_ : array
        For `BayesianSVC(groups=...)`: equal for the indicators of one category.

    Examples
    --------
    >>> table = pd.DataFrame({"age": [20, 30, 40, None], "plan": ["a", "b", "a", "b"]})
    >>> TableEncoder().fit(table).columns_.tolist()
    [0, 0, 1, 1]
    """

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn each column's mean and spread, or its levels."""
        self.names_ = list(X.columns)
        self.is_number_ = np.array([is_numeric_dtype(c) and c.nunique() > 2 for _, c in X.items()])
        numbers, categories = np.flatnonzero(self.is_number_), np.flatnonzero(~self.is_number_)
        gaps = np.flatnonzero(self.is_number_ & X.isna().any().to_numpy())
        # MaxAbsScaler keeps the squares of huge and tiny numbers in range.
        values = make_pipeline(MaxAbsScaler(), SimpleImputer(), StandardScaler())
        flags = MissingIndicator(features="all")
        levels = OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=MAX_LEVELS, sparse_output=False
        )
        self.transformer_ = ColumnTransformer(
            [("values", values, numbers), ("gaps", flags, gaps), ("levels", levels, categories)],
            transformer_weights={"gaps": np.sqrt(2)},  # as far as one level is from another
        )
        self.transformer_.set_output(transform="default").fit(self._plain(X))

        found = getattr(self.transformer_.named_transformers_["levels"], "categories_", [])
        widths = [min(len(category), MAX_LEVELS) for category in found]
        self.columns_ = np.r_[numbers, gaps, np.repeat(categories, widths)]
        # A gap flag has its own κa: that a value is missing may matter though the value does not.
        self.groups_ = np.r_[numbers, gaps + X.shape[1], np.repeat(categories, widths)]
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """The features of rows with the columns seen in `fit`, which are matched by name."""
        check_is_fitted(self)
        if absent := [name for name in self.names_ if name not in X.columns]:
            raise InputError(f"The table lacks the columns {absent}, which were fitted. Add them.")
        return self.transformer_.transform(self._plain(X[self.names_]))

    def _plain(self, table: pd.DataFrame) -> pd.DataFrame:
        """Floats and strings under their positions, whatever the names and types were."""
        pairs = zip(table.items(), self.is_number_, strict=True)
        plain = [_cells(column, is_number) for (_, column), is_number in pairs]
        return pd.DataFrame(dict(enumerate(plain)))


def _cells(column: pd.Series, is_number: bool) -> np.ndarray:
    if is_number:
        return column.to_numpy(float, na_value=np.nan)
    # As floats, 1 is the same level in rows with gaps and in rows without.
    cells = column.astype(float) if is_numeric_dtype(column) else column
    return np.where(column.isna(), "", np.array([as_text(cell) for cell in cells], dtype=object))


def as_text(cell: object) -> str:
    """One spelling for text that Unicode can spell in several ways."""
    return unicodedata.normalize("NFKC", str(cell))
