"""`latentbn rank`: order a table's columns by their relevance to a class label."""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from latentbn.atomic import atomic_path, require_output_file
from latentbn.cli.reading import add_table_arguments
from latentbn.errors import InputError, LatentbnWarning
from latentbn.inputs.tables.numbers import is_missing

if TYPE_CHECKING:
    import pandas as pd

MAX_CLASSES = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="a CSV file with one row per example")
    add("--target", required=True, metavar="COLUMN", help="the column of class labels")
    add("--out", type=Path, metavar="FILE", help="where to write (default: standard output)")
    add("--kernel", choices=["gaussian", "linear"], default="gaussian", help="default: gaussian")
    add("--starts", type=_count, default=1, metavar="N", help="average N fits, and give the spread")
    add("--max-samples", type=_count, metavar="N", help="fit on N rows drawn at random")
    add("--seed", type=int, default=0, help="for --starts and --max-samples (default: 0)")
    add_table_arguments(parser)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def run(args: argparse.Namespace) -> int:
    """Write a CSV of feature and relevance, best first."""
    from latentbn.inputs.csv_output import csv_text
    from latentbn.inputs.tables import feature_columns, find_column, read_table

    require_output_file("--out", args.out, [args.table])
    table = read_table(args.table, decimal=args.decimal, header=args.header, encoding=args.encoding)
    target = find_column(table, args.target)
    labels = _class_labels(table[target])
    features = feature_columns(table, exclude=[target, *args.ignore], keep=args.keep)
    text = csv_text(_ranking(features, labels, args))
    if args.out is None:
        try:
            sys.stdout.write(text)
        except UnicodeEncodeError:  # the locale cannot spell a column's name
            sys.stdout.buffer.write(text.encode())
        return 0
    with atomic_path(args.out) as path:
        path.write_text(text, encoding="utf-8")
    return 0


def _class_labels(column: pd.Series) -> pd.Series:
    if column.isna().any():
        raise InputError(
            f"Line {column.isna().idxmax()}, column {column.name!r}: the label is missing. "
            "Fill it in or remove the row."
        )
    counts = column.value_counts()
    if len(counts) == 1:
        raise InputError(
            f"Column {column.name!r} holds one class only, '{counts.index[0]}'. "
            "Give --target a column with two or more."
        )
    if len(counts) > min(MAX_CLASSES, max(2, len(column) / 2)):
        raise InputError(
            f"Column {column.name!r} has {len(counts):,} different values in {len(column):,} rows. "
            f"--target needs class labels, at most {MAX_CLASSES}: group the values, or choose "
            "another column."
        )
    labels = column.astype(str)
    if missing := [label for label in labels.unique() if is_missing(label)]:
        message = f"The label {missing[0]!r} in {column.name!r} counts as a class, not as missing."
        warnings.warn(message, LatentbnWarning, stacklevel=2)
    elif labels.str.casefold().nunique() < len(counts):
        message = f"Labels in {column.name!r} that differ only in letter case are separate classes."
        warnings.warn(message, LatentbnWarning, stacklevel=2)
    elif counts.min() == 1:
        message = f"Class '{counts.idxmin()}' in {column.name!r} has one row only. Is it a typo?"
        warnings.warn(message, LatentbnWarning, stacklevel=2)
    return labels


def _ranking(features: pd.DataFrame, labels: pd.Series, args: argparse.Namespace) -> pd.DataFrame:
    import pandas as pd

    from latentbn.svm.classifier import MAX_ROWS, BayesianSVC

    if min(len(features), args.max_samples or len(features)) > MAX_ROWS:
        raise InputError(
            f"{args.table} has {len(features):,} rows, and a fit takes at most {MAX_ROWS:,}. "
            "Use --max-samples, for example --max-samples 2000, to fit on a random sample."
        )
    model = BayesianSVC(
        args.kernel,
        n_starts=args.starts,
        max_samples=args.max_samples,
        random_state=args.seed % 2**32,
    ).fit(features, labels)
    ranking = pd.DataFrame({"feature": features.columns, "relevance": model.relevances_})
    if args.starts > 1:
        ranking["spread"] = model.relevances_std_
    numbers = ranking.columns[1:]
    ranking[numbers] = ranking[numbers].map(lambda value: float(f"{value:.6g}"))
    # Ties go by name, so that the order of the columns does not matter.
    return ranking.sort_values(["relevance", "feature"], ascending=[False, True])
