"""`latentbn check`: test new inputs against a saved analysis."""

import argparse
from functools import partial
from pathlib import Path

from latentbn.atomic import write_text
from latentbn.cli.reading import (
    DATA_HELP,
    MODEL_HELP,
    TOKENIZER_HELP,
    add_reading_arguments,
    python_options,
)
from latentbn.errors import InputError

SHIFT_FOUND = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, output = parser.add_argument, partial(parser.add_argument, type=Path, metavar="FILE")
    add("folder", type=Path, metavar="DIR", help="the --out folder of analyze")
    add("data", metavar="NEW_DATA", help=f"{DATA_HELP}; read as analyze read its inputs")
    add("--model", help=f"if DIR holds no copy of it: {MODEL_HELP}")
    add("--tokenizer", metavar="FILE", help=TOKENIZER_HELP)
    output("--out", default=Path("p_values.csv"), help="default: %(default)s")
    output("--report", help="also write an HTML page that shows what moved")
    tests = "look for any shift (the default), or only for inputs that are more unusual"
    add("--test", choices=["any", "unusual"], default="any", help=tests)
    add("--labels", metavar="FILE", help="the new inputs' true classes; -1 or empty if unknown")
    add("--max-drop", type=float, metavar="POINTS",
        help="exit 1 only if this much accuracy is likely lost")  # fmt: skip
    add("--window", type=int, metavar="N", help="test the inputs in their order, N at a time")
    add("--alpha", type=float, default=0.01, help="the batch test's level (default: 0.01)")
    add("--skip-incomplete", action="store_true", help="leave out inputs with gaps, and count them")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from latentbn.report.checking import check, require_free
    from latentbn.storage import csv_text

    # Neither output need exist yet, so their names are compared too.
    if args.report and args.report.resolve() == args.out.resolve():
        raise InputError(f"--report and --out are both {args.out}. Give each its own file.")
    require_free("--out", args.out, args.folder, args.data, args.labels, args.report, args.model)
    result = check(args.folder, args.data, **python_options(args, "out"))
    write_text(args.out, csv_text(result.table))
    print(result)
    print(f"Each input's p-value is in {args.out}.")
    if args.report:
        print(f"The report is in {args.report}.")
    return SHIFT_FOUND if (result.shifted if result.harmful is None else result.harmful) else 0
