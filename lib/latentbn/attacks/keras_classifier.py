"""A Keras model as an ART classifier: as ART wraps it, or with compiled gradients."""

from collections.abc import Callable
from typing import Any

from latentbn.attacks.gradients import Gradients, leading_margin
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.tracing import Compiled

# isort: split
from art.estimators.classification import TensorFlowV2Classifier

# Stock ART's class gradients draw advice from TensorFlow that only ART could follow.
tf.get_logger().addFilter(lambda record: "on a persistent tape inside" not in record.getMessage())


class MarginLoss(keras.losses.Loss):
    """The negative margin. Unlike cross-entropy, its gradient survives a saturated softmax."""

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return -leading_margin(y_true, y_pred, keras.ops)


class CompiledClassifier(Gradients, TensorFlowV2Classifier):
    """ART's classifier, computing the same values in graph mode, and more for our attacks."""

    xp = keras.ops

    def _on_arrays(self, function: Callable[..., list[Any]], *shapes: Any) -> Callable[..., Any]:
        graph = Compiled(function, *shapes)
        return lambda *batches: [it.numpy() for it in graph(*map(tf.constant, batches))]

    def _gradient(self, function: Callable[[Any], Any], x: Any, weights: Any = None) -> Any:
        return (value := function(x)), tf.gradients(value, x, weights)[0]

    def _losses(self, x: Any, y: Any) -> Any:
        return self.loss_object.call(y, self.model(x))

    def loss_gradient(self, x: Any, y: Any, **kwargs: Any) -> Any:
        gradient = super().loss_gradient(x, y)
        return tf.constant(gradient) if tf.is_tensor(x) else gradient


def keras_classifier(
    form: Any, logits: Any, *, softmax: bool, by_margin: bool, stock: bool, **settings: Any
) -> Any:
    """The classifier of the `logits` or their softmax. Its loss is the margin or cross-entropy."""

    def scores(x: Any, training: bool = False) -> Any:
        return keras.activations.softmax(logits(x)) if softmax else logits(x)

    loss = MarginLoss() if by_margin else keras.losses.CategoricalCrossentropy(not softmax)
    wrapper = TensorFlowV2Classifier if stock else CompiledClassifier
    return wrapper(model=scores, loss_object=loss, **settings)
