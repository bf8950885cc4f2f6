"""`latentbn rank`: order a table's columns by their relevance to a class label."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from latentbn.atomic import atomic_path, require_output_file
from latentbn.cli.reading import add_table_arguments
from latentbn.errors import InputError

if TYPE_CHECKING:
    from latentbn.ranking import Ranking

PLOT_FORMATS = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="a CSV file with one row per example")
    add("--target", required=True, metavar="COLUMN", help="the column of class labels")
    add("--out", type=Path, metavar="FILE", help="where to write (default: standard output)")
    add("--select", action="store_true", help="also find the fewest columns that predict as well")
    add("--plot", type=Path, metavar="FILE", help="draw the relevances and errors; runs --select")
    add("--kernel", choices=["gaussian", "linear"], default="gaussian", help="default: gaussian")
    add("--starts", type=_count, default=1, metavar="N", help="descents per fit (default: 1)")
    add("--max-samples", type=_count, metavar="N", help="rows per fit (default: 1000 to 2000)")
    add("--seed", type=int, default=0, help="for the samples and the starts (default: 0)")
    add_table_arguments(parser)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def run(args: argparse.Namespace) -> int:
    """Write a CSV of feature and relevance, best first, and the verdict to standard error."""
    from latentbn.inputs.csv_output import csv_text
    from latentbn.inputs.tables import read_table
    from latentbn.ranking import rank_columns

    _check_outputs(args)
    table = read_table(args.table, decimal=args.decimal, header=args.header, encoding=args.encoding)
    ranking = rank_columns(
        table,
        args.target,
        ignore=args.ignore,
        keep=args.keep,
        kernel=args.kernel,
        n_starts=args.starts,
        max_samples=args.max_samples,
        select=args.select or args.plot is not None,
        random_state=args.seed % 2**32,
    )
    for line in ranking.summary().splitlines():
        print(f"note: {line}", file=sys.stderr)
    _write(csv_text(ranking.table), args.out)
    if args.plot is not None:
        _draw(ranking, args.plot)
    return 0


def _check_outputs(args: argparse.Namespace) -> None:
    require_output_file("--out", args.out, [args.table])
    require_output_file("--plot", args.plot, [args.table])
    if args.plot is None:
        return
    if args.plot.suffix.lower() not in PLOT_FORMATS:
        raise InputError(f"--plot {args.plot} must end in one of {', '.join(PLOT_FORMATS)}.")
    if args.out is not None and args.out.resolve() == args.plot.resolve():
        raise InputError("--out and --plot name the same file. Give each its own.")


def _write(text: str, target: Path | None) -> None:
    if target is not None:
        with atomic_path(target) as path:
            path.write_text(text, encoding="utf-8")
        return
    sys.stdout.write(text)


def _draw(ranking: Ranking, target: Path) -> None:
    import matplotlib.pyplot as plt

    from latentbn.plots.style import use_style
    from latentbn.plots.svm import column_ranking

    use_style()
    figure = column_ranking(ranking)
    with atomic_path(target) as path:
        figure.savefig(path, dpi=150)
    plt.close(figure)
