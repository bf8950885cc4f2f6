"""What a model does on a few rows, as numbers that rounding moves little and other code much."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from latentbn.inputs.parts import as_array
from latentbn.models.heads import Head
from latentbn.models.protocol import Probe
from latentbn.models.trial import Pass, Trial

if TYPE_CHECKING:
    from latentbn.models.runnable import RunnableModel

N_OUTPUTS = 128
SLOPE_SCALE = 1 / 20  # A gradient jumps where rounding takes a ReLU or a pooling past its kink.
SMALL = 1e-4


def relative(output: np.ndarray, sizes: list[float], most: int) -> tuple[float, ...]:
    """Sizes, and about `most` values of an output, each changing as a relative error would."""
    some = np.nan_to_num(output.astype(float)).ravel()[:: max(1, output.size // most)]
    largest = np.abs(some).max() + SMALL
    logarithms = np.nan_to_num(np.log(np.array([*sizes, largest]) + SMALL), posinf=0)
    return tuple(np.concatenate([logarithms, some / largest]).round(5).tolist())


def values(found: Pass, output: int = 0, without: Collection[str] = ()) -> tuple[float, ...]:
    """The size of each weighted layer's output, and the model's output."""
    sizes = [it.size for n, it in found.layers.items() if it.layer.has_weights and n not in without]
    return relative(found.outputs[output], sizes, N_OUTPUTS)


def uneven_weights(n_rows: int, width: int) -> np.ndarray:
    """Weights for a sum of scores. With equal ones, a softmax would have no gradient."""
    return np.cos(np.arange(n_rows * width, dtype=np.float32)).reshape(n_rows, width)


def gradient_on(model: "RunnableModel", function: Any, rows: np.ndarray) -> np.ndarray:
    """The gradient of a weighted sum of the function's values, and 0 where there is none."""

    def total(x: Any) -> Any:
        scores = function(x)
        return model.xp.sum(scores * model.constant(uneven_weights(*scores.shape)))

    found = model.gradient(total, model.constant(rows))[1]
    return np.nan_to_num(0 * rows if found is None else as_array(found), posinf=0, neginf=0)


def slopes(model: "RunnableModel", trial: Trial) -> tuple[float, ...]:
    """The gradient's length, and its slope along each input and along a constant.

    Neither slope depends on which of several equal pixels a pooling picks. The last layer with
    weights counts beside the output, which may be saturated.
    """
    probes: list[Any] = [*[Probe(it) for it in trial.layers if it.has_weights][-1:], Head()]

    def scores(x: Any) -> Any:
        return model.xp.concatenate(model.read(x, trial.shape, probes), 1)

    try:
        gradient = gradient_on(model, scores, trial.rows).reshape(len(trial.rows), -1)
    except Exception:  # One of its operations has no gradient here, which it may have elsewhere.
        return ()
    x = trial.rows.reshape(gradient.shape).astype(float)
    length = np.linalg.norm(gradient, axis=1).max() + 1e-12
    along = (gradient * x).sum(axis=1) / (np.sqrt(np.mean(x**2)) + SMALL), gradient.sum(axis=1)
    found = np.append(np.arcsinh(np.concatenate(along) / length), np.log(length))
    return tuple((SLOPE_SCALE * found).round(5).tolist())
