"""A Keras model as an ART classifier, with compiled gradients."""

import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.tracing import compiled

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "PyTorch not found")
    from art.estimators.classification import TensorFlowV2Classifier

# Stock ART's class gradients draw advice from TensorFlow that only ART could follow.
tf.get_logger().addFilter(lambda record: "on a persistent tape inside" not in record.getMessage())

REMEMBERED_INPUTS = 32
MAX_RIVALS = 9  # With the input's own class, the ten that ART's DeepFool considers.


def margin(one_hot: Any, scores: Any) -> Any:
    """How far the labelled class leads its best rival; negative once another class wins."""
    rival = tf.reduce_max(tf.where(one_hot > 0, -np.inf, scores), axis=1)
    return tf.reduce_sum(one_hot * scores, axis=1) - rival


def nearest_rivals(leads: np.ndarray) -> np.ndarray:
    """For each input, the classes that trail its own by least."""
    return np.argsort(leads, axis=1, kind="stable")[:, : min(MAX_RIVALS, leads.shape[1] - 1)]


class MarginLoss(keras.losses.Loss):
    """The negative margin. Unlike cross-entropy, its gradient survives a saturated softmax."""

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return -margin(y_true, y_pred)


class CompiledClassifier(TensorFlowV2Classifier):
    """ART's classifier, computing the same values in graph mode, and more for our attacks."""

    _last_gradients = np.empty(0), np.empty(0)

    def _compile(self, function: Callable[..., Any], labelled: bool) -> Callable[..., Any]:
        shapes = self.input_shape, *[(self.nb_classes,)] * labelled
        traced = compiled(function, *shapes)

        # ART's CarliniLInfMethod walks the same path for each of its 21 constants.
        @lru_cache(maxsize=REMEMBERED_INPUTS)
        def single(*contents: bytes) -> Any:
            rows = (np.frombuffer(content, np.float32) for content in contents)
            return traced(*(row.reshape(1, *s) for row, s in zip(rows, shapes, strict=True)))

        def call(*batches: Any) -> Any:
            if len(batches[0]) == 1:
                return single(*(np.asarray(batch, np.float32).tobytes() for batch in batches))
            return traced(*(tf.cast(batch, tf.float32) for batch in batches))

        return call

    @cached_property
    def _scores(self) -> Callable[..., Any]:
        return self._compile(self.model, labelled=False)

    @cached_property
    def weighted_loss_gradient(self) -> Callable[..., Any]:
        """From inputs, one-hot labels and a weight for each, to the weighted losses' gradient."""

        def gradient(x: Any, y: Any, weights: Any) -> Any:
            return tf.gradients(self.loss_object.call(y, self.model(x)), x, weights)[0]

        return compiled(gradient, self.input_shape, (self.nb_classes,), ())

    @cached_property
    def _score_gradient(self) -> Callable[..., Any]:
        return self._compile(lambda x, y: tf.gradients(self.model(x), x, y)[0], labelled=True)

    @cached_property
    def _margin_gradient(self) -> Callable[..., Any]:
        def both(x: Any, y: Any) -> Any:
            lead = margin(y, self.model(x))
            return lead, tf.gradients(lead, x)[0]

        return self._compile(both, labelled=True)

    def predict(self, x: np.ndarray, batch_size: int = 128, **kwargs: Any) -> np.ndarray:
        starts = range(0, len(x), batch_size)
        return np.concatenate([self._scores(x[i : i + batch_size]) for i in starts])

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
        return gradient if isinstance(x, np.ndarray) else tf.constant(gradient)

    def class_gradient(self, x: np.ndarray, label: Any = None, **kwargs: Any) -> np.ndarray:
        identity = np.eye(self.nb_classes, dtype=np.float32)
        labels = range(self.nb_classes) if label is None else [label]
        picks = [identity[np.broadcast_to(one, len(x))] for one in labels]
        return np.stack([self._score_gradient(x, pick) for pick in picks], axis=1)

    def margin_gradient(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The margins of flattened inputs, and their gradients."""
        lead, gradient = self._margin_gradient(x.reshape(-1, *self.input_shape), y)
        return lead.numpy(), gradient.numpy().reshape(x.shape)

    def rival_gradients(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lead of flattened inputs over each of the nearest rivals, and its gradient."""
        leads = self.leads(x, y)
        rivals = nearest_rivals(leads)
        gradients = [self.lead_gradient(x, y, rival) for rival in rivals.T]
        return np.take_along_axis(leads, rivals, axis=1), np.stack(gradients, axis=1)

    def lead_gradient(self, x: np.ndarray, y: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """The gradient of each flattened input's lead over one rival class."""
        weights = y - (np.arange(self.nb_classes) == rivals[:, None])
        gradient = self._score_gradient(x.reshape(-1, *self.input_shape), weights)
        return gradient.numpy().reshape(x.shape)

    def leads(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far each flattened input's class leads every other; infinity for itself."""
        scores = self._scores(x.reshape(-1, *self.input_shape)).numpy()
        return np.where(y > 0, np.inf, np.sum(y * scores, axis=1, keepdims=True) - scores)

    def margins(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The margins of flattened inputs."""
        return self.leads(x, y).min(axis=1)
