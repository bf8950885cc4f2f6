"""Decide which of a table's columns can be ranked or be the labels, and what stands in the way."""

import re
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_complex_dtype, is_numeric_dtype

from latentbn.errors import InputError, listed, warn
from latentbn.inputs.tables.cells import (
    find_column,
    is_id,
    is_missing,
    is_number,
    is_quantity,
    marks_shown,
    mixed_marks,
)
from latentbn.svm.ranking.encoding import MAX_LEVELS, as_text
from latentbn.svm.ranking.samples import FEWEST_FITS

FEW_LEVELS = 12  # such as "0", "1", "2" and "3+", which are levels and not damaged numbers
FEW_QUANTITIES = 30  # such as "1 year" and "2 years"
SHOWN_CELLS = 5
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d.{0,20}"
_DATE = re.compile(
    rf"([a-z]+,? )?(\d{{1,4}}[-/.] ?\d\d?[-/.] ?\d{{1,4}}|\d\d?[-. ]+{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}}|(19|20)\d\d-[01]\d)(,?[ t]{_TIME})?|{_TIME}",
    re.I,
)
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(ticket|code|number|no|nr)\.?$)|[a-z](Number|Code|No)$")
MAX_CLASSES = 100
STRAY_RATIO = 10


def column_named(table: pd.DataFrame, name: Hashable) -> Hashable:
    """The label of the column called `name`, which need not be text."""
    labels = {str(label): label for label in table.columns}
    if len(labels) < table.shape[1]:
        raise InputError("Two columns have the same name. Give each its own.")
    return labels[find_column(table, str(name))]


def usable_columns(
    table: pd.DataFrame, *, exclude: Collection[Hashable] = (), keep: Collection[Hashable] = ()
) -> pd.DataFrame:
    """The columns of numbers and of categories, gaps included, ready for `TableEncoder`.

    IDs, free text, dates and empty columns are left out with one warning, unless they are in
    `keep`. Columns of numbers with unreadable or infinite cells are refused, all in one message.
    """
    excluded = {column_named(table, name) for name in exclude}
    kept = {column_named(table, name) for name in keep}
    table = table.infer_objects()
    for name in table.select_dtypes("timedelta"):
        table[name] = table[name].dt.total_seconds()
    names, left_out, problems = [], [], []
    for position, (name, column) in enumerate(table.items()):
        if name in excluded:
            continue
        if name in kept:
            reason, problem = None, _infinite_cells(column)
        elif is_id(column, is_first=position == 0) or _is_numeric_code(column):
            reason, problem = "looks like an ID", None
        else:
            reason, problem = _why_left_out(column), _infinite_cells(column) or _bad_cells(column)
        if problem:
            problems.append(problem)
        elif reason:
            left_out.append(f"{name!r} {reason}")
        else:
            names.append(name)
    if left_out:
        warn(f"Left out: {'; '.join(left_out)}. To use one, give `keep=`.")
    refuse(problems)
    if not names:
        raise InputError("No column is left to rank. The table needs numbers or categories.")
    _note_similar_levels(table[names])
    return table[names]


def refuse(problems: Sequence[str]) -> None:
    """Raise one error with a line for each problem, if there is any."""
    if problems:
        raise InputError("\n".join(problems))


def place(column: pd.Series, position: int) -> str:
    """Where a cell is: its line in the file, or its label in a DataFrame's index."""
    return f"{'line' if column.index.name == 'line' else 'row'} {column.index[position]}"


def _is_numeric_code(column: pd.Series) -> bool:
    if not is_numeric_dtype(column) or not _CODE_NAME.search(str(column.name)):
        return False
    values = column.dropna().astype(float)
    return values.nunique() > max(0.9 * len(values), FEW_LEVELS) and (values % 1 == 0).all()


def _filled_cells(column: pd.Series) -> pd.Series:
    """How often each text occurs, signs for "no value" aside."""
    counts = column.dropna().astype(str).value_counts()
    return counts[~counts.index.map(is_missing).to_numpy(bool)]


def _why_left_out(column: pd.Series) -> str | None:
    if column.isna().all():
        return "is empty"
    if is_complex_dtype(column):
        return "holds complex numbers"
    if is_numeric_dtype(column):
        return None
    counts = _filled_cells(column)
    dates = sum(count for cell, count in counts.items() if _DATE.fullmatch(cell))
    # A few times of day, or a few release numbers such as 1.2.3, are categories.
    if 2 * dates > counts.sum() and len(counts) > FEW_LEVELS:
        return "holds dates or times"
    if len(counts) > max(counts.sum() / 2, 2):
        return "holds free text or codes that rarely repeat"
    if 2 * counts[:MAX_LEVELS].sum() < counts.sum():
        return f"has too many levels ({len(counts):,})"
    return None


def _listed(column: pd.Series, bad: np.ndarray) -> str:
    positions = np.flatnonzero(bad)
    shown = [f"{str(column.iloc[p])[:40]!r} on {place(column, p)}" for p in positions[:SHOWN_CELLS]]
    return listed(shown, SHOWN_CELLS, len(positions))


def _infinite_cells(column: pd.Series) -> str | None:
    if column.dtype.kind != "f":
        return None
    infinite = np.isinf(column.to_numpy(float, na_value=np.nan))
    if not infinite.any():
        return None
    return (
        f"Column {column.name!r} has infinite values: {_listed(column, infinite)}. Correct them, "
        "or empty those cells."
    )


def _bad_cells(column: pd.Series) -> str | None:
    """What is wrong with a column that is meant as numbers and was not read as such."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return None
    counts = _filled_cells(column)
    numeric = counts.index.map(is_number).to_numpy(bool)
    numbers, others = counts[numeric], counts[~numeric]
    if others.empty:
        if len(marks := set(marks_shown(numbers.index))) > 1 or (marks and _is_from_file(column)):
            return mixed_marks(column)
        if len(numbers) <= FEW_LEVELS:
            return None
        return (
            f"Column {column.name!r} holds numbers as text. Convert it with pandas.to_numeric, or "
            "to the type 'category' if they are codes."
        )
    if len(counts) <= FEW_LEVELS and others.min() > 1:
        return None
    few_others = len(others) <= SHOWN_CELLS or others.sum() <= 0.05 * counts.sum()
    is_damaged = few_others and (len(numbers) > len(others) or numbers.sum() > others.sum())
    quantities = sum(map(is_quantity, others.index))
    if not is_damaged and quantities <= max(FEW_QUANTITIES, len(others) / 2):
        return None
    bad = column.astype(str).isin(others.index).to_numpy()
    return (
        f"Column {column.name!r} holds numbers, but these are not: {_listed(column, bad)}. Correct "
        f"or empty them. Or give the column to `ignore=`, or to `keep=` if it "
        "holds categories."
    )


def _is_from_file(column: pd.Series) -> bool:
    return column.index.name == "line"


def _note_similar_levels(table: pd.DataFrame) -> None:
    # They are not merged: "AA" and "Aa" are different genotypes.
    alike = []
    for name, column in table.select_dtypes(exclude="number").items():
        seen: dict[str, str] = {}
        for level in map(as_text, _filled_cells(column).index):
            if (first := seen.setdefault(level.casefold().strip(". "), level)) != level:
                alike.append(f"{first[:40]!r} and {level[:40]!r} in {name!r}")
                break
    if alike:
        warn(f"These count as different levels: {'; '.join(alike)}. Is one a typo?")


def label_problems(column: pd.Series) -> list[str]:
    """Why the column cannot serve as the target, if it cannot."""
    problems, n_classes = [], len({as_text(label) for label in column.dropna().unique()})
    if n_missing := column.isna().sum():
        problems.append(
            f"{place(column, column.isna().argmax()).capitalize()}, column {column.name!r}: the "
            f"label is missing ({n_missing:,} of {len(column):,} rows lack one). Fill it in or "
            "remove the row."
        )
    if n_classes == 1:
        problems.append(
            f"Column {column.name!r} holds one class only, '{column.dropna().iloc[0]}'. "
            f"Give `target=` a column with two or more."
        )
    if n_classes > min(MAX_CLASSES, max(2, len(column) / 2)):
        problems.append(
            f"Column {column.name!r} has {n_classes:,} different values in {len(column):,} rows. "
            f"`target` needs class labels, at most {MAX_CLASSES}: group the values, or "
            "choose another column."
        )
    return problems


def class_labels(column: pd.Series) -> pd.Series:
    """The labels as text, and missing for a stray class: too small to learn, beside large ones.

    Even as part of "the rest", stray rows would sit inside another class, and the fit would use
    noise columns to wall them off.
    """
    labels, name = column.astype(object).map(as_text), column.name
    counts = labels.value_counts()
    stray = counts[(counts < FEWEST_FITS) & (STRAY_RATIO * counts <= counts.iloc[1])]
    classes = counts.index.drop(stray.index)
    if len(stray):
        shown = ", ".join(f"{label!r} ({count})" for label, count in stray.items())
        warn(f"Rows left out, as their class in {name!r} is too small to learn: {shown}.")
    # "none" is a usual name of a class, and so is "-" beside "+".
    doubtful = [label for label in classes if is_missing(label) and label.lower() != "none"]
    if doubtful and len(classes) > 2:
        raise InputError(
            f"The label {doubtful[0]!r} in {name!r} may be a class, or stand for a missing label. "
            "Remove those rows, or give the class another name."
        )
    if len(alike := classes[classes.str.casefold().duplicated(keep=False)]):
        raise InputError(
            f"The labels {listed(list(map(repr, alike)), 4)} in {name!r} differ only in letter "
            "case. Spell each class in one way, and different classes differently."
        )
    if len(lone := classes[counts[classes] == 1]):
        warn(f"Class {lone[0]!r} in {name!r} has one row only. Is it a typo?")
    return labels.mask(labels.isin(stray.index))
