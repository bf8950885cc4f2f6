"""`latentbn check`: test new inputs against a saved analysis."""

import argparse
from pathlib import Path

from latentbn.atomic import atomic_path, require_output_file
from latentbn.cli.reading import DATA_HELP, add_reading_arguments, reading_options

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
    add("--alpha", type=float, default=0.01, help="the batch test's level (default: 0.01)")
    add("--skip-incomplete", action="store_true", help="leave out inputs with gaps, and count them")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from latentbn.inputs.csv_output import csv_text
    from latentbn.report.checking import check
    from latentbn.report.folder import FILES
    from latentbn.report.manifest import Manifest

    parts = filter(None, [*FILES, Manifest.read(args.folder).model])
    data = args.data, args.data.rpartition(":")[0]  # FILE.npz:KEY
    require_output_file("--out", args.out, [*data, *(args.folder / name for name in parts)])
    options = {"alpha": args.alpha, "skip_incomplete": args.skip_incomplete} | reading_options(args)
    result = check(args.folder, args.data, **options)
    with atomic_path(args.out) as partial:
        partial.write_text(csv_text(result.table), encoding="utf-8")
    print(result)
    print(f"Each input's p-value is in {args.out}.")
    return SHIFT_FOUND if result.shifted else 0
