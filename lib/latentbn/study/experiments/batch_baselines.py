"""Known two-sample statistics for batches, in several forms each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from latentbn.analysis.surprise import logit_margin
from latentbn.method.intervals import encode
from latentbn.study.experiments.baselines import Baselines, Seen, ks_statistics

BANDWIDTH_INPUTS = 300
# Given some inputs, a function from (batches, size) row numbers to a statistic per batch.
Statistic = Callable[[np.ndarray], np.ndarray]
Columns = Callable[[Seen], np.ndarray]


def largest_ks(rows: np.ndarray, reference: np.ndarray) -> Statistic:
    """The largest Kolmogorov-Smirnov statistic over the columns."""
    pairs = list(zip(rows.T, reference.T, strict=True))
    return lambda batches: np.max([ks_statistics(a[batches], b) for a, b in pairs], axis=0)


def mmd(rows: np.ndarray, reference: np.ndarray) -> Statistic:
    """The unbiased squared MMD with a Gaussian kernel of median width, less its constant term."""
    gamma = 1 / float(np.median(pdist(reference[:BANDWIDTH_INPUTS], "sqeuclidean")))
    across, lengths = rbf_kernel(rows, reference, gamma).mean(axis=1), np.square(rows).sum(axis=1)

    def statistic(batches: np.ndarray) -> np.ndarray:
        x, own, size = rows[batches], lengths[batches], batches.shape[1]
        kernel = np.exp(gamma * (2 * x @ x.transpose(0, 2, 1) - own[:, None] - own[..., None]))
        within = (kernel.sum(axis=(1, 2)) - size) / (size * (size - 1))
        return within - 2 * across[batches].mean(axis=1)

    return statistic


def chi_square(
    codes: np.ndarray, reference: np.ndarray, join: Callable[..., np.ndarray]
) -> Statistic:
    """Pearson's two-sample statistic on each column's counts, joined over the columns."""
    cells = 1 + max(codes.max(), reference.max())

    def of_column(drawn: np.ndarray, usual: np.ndarray) -> np.ndarray:
        count, size = drawn.shape
        apart = drawn + cells * np.arange(count)[:, None]
        new = np.bincount(apart.ravel(), minlength=count * cells).reshape(count, cells)
        old = np.bincount(usual, minlength=cells)
        gaps = np.square(new / size - old / len(usual))
        return size * len(usual) * (gaps / np.maximum(new + old, 1)).sum(axis=1)

    pairs = list(zip(codes.T, reference.T, strict=True))
    return lambda batches: join([of_column(a[batches], b) for a, b in pairs], axis=0)


@dataclass(frozen=True)
class BatchForm:
    """A statistic, and the columns that it is taken on."""

    statistic: Callable[[np.ndarray, np.ndarray], Statistic]
    columns: Columns

    def between(self, seen: Seen, reference: Seen) -> Statistic:
        """The statistic of batches from `seen`, against `reference`."""
        return self.statistic(self.columns(seen), self.columns(reference))


def batch_forms(baselines: Baselines) -> dict[tuple[str, str], BatchForm]:
    """Every (test, form)."""

    def means(seen: Seen, layers: list[int], whitened: bool) -> np.ndarray:
        maps = [baselines.gaussians[i].whitening for i in layers]
        pairs = zip((seen.means[i] for i in layers), maps, strict=True)
        return np.hstack([rows @ whitening if whitened else rows for rows, whitening in pairs])

    def codes(seen: Seen, form: str, edges: bool) -> np.ndarray:
        cuts, network = baselines.networks[form]
        found = encode(seen.features, cuts)
        links = [(p, child) for child, table in enumerate(network.tables_) for p in table.parents]
        parents, children = np.transpose(links)
        return found[:, parents] * network.sizes.max() + found[:, children] if edges else found

    outputs: dict[str, Columns] = {
        "softmax": lambda seen: special.log_softmax(seen.logits.astype(float), axis=1),
        "margin": lambda seen: logit_margin(seen.logits)[:, None],
    }
    forms = {(f"KS on the {k}", "as it is"): BatchForm(largest_ks, v) for k, v in outputs.items()}
    forms["MMD", "softmax"] = BatchForm(mmd, lambda seen: special.softmax(seen.logits, axis=1))
    every = list(range(len(baselines.gaussians)))
    depths = {f"layer {i + 1}": [i] for i in every} | {"all layers": every}
    for (depth, layers), whitened in product(depths.items(), (False, True)):
        columns = partial(means, layers=layers, whitened=whitened)
        forms["MMD", depth + ", whitened" * whitened] = BatchForm(mmd, columns)
    for edges, form, join in product((False, True), baselines.networks, (np.sum, np.max)):
        name = "paper's counts along edges" if edges else "paper's interval counts"
        forms[name, f"{form}, {join.__name__}"] = BatchForm(
            partial(chi_square, join=join), partial(codes, form=form, edges=edges)
        )
    return forms
