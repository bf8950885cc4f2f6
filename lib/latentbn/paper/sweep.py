"""The paper's section 5.2: d(Pr(X_test in B), Pr(X_attack in B)) over a grid of abstractions B."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.attacks import ATTACKS
from latentbn.attacks.cached import attack_plan, attacked_images
from latentbn.attacks.checks import require_one_array
from latentbn.cache import Task, run_cached
from latentbn.errors import InputError, require_choice, require_count, warn
from latentbn.inputs.arrays import Inputs, spans
from latentbn.models.fitted import fitting_rows
from latentbn.models.forms import InputsLike, ModelLike, Portable, portable, tried
from latentbn.models.layers import raw_pixel_message, select_layers
from latentbn.models.protocol import Probe
from latentbn.models.tap import activations
from latentbn.paper import extraction as extract
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.distances import DISTANCES, distances
from latentbn.paper.extraction import fit_features
from latentbn.paper.features import FeatureReader
from latentbn.paper.intervals import encode
from latentbn.paper.network import Discretised, fit_network
from latentbn.progress import progress
from latentbn.storage import Arrays

MAX_FITTED, ROWS_PER_TASK = 20_000, 10_000
CONTROL = "clean"
INTERVALS, STRATEGIES, EXTENDED = (5, 10), ("uniform", "quantile"), (False, True)
KEYS = ["dataset", "extraction", "strategy", "n_intervals", "extended", "attack"]
Distance = Callable[[np.ndarray, np.ndarray], float]


def choices(name: str, value: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise InputError(f"{name} is empty. Give at least one value.")
    values = [v.item() if isinstance(v, np.generic) else v for v in values]
    return [v for i, v in enumerate(values) if v not in values[:i]]


def discretisations(
    n_intervals: Any = INTERVALS, strategy: Any = STRATEGIES, extended: Any = EXTENDED
) -> list[dict[str, Any]]:
    """Every combination, as arguments of `Abstraction`."""
    given = {"n_intervals": n_intervals, "strategy": strategy, "extended": extended}
    grid = product(*(choices(name, value) for name, value in given.items()))
    return [{"strategy": s, "n_intervals": n, "extended": e} for n, s, e in grid]


def drawn_rows(n_rows: int, n_fit: int, seed: int) -> np.ndarray:
    """The rows that the run with this seed is fitted on."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, n_fit, replace=False))


@dataclass(frozen=True)
class Draw:
    """One run's extractors of every kind, and the features of the inputs that it drew."""

    identity: str
    arrays: Arrays = field(repr=False)


def _in_memory(inputs: Inputs, rows: Any) -> Any:
    """Some rows as an array, which the cache knows by its values. Parts keep their packing."""
    return (
        Inputs(inputs.take(rows), packing=inputs.packing) if inputs.packing else inputs.take(rows)
    )


def _fit_draw(model: Portable, x: Any, plan: dict[str, Any], seed: int) -> Arrays:
    shared, arrays = activations(model.load(), x, plan["layers"], plan["pooling"]), Arrays()
    for kind in plan["extractions"]:
        copies = ((layer, rows.copy()) for layer, rows in shared.items())
        rng = np.random.default_rng(seed)
        extractors, arrays[kind] = fit_features(copies, kind, plan["n_features"], rng)
        for number, extractor in enumerate(extractors):
            arrays |= extract.extractor_arrays(extractor, f"{kind}.{number}.")
    return arrays


def _read_features(model: Portable, x: Any, plan: dict[str, Any], draws: list[Draw]) -> Arrays:
    (form, inputs), kinds = tried(model.load(), x), plan["extractions"]
    grid = list(product(draws, kinds, enumerate(select_layers(form, inputs.shape, plan["layers"]))))
    extractors = [extract.extractor_from(d.arrays, f"{kind}.{i}.") for d, kind, (i, _) in grid]
    probes = [Probe(layer, plan["pooling"]) for *_, (_, layer) in grid]
    features = FeatureReader(form, inputs.shape, probes, extractors).read(inputs)
    return {"features": features.reshape(len(x), len(draws), len(kinds), -1)}


class Grid:
    """Many abstractions of one network. An input passes through the network once for them all.

    The arguments are those of `sweep`.
    """

    def __init__(
        self,
        model: Any,
        x_fit: Any,
        layers: Sequence[str] | None = None,
        n_features: int = 3,
        n_intervals: Any = INTERVALS,
        extractions: Any = extract.EXTRACTIONS,
        runs: int = 5,
        *,
        strategy: Any = STRATEGIES,
        extended: Any = EXTENDED,
        pooling: str | None = None,
        n_fit: int | None = None,
        count_all: bool = False,
        seed: int = 0,
        dataset: str = "data",
    ) -> None:
        self.dataset, self.model = dataset, portable(model, x_fit)
        self.discretisations = discretisations(n_intervals, strategy, extended)
        kinds = choices("extractions", extractions)
        for kind, discretisation in product(kinds, self.discretisations):
            require_choice("extraction", kind, extract.EXTRACTIONS)
            Abstraction(
                None, None, kind, n_features, pooling=pooling, **discretisation
            ).check_settings()
        require_count("runs", runs)
        require_count("seed", seed, 0)
        self._form, inputs = tried(self.model.load(), x_fit)
        self._fitting = inputs
        if n_fit is None:  # Runs on the same inputs would agree, and their intervals mean nothing.
            n_fit = min(MAX_FITTED, len(inputs) if runs == 1 else 2 * len(inputs) // 3)
        require_count("n_fit, the inputs that a run draws,", n_fit, 2, len(inputs))
        chosen = select_layers(self._form, inputs.shape, layers)
        probes = [Probe(layer, pooling) for layer in chosen]
        if (most := fitting_rows(probes, n_fit, 0, np.random.default_rng(0))) is not None:
            raise InputError(
                f"The activations of {n_fit:,} inputs would not fit in the memory budget. Pass "
                f'n_fit={len(most)} or less, or pooling="mean".'
            )
        # A draw holds the activations, a copy of them, and their kernel.
        width = sum(layer.width(pooling) for layer in chosen) + extract.N_LANDMARKS
        self._fitting_bytes = 2 * 4 * n_fit * width
        if message := raw_pixel_message(self._form, inputs):
            warn(message)
        self.plan: dict[str, Any] = {"layers": [layer.name for layer in chosen], "pooling": pooling}
        self.plan |= {"n_features": int(n_features), "extractions": kinds}
        self._seeds, self._n_fit, self._count_all = range(seed, seed + runs), n_fit, count_all

    def fitting_inputs(self, run: int) -> Any:
        """The inputs that a run is fitted on."""
        return _in_memory(
            self._fitting, drawn_rows(len(self._fitting), self._n_fit, self._seeds[run])
        )

    @cached_property
    def draws(self) -> list[Draw]:
        """The extractors of each run."""
        tasks = [
            Task("extractors", _fit_draw, (self.model, self.fitting_inputs(run), self.plan, seed))
            for run, seed in enumerate(self._seeds)
        ]
        results = run_cached(tasks, f"{self.dataset} extractors", self._fitting_bytes)
        return [Draw(t.entry().stem, arrays) for t, arrays in zip(tasks, results, strict=True)]

    def checked(self, x: Any, paired: bool = False) -> Any:
        """All of `x` in memory, in the shape and with the columns of the fitting inputs."""
        inputs = self._form.inputs(x, self._fitting.shape, self._fitting.columns)
        if paired:
            inputs.require_in_order("their changed copies")
        return _in_memory(inputs, slice(None))

    def _features(self, sets: Iterable[Any]) -> list[np.ndarray]:
        """Each set's features, as (inputs, runs, extractions, features)."""
        arguments = ((self.model, x, self.plan, self.draws) for x in sets)
        tasks = [Task("features", _read_features, it) for it in arguments]
        return [found["features"] for found in run_cached(tasks, f"{self.dataset} features")]

    @cached_property
    def _all_features(self) -> np.ndarray:
        parts = spans(len(self._fitting), ROWS_PER_TASK)
        return np.concatenate(self._features(_in_memory(self._fitting, rows) for rows in parts))

    def network(self, run: int, extraction: str, discretisation: dict[str, Any]) -> Discretised:
        """The cuts and the fitted network of one abstraction."""
        features = self.draws[run].arrays[extraction]
        fitted = fit_network(features, len(self.plan["layers"]), **discretisation)
        if self._count_all:
            features = self._all_features[:, run, self.plan["extractions"].index(extraction)]
            fitted.network.fit(encode(features, fitted.cuts))
        return fitted

    def probabilities(
        self, images: Mapping[Any, Any]
    ) -> Iterator[tuple[dict[str, Any], dict[Any, np.ndarray]]]:
        """For each abstraction: its settings, and Pr(x in B) for each named set of inputs."""
        sets, kinds = self._features(images.values()), list(enumerate(self.plan["extractions"]))
        grid = list(product(range(len(self.draws)), kinds, self.discretisations))
        for run, (number, kind), discretisation in progress(grid, f"{self.dataset} networks"):
            fitted = self.network(run, kind, discretisation)
            found = (fitted.probability(features[:, run, number]) for features in sets)
            settings = {"dataset": self.dataset, "run": run, "extraction": kind} | discretisation
            yield settings, dict(zip(images, found, strict=True))

    def distances(
        self, clean: Any, shifted: Mapping[str, Any], own: Mapping[str, Distance] | None = None
    ) -> pd.DataFrame:
        """The table of `sweep`. A shifted set stands for as many first rows of `clean`."""
        rows, blind = [], 0
        for settings, found in self.probabilities({None: clean, **shifted}):
            blind += not found[None].any()
            for name, x in shifted.items():
                pair = found[None][: len(x)], found[name]
                measured = distances(*pair).to_dict()
                measured |= {key: _own_distance(key, f, *pair) for key, f in (own or {}).items()}
                rows.append(settings | {"attack": name, "n_inputs": len(x)} | measured)
        if blind:
            warn(
                f"In {blind} abstractions every clean input has probability 0, so their distances "
                "say nothing. Fit on more inputs, or use fewer features or intervals."
            )
        return pd.DataFrame(rows)


def _own_distance(name: str, distance: Distance, clean: np.ndarray, shifted: np.ndarray) -> float:
    """A user's function gets copies, since it may sort them in place."""
    value = distance(clean.copy(), shifted.copy())
    if not isinstance(value, Real):
        raise InputError(f"The distance {name!r} must return one number, not {value!r:.80}.")
    return float(value)


def _require_distances(own: Any) -> None:
    if not isinstance(own, Mapping) or not all(map(callable, own.values())):
        raise InputError("distances must be a dict from names to functions (p_clean, p_shifted).")
    if taken := set(own) & {*KEYS, *DISTANCES, "run", "n_inputs", "rescaled", "hue"}:
        raise InputError(f"{min(taken)!r} is a column of the table already. Rename that distance.")


def sweep(
    model: ModelLike | str | Path,
    x_fit: InputsLike,
    x_clean: InputsLike,
    attacks: str | Sequence[str] | Mapping[str, dict | None] | None = None,
    shifted: Mapping[str, InputsLike] | None = None,
    layers: Sequence[str] | None = None,
    n_features: int = 3,
    n_intervals: int | Sequence[int] = INTERVALS,
    extractions: str | Sequence[str] = extract.EXTRACTIONS,
    runs: int = 5,
    *,
    control: InputsLike | None = None,
    distances: Mapping[str, Distance] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The table behind Figures 6 to 12: how far attacks move the inputs' probabilities.

    Every combination of the settings is an abstraction. Attacks and features are cached, and long
    work is shared among the cores.

    Parameters
    ----------
    model
        As for `Abstraction`, or the path of a Keras file, or `file.py:function`.
    x_fit
        The inputs to fit on.
    x_clean
        The inputs to attack.
    attacks
        Names, or a dict from names to the settings of `attack`. None is all six, or none if
        `shifted` is given.
    shifted
        Your own changed copies of `x_clean` by name, row for row.
    layers, n_features
        As for `Abstraction`.
    n_intervals
        Intervals per feature: one number or several.
    extractions
        Ways to find the features: one name or several.
    runs
        Run r draws its own rows of `x_fit`, and is fitted with `random_state=seed + r`.
    control
        As many other clean inputs as `x_clean` has. They get the attack name "clean", and show
        what the distances give where nothing has shifted.
    distances
        Your own by name, each a function `(p_clean, p_shifted)` of two vectors of probabilities
        that returns a number. Each becomes a column, which `plot_shift` can draw.
    **options
        `strategy` and `extended` take one value or several, and `pooling` one. `n_fit` is the
        number of rows that a run draws: by default two thirds, or all for a single run, and at most
        20,000. With `count_all=True` those fit only the extractors and cuts, and the tables are
        counted on all of `x_fit`, as in the authors' scripts. `seed` is 0 by default, and `dataset`
        is a name for the table.

    Returns
    -------
    pandas.DataFrame
        A row per abstraction and attack, with the ten distances.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> small = {"n_features": 1, "n_intervals": 3, "extractions": "pca", "runs": 1}
    >>> table = lb.sweep(model, x[:150], x[150:], shifted={"dim": x[150:] / 2}, **small)
    >>> table["strategy"].tolist()
    ['uniform', 'uniform', 'quantile', 'quantile']
    """
    if unknown := sorted(set(options) - set(Grid.__init__.__kwdefaults__ or {})):
        raise InputError(f"sweep has no option {unknown[0]!r}. An attack's go under `attacks`.")
    plan = attack_plan((() if shifted else ATTACKS) if attacks is None else attacks)
    if not isinstance(shifted, Mapping | None):
        raise InputError("shifted must be a dict from names to changed copies of x_clean.")
    _require_distances({} if distances is None else distances)
    grid = Grid(model, x_fit, layers, n_features, n_intervals, extractions, runs, **options)
    clean = grid.checked(x_clean, paired=bool(shifted))
    own = {str(name): grid.checked(x, paired=True) for name, x in (shifted or {}).items()}
    for name, x in own.items():
        if name in plan:
            raise InputError(f"{name!r} is both an attack and a shifted set. Rename the set.")
        if len(x) != len(clean):
            raise InputError(
                f"{name!r} has {len(x):,} inputs and x_clean {len(clean):,}. The distances compare "
                "each input with its own changed copy. For unrelated inputs, use Monitor.compare."
            )
    if control is not None:
        if CONTROL in own:
            raise InputError(f"{CONTROL!r} is the control's name. Rename that shifted set.")
        own[CONTROL] = grid.checked(control)
        if len(own[CONTROL]) != len(clean):
            raise InputError(
                f"control has {len(own[CONTROL]):,} inputs and x_clean {len(clean):,}. The "
                "distances go position by position, so give as many other clean inputs."
            )
    if not plan and not own:
        raise InputError("There is nothing to compare x_clean with. Give attacks, or shifted.")
    if plan and isinstance(clean, Inputs):
        require_one_array(clean.shape)
    moved = {name: attacked_images(grid.model, name, clean, **plan[name]) for name in plan}
    return grid.distances(clean, moved | own, distances)
