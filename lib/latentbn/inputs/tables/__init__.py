"""Read a CSV file as people and spreadsheets save it. All tables enter the package here."""

import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from latentbn.errors import InputError, warn
from latentbn.inputs.tables.cells import (
    MARKS,
    feature_columns as feature_columns,
    is_ambiguous,
    is_missing,
    is_number,
    marks_shown,
    parse_number,
)
from latentbn.inputs.tables.layout import Layout, find_layout

_NO_MARK = "\x01"  # as pandas' decimal mark, it leaves every fraction as text for a closer look
_SETTLING = re.compile(r".*\..*|[$£¥₹]\d+")
MAX_BYTES = 4 * 10**9
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"\x93NUMPY": "a NumPy array",
}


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
        # A column of text, such as answers of the form "1,2", says nothing about numbers.
        numeric = [n for n in unsure if all(is_number(c) or is_missing(c) for c in distinct[n])]
        in_file = set(mark or "").union(*(shown[number] for number in numeric))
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
    # Between commas 1.234 is a plain decimal. A quoted "1,234" proves nothing, unless it stands
    # beside such a decimal, or beside a whole amount such as $349.
    if not shown and layout.separator == ",":
        found = list(filter(is_number, cells))
        is_open = any("," in it for it in found) and not any(map(_SETTLING.fullmatch, found))
        return None if is_open else "."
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
            f"{point:g} or {comma:g}. Name the decimal mark with `decimal=`."
        )
    found = texts.map(lambda cell: values.get(cell, math.nan)).astype(float)
    whole = (found.abs() < 2**53).all() and (found % 1 == 0).all()
    return found.astype(np.int64) if whole else found


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The file's lines, each ending in a newline except perhaps the last."""
    content = _read_bytes(path)
    for signature, kind in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise InputError(f"{path} is {kind}, not text. Unpack it or save it as CSV.")
    lines = io.StringIO(_decode(path, content, encoding), newline=None)
    # Files joined end to end have byte-order marks inside; DOS programs end a file with Ctrl-Z.
    return [line.strip("\ufeff\x1a") for line in lines]


def _decode(path: Path, content: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return content.decode(encoding)
        except LookupError as error:
            raise InputError(f"Unknown encoding {encoding!r}. Try cp1252 or utf-8.") from error
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding} text. Give another `encoding=`.") from error
    # Its statistics are made for prose, and misread even UTF-8 tables. Given one character to
    # judge by, it takes the first encoding that fits the byte-order mark and decodes everything.
    text = from_bytes(content, steps=1, chunk_size=1, threshold=10, cp_isolation=_ENCODINGS).best()
    if text is None or "\0" in str(text):
        raise InputError(
            f"{path} is damaged, binary, or in a rare encoding. Save it as CSV in UTF-8, or name "
            f"its encoding with `encoding=`."
        )
    if text.encoding == "cp1252" and not content.isascii():
        warn(f"{path} is not UTF-8 and was read as cp1252. If that is wrong, give `encoding=`.")
    return str(text)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_BYTES / 1e9:g} GB for a table. "
                "Keep a sample of its rows."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
