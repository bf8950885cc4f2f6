"""Read labels as people and programs save them, and put each beside its own input."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.errors import InputError, listed
from latentbn.inputs.labels import Names, bare, cell_text
from latentbn.inputs.numpy_files import map_npy, open_arrays, split_key
from latentbn.inputs.parts import LABEL_NAMES
from latentbn.inputs.tables import read_lines, read_table
from latentbn.inputs.tables.cells import is_number

# The columns of the table that `check` writes
KEY, LABEL, ORDER = "input", "label", "label_order"
LOOSE_KEY = "(loose key)"  # a column that tells the labels apart, but names none of the inputs
_UNNAMED = "Unnamed: 0"  # pandas' index


def _one_per_line(path: Path, cells: list[str], n_inputs: int, ends_line: bool) -> np.ndarray:
    """An empty line may stand for a label only where the number of lines leaves no doubt."""
    first, counts = "".join(cells[:1]), Counter(cells)
    named = [it for it in cells[:5] if it.lower() in LABEL_NAMES and counts[it] == 1]
    is_word = first.lower() in LABEL_NAMES or (counts[first] == 1 and not is_number(first))
    n_filled = len(cells) - counts[""]
    if named:
        cells = cells[cells.index(named[0]) + 1 :]
    elif first and (is_word or first == "0") and n_filled == n_inputs + 1:  # pandas writes a 0.
        cells = cells[1:]
    filled = [cell for cell in cells if cell]
    # Under a header 0, one missing label looks like a spare line among labels that are all there.
    is_open = first == "0" and len(cells) == len(filled) + 1 and cells[-1]
    if len(filled) == n_inputs and not is_open:
        return np.array(filled)
    if len(cells) == n_inputs - 1 and ends_line and "" in cells:
        cells = [*cells, ""]  # The last line is empty, and has no newline of its own.
    if len(cells) != n_inputs:
        raise InputError(
            f"{path} has {len(cells):,} lines for {n_inputs:,} inputs, so it is unclear where each "
            f"label belongs. Give the header '{LABEL}' and one label per input, or an empty line; "
            f"or name each input in a column '{KEY}'."
        )
    return np.array(cells)


def _is_one_column(cells: list[str]) -> bool:
    """Spaces part columns only in lists such as `a.png 3`, and in rows of numbers."""
    rows = [cell.split() for cell in cells if cell]
    if any(re.search(r"[,;\t|]", cell) for cell in cells):
        return False
    if len(set(map(len, rows))) != 1 or len(rows[0]) == 1:
        return True
    return len({row[0] for row in rows}) < len(rows) and not all(map(is_number, rows[-1]))


def _read_columns(path: Path, n_inputs: int) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):  # A row without its label looks like a note.
        table = read_table(path, header=False)
        top, below = list(map(cell_text, table.iloc[0])), table[1:].map(cell_text)
        is_count = top == list(map(str, range(len(top)))) and len(table) == n_inputs + 1
        is_words = not any(map(is_number, top)) and all(top) and not below.eq(top).any(axis=None)
        is_named = not top[0] or any(cell.lower() in LABEL_NAMES for cell in top)
        if is_count or is_words or is_named:
            return read_table(path, header=True)
    return table.rename(columns="column {}".format)


def read_labels(path: str | Path, n_inputs: int) -> np.ndarray | pd.DataFrame:
    """`.npy`, `FILE.npz:KEY` or one column of text as an array; several columns as a table."""
    name, key = split_key(path)
    if name.lower().endswith(".npy"):
        return map_npy(Path(name))
    if name.lower().endswith(".npz"):
        arrays = open_arrays(Path(name))
        usual = [k for k in arrays if k.lower() in LABEL_NAMES or len(arrays) == 1]
        keys = [k for k in arrays if k == key] if key else usual
        if len(keys) != 1:
            raise InputError(f"{name} holds {', '.join(arrays)}. Name the labels as {name}:KEY.")
        return arrays[keys[0]]
    lines = read_lines(Path(name))
    cells = [line.strip().rstrip(",;") for line in lines]
    cells = ["nan" if cell == '""' else cell.strip('"').strip() for cell in cells]  # pandas' gap
    if _is_one_column(cells):
        return _one_per_line(Path(name), cells, n_inputs, "".join(lines[-1:]).endswith("\n"))
    return _read_columns(Path(name), n_inputs).reset_index(drop=True)


def _split(table: pd.DataFrame, source: str, names: Names) -> tuple[np.ndarray, pd.DataFrame]:
    """The labels, and the other columns."""
    named = [c for c in table if c.lower() == LABEL] or [
        c for c in table if c.lower() in LABEL_NAMES
    ]
    flags = [c for c in table if table[c].dropna().isin([0, 1]).all()]
    is_one_hot = len(flags) >= max(2, table.shape[1] - 1) and table[flags].sum(axis=1).max() == 1
    if is_one_hot and not named and table[flags[1:]].any(axis=None):  # "1,0" may be a number.
        ordered = list(names) if names and set(flags) == set(names) else flags
        return table[ordered].to_numpy(float), table.drop(columns=flags)
    if len(named) > 1 or not (named or table.shape[1] <= 2):
        raise InputError(f"{source} must have one column that is called '{LABEL}'.")
    column = (named or list(table))[-1]
    return table[column].to_numpy(), table.drop(columns=column)


def _keys(values: Any) -> pd.Index:
    return pd.Index([bare(cell_text(value)).replace("\\", "/") for value in values], dtype=object)


def _are_files(names: list[str]) -> bool:
    return not re.fullmatch(r"(row|line) \d+", names[0])


def _candidates(
    others: pd.DataFrame, names: list[str], ids: Callable[[], pd.DataFrame]
) -> Iterator[tuple[str, pd.Index, pd.Index]]:
    """Columns that may say whose label it is, with their keys and what the inputs are called."""
    if KEY in others and _keys(others[KEY]).isin(_keys(names)).any():
        yield KEY, _keys(others[KEY]), _keys(names)
        return
    for column in others:
        keys = _keys(others[column])
        yield column, keys, _keys(names)
        if column.lower() == "row":
            yield column, keys, _keys(range(len(names)))
        if _are_files(names) and column != _UNNAMED:  # A path may start higher, or lack its suffix.
            for depth in range(1, 2 + max(name.count("/") for name in names)):
                theirs, ours = (_keys("/".join(it.split("/")[-depth:]) for it in paths)
                                for paths in (keys, names))  # fmt: skip
                yield column, theirs, ours
                yield column, theirs, _keys(it.rpartition(".")[0] for it in ours)
        for name, own in ids().items():
            if name.lower() == column.lower() or _UNNAMED not in (name, column):
                yield column, keys, _keys(own)


def _require_no_key(others: pd.DataFrame, source: str, names: list[str], has_ids: bool) -> None:
    """Refuse to go by position where the table has been sorted, or names other inputs."""
    for column, values in others.items():
        in_order = values.is_monotonic_increasing
        is_count = values.is_unique and set(values) - {0, len(values)} == set(range(1, len(values)))
        is_key = values.is_unique and column != _UNNAMED and not (is_count and in_order)
        is_key &= has_ids and not pd.api.types.is_float_dtype(values)
        if is_key or column in (KEY, ORDER) or (is_count and not in_order):
            raise InputError(
                f"In {source}, the column {column!r} ({listed(values, 2)}) seems to say whose "
                f"label each is, but the inputs are called {listed(names, 2)}. Give those in a "
                f"column '{KEY}', or numbers from 0 in a column 'row'. If the labels are in the "
                "order of the inputs, remove the column."
            )


def matched(
    table: pd.DataFrame,
    source: str,
    input_names: list[str],
    ids: Callable[[], pd.DataFrame],
    class_names: Names,
) -> tuple[np.ndarray, pd.DataFrame]:
    """The table's labels and its other columns, in the order of the inputs, with gaps as NaN.

    They are joined by a column that holds the inputs' names, or one of their `ids`. Only a table
    without any goes by position, and keeps no column but a `LOOSE_KEY`.
    """
    labels, others = _split(table.rename(columns=str).reset_index(drop=True), source, class_names)
    usable = (it for it in _candidates(others, input_names, ids) if it[2].is_unique)
    # A key tells most rows apart, which a column of predictions or sites does not.
    usable = (it for it in usable if it[0] == KEY or 2 * it[1].nunique() > len(it[1]))
    nothing = "", _keys([]), _keys([])
    column, keys, own = max(usable, key=lambda it: it[2].isin(it[1]).sum(), default=nothing)
    if not own.isin(keys).any():
        has_ids = _are_files(input_names) or (others.size > 0 and ids().size > 0)
        _require_no_key(others, source, input_names, has_ids)
        named = [name for name in others if name != _UNNAMED and others[name].is_unique]
        return labels, others[named].set_axis([LOOSE_KEY] * len(named), axis=1)
    rows = pd.DataFrame(labels, keys)
    is_labelled = rows.map(cell_text).ne("").any(axis=1).to_numpy()
    strays = keys[is_labelled & ~keys.isin(own)]
    # A list of all files may hold more than this batch, but more rows mean another batch.
    if len(strays) and (column.lower() in (KEY, "row") or not own.isin(keys).all()):
        raise InputError(
            f"{source} has a label for {strays[0]!r} in its column {column!r}, but no input is "
            f"called so. They are {listed(own, 3)}. Correct it, or give this batch's own labels."
        )
    distinct = rows[is_labelled].reset_index(names="key").drop_duplicates()["key"]
    if distinct.duplicated().any():
        twice = distinct[distinct.duplicated()].iloc[0]
        raise InputError(f"{source} gives {twice!r} two different labels. Keep one.")
    first = np.argsort(~is_labelled, kind="stable")
    first = first[~keys[first].duplicated()]
    found = rows.iloc[first].reindex(own).to_numpy()
    others = others.iloc[first].set_axis(keys[first]).reindex(own).reset_index(drop=True)
    return found[:, 0] if labels.ndim == 1 else found, others
