"""New test inputs that reach what given ones leave uncovered."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.decision import decision_importance, decisions
from latentbn.analysis.features import FeatureReader
from latentbn.analysis.gradients import FeatureGradients, in_form_of
from latentbn.errors import InputError, require_count
from latentbn.inputs.arrays import Inputs, spans
from latentbn.inputs.bounds import Bounds, as_bounds, require_within
from latentbn.method import steering
from latentbn.method.intervals import encode
from latentbn.progress import progress

MAX_SEEDS = 500  # Each costs a gradient per feature.
ROUND = 32  # attempts made at once; what one round covers, the next does not aim at


def _as_eps(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        eps = np.broadcast_to(np.asarray(given, float), shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"eps must be a number, or an array that fits an input's shape {shape}."
        ) from error
    if not (np.isfinite(eps).all() and eps.min() >= 0 and eps.max() > 0):
        raise InputError("eps must be finite and above 0. Single values may have 0, to stay fixed.")
    return eps


def _value_range(inputs: Inputs, clip_values: Any) -> Bounds:
    batches = map(inputs.take, spans(len(inputs), 256))
    ends = np.concatenate([[batch.min(axis=0), batch.max(axis=0)] for batch in batches])
    if clip_values is None:
        axis = 0 if len(inputs.shape) == 1 else None  # A table's columns have their own units.
        return ends.min(axis), ends.max(axis)
    bounds = as_bounds(clip_values, inputs.shape, may_be_infinite=True)
    require_within(ends, bounds)
    return bounds


def _allowed(seeds: np.ndarray, eps: np.ndarray, ends: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bounds, rounded towards the seed so that float32 never exceeds `eps`."""
    low, high = (np.nextafter((seeds + by).astype(np.float32), seeds) for by in (-eps, eps))
    return np.maximum(low, ends[0]), np.minimum(high, ends[1])


def _weights(bn: Abstraction, seeds: Inputs, weights: Any, seed: int | None) -> np.ndarray:
    n_features = len(bn.feature_index_)
    if weights is None and len(seeds) == 1:  # There is no other input to resample from.
        return np.ones(n_features)
    if weights is None:
        weights = decision_importance(bn, seeds, random_state=seed)["decision"]
    weights = bn.in_feature_order(weights)
    if np.shape(weights) != (n_features,) or not np.isfinite(weights).all():
        raise InputError(f"Expected {n_features} finite weights, one per feature.")
    return np.asarray(weights, float)


def _reach(gradients: FeatureGradients, seeds: Inputs, eps: np.ndarray, ends: Any) -> np.ndarray:
    """To first order, how far each feature of each seed can move up or down."""
    reach = np.empty((len(seeds), gradients.n_features))
    for span in spans(len(seeds), gradients.batch_size):
        x = seeds.take(span)
        low, high = _allowed(x, eps, ends)
        for column in range(gradients.n_features):
            swing = np.abs(gradients.of_feature(x, column)) * (high - low) / 2
            reach[span, column] = swing.reshape(len(x), -1).sum(axis=1)
    return reach


def _report(bn: Abstraction, inputs: Inputs, new: np.ndarray, rows: list[tuple]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["seed", "layer", "component", "on_target", "gained"])
    before = after = np.empty(0, int)
    if len(new):
        both = Inputs(np.concatenate([inputs.take(table["seed"].to_numpy()), new]))
        before, after = np.split(decisions(bn, both)[1].argmax(axis=1), 2)
    return table.assign(before=before, after=after, changed=before != after)


def generate_tests(
    bn: Abstraction,
    x: Any,
    eps: Any = 0.1,
    *,
    clip_values: Any = None,
    weights: Any = None,
    max_attempts: int = 1_000,
    return_report: bool = False,
    random_state: int | None = 0,
) -> Any:
    """New inputs, each within `eps` of one of `x` in every value, that add to the coverage of `x`.

    It aims at uncovered intervals, then at uncovered table cells, in the order of `weights`: one
    per feature, by default `decision_importance`. An attempt that covers nothing new is dropped.
    Values stay within `clip_values`, by default the range of `x` (per column for flat inputs).
    `eps` and `clip_values` may have a number per value.

    With `return_report`, a table follows with a row per new input: its `seed` (a row of `x`), the
    `layer` and `component` aimed at, whether it is `on_target`, the intervals and cells `gained`,
    the model's prediction `before` and `after`, and whether that `changed`.
    """
    if not isinstance(bn, Abstraction):
        raise InputError(f"Tests are generated for an Abstraction, not a {type(bn).__name__}.")
    require_count("max_attempts", max_attempts)
    inputs, rng = bn.checked_inputs(x), np.random.default_rng(random_state)
    reader = FeatureReader(bn.form_, bn.input_shape_, bn.probes_, bn.extractors_)
    gradients, eps = FeatureGradients(reader, inputs), _as_eps(eps, inputs.shape)
    ends, features = _value_range(inputs, clip_values), reader.read(inputs)
    chosen = np.sort(rng.permutation(len(inputs))[:MAX_SEEDS])
    seeds = inputs.subset(chosen)
    groups = steering.column_groups(bn.network_, _weights(bn, seeds, weights, random_state))
    reach = _reach(gradients, seeds, eps, ends)
    met = steering.goals_met(encode(features, bn.cuts_), groups)
    candidates = steering.goals_in_reach(features[chosen], reach, bn.cuts_, groups, rng)
    attempts = islice((pair for pair in candidates if pair[0] not in met), max_attempts)
    tests, rows, index = [], [], bn.feature_index_
    for batch in progress(iter(lambda: list(islice(attempts, ROUND)), []), "generating tests"):
        goals, numbers = [goal for goal, _ in batch], np.array([seed for _, seed in batch])
        start, box = seeds.take(numbers), steering.boxes(goals, bn.cuts_)
        allowed = _allowed(start, eps, ends)
        moved, values = steering.steer(
            gradients.values, gradients.of_sum, start, allowed, box, reach[numbers]
        )
        for test, codes, (goal, seed) in zip(moved, encode(values, bn.cuts_), batch, strict=True):
            own = steering.goals_met(codes[None], groups)
            if gained := len(own - met):
                met |= own
                tests.append(test)
                rows.append((chosen[seed], *index[goal.columns[-1]], goal in own, gained))
    new = np.array(tests, np.float32).reshape(len(tests), *inputs.shape)
    given_back = in_form_of(x, inputs, new)
    return (given_back, _report(bn, inputs, new, rows)) if return_report else given_back
