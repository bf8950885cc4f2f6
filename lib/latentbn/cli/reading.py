"""The options that say how to read DATA, shared by `analyze` and `check`."""

import argparse
from fractions import Fraction
from typing import Any

DATA_HELP = ".npy, .npz (or FILE.npz:KEY), a CSV, or a folder of PNG or JPEG files"


def _factor(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 1/255") from None


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the inputs").add_argument
    add("--scale", type=_factor, metavar="FACTOR", help="multiply them, for example by 1/255")
    add("--resize", action="store_true", help="resize image files to the model's size")
    add_table_arguments(parser)


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table").add_argument
    columns: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--ignore", **columns, help="leave these columns out")
    add("--keep", **columns, help="use these columns, though they look like IDs or labels")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',' (default: detected)")
    add("--encoding", metavar="NAME", help="such as cp1250 or shift_jis (default: detected)")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether row 1 holds names (default: detected); if not, columns are 1, 2, ...",
    )


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `load_inputs`."""
    names = ("scale", "resize", "ignore", "keep", "decimal", "header", "encoding")
    return {name: getattr(args, name) for name in names}
