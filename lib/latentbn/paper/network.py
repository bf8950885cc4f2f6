"""The Bayesian network B of section 3 and Figure 2. A layer's nodes are the next one's parents.

    Pr(X in B) = Pr(F_X in B) = product over (i, j) of P(f_ij | f_(i-1)0, f_(i-1)1, ...)

F_X holds the interval that each of the input's features falls in.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from latentbn.errors import InputError
from latentbn.paper.intervals import encode, fit_cuts

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

MAX_DENSE_CELLS = 20_000_000
MAX_COMBINATIONS = 2**62  # A parent combination is numbered by one 64-bit integer.


@dataclass(frozen=True)
class Table:
    """One node's counts, with a row for each parent combination that was seen."""

    parents: range  # columns of the codes
    parent_sizes: tuple[int, ...]
    seen: np.ndarray  # rising combination numbers; the last parent counts fastest
    counts: np.ndarray  # (seen, intervals)
    smoothing: float

    @property
    def n_combinations(self) -> int:
        """Rows of the full table."""
        return math.prod(self.parent_sizes)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """A row per seen combination, then one uniform row that stands for all the others."""
        counts = np.vstack([self.counts + self.smoothing, np.ones(self.counts.shape[1])])
        return counts / counts.sum(axis=1, keepdims=True)

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        """The logarithm of `probabilities`."""
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities)

    def rows_of(self, combinations: np.ndarray) -> np.ndarray:
        """The row of `probabilities` for each combination number."""
        if self.n_combinations <= len(combinations):  # Then a look-up table beats searching.
            rows = np.full(self.n_combinations, len(self.seen))
            rows[self.seen] = np.arange(len(self.seen))
            return rows[combinations]
        rows = np.searchsorted(self.seen, combinations)
        return np.where(self.seen.take(rows, mode="clip") == combinations, rows, len(self.seen))

    def dense(self) -> np.ndarray:
        """The full (parent combinations, intervals) table."""
        require_dense_fits([self])
        return self.probabilities[self.rows_of(np.arange(self.n_combinations))]


def require_dense_fits(tables: Sequence[Table]) -> None:
    """Refuse, before allocating them, full tables that are too large."""
    cells = sum(table.n_combinations * table.counts.shape[1] for table in tables)
    if cells > MAX_DENSE_CELLS:
        raise InputError(
            f"The full tables would have {cells:,} cells, over the limit of {MAX_DENSE_CELLS:,}. "
            "Use fewer features or intervals to export them; scoring works as it is."
        )


class LayeredNetwork:
    """The Bayesian network alone, which works on interval numbers and needs no model.

    Its tables are frequencies. A combination of parents that was never seen has a uniform row.

    Parameters
    ----------
    interval_counts
        A list per layer, with each node's number of intervals.
    smoothing
        A count that is added to every cell.

    Examples
    --------
    >>> network = LayeredNetwork([[2], [2]]).fit([[0, 0], [0, 1], [1, 1], [1, 1]])
    >>> network.probability([[0, 1], [1, 0]]).round(2).tolist()
    [0.25, 0.0]
    """

    def __init__(self, interval_counts: Sequence[Sequence[int]], smoothing: float = 0.0) -> None:
        self.interval_counts = interval_counts
        self.smoothing = smoothing

    def __repr__(self) -> str:
        return f"LayeredNetwork({self.interval_counts}, smoothing={self.smoothing})"

    @property
    def sizes(self) -> np.ndarray:
        """The number of intervals of each node, in column order."""
        return np.concatenate(list(self.interval_counts)).astype(np.int64)

    @property
    def nodes(self) -> list[tuple[int, int]]:
        """The paper's (layer from 1, component from 0) for each column."""
        layers = enumerate(self.interval_counts, start=1)
        return [(i, j) for i, layer in layers for j in range(len(layer))]

    def _layers(self) -> list[tuple[range, range]]:
        """The columns of each layer's parents and of its own nodes."""
        ends = np.cumsum([0, 0, *map(len, self.interval_counts)])
        layers = [range(start, end) for start, end in pairwise(ends)]
        return list(pairwise(layers))

    def _columns(self, codes: Any) -> np.ndarray:
        """Checked codes, transposed so that each node's are contiguous."""
        codes, sizes = np.asarray(codes), self.sizes
        if codes.ndim != 2 or codes.shape[1] != len(sizes) or codes.dtype.kind not in "iu":
            raise InputError(
                f"Expected integer codes of shape (inputs, {len(sizes)}), "
                f"not {codes.dtype} of shape {codes.shape}."
            )
        if not len(codes):
            raise InputError("There are no rows of codes. Give at least one.")
        columns = np.ascontiguousarray(codes.T, dtype=np.int64)
        if columns.min() < 0 or (columns.max(axis=1) >= sizes).any():
            row, column = np.argwhere((codes < 0) | (codes >= sizes))[0]
            raise InputError(
                f"Row {row} has code {codes[row, column]} in column {column}, "
                f"whose intervals run from 0 to {sizes[column] - 1}."
            )
        return columns

    def _combinations(self, columns: np.ndarray, parents: range) -> np.ndarray:
        numbers, sizes = np.zeros(columns.shape[1], np.int64), self.sizes
        for parent in parents:
            numbers = numbers * sizes[parent] + columns[parent]
        return numbers

    def _table(self, parents: range, seen: np.ndarray, counts: np.ndarray) -> Table:
        return Table(parents, tuple(self.sizes[parents].tolist()), seen, counts, self.smoothing)

    def fit(self, codes: ArrayLike) -> "LayeredNetwork":
        """Count the tables.

        Parameters
        ----------
        codes
            Interval numbers, with a row per input and a column per node.

        Returns
        -------
        LayeredNetwork
            Itself.
        """
        if not self.smoothing >= 0:
            raise InputError(f"smoothing must be 0 or more, not {self.smoothing!r}.")
        if any(
            math.prod(map(int, layer)) > MAX_COMBINATIONS for layer in self.interval_counts[:-1]
        ):
            raise InputError(
                "A layer has over 2**62 combinations. Use fewer features or intervals."
            )
        columns, sizes = self._columns(codes), self.sizes
        self.tables_: list[Table] = []
        for parents, children in self._layers():
            seen, rows = np.unique(self._combinations(columns, parents), return_inverse=True)
            for child in children:
                cells = rows * sizes[child] + columns[child]
                counts = np.bincount(cells, minlength=len(seen) * sizes[child])
                self.tables_.append(self._table(parents, seen, counts.reshape(len(seen), -1)))
        return self

    def restore(self, tables: Sequence[tuple[np.ndarray, np.ndarray]]) -> "LayeredNetwork":
        """Take stored tables in place of fitting.

        Parameters
        ----------
        tables
            Each node's `seen` and `counts`.

        Returns
        -------
        LayeredNetwork
            Itself.
        """
        parents = [parents for parents, children in self._layers() for _ in children]
        self.tables_ = [self._table(p, *stored) for p, stored in zip(parents, tables, strict=True)]
        return self

    def node_log_prob(self, codes: ArrayLike) -> np.ndarray:
        """ln P(node | parents), for each node on its own.

        Parameters
        ----------
        codes
            Interval numbers, with a row per input and a column per node.

        Returns
        -------
        numpy.ndarray
            A row per input and a column per node.
        """
        columns = self._columns(codes)
        terms = np.empty(columns.shape)
        for parents, children in self._layers():
            rows = self.tables_[children[0]].rows_of(self._combinations(columns, parents))
            for child in children:
                table = self.tables_[child].log_probabilities
                table.take(rows * table.shape[1] + columns[child], out=terms[child])
        return terms.T

    def log_prob(self, codes: ArrayLike) -> np.ndarray:
        """The logarithm of the joint probability.

        Parameters
        ----------
        codes
            Interval numbers, with a row per input and a column per node.

        Returns
        -------
        numpy.ndarray
            One value per row: minus infinity where the probability is 0.
        """
        return self.node_log_prob(codes).sum(axis=1)

    def probability(self, codes: ArrayLike) -> np.ndarray:
        """The joint probability.

        Parameters
        ----------
        codes
            Interval numbers, with a row per input and a column per node.

        Returns
        -------
        numpy.ndarray
            One value per row.
        """
        return np.exp(self.log_prob(codes))

    def to_pgmpy(self, names: Sequence[str] | None = None) -> "DiscreteBayesianNetwork":
        """Export the network with its full tables.

        Parameters
        ----------
        names
            A name per node. By default, node (i, j) is `f{i}_{j}`.

        Returns
        -------
        pgmpy.models.DiscreteBayesianNetwork
            A network for inference.
        """
        require_dense_fits(self.tables_)
        names = names or [f"f{i}_{j}" for i, j in self.nodes]
        tables = {}
        for name, table in zip(names, self.tables_, strict=True):
            parents = [names[parent] for parent in table.parents]
            tables[name] = table.dense(), dict(zip(parents, table.parent_sizes, strict=True))
        return pgmpy_network(tables)


def pgmpy_network(tables: Mapping[str, tuple[np.ndarray, dict[str, int]]]) -> Any:
    """From each node's (parent combinations, states) table, and its parents' names and sizes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # pgmpy trips its own deprecations.
        import pgmpy.inference  # noqa: F401  (or the caller's import would warn)
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.models import DiscreteBayesianNetwork

    network = DiscreteBayesianNetwork()
    network.add_nodes_from(tables)
    for name, (table, parents) in tables.items():
        network.add_edges_from((parent, name) for parent in parents)
        evidence = list(parents) or None, list(parents.values()) or None
        network.add_cpds(TabularCPD(name, table.shape[1], table.T, *evidence))
    return network


def refitted(network: LayeredNetwork, codes: np.ndarray) -> LayeredNetwork:
    """A network of the same structure, fitted on `codes`."""
    return LayeredNetwork(network.interval_counts, network.smoothing).fit(codes)


class Discretised(NamedTuple):
    """Each feature's cuts, and the network over its intervals."""

    cuts: list[np.ndarray]
    network: LayeredNetwork

    def probability(self, features: np.ndarray) -> np.ndarray:
        """Pr(x in B) for each row of features."""
        return self.network.probability(encode(features, self.cuts))


def network_for(cuts: list[np.ndarray], n_layers: int, smoothing: float = 0.0) -> LayeredNetwork:
    """The unfitted network whose nodes have these cuts, layer after layer."""
    sizes = np.array([len(edges) + 1 for edges in cuts])
    return LayeredNetwork(sizes.reshape(n_layers, -1).tolist(), smoothing)


def fit_network(
    features: np.ndarray,
    n_layers: int,
    n_intervals: int,
    strategy: str,
    extended: bool,
    smoothing: float = 0.0,
) -> Discretised:
    """Cut each column of `features` into intervals, and count the tables."""
    cuts = [fit_cuts(values, n_intervals, strategy, extended) for values in features.T]
    return Discretised(cuts, network_for(cuts, n_layers, smoothing).fit(encode(features, cuts)))
