"""The class labels that columns are ranked against."""

import warnings

import pandas as pd

from latentbn.errors import LatentbnWarning
from latentbn.inputs.tables.numbers import is_missing
from latentbn.ranking.columns import place
from latentbn.ranking.encoding import as_text
from latentbn.ranking.sampling import FEWEST_FITS

MAX_CLASSES = 100
STRAY_RATIO = 10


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
            "Give --target a column with two or more."
        )
    if n_classes > min(MAX_CLASSES, max(2, len(column) / 2)):
        problems.append(
            f"Column {column.name!r} has {n_classes:,} different values in {len(column):,} rows. "
            f"--target needs class labels, at most {MAX_CLASSES}: group the values, or choose "
            "another column."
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
    counts, notes = counts.drop(stray.index), []
    if len(stray):
        listed = ", ".join(f"{label!r} ({count})" for label, count in stray.items())
        notes.append(f"Rows left out, as their class in {name!r} is too small to learn: {listed}.")
    if missing := [label for label in counts.index if is_missing(label)]:
        notes.append(f"The label {missing[0]!r} in {name!r} counts as a class, not as missing.")
    if not counts.index.str.casefold().is_unique:
        notes.append(f"Labels in {name!r} that differ only in letter case are separate classes.")
    if counts.min() == 1:
        notes.append(f"Class '{counts.idxmin()}' in {name!r} has one row only. Is it a typo?")
    for note in notes:
        warnings.warn(note, LatentbnWarning, stacklevel=3)
    return labels.mask(labels.isin(stray.index))
