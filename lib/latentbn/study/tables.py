"""The tables on which features are ranked: NIPS 2003's, and generated customers."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit

from latentbn.errors import InputError
from latentbn.study import paths
from latentbn.study.paths import Source, fetch


class ChallengeSet(NamedTuple):
    """A data set of the NIPS 2003 challenge. The pairs are for training and for validation."""

    number: int  # at UCI's repository
    n_columns: int
    n_rows: tuple[int, int]
    sums: tuple[int, int]  # of all values, which is how the organisers check the files
    sha256: str | None = None  # of the archive, where it is known


ARCHIVES = "https://archive.ics.uci.edu/static/public"
_MADELON_SHA256 = "eb99a0153ebe7d9f4e74551b4b10c54a958b2990b156ce7d76b4e8d71a6f6e82"
CHALLENGE = {
    "arcene": ChallengeSet(167, 10_000, (100, 100), (70_726_744, 71_410_108)),
    "dexter": ChallengeSet(168, 20_000, (300, 300), (2_816_528, 2_820_952)),
    "dorothea": ChallengeSet(169, 100_000, (800, 350), (727_760, 317_752)),
    "madelon": ChallengeSet(171, 500, (2_000, 600), (488_083_511, 146_395_833), _MADELON_SHA256),
}
# Five columns define the classes and fifteen are mixtures of those; the other 480 are noise.
MADELON_TRUE_FEATURES = (
    28, 48, 64, 105, 128, 153, 241, 281, 318, 336, 338, 378, 433, 442, 451, 453, 455, 472, 475, 493,
)  # fmt: skip
TARGET = "churned"
DRIVERS = ("contract", "region", "autopay", "tenure", "rating", "disputed", "charge", "usage")
NOISE = ("gender", "payment", "device", "branch", "age", "income", "logins", "staff", "distance")
_WORDS = ("bill", "called", "slow", "about", "router", "moved", "asked", "price", "fine", "again")


@dataclass(frozen=True, eq=False)
class LabelledTable:
    """A two-class table, split for training and validation. It may be sparse."""

    name: str
    x_train: np.ndarray
    y_train: np.ndarray
    x_valid: np.ndarray
    y_valid: np.ndarray
    is_true: np.ndarray | None  # where known, a flag per column; the others are noise

    def describe(self) -> str:
        """The name and the sizes, for a caption."""
        return (
            f"{self.name}, {len(self.y_train):,} training and {len(self.y_valid):,} validation "
            f"rows, {self.x_train.shape[1]:,} features"
        )


def load_challenge(name: str) -> LabelledTable:
    """A data set in `CHALLENGE`, from four gzipped files or else from UCI's archive."""
    facts, folder, parts = CHALLENGE[name], paths.data_dir(), []
    source = Source(f"{name}.zip", f"{ARCHIVES}/{facts.number}/{name}.zip", facts.sha256)
    is_unpacked = len(list(folder.glob(f"{name}_*.*.gz"))) >= 4
    is_new = not is_unpacked and not (folder / source.name).exists()
    for part, n_rows, total in zip(("train", "valid"), facts.n_rows, facts.sums, strict=True):
        for kind in "data", "labels":
            member = f"{name}_{part}.{kind}"
            path = folder / f"{member}.gz" if is_unpacked else fetch(source)
            try:
                parts.append(values := _values(_lines(path, member), name, kind))
                found = values.shape, values.sum() if kind == "data" else set(values)
                if found not in [((n_rows, facts.n_columns), total), ((n_rows,), {-1, 1})]:
                    raise ValueError(f"{member} fails the organisers' sizes and sums")
            except (OSError, EOFError, KeyError, ValueError, zlib.error, BadZipFile) as error:
                if is_new:
                    path.unlink()
                remedy = f"Save a fresh {source.url} as {folder / source.name}"
                raise InputError(f"{path} is damaged ({error}). {remedy}, in its place.") from error
    x_train, y_train, x_valid, y_valid = parts
    is_true = np.isin(range(500), MADELON_TRUE_FEATURES) if name == "madelon" else None
    return LabelledTable(name.title(), x_train, y_train, x_valid, y_valid, is_true)


def _lines(path: Path, member: str) -> list[str]:
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes()).decode("ascii").splitlines()
    with ZipFile(path) as archive:  # Some members are in a folder.
        places = {Path(place).name: place for place in archive.namelist()}
        return archive.read(places[member]).decode("ascii").splitlines()


def _values(lines: list[str], name: str, kind: str) -> Any:
    """Dexter lists a row's cells as column:value, and Dorothea the columns that hold a 1."""
    if kind == "labels" or name not in ("dexter", "dorothea"):
        return np.loadtxt(lines)
    cells = [
        (row, *f"{cell}:1".split(":")[:2])
        for row, line in enumerate(lines)
        for cell in line.split()
    ]
    rows, columns, values = np.array(cells, dtype=np.int32).T
    return csr_array((values, (rows, columns - 1)), (len(lines), CHALLENGE[name].n_columns), float)


def churn_table(n_rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """The label depends on `DRIVERS` and on chance. `NOISE` has columns of the same kinds.

    `region` and `branch` have 30 levels, and `disputed` and `staff` are true in 2% of the rows.
    `charge` and `usage` act only through their product, and `rating` only by being missing.
    There are also an ID, a ticket number, a date and free text.
    """
    random = np.random.default_rng(seed)

    def category(levels: list[str]) -> tuple[np.ndarray, np.ndarray]:
        codes = random.choice(len(levels), n_rows, p=random.dirichlet([8] * len(levels)))
        return np.array(levels)[codes], codes

    def numbered(name: str, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        return category([f"{name} {number + 1}" for number in range(n_levels)])

    def with_gaps(values: np.ndarray, share: float) -> pd.Series:
        return pd.Series(values).mask(random.random(n_rows) < share)

    contract, term = category(["monthly", "1 year", "2 years"])
    region, place = numbered("region", 30)
    autopay, disputed = random.random(n_rows) < 0.5, random.random(n_rows) < 0.02
    tenure, (charge, usage) = random.integers(1, 73, n_rows), random.normal(size=(2, n_rows))
    rating = with_gaps(random.integers(1, 6, n_rows), 0.15)
    log_odds = (
        np.array([0.0, -1.2, -2.0])[term]
        + random.normal(0, 0.7, 30)[place]
        - 0.8 * autopay
        - 0.035 * (tenure - 36)
        + 1.2 * rating.isna()
        + 2.5 * disputed
        + 0.8 * charge * usage
    )
    days = pd.to_timedelta(random.integers(2000, size=n_rows), "D")
    return pd.DataFrame(
        {
            "customer_id": 100_000 + random.permutation(n_rows),
            "gender": category(["female", "male"])[0],
            "age": with_gaps(random.integers(18, 85, n_rows), 0.1),
            "contract": contract,
            "payment": with_gaps(category(["card", "cheque", "transfer", "cash"])[0], 0.05),
            "region": region,
            "branch": numbered("branch", 30)[0],
            "device": numbered("model", 12)[0],
            "autopay": np.where(autopay, "yes", "no"),
            "tenure": with_gaps(tenure, 0.05),
            "income": random.lognormal(10.5, 0.6, n_rows).round(),
            "rating": rating,
            "logins": random.poisson(3, n_rows),
            "disputed": disputed.astype(int),
            "staff": (random.random(n_rows) < 0.02).astype(int),
            "charge": (65 + 15 * charge).round(2),
            "usage": (200 + 40 * usage).round(1),
            "distance": random.exponential(8, n_rows).round(1),
            "ticket": [f"T-{number}" for number in random.integers(10**5, 10**6, n_rows)],
            "joined": (pd.Timestamp("2018-01-01") + days).strftime("%Y-%m-%d"),
            "comment": [" ".join(words) for words in random.choice(_WORDS, (n_rows, 6))],
            TARGET: np.where(random.random(n_rows) < expit(log_odds), "yes", "no"),
        }
    )
