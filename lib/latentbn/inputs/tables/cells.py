"""Numbers as people spell them, and which of a table's columns hold numbers that are features."""

import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from latentbn.errors import InputError, warn

MARKS = (".", ",")
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "?", ".", "-", "--", "–", "—"}
    | {"\\n", "#n/a", "#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!"}
)
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf, "∞": math.inf}
_DECORATED = re.compile(
    r"(?P<before>[-+]?) ?[$€£¥₹]? ?(?P<sign>[-+]?)"
    r"(?P<body>.+?) ?[$€£¥₹]? ?(?P<percent>%?)(?P<after>-?)"
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z](Id|ID)$")
_COUNTER_NAME = re.compile(r"#|index|idx|row|row[ _]?names?|n[or]\.?|key|unnamed: \d+", re.I)
_QUANTITY = re.compile(r"[<>~]? ?-?\d+([.,]\d+ ?| )[^\d\s]{0,6}")  # such as "1.5 kg"
_SHORTEST_COUNT = 10  # fewer rows than this may count upwards by chance


def _unsigned(mark: str, other: str) -> re.Pattern[str]:
    # Groups of two before the last three are the Indian way.
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other} '’])(?:\d{{2,3}}(?P=group))*\d{{3}}"
    return re.compile(rf"(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?")


_UNSIGNED = {".": _unsigned(".", ","), ",": _unsigned(",", ".")}


def is_missing(cell: str) -> bool:
    """Whether the cell is empty or a usual sign for "no value"."""
    return cell.strip().lower() in MISSING


def parse_number(cell: str, mark: str) -> float | None:
    """The cell's value when `mark` is the decimal mark, or None if it is then no number."""
    text = unicodedata.normalize("NFKC", cell) if not cell.isascii() else cell
    text = text.strip().lower().replace("−", "-").replace("–", "-")
    # Spreadsheets protect a number from reformatting as '12 or ="12".
    text = text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    parts = _DECORATED.fullmatch(text)
    if parts is None or len(sign := parts["before"] + parts["sign"] + parts["after"]) > 1:
        return None
    body = parts["body"]
    if body in _WORDS:
        value = _WORDS[body]
    elif digits := _UNSIGNED[mark].fullmatch(body):
        value = float(body.replace(digits["group"] or " ", "").replace(mark, "."))
    else:
        return None
    return (-value if sign == "-" else value) / (100 if parts["percent"] else 1)


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return cell.isdecimal() or any(parse_number(cell, mark) is not None for mark in MARKS)


def is_ambiguous(cell: str) -> bool:
    """Whether the cell, like 1,234, is a different number under each decimal mark."""
    point, comma = (parse_number(cell, mark) for mark in MARKS)
    return point is not None and comma is not None and point != comma


def marks_shown(cells: Iterable[str]) -> list[str]:
    """For each cell that is a number under one decimal mark only, that mark."""
    shown = []
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [mark for mark in MARKS if parse_number(cell, mark) is not None]
            shown += fitting if len(fitting) == 1 else []
    return shown


def find_column(table: pd.DataFrame, name: str) -> str:
    """The column called `name`, in any letter case if only one fits."""
    names = [str(column) for column in table.columns]
    if name in names:
        return name
    alike = [column for column in names if column.casefold() == name.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    nearest = difflib.get_close_matches(name, names)
    shown = nearest or (names if len(names) <= 12 else [*names[:8], "...", *names[-3:]])
    lead = "Did you mean" if nearest else "The columns are"
    end = "?" if nearest else "."
    raise InputError(f"There is no column {name!r}. {lead}: {', '.join(shown)}{end}")


def feature_columns(
    table: pd.DataFrame, *, exclude: Collection[str] = (), keep: Collection[str] = ()
) -> pd.DataFrame:
    """The numeric features of a table from `read_table`.

    Columns in `exclude` are left out. So are ID columns and columns without a single number, with
    a warning, unless they are in `keep`. Any other cell that is not a finite number is refused,
    by line and column.
    """
    excluded = {find_column(table, name) for name in exclude}
    kept = {find_column(table, name) for name in keep}
    names = []
    for position, (name, column) in enumerate(table.items()):
        if name in excluded:
            continue
        if name not in kept and (reason := _why_no_feature(column, is_first=position == 0)):
            warn(f"Column {name!r} {reason} and is not used as a feature.")
            continue
        _require_numbers(column)
        names.append(name)
    if not names:
        raise InputError("The table has no feature columns. It needs at least one of numbers.")
    return table[names]


def _why_no_feature(column: pd.Series, is_first: bool) -> str | None:
    if is_id(column, is_first):
        return "looks like an ID"
    if is_numeric_dtype(column):
        return "is empty" if column.isna().all() else None
    # Even one number means a damaged column of numbers, which is refused and not left out.
    cells = column.dropna().astype(str).unique()
    if any(is_number(cell) or is_quantity(cell) for cell in cells):
        return None
    return "looks like an ID" if len(cells) == len(column) else "holds text, not numbers,"


def is_quantity(cell: str) -> bool:
    """Whether the cell is a number with a unit."""
    return bool(_QUANTITY.fullmatch(cell))


def is_id(column: pd.Series, is_first: bool) -> bool:
    """Whether the column is named like an ID, or counts the rows."""
    name = str(column.name)
    if not is_numeric_dtype(column):
        return bool(_ID_NAME.search(name))
    if column.isna().all() or column.dtype.kind in "bc":
        return False
    column = column.astype(float) if column.hasnans else column  # pandas.NA has no truth value
    counter = _COUNTER_NAME.fullmatch(name)
    if _ID_NAME.search(name) or (counter and column.is_unique):
        return bool((column.dropna() % 1 == 0).all())
    if len(column) < _SHORTEST_COUNT or column.iloc[-1] - column.iloc[0] != len(column) - 1:
        return False
    return bool((is_first or column.iloc[0] in (0, 1)) and (np.diff(column) == 1).all())


def _require_numbers(column: pd.Series) -> None:
    if is_numeric_dtype(column):
        bad = ~np.isfinite(column.to_numpy(dtype=float))
        if bad.any():
            line, value = column.index[bad][0], column[bad].iloc[0]
            raise InputError(
                f"Line {line}, column {column.name!r}: the value is "
                f"{'missing' if pd.isna(value) else 'infinite'} ({bad.sum():,} of {len(bad):,} "
                "rows lack a finite number). Fill it in, or remove the row or the column."
            )
        return
    cells = column.dropna().astype(str)
    for line, cell in cells.items():
        if not is_number(cell) and not is_missing(cell):
            raise InputError(
                f"Line {line}, column {column.name!r}: {cell[:40]!r} is not a number. Correct it, "
                "code the column as numbers, or leave the column out."
            )
    raise InputError(mixed_marks(column))


def mixed_marks(column: pd.Series) -> str:
    """The refusal of numbers with a decimal mark that other cells or the caller rule out."""
    cells = column.dropna().astype(str)
    examples = {
        mark: (line, cell) for line, cell in cells[::-1].items() for mark in marks_shown([cell])
    }
    found = " and ".join(f"{cell!r} on line {line}" for line, cell in examples.values())
    return (
        f"Column {column.name!r} is not numbers with one decimal mark: it has {found or 'text'}. "
        f"Use the same mark throughout, and name that one if you give `decimal=`."
    )
