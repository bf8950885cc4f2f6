"""Write CSV that a spreadsheet opens without running any of it."""

from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(frame: pd.DataFrame, index: bool = False) -> str:
    """The frame as CSV. Text that would be a formula gets a leading apostrophe; numbers do not."""
    frame = frame.reset_index(allow_duplicates=True) if index else frame
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if not is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    return safe.to_csv(index=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    value = value.replace("\r", " ")  # left unquoted, it would start a new row
    return "'" + value if value.lstrip().startswith(_FORMULA_STARTS) else value
