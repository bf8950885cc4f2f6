"""Read a CSV file as people and spreadsheets save it. All tables enter the package here."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import InputError
from latentbn.inputs.tables.layout import Layout, find_layout
from latentbn.inputs.tables.numbers import (
    MARKS,
    is_ambiguous,
    is_missing,
    is_number,
    marks_shown,
    parse_number,
)
from latentbn.inputs.tables.text import read_lines

_NO_MARK = "\x01"  # as pandas' decimal mark, it leaves every fraction as text for a closer look


def read_table(
    path: str | Path,
    *,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a delimited text file. The index holds each row's line number, counted from 1.

    Columns of numbers become integers or floats, with NaN where a value is missing; the others
    stay text. Without a header the columns are called "1", "2", and so on. The encoding, the
    separator, the decimal mark and the header are detected; `encoding`, `decimal` ("." or ",")
    and `header` settle them.
    """
    path = Path(path)
    if decimal not in (None, *MARKS):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    layout = find_layout(path, read_lines(path, encoding), header, decimal)
    names = _column_names(path, layout)
    mark = decimal or _likely_mark(layout)
    table = _parse(path, layout, decimal=mark or _NO_MARK)

    # Whatever pandas did not take for numbers is read again as written.
    unsure = [number for number, dtype in table.dtypes.items() if dtype.kind not in "iuf"]
    if unsure:
        texts = _parse(path, layout, usecols=unsure, dtype=object)
        distinct = {number: texts[number].dropna().unique() for number in unsure}
        shown = {number: set(marks_shown(cells)) for number, cells in distinct.items()}
        in_file = set(mark or "").union(*shown.values())
        for number in unsure:
            marks = {decimal} if decimal else shown[number] or in_file
            table[number] = _convert(path, texts[number].rename(names[number]), marks)

    table.columns = pd.Index(names)
    unnamed = [names[n] for n in range(layout.width) if not (layout.names and layout.names[n])]
    return table.drop(columns=[name for name in unnamed if table[name].isna().all()])


def _column_names(path: Path, layout: Layout) -> list[str]:
    if layout.names is None:
        return [str(number + 1) for number in range(layout.width)]
    names = [" ".join(name.split()) or f"Unnamed: {n}" for n, name in enumerate(layout.names)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has {count} columns called {name!r}. Give each its own name.")
    return names


def _likely_mark(layout: Layout) -> str | None:
    """The decimal mark that the first rows show, or None if they leave it open."""
    cells = set(chain.from_iterable(layout.sample))
    shown = set(marks_shown(cells))
    # Between commas 1.234 is a plain decimal, but a quoted "1,234" proves nothing.
    if not shown and layout.separator == ",":
        return None if any("," in cell and is_number(cell) for cell in cells) else "."
    return shown.pop() if len(shown) == 1 else None


class _Lines(io.TextIOBase):
    """Feeds lines to pandas without joining them into a second copy of the file."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)

    def read(self, size: int | None = -1) -> str:
        return next(self._lines, "")


def _parse(path: Path, layout: Layout, **options: Any) -> pd.DataFrame:
    # A first line of numbers for names tells pandas the width, whatever the first row's length.
    names = layout.separator.join(map(str, range(layout.width))) + "\n"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
            table = pd.read_csv(
                _Lines(chain([names], (record.text for record in layout.records))),
                sep=layout.separator,
                index_col=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                **{"usecols": range(layout.width), **options},
            )
        table.index = pd.Index([record.line for record in layout.records], name="line")
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a readable table ({error}). Save it as CSV.") from error
    return table.rename(columns=int)


def _convert(path: Path, texts: pd.Series, marks: set[str]) -> pd.Series:
    """The column as numbers if every cell is one or is missing, else as trimmed text."""
    texts = texts.str.strip().replace("", np.nan) if texts.notna().any() else texts
    cells = [cell for cell in texts.dropna().unique() if not is_missing(cell)]
    values: dict[str, float] = {}
    for cell in cells:
        value = parse_number(cell, max(marks, default="."))
        if value is None:
            return texts.infer_objects()
        values[cell] = value
    if len(marks) != 1 and (cell := next(filter(is_ambiguous, cells), None)):
        point, comma = (parse_number(cell, mark) for mark in MARKS)
        raise InputError(
            f"{path}, line {(texts == cell).idxmax()}, column {texts.name!r}: {cell!r} may mean "
            f"{point:g} or {comma:g}. Name the decimal mark: --decimal . or --decimal , "
            "(decimal= in Python)."
        )
    numbers = texts.map(lambda cell: values.get(cell, math.nan)).astype(float)
    whole = (numbers.abs() < 2**53).all() and (numbers % 1 == 0).all()
    return numbers.astype(np.int64) if whole else numbers
