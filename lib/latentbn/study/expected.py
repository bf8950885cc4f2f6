"""Compare what a notebook recorded with expected values, kept as `PROFILE/NOTEBOOK.json`."""

import json
import math
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pandas as pd

from latentbn.atomic import atomic_path
from latentbn.errors import InputError
from latentbn.study import paths

TOLERANCES = "tolerances.csv"
_ABSENT = "absent"


def committed() -> Path:
    """The folder of the project's own expected values."""
    return paths.bundled("data", "expected")


def read_results(path: Path) -> dict[str, Any]:
    """The values of a `results.json` or an expected file, whichever route made them."""
    try:
        values = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Write it again with --record.") from error
    return {k: v for k, v in values.items() if k != "from_results"}


def expected_file(folder: Path, profile: str, notebook: str) -> Path:
    """Where a notebook's values stand. Stored results are those of the profile `paper`."""
    return folder / profile / f"{notebook}.json"


def record(found: dict[str, Any], notebook: str, folder: Path) -> None:
    """Make a run's results the expected ones."""
    with atomic_path(expected_file(folder, found["profile"], notebook)) as path:
        rounded = json.loads(
            json.dumps(found), parse_float=lambda text: float(f"{float(text):.6g}")
        )
        path.write_text(json.dumps(rounded, indent=1) + "\n", encoding="utf-8")


def _leaves(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict | list):
        return {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in _leaves(item, f"{name}/{key}").items()}


def _tolerances(folder: Path) -> list[Any]:
    """A folder's own rules, then the project's. The first whose pattern matches applies."""
    rules = []
    for path in filter(Path.exists, [folder / TOLERANCES, committed() / TOLERANCES]):
        try:
            table = pd.read_csv(path)[["pattern", "relative", "absolute"]].fillna(0)
            kinds = {"pattern": str, "relative": float, "absolute": float}
            rules += table.astype(kinds).values.tolist()
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{path} needs the columns pattern, relative and absolute, the last two with "
                f"numbers ({error})."
            ) from error
    return rules


def drift(found: dict[str, Any], notebook: str, folder: Path) -> list[str]:
    """A line for each value that is missing, new, or further from the expected than is allowed."""
    path = expected_file(folder, found["profile"], notebook)
    if not path.exists():
        raise InputError(f"There are no expected values at {path}. Write them with --record.")
    prefix, rules, lines = f"{found['profile']}/{notebook}", _tolerances(folder), []
    now, before = _leaves(found, prefix), _leaves(read_results(path), prefix)
    for name in before | now:
        new, old = now.get(name, _ABSENT), before.get(name, _ABSENT)
        relative, absolute = next(rule for pattern, *rule in rules if fnmatchcase(name, pattern))
        # Settings are exact, but for the file's rounding.
        if name.startswith(f"{prefix}/changed_settings/"):
            relative, absolute = 1e-5, 0
        if type(old) is int and absolute != math.inf:  # a count
            relative = absolute = 0
        if {type(new), type(old)} <= {int, float}:
            allowed = max(relative * abs(old), absolute)
            both_nan = math.isnan(new) and math.isnan(old)
            if not (new == old or abs(new - old) <= allowed or both_nan):
                lines.append(f"{name}: {new:.6g}, expected {old:.6g} within {allowed:.2g}")
        elif new != old and absolute != math.inf:
            lines.append(f"{name}: {new}, expected {old}")
    return lines
