"""Class logits from any head: logits, a softmax or one sigmoid."""

from collections.abc import Callable
from typing import Any

import numpy as np

from latentbn.errors import InputError
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.tracing import forward

# Keras attaches the input of a softmax or sigmoid to its output, for its own losses.
_ATTACHED_LOGITS = "_keras_logits"


def _single_output(model: keras.Model, x: Any) -> Any:
    outputs = keras.tree.flatten(forward(model, x))
    if len(outputs) != 1:
        raise InputError(f"The model has {len(outputs)} outputs. Wrap it to keep the class scores.")
    if sum(size != 1 for size in outputs[0].shape[1:]) > 1:
        raise InputError(
            f"The model's output has shape {tuple(outputs[0].shape[1:])} per input. "
            "This needs a classifier, with one score per class."
        )
    return outputs[0]


def logits_function(model: keras.Model, shape: tuple[int, ...]) -> Callable[[Any], Any]:
    """A differentiable map from a batch to (inputs, classes) logits. One unit gives two classes."""
    trial = _single_output(model, tf.constant(np.random.default_rng(0).random((2, *shape), "f")))
    values = np.reshape(trial, (2, -1))
    width = values.shape[1]
    hides_logits = (
        not hasattr(trial, _ATTACHED_LOGITS)
        and width > 1
        and (values >= 0).all()
        and np.allclose(values.sum(axis=1), 1, atol=1e-4)
    )

    def logits(x: Any) -> Any:
        output = _single_output(model, x)
        scores = tf.cast(getattr(output, _ATTACHED_LOGITS, output), tf.float32)
        scores = tf.reshape(scores, (-1, width))
        if hides_logits:  # Probabilities made some other way, such as an ensemble's mean.
            return tf.math.log(scores + np.finfo(np.float32).tiny)
        return tf.concat([tf.zeros_like(scores), scores], axis=1) if width == 1 else scores

    return logits
