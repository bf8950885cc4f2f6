"""Numbers as people and spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable

MARKS = (".", ",")
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "?", ".", "-", "--", "–", "—"}
    | {"\\n", "#n/a", "#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!"}
)
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf, "∞": math.inf}
_DECORATED = re.compile(
    r"(?P<before>[-+]?) ?[$€£¥₹]? ?(?P<sign>[-+]?)"
    r"(?P<body>.+?) ?[$€£¥₹]? ?(?P<percent>%?)(?P<after>-?)"
)


def _unsigned(mark: str, other: str) -> re.Pattern[str]:
    # Groups of two before the last three are the Indian way.
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other} '’])(?:\d{{2,3}}(?P=group))*\d{{3}}"
    return re.compile(rf"(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?")


_UNSIGNED = {".": _unsigned(".", ","), ",": _unsigned(",", ".")}


def is_missing(cell: str) -> bool:
    """Whether the cell is empty or a usual sign for "no value"."""
    return cell.strip().lower() in MISSING


def parse_number(cell: str, mark: str) -> float | None:
    """The cell's value when `mark` is the decimal mark, or None if it is then no number."""
    text = unicodedata.normalize("NFKC", cell) if not cell.isascii() else cell
    text = text.strip().lower().replace("−", "-").replace("–", "-")
    # Spreadsheets protect a number from reformatting as '12 or ="12".
    text = text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    parts = _DECORATED.fullmatch(text)
    if parts is None or len(sign := parts["before"] + parts["sign"] + parts["after"]) > 1:
        return None
    body = parts["body"]
    if body in _WORDS:
        value = _WORDS[body]
    elif digits := _UNSIGNED[mark].fullmatch(body):
        value = float(body.replace(digits["group"] or " ", "").replace(mark, "."))
    else:
        return None
    return (-value if sign == "-" else value) / (100 if parts["percent"] else 1)


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return cell.isdecimal() or any(parse_number(cell, mark) is not None for mark in MARKS)


def is_ambiguous(cell: str) -> bool:
    """Whether the cell, like 1,234, is a different number under each decimal mark."""
    point, comma = (parse_number(cell, mark) for mark in MARKS)
    return point is not None and comma is not None and point != comma


def marks_shown(cells: Iterable[str]) -> list[str]:
    """For each cell that is a number under one decimal mark only, that mark."""
    shown = []
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [mark for mark in MARKS if parse_number(cell, mark) is not None]
            shown += fitting if len(fitting) == 1 else []
    return shown
