"""Follow a Keras model's output back to the softmax or sigmoid that made it, if any."""

from typing import Any

from latentbn.models.keras.backend import keras

# Keras attaches the input of a softmax or sigmoid to its output, for its own losses.
ATTACHED_LOGITS = "_keras_logits"
_SQUASHING = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
_KEEP_VALUES = {"Identity", "Reshape", "Cast", "Squeeze", "ExpandDims", "Transpose", "EnsureShape"}
_APPLY_WEIGHTS = ("MatMul", "BatchMatMul", "Einsum", "BiasAdd", "Conv", "Depthwise", "Shape")


def before_squashing(output: Any) -> Any:
    """The input of the final softmax or sigmoid, if only reshapes and casts follow that."""
    while not hasattr(output, ATTACHED_LOGITS):
        if output.op.type in _SQUASHING:
            return output.op.inputs[0]
        if output.op.type not in _KEEP_VALUES:
            return None
        output = output.op.inputs[0]
    return getattr(output, ATTACHED_LOGITS)


def squashing(output: Any) -> str | None:
    """The nearest softmax or sigmoid behind a graph's output, with no weights applied since."""
    queue, seen = [output.op], {output.op}
    for op in queue:
        if op.type in _SQUASHING:
            return _SQUASHING[op.type]
        if not op.type.startswith(_APPLY_WEIGHTS):
            fresh = [tensor.op for tensor in op.inputs if tensor.op not in seen]
            queue += fresh
            seen.update(fresh)
    return None


def loss_name(model: keras.Model) -> str | None:
    """The loss that the model was compiled with, or that its file names."""
    losses = keras.tree.flatten(getattr(model, "loss", None))
    if len(losses) != 1 or losses[0] is None:
        return getattr(model, "latentbn_stored_loss", None)
    (loss,) = losses
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
