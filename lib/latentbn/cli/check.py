"""`latentbn check`: test new inputs against a saved analysis."""

import argparse
from functools import partial
from pathlib import Path

from latentbn.atomic import OwnFiles, checksum
from latentbn.cli import (
    DATA_HELP,
    MODEL_HELP,
    TOKENIZER_HELP,
    add_label_arguments,
    add_reading_arguments,
    python_options,
)

SHIFT_FOUND = 1
TABLE = Path("p_values.csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, output = parser.add_argument, partial(parser.add_argument, type=Path, metavar="FILE")
    add("folder", type=Path, metavar="DIR", help="the --out folder of analyze")
    add("data", metavar="NEW_DATA", help=f"{DATA_HELP}; read as analyze read its inputs")
    add("--model", help=f"if DIR holds no copy of it: {MODEL_HELP}")
    add("--tokenizer", metavar="FILE", help=TOKENIZER_HELP)
    output("--out", dest="table_file", help=f"the table of inputs (default: {TABLE})")
    output("--report", help="also write an HTML page that shows what moved")
    tests = "look for any shift (the default), or only for inputs that are more unusual"
    add("--test", choices=["any", "unusual"], default="any", help=tests)
    add_label_arguments(parser, f"the new inputs' true classes, such as {TABLE} filled in")
    add("--max-drop", type=float, metavar="POINTS",
        help="exit 0 only if less accuracy is lost; a shifted batch needs labels")  # fmt: skip
    add("--window", type=int, metavar="N", help="test the inputs in their order, N at a time")
    add("--alpha", type=float, default=0.01, help="the batch test's level (default: 0.01)")
    add("--skip-incomplete", action="store_true", help="leave out inputs with gaps, and count them")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from latentbn.report.checking import check

    # A table that the user did not name is replaced only if it is ours and unchanged.
    remedy = (
        "If it holds labels, pass it with --labels. Otherwise move it away, or name --out FILE."
    )
    own = OwnFiles(Path(), TABLE.stem, remedy)
    if args.table_file is None and not (args.labels and _is_the_table(Path(args.labels))):
        own.require_free([TABLE.name])
        args.table_file = TABLE
    result = check(args.folder, args.data, **python_options(args))
    print(result)
    if args.table_file:
        if _is_the_table(args.table_file):
            own.remember({TABLE.name: checksum(TABLE)})
        print(f"Each input's p-value is in {args.table_file}.")
    if args.report:
        print(f"The report is in {args.report}.")
    return SHIFT_FOUND if (result.shifted if result.harmful is None else result.harmful) else 0


def _is_the_table(path: Path) -> bool:
    return path.resolve() == TABLE.resolve()
