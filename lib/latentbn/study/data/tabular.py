"""The tables on which features are ranked."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from latentbn.errors import InputError
from latentbn.study.data import download, paths
from latentbn.study.data.profiles import get_profile

MADELON = download.Source(
    "madelon.zip",
    "https://archive.ics.uci.edu/static/public/171/madelon.zip",
    "eb99a0153ebe7d9f4e74551b4b10c54a958b2990b156ce7d76b4e8d71a6f6e82",
)
# Five columns define the classes and fifteen are mixtures of those; the other 480 are noise.
MADELON_TRUE_FEATURES = (
    28, 48, 64, 105, 128, 153, 241, 281, 318, 336, 338, 378, 433, 442, 451, 453, 455, 472, 475, 493,
)  # fmt: skip
_MADELON_SHAPES = {
    "MADELON/madelon_train.data": (2000, 500),
    "MADELON/madelon_train.labels": (2000,),
    "MADELON/madelon_valid.data": (600, 500),
    "madelon_valid.labels": (600,),
}


@dataclass(frozen=True, eq=False)
class Table:
    """A two-class table, split for training and validation, whose true features are known."""

    name: str
    x_train: np.ndarray
    y_train: np.ndarray
    x_valid: np.ndarray
    y_valid: np.ndarray
    is_true: np.ndarray  # one flag per column; the others are noise

    def describe(self) -> str:
        """The name and the sizes, for a caption."""
        return (
            f"{self.name}, {len(self.y_train):,} training and {len(self.y_valid):,} validation "
            f"rows, {len(self.is_true)} features"
        )


def load_table(profile: str) -> Table:
    """Madelon under the paper profile; otherwise a small table that needs no download."""
    return load_madelon() if get_profile(profile).name == "paper" else load_noisy_breast_cancer()


def load_madelon() -> Table:
    """Madelon of the NIPS 2003 challenge, from four gzipped files or else from UCI's archive."""
    unpacked = [paths.data_dir() / f"{Path(member).name}.gz" for member in _MADELON_SHAPES]
    packed = None if all(path.exists() for path in unpacked) else download.fetch(MADELON)
    parts = []
    for (member, shape), path in zip(_MADELON_SHAPES.items(), unpacked, strict=True):
        remedy = f"Delete it, and Madelon is fetched from {MADELON.url}."
        try:
            part = np.loadtxt(path if packed is None else _member_lines(packed, member))
        except (OSError, EOFError, KeyError, ValueError, zlib.error, zipfile.BadZipFile) as error:
            raise InputError(f"{packed or path} is damaged ({error}). {remedy}") from error
        if part.shape != shape:
            raise InputError(f"{packed or path} holds {part.shape} values, not {shape}. {remedy}")
        parts.append(part)
    x_train, y_train, x_valid, y_valid = parts
    is_true = np.isin(np.arange(x_train.shape[1]), MADELON_TRUE_FEATURES)
    return Table("Madelon", x_train, y_train, x_valid, y_valid, is_true)


def _member_lines(packed: Path, member: str) -> list[str]:
    with zipfile.ZipFile(packed) as archive:
        return archive.read(member).decode("ascii").splitlines()


def load_noisy_breast_cancer(n_noise: int = 30, seed: int = 0) -> Table:
    """scikit-learn's breast-cancer table, plus noise columns made by shuffling real ones."""
    random = np.random.default_rng(seed)
    real, labels = load_breast_cancer(return_X_y=True)
    noise = random.permuted(real[:, np.arange(n_noise) % real.shape[1]], axis=0)
    # With the real columns first, ties alone would give a perfect ranking.
    order = random.permutation(real.shape[1] + n_noise)
    x_train, x_valid, y_train, y_valid = train_test_split(
        np.hstack([real, noise])[:, order],
        labels,
        test_size=0.4,
        stratify=labels,
        random_state=seed,
    )
    is_true = order < real.shape[1]
    return Table("breast cancer with noise columns", x_train, y_train, x_valid, y_valid, is_true)
