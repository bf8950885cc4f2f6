"""The `latentbn` command, with a module per subcommand. Here are the options that they share."""

import argparse
import re
from functools import partial, reduce
from operator import truediv
from typing import Any

DATA_HELP = ".npy, .npz (or FILE.npz:KEY), a CSV, or a folder of PNG or JPEG files"
MODEL_HELP = "a .keras or .h5 file, or FILE.py:FUNCTION, which runs that file to get the model"
TOKENIZER_HELP = "FILE.py:FUNCTION, which is run to get a tokenizer, so that the page shows words"


def _numbers(text: str) -> float | list[float]:
    try:
        parts = (map(float, part.split("/")) for part in text.split(","))
        numbers = [reduce(truediv, part) for part in parts]
    except (ValueError, ZeroDivisionError, OverflowError):
        message = f"{text!r} is not a number such as 1/255, or several with commas between"
        raise argparse.ArgumentTypeError(message) from None
    return numbers[0] if len(numbers) == 1 else numbers


def add_label_arguments(parser: argparse.ArgumentParser, labels_help: str) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--no-labels", dest="labels", action="store_const", const=False,
        help="ignore class folders or a label column")  # fmt: skip
    add("--labels", metavar="FILE", help=labels_help)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the inputs").add_argument
    numbers = partial(add, type=_numbers)
    numbers("--scale", metavar="FACTOR", help="multiply them: 1/255, or a,b,c per channel")
    numbers("--offset", metavar="NUMBER", help="then add this: -1, or a,b,c per channel")
    # Or argparse would take -1,-2,-3 for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add("--resize", action="store_true", default=None, help="resize images to the model's size")
    add_table_arguments(parser)


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table").add_argument
    columns: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--ignore", **columns, help="leave these columns out")
    add("--keep", **columns, help="use these columns, though they look like IDs or labels")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',' (default: detected)")
    add("--encoding", metavar="NAME", help="such as cp1250 or shift_jis (default: detected)")
    header = "whether row 1 holds names (default: detected); if not, columns are 1, 2, ..."
    add("--header", action=argparse.BooleanOptionalAction, help=header)


def python_options(args: argparse.Namespace, *without: str) -> dict[str, Any]:
    """The value of each flag under its `dest`, which is the name of its argument in Python."""
    return {name: getattr(args, name) for name in args.flags if name not in ("help", *without)}
