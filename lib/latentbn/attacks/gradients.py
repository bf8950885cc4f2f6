"""What the attacks ask of an ART classifier, written once, and a PyTorch module as one."""

import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "PyTorch not found")
    from art.estimators import BaseEstimator, LossGradientsMixin  # It warns at its first import.
    from art.estimators.classification import (
        ClassGradientsMixin,
        ClassifierMixin,
        PyTorchClassifier,
    )

REMEMBERED_INPUTS = 32


def leading_margin(one_hot: Any, scores: Any, xp: Any) -> Any:
    """How far the labelled class leads its best rival; negative once another class wins."""
    rival = xp.amax(xp.where(one_hot > 0, -np.inf, scores), 1)
    return xp.sum(one_hot * scores, 1) - rival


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
        shapes = [self.input_shape, (self.nb_classes,)] if labelled else [self.input_shape]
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

    def lead_gradient(self, x: np.ndarray, y: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """The gradient of each flattened input's lead over one rival class."""
        weights = y - (np.arange(self.nb_classes) == rivals[:, None])
        return self._score_gradient(x, weights)[0].reshape(x.shape)

    def leads(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far each flattened input's class leads every other; infinity for itself."""
        (scores,) = self._scores(x)
        return np.where(y > 0, np.inf, np.sum(y * scores, axis=1, keepdims=True) - scores)


class ModuleClassifier(
    Gradients, ClassGradientsMixin, ClassifierMixin, LossGradientsMixin, BaseEstimator
):
    """It takes and gives NumPy arrays only, so ART runs the NumPy form of its attacks on it."""

    def __init__(
        self, form: Any, losses: Any, input_shape: Any, nb_classes: int, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.form, self.xp, self.nb_classes = form, form.xp, nb_classes
        self._loss_function, self._input_shape = losses, input_shape

    @property
    def input_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._input_shape

    def fit(self, x: Any, y: Any, **kwargs: Any) -> None:
        raise NotImplementedError("This classifier is only attacked. Train the module itself.")

    def _on_arrays(self, function: Callable[..., list[Any]], *shapes: Any) -> Callable[..., Any]:
        return self.form.compiled(function, *shapes).call

    def _gradient(self, function: Callable[[Any], Any], x: Any, weights: Any = None) -> Any:
        return self.form.gradient(function, x, weights)

    def _losses(self, x: Any, y: Any) -> Any:
        return self._loss_function(x, y)


def module_classifier(
    form: Any, logits: Any, *, softmax: bool, by_margin: bool, stock: bool, **settings: Any
) -> Any:
    """The classifier of the `logits` or their softmax. Its loss is the margin or cross-entropy."""
    torch = form.xp

    def scores(x: Any) -> Any:
        return logits(x).softmax(1) if softmax else logits(x)

    def losses(x: Any, y: Any) -> Any:
        if by_margin:
            return -leading_margin(y, scores(x), torch)
        return torch.nn.functional.cross_entropy(logits(x), y, reduction="none")

    if not stock:
        return ModuleClassifier(form, losses, model=scores, **settings)

    class Scores(torch.nn.Module):  # type: ignore[name-defined]
        def forward(self, x: Any) -> Any:
            with form.frozen():  # ART calls backward(), which would add to the weights' gradients.
                return scores(x).cpu()

    class OfProbabilities(torch.nn.NLLLoss):  # type: ignore[name-defined]
        def forward(self, probabilities: Any, classes: Any) -> Any:
            return super().forward(probabilities.clamp(min=1e-30).log(), classes)

    loss = OfProbabilities() if softmax else torch.nn.CrossEntropyLoss()
    return PyTorchClassifier(Scores(), loss, device_type="cpu", **settings)
