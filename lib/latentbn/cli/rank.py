"""`latentbn rank`: order a table's columns by their relevance to a class label."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

from latentbn.atomic import atomic_path, clear_leftovers, require_output_file, write_text
from latentbn.cli import add_table_arguments, python_options
from latentbn.cli.main import with_flags
from latentbn.errors import InputError

PLOT_FORMATS = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add, count = parser.add_argument, partial(parser.add_argument, type=int, metavar="N")
    add("table", type=Path, metavar="TABLE", help="a CSV file with one row per example")
    add("--target", required=True, metavar="COLUMN", help="the column of class labels")
    add("--out", type=Path, metavar="FILE", help="where to write (default: standard output)")
    add("--select", action="store_true", help="also find the fewest columns that predict as well")
    add("--plot", type=Path, metavar="FILE", help="draw the relevances and errors; runs --select")
    add("--kernel", choices=["gaussian", "linear"], default="gaussian", help="default: gaussian")
    count("--starts", dest="n_starts", default=1, help="descents per fit (default: 1)")
    count("--max-samples", help="rows per fit (default: 1000 to 2000)")
    add("--seed", type=int, default=0, help="for the samples and the starts (default: 0)")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Write a CSV of feature and relevance, best first, and the verdict to standard error."""
    from latentbn.inputs.tables import read_table
    from latentbn.storage import csv_text
    from latentbn.svm.ranking import rank_columns

    def note(line: str) -> None:
        print(f"note: {with_flags(line, args.flags)}", file=sys.stderr)

    _check_outputs(args)
    table = read_table(args.table, decimal=args.decimal, header=args.header, encoding=args.encoding)
    options = python_options(args, "out", "plot", "seed", "decimal", "header", "encoding")
    options |= {"select": args.select or args.plot is not None, "random_state": args.seed % 2**32}
    ranking = rank_columns(table, **options, on_start=note)
    for line in ranking.summary().splitlines():
        note(line)
    for target in filter(None, [args.out, args.plot]):
        clear_leftovers(target.parent)
    if args.out is None:
        sys.stdout.write(csv_text(ranking.table))
    else:
        write_text(args.out, csv_text(ranking.table), sources=[args.table])
    if args.plot is not None:
        _draw(ranking, args.plot, args.table)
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


def _draw(ranking: Any, target: Path, source: Path) -> None:
    from latentbn.drawing import save_figure, use_style
    from latentbn.svm.plots import column_ranking

    use_style()
    with atomic_path(target, sources=[source]) as path:
        save_figure(column_ranking(ranking), path, dpi=150)
