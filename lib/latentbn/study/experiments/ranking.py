"""Compare rankings of a table's features: what they find, what they cost, how well they predict."""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import mutual_info_classif
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.preprocessing import TargetEncoder

from latentbn.progress import progress
from latentbn.study.benchmarks.measure import measured
from latentbn.study.data.tables import DRIVERS, NOISE, TARGET, LabelledTable, churn_table
from latentbn.svm.selector import default_learner


def fisher_score(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Per column, the squared gap between two classes' means over the sum of their variances."""
    first, second = (x[y == label] for label in np.unique(y))
    spread = first.var(axis=0) + second.var(axis=0)
    return (first.mean(axis=0) - second.mean(axis=0)) ** 2 / spread


def baseline_scores(
    table: LabelledTable, n_trees: int = 500
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Each baseline's score per feature, adding up to 1, and the CPU seconds that each took."""
    forest = RandomForestClassifier(n_trees, random_state=0)
    methods = {
        "Fisher score": fisher_score,
        "Random forest": lambda x, y: forest.fit(x, y).feature_importances_,
        "Mutual information": lambda x, y: mutual_info_classif(x, y, random_state=0),
    }
    scores, seconds = pd.DataFrame(), {}
    for name, method in methods.items():
        with measured() as cost:
            scores[name] = method(table.x_train, table.y_train)
        seconds[name] = cost.cpu_seconds
    return scores / scores.sum(), seconds


def permutation_scores(columns: pd.DataFrame, labels: pd.Series, n_trees: int = 200) -> pd.Series:
    """The rise in a random forest's held-out log-loss when each column is shuffled.

    Categories are target-encoded, which suits trees better than indicators; gaps stay as they are.
    """
    x_fit, x_held_out, y_fit, y_held_out = train_test_split(
        columns, labels, test_size=0.3, stratify=labels, random_state=0
    )
    text = columns.select_dtypes(exclude="number").columns
    encoder = TargetEncoder().set_output(transform="pandas").fit(x_fit[text], y_fit)
    x_fit, x_held_out = (x.assign(**encoder.transform(x[text])) for x in (x_fit, x_held_out))
    forest = RandomForestClassifier(n_trees, min_samples_leaf=5, random_state=0).fit(x_fit, y_fit)
    found = permutation_importance(
        forest, x_held_out, y_held_out, scoring="neg_log_loss", random_state=0
    )
    return pd.Series(found.importances_mean, columns.columns)


def best_first(scores: pd.Series | np.ndarray) -> np.ndarray:
    """Column numbers by falling score."""
    return np.argsort(-np.asarray(scores), kind="stable")


def recovery(table: LabelledTable, scores: pd.DataFrame, top: int) -> pd.DataFrame:
    """Per method: the true features among its `top` best, and its share of score on true ones."""
    found = scores.apply(lambda score: table.is_true[best_first(score)[:top]].sum())
    share = scores[table.is_true].sum() / scores.sum()
    return pd.DataFrame({f"true in top {top}": found, "share on true features": share})


def mistakes(table: LabelledTable, scores: pd.DataFrame, k: int, n_folds: int = 3) -> pd.DataFrame:
    """Per method, which validation rows an RBF SVM on its top `k` features gets wrong.

    The SVM is tuned afresh for every set of features, by cross-validation on the training rows.
    """
    folds = StratifiedKFold(n_folds, shuffle=True, random_state=0)

    @cache
    def wrong(columns: tuple[int, ...]) -> np.ndarray:
        search = GridSearchCV(*default_learner(), cv=folds)
        search.fit(table.x_train[:, columns], table.y_train)
        return search.predict(table.x_valid[:, columns]) != table.y_valid

    return pd.DataFrame({m: wrong(tuple(sorted(best_first(s)[:k]))) for m, s in scores.items()})


def error_curves(
    table: LabelledTable, scores: pd.DataFrame, sizes: Sequence[int], n_folds: int = 3
) -> pd.DataFrame:
    """The validation error of each method's top k features, one row per k."""
    steps = progress(sizes, "Validation errors")
    rows = [mistakes(table, scores, k, n_folds).mean() for k in steps]
    return pd.DataFrame(rows, pd.Index(sizes, name="k"))


def run_command(table: pd.DataFrame) -> pd.DataFrame:
    """The command's output, with whether it warned and what its whole process cost."""
    with tempfile.TemporaryDirectory() as folder:
        source, log = Path(folder) / "table.csv", Path(folder) / "notes.txt"
        table.to_csv(source, index=False, encoding="utf-8")
        command = [sys.executable, "-m", "latentbn", "rank", source, "--target", TARGET]
        with log.open("wb") as stream:
            process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=stream)
            seconds = peak = 0.0
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    seconds = sum(process.cpu_times()[:2])
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
        output, notes = process.communicate()[0], log.read_text(encoding="utf-8")
    if process.returncode:
        raise RuntimeError(f"latentbn rank failed: {notes}")
    return pd.read_csv(io.BytesIO(output)).assign(
        warned="than chance" in notes, cpu_seconds=seconds, peak_gb=peak / 1e9
    )


def run_forest(table: pd.DataFrame) -> pd.DataFrame:
    """The same for the forest, which is spared the IDs, dates and free text."""
    with measured() as cost:
        scores = permutation_scores(table[[*DRIVERS, *NOISE]], table[TARGET])
    return pd.DataFrame(
        {"feature": scores.index, "relevance": scores.to_numpy(), "cpu_seconds": cost.cpu_seconds}
    )


def churn_rankings(seeds: Iterable[int] = range(10), n_rows: int = 10_000) -> pd.DataFrame:
    """A row per seed, run and column. The runs: `rank`, `rank` on shuffled labels, the forest."""
    parts = []
    for seed in progress(seeds, "Tables"):
        table = churn_table(n_rows, seed)
        labels = np.random.default_rng([seed, 1]).permutation(table[TARGET].to_numpy())
        runs = {
            "rank": run_command(table),
            "rank, shuffled labels": run_command(table.assign(**{TARGET: labels})),
            "forest": run_forest(table),
        }
        parts += [part.assign(seed=seed, run=name) for name, part in runs.items()]
    rankings = pd.concat(parts, ignore_index=True)
    return rankings.assign(is_driver=rankings["feature"].isin(DRIVERS))
