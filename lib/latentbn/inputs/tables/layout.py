"""Find the table in a file's lines: its separator, its header and the lines that hold rows."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from latentbn.errors import InputError, warn
from latentbn.inputs.tables.cells import is_missing, is_number

SEPARATORS = ("\t", ";", "|", ",", " ")  # the first wins a tie; a space stands for any run of them
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 50_000
_MIN_SAMPLE_ROWS = 12
_COMMA_DECIMAL = re.compile(r"-?\d+(,\d+)?")
_ONE_CELL = re.compile(r'"((?:[^"]|"")*)"\s*')
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average)( ?[(:].*)?", re.I)


class Record(NamedTuple):
    """One row of the file. Its text spans several lines where a quoted cell does."""

    line: int
    text: str


@dataclass(frozen=True)
class Layout:
    """Where the table is. `names` is None without a header."""

    separator: str
    names: list[str] | None
    width: int
    records: list[Record]
    sample: list[list[str]]  # the cells of the first rows


def split_cells(text: str, separator: str) -> list[str]:
    """The cells of one record, unquoted and trimmed."""
    if '"' not in text:
        cells = text.split(None if separator == " " else separator)
    else:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def find_layout(path: Path, lines: list[str], header: bool | None, decimal: str | None) -> Layout:
    """Skip titles, comments, empty rows and footers, and check that no row is too long."""
    lines = _unwrapped(lines)
    declared = re.match(r'"?sep=([^\w\n"])', lines[0], re.I) if lines else None
    if declared:
        lines = ["", *lines[1:]]
    separator = declared[1] if declared else max(SEPARATORS, key=lambda s: _fitness(lines, s))
    with_comma = (line.strip() for line in lines[:_SAMPLE_ROWS] if "," in line)
    if separator == decimal == "," and all(map(_COMMA_DECIMAL.fullmatch, with_comma)):
        separator = ";"  # a single column
    records = list(_records(path, lines, separator))
    if not records:
        raise InputError(f"{path} is empty. It needs one row per example.")
    rows = _sample(records, separator)
    start, has_header = _find_start(records, rows, told=bool(header))
    recurring = [first for first in range(start + 1) if _recurs_below(rows[first:])]
    if has_header and recurring and not header:
        start, has_header = recurring[0], False
    elif header is None and not has_header and _is_numeric_header(rows[start:]):
        has_header = True
        warn(f"{path}, line {records[start].line}, was read as column names, not as a row.")
    has_header = has_header if header is None else header
    names = rows[start] if has_header else None
    body, sample = records[start + has_header :], rows[start + has_header :]
    width = _usual_width(sample or [rows[start]])
    if names is not None:
        names = _align_names(names, sample, separator)
        width = len(names)
    elif start and width == 2 and separator == "," and len(rows[start - 1]) == 1:
        _refuse_split_decimals(path, body[0], sample)
    body = _without_extras(path, body, separator, width, records[start] if has_header else None)
    if not body:
        raise InputError(f"{path} has a header but no rows. It needs one row per example.")
    return Layout(separator, names, width, body, sample)


def _unwrapped(lines: list[str]) -> list[str]:
    """Undo what a spreadsheet saves after it has opened whole rows as single cells."""

    def inside(line: str) -> str:
        cell = _ONE_CELL.fullmatch(line)
        is_row = cell and re.search(r"[\t;|]|,\S", cell[1]) and not is_number(cell[1])
        return cell[1].replace('""', '"') + "\n" if cell and is_row else line

    sample = [inside(line) for line in lines[:_SAMPLE_ROWS] if line.strip()]
    cut = max(sum(separator in line for line in sample) for separator in SEPARATORS[:-1])
    return list(map(inside, lines)) if cut > 0.75 * len(sample) else lines


def _records(path: Path, lines: list[str], separator: str) -> Iterator[Record]:
    """The rows that hold anything, each ending in a newline."""
    nothing = re.compile(rf'[\s"{re.escape(separator)}]*')
    index = 0
    while index < len(lines):
        text, length = lines[index], 1
        if '"' in text and not (text.startswith("#") and text.count('"') % 2):
            # One empty line past the end lets a quote that is never closed show itself.
            rest = (lines[i] if i < len(lines) else "" for i in range(index, len(lines) + 1))
            reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
            try:
                next(reader)
                length = reader.line_num
            except csv.Error:  # the cell outgrew the module's limit
                length = len(lines) + 1
            if index + length > len(lines):
                raise InputError(
                    f"{path}, line {index + 1}: a quotation mark is never closed, or its cell is "
                    "too long. Remove the mark or close it."
                )
            text = "".join(lines[index : index + length])
        if not nothing.fullmatch(text):
            text = text.strip().replace("\t", " ") if separator == " " else text
            yield Record(index + 1, text if text.endswith("\n") else text + "\n")
        index += length


def _sample(records: list[Record], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    characters = 0
    for record in records[:_SAMPLE_ROWS]:
        rows.append(split_cells(record.text, separator))
        characters += len(record.text)
        if characters > _SAMPLE_CHARACTERS and len(record.text) * _MIN_SAMPLE_ROWS < characters:
            break
    return rows


def _usual_width(rows: list[list[str]]) -> int:
    return max(statistics.multimode(map(len, rows)))


def _fitness(lines: list[str], separator: str) -> float:
    """High when the separator cuts most rows into equally many cells, and those are numbers."""
    try:
        records = list(islice(_records(Path(), lines, separator), _SAMPLE_ROWS))
    except InputError:
        records = [Record(0, line.replace('"', "")) for line in lines[:_SAMPLE_ROWS]]
    rows = _sample(records, separator)
    width = _usual_width(rows) if rows else 0
    if width < 2:
        return 0
    regular = [row for row in rows if len(row) == width]
    cells = [cell for row in regular[-20:] for cell in row[:50] if cell]
    # A cell such as "3," is a number to some, but here it betrays the real separator.
    numeric = sum(is_number(cell) and not cell.endswith(",") for cell in cells) / max(len(cells), 1)
    fitness = len(regular) / len(rows) * (numeric + 0.01)
    # Spaces and commas also occur inside numbers, so they need a clear lead.
    return fitness * {" ": 0.3, ",": 0.9}.get(separator, 1)


def _find_start(records: list[Record], rows: list[list[str]], told: bool) -> tuple[int, bool]:
    """The number of the table's first row, and whether that row is plainly a header."""
    filled = [sum(map(bool, row)) for row in rows]
    numbers = [sum(map(is_number, row)) for row in rows]
    usual_filled, usual_numbers = statistics.median_high(filled), statistics.median_high(numbers)

    def spans_table(i: int) -> bool:
        """As in a survey, which names a question's first column. A title stays at the left."""
        reaches = any(rows[i][max(1, (len(rows[-1]) - 1) // 2) :]) or (told and filled[i] > 2)
        return filled[i] > 1 and reaches and not numbers[i] and len(rows[i]) == len(rows[-1])

    fullest = filled.index(max(filled))
    sparse = fullest > 0 and spans_table(fullest - 1)
    if usual_numbers == 0 and (sparse or not any(numbers)):
        return fullest - sparse, True

    def is_data(i: int) -> bool:
        gaps = sum(map(is_missing, rows[i])) - rows[i].count("")
        if numbers[i] + gaps == filled[i]:
            return filled[i] > 1 or usual_filled == 1 or len(rows[i]) > 1
        mostly_filled = 2 * filled[i] > usual_filled
        return numbers[i] > 0 and numbers[i] + gaps >= usual_numbers and mostly_filled

    first_data = next((i for i in range(len(rows)) if is_data(i)), len(rows))
    # A header may leave the cell above row names empty; a title fills fewer cells still.
    candidates = [
        i
        for i in range(first_data)
        if filled[i] >= usual_filled - 1 and (len(rows[i]) > 1 or usual_filled == 1)
    ] or [i for i in range(first_data) if 2 * filled[i] > usual_filled]
    candidates = candidates or list(filter(spans_table, range(first_data)))
    if not candidates:
        return first_data % len(rows), False

    def likeness(i: int) -> tuple[int, bool, bool, bool]:
        touches_next = i + 1 < len(rows) and records[i + 1].line == records[i].line + 1
        distinct = len(set(rows[i])) == len(rows[i])
        fits = -abs(filled[i] - usual_filled) if len(rows[i]) != len(rows[-1]) else 0
        return filled[i] + 2 * fits, not rows[i][0].startswith("#"), touches_next, distinct

    start = max(candidates, key=likeness)
    # Empty cells do not make a header of a first row that otherwise matches the rows below.
    return start, not (numbers[start] and _matches_rows_below(rows[start:]))


def _matches_rows_below(rows: list[list[str]]) -> bool:
    return all(
        is_missing(top) or is_number(top) or not any(map(is_number, below))
        for top, below in _columns(rows)
    )


def _recurs_below(rows: list[list[str]]) -> bool:
    """Whether half of the first row is words that stand in their own columns again."""
    others = [row for row in rows if row != rows[0]]
    # A header comes again, whole, where files were joined; but not in every eighth row.
    below = rows[1:] if len(rows) - len(others) > max(len(rows) / 8, 3) else others
    words = [
        top in cells for top, cells in _columns([rows[0], *below]) if top and not is_number(top)
    ]
    return any(words) and 2 * sum(words) >= sum(map(bool, rows[0]))


def _columns(rows: list[list[str]]) -> Iterator[tuple[str, list[str]]]:
    for number, top in enumerate(rows[0]):
        yield top, [row[number] for row in rows[1:] if number < len(row)]


def _is_numeric_header(rows: list[list[str]]) -> bool:
    """Whether a first row that holds numbers is a header, such as 0,1,2,3 or 400,410,class."""
    if len(rows) < 2:
        return False
    if not _matches_rows_below(rows):
        return True
    for top, below in _columns(rows):
        counts = Counter(below)
        is_label = len(below) >= 6 and min(counts.values()) > 2
        if is_label and not is_missing(top) and not is_number(top) and top not in counts:
            return True
    numbers = [cell for cell in rows[0] if is_number(cell)]
    if len(numbers) < 2 or numbers != [str(number) for number in range(len(numbers))]:
        return False
    if rows[1][:2] == [str(len(numbers)), str(len(numbers) + 1)]:  # the count simply goes on
        return False
    fractions = [cell for cell in rows[1] if is_number(cell) and not cell.lstrip("-").isdecimal()]
    return len(numbers) >= 8 or len(fractions) >= len(numbers) - 1


def _align_names(names: list[str], sample: list[list[str]], separator: str) -> list[str]:
    """One name per column, allowing for NumPy's "# " and R's unnamed column of row names."""
    names = list(names)
    if separator == " " and names[0] == "#":
        del names[0]
    elif names[0].startswith("# "):
        names[0] = names[0][2:]
    if len(sample) > 1 and all(len(row) == len(names) + 1 and row[-1] for row in sample):
        first = [row[0] for row in sample]
        counted = first == [str(number + 1) for number in range(len(first))]
        if counted or (len(set(first)) == len(first) and not any(map(is_number, first))):
            names.insert(0, "")
    return names


def _refuse_split_decimals(path: Path, first: Record, sample: list[list[str]]) -> None:
    if all(_COMMA_DECIMAL.fullmatch(",".join(row)) for row in sample):
        raise InputError(
            f"{path}, line {first.line}: {first.text.strip()!r} may be one number or two. "
            f"For one, give `decimal=` a comma; for two, give both columns a name."
        )


def _without_extras(
    path: Path, body: list[Record], separator: str, width: int, header: Record | None
) -> list[Record]:
    """Drop comments, repeated headers and footers, and refuse rows with too many cells."""
    kept = []
    for record in body:
        if header is not None and record.text == header.text:
            continue
        plain = separator != " " and '"' not in record.text
        if not plain or record.text.count(separator) + 1 != width or record.text[0] == "#":
            cells = split_cells(record.text, separator)
            is_comment = record.text[0] == "#" and not is_missing(cells[0])
            if is_comment and (len(cells) != width or not any(map(is_number, cells))):
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{path}, line {record.line}: {len(cells)} cells where the table has {width} "
                    f"columns. Put quotation marks around any cell that holds {separator!r}."
                )
        kept.append(record)
    while len(kept) > 1 and _is_footer(kept, separator, width):
        line, text = kept.pop()
        warn(f"{path}, line {line}, was skipped as a total or note: {text.strip()[:40]!r}.")
    return kept


def _is_footer(records: list[Record], separator: str, width: int) -> bool:
    cells = [cell for cell in split_cells(records[-1].text, separator) if cell]
    if not cells or is_number(cells[0]) or is_missing(cells[0]):
        return False
    if _SUMMARY.fullmatch(cells[0]):  # unless it is a class label, which other rows have too
        return not any(cells[0] in record.text for record in records[:-1])
    # A table of text may fill as few cells in every row.
    usual = sum(map(bool, split_cells(records[0].text, separator)))
    sparse = 2 * len(cells) <= width and len(cells) < usual
    return sparse and not any(map(is_number, cells))
