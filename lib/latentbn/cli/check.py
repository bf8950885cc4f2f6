"""`latentbn check`: test new inputs against a saved analysis."""

import argparse
from pathlib import Path

from latentbn.atomic import atomic_path
from latentbn.cli.reading import DATA_HELP, add_reading_arguments, reading_options
from latentbn.errors import InputError

SHIFT_FOUND = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the --out folder of analyze")
    add("data", metavar="NEW_DATA", help=f"{DATA_HELP}; read as analyze read its inputs")
    add(
        "--out",
        type=Path,
        default=Path("p_values.csv"),
        metavar="FILE",
        help="default: %(default)s",
    )
    add("--report", type=Path, metavar="FILE", help="also write an HTML page that shows what moved")
    add(
        "--test",
        choices=["any", "unusual"],
        default="any",
        help="look for any shift (the default), or only for inputs that are more unusual",
    )
    add("--labels", metavar="FILE", help="the new inputs' true classes, to show the accuracy")
    add("--alpha", type=float, default=0.01, help="the batch test's level (default: 0.01)")
    add("--skip-incomplete", action="store_true", help="leave out inputs with gaps, and count them")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from latentbn.inputs.csv_output import csv_text
    from latentbn.report.checking import check, require_free

    # Neither output need exist yet, so their names are compared too.
    if args.report and args.report.resolve() == args.out.resolve():
        raise InputError(f"--report and --out are both {args.out}. Give each its own file.")
    require_free("--out", args.out, args.folder, args.data, args.labels, args.report)
    names = ("alpha", "test", "labels", "report", "skip_incomplete")
    options = {name: getattr(args, name) for name in names} | reading_options(args)
    result = check(args.folder, args.data, **options)
    with atomic_path(args.out) as partial:
        partial.write_text(csv_text(result.table), encoding="utf-8")
    print(result)
    print(f"Each input's p-value is in {args.out}.")
    if args.report:
        print(f"The report is in {args.report}.")
    return SHIFT_FOUND if result.shifted else 0
