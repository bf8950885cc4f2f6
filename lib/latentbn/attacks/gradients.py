"""What the attacks ask of a classifier, written once on a framework's gradient call."""

import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "PyTorch not found")
    import art  # noqa: F401 (It warns once, at its first import.)

REMEMBERED_INPUTS = 32
MAX_RIVALS = 9  # With the input's own class, the ten that ART's DeepFool considers.


def leading_margin(one_hot: Any, scores: Any, xp: Any) -> Any:
    """How far the labelled class leads its best rival; negative once another class wins."""
    rival = xp.amax(xp.where(one_hot > 0, -np.inf, scores), 1)
    return xp.sum(one_hot * scores, 1) - rival


def nearest_rivals(leads: np.ndarray, most: int = MAX_RIVALS) -> np.ndarray:
    """For each input, the classes that trail its own by least."""
    return np.argsort(leads, axis=1, kind="stable")[:, : min(most, leads.shape[1] - 1)]


class Gradients:
    """The methods of an ART classifier whose `model` maps tensors to scores, and some of ours.

    A subclass brings its framework: `xp`, and the three methods that are not written here.
    """

    xp: Any
    model: Any
    input_shape: Any
    nb_classes: Any
    _last_gradients = np.empty(0), np.empty(0)

    def _on_arrays(self, function: Callable[..., list[Any]], *shapes: Any) -> Callable[..., Any]:
        """A function of tensors as one of NumPy batches."""
        raise NotImplementedError

    def _gradient(self, function: Callable[[Any], Any], x: Any, weights: Any = None) -> Any:
        """The values of a function, and the gradient of their weighted sum."""
        raise NotImplementedError

    def _losses(self, x: Any, y: Any) -> Any:
        """Each input's loss."""
        raise NotImplementedError

    def _compile(self, function: Callable[..., list[Any]], labelled: bool) -> Callable[..., Any]:
        shapes = self.input_shape, *[(self.nb_classes,)] * labelled
        compiled = self._on_arrays(function, *shapes)

        # ART's CarliniLInfMethod walks the same path for each of its 21 constants.
        @lru_cache(maxsize=REMEMBERED_INPUTS)
        def single(*contents: bytes) -> Any:
            rows = (np.frombuffer(content, np.float32) for content in contents)
            return compiled(*(row.reshape(1, *s) for row, s in zip(rows, shapes, strict=True)))

        def call(x: Any, *others: Any) -> Any:
            batches = [np.asarray(it, np.float32) for it in (x, *others)]
            batches[0] = batches[0].reshape(-1, *self.input_shape)
            if len(x) == 1:
                return [result.copy() for result in single(*(it.tobytes() for it in batches))]
            return compiled(*batches)

        return call

    @cached_property
    def _scores(self) -> Callable[..., Any]:
        return self._compile(lambda x: [self.model(x)], labelled=False)

    @cached_property
    def weighted_loss_gradient(self) -> Callable[..., Any]:
        """From inputs, one-hot labels and a weight for each, to the weighted losses' gradient."""

        def gradient(x: Any, y: Any, weights: Any) -> list[Any]:
            return [self._gradient(lambda x: self._losses(x, y), x, weights)[1]]

        compiled = self._on_arrays(gradient, self.input_shape, (self.nb_classes,), ())
        return lambda *batches: compiled(*batches)[0]

    @cached_property
    def _score_gradient(self) -> Callable[..., Any]:
        return self._compile(lambda x, y: [self._gradient(self.model, x, y)[1]], labelled=True)

    @cached_property
    def _margin_gradient(self) -> Callable[..., Any]:
        def both(x: Any, y: Any) -> list[Any]:
            return list(self._gradient(lambda x: leading_margin(y, self.model(x), self.xp), x))

        return self._compile(both, labelled=True)

    def predict(self, x: np.ndarray, batch_size: int = 128, **kwargs: Any) -> np.ndarray:
        starts = range(0, len(x), batch_size)
        return np.concatenate([self._scores(x[i : i + batch_size])[0] for i in starts])

    def loss_gradient(self, x: Any, y: Any, **kwargs: Any) -> Any:
        """The mean loss's gradient. An input that has not moved since the last call keeps its own.

        On a saturated softmax, PGD leaves half of MNIST where it is for all its steps.
        """
        inputs, labels = np.array(x, np.float32), np.array(y, np.float32)
        asked = np.hstack([inputs.reshape(len(x), -1), labels])
        before, known = self._last_gradients
        if before.shape == asked.shape:
            rows, gradient = np.flatnonzero((asked != before).any(axis=1)), known.copy()
        else:
            rows, gradient = np.arange(len(x)), np.empty_like(inputs)
        if rows.size:
            shares = np.full(len(rows), 1 / len(x), np.float32)
            gradient[rows] = self.weighted_loss_gradient(inputs[rows], labels[rows], shares)
        self._last_gradients = asked, gradient.copy()
        return gradient

    def class_gradient(self, x: np.ndarray, label: Any = None, **kwargs: Any) -> np.ndarray:
        identity = np.eye(self.nb_classes, dtype=np.float32)
        labels = range(self.nb_classes) if label is None else [label]
        picks = [identity[np.broadcast_to(one, len(x))] for one in labels]
        return np.stack([self._score_gradient(x, pick)[0] for pick in picks], axis=1)

    def margin_gradient(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The margins of flattened inputs, and their gradients."""
        lead, gradient = self._margin_gradient(x, y)
        return lead, gradient.reshape(x.shape)

    def rival_gradients(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lead of flattened inputs over each of the nearest rivals, and its gradient."""
        leads = self.leads(x, y)
        rivals = nearest_rivals(leads)
        gradients = [self.lead_gradient(x, y, rival) for rival in rivals.T]
        return np.take_along_axis(leads, rivals, axis=1), np.stack(gradients, axis=1)

    def lead_gradient(self, x: np.ndarray, y: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """The gradient of each flattened input's lead over one rival class."""
        weights = y - (np.arange(self.nb_classes) == rivals[:, None])
        return self._score_gradient(x, weights)[0].reshape(x.shape)

    def leads(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far each flattened input's class leads every other; infinity for itself."""
        (scores,) = self._scores(x)
        return np.where(y > 0, np.inf, np.sum(y * scores, axis=1, keepdims=True) - scores)

    def margins(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The margins of flattened inputs."""
        return self.leads(x, y).min(axis=1)
