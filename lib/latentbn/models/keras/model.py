"""A Keras model on TensorFlow, read through compiled graphs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs, Shape, as_inputs
from latentbn.models.heads import Ending, Head
from latentbn.models.keras import tracing
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.fingerprint import digests, version_1_fingerprint
from latentbn.models.protocol import Fingerprint, Kind, Layer, Reader
from latentbn.models.runnable import Hook, RunnableModel, Trial, first_line, trial_inputs

_L = keras.layers
_CHANNELS_LAST = (_L.Dense, _L.Embedding, _L.RNN, _L.MultiHeadAttention)


def _kind(layer: keras.Layer) -> Kind:
    name, inner = type(layer).__name__, getattr(layer, "layer", layer)
    activation = getattr(inner, "activation", keras.activations.linear)
    if isinstance(layer, keras.Model):
        return "block"
    if activation is not keras.activations.linear or isinstance(
        layer, _L.RNN | _L.Bidirectional | _L.ReLU | _L.LeakyReLU | _L.PReLU | _L.ELU
    ):
        return "nonlinear"
    if "Pooling" in name and "Global" not in name:
        return "pooling"
    if isinstance(layer, _L.Rescaling | _L.Normalization | _L.Embedding):
        return "scaling"
    return "reordering" if isinstance(layer, _L.Permute | _L.Reshape) else "other"


def _channel_axis(layer: keras.Layer, rank: int) -> int | None:
    inner = getattr(layer, "forward_layer", None) or getattr(layer, "layer", layer)
    layout, spatial = getattr(inner, "data_format", None), re.search(r"(\d)D", type(inner).__name__)
    if layout == "channels_first":  # Time may come before the channels.
        return max(0, rank - 1 - int(spatial[1])) if spatial else 0
    return -1 if layout or isinstance(inner, _CHANNELS_LAST) else None


def _single(outputs: list[Any]) -> Any:
    if len(outputs) != 1:
        raise InputError(f"The model has {len(outputs)} outputs. Wrap it to keep the class scores.")
    return outputs[0]


class KerasModel(RunnableModel):
    """A layer that is called twice gives its first output."""

    xp = keras.ops

    def input_shape(self) -> Shape | None:
        tensors = getattr(self.given, "inputs", None)
        if tensors and len(tensors) > 1:
            raise InputError(
                f"The model takes {len(tensors)} inputs. Wrap it in a model that takes one array."
            )
        return tuple(tensors[0].shape[1:]) if tensors else None

    def inputs(
        self, x: Any, shape: Shape | None = None, columns: Sequence[str] | None = None
    ) -> Inputs:
        inputs = as_inputs(x, shape or self.input_shape(), columns)
        if not self.given.built:  # A model with no Input is built for `x`.
            self.given(inputs.take(slice(1)), training=False)
        return inputs

    def why_unreadable(self, name: str) -> str | None:
        for outer, layer in tracing.named_layers(self.given).items():
            if any(inner.name == name for inner in layer._flatten_layers(include_self=False)):
                return (
                    f"Layer {name!r} runs inside {outer!r}, a {type(layer).__name__}, and reading "
                    f"it there is not supported. Name {outer!r} instead."
                )
        return None

    def _run_trial(self, shape: tuple[int, ...]) -> Trial:
        x, found, sizes, types = trial_inputs(shape), [], [], set()

        def note(name: str, layer: keras.Layer, output: Any) -> Any:
            types.add(output.dtype)
            if output.shape[:1] == len(x):
                own = tuple(output.shape[1:])
                axis = _channel_axis(layer, len(own))
                found.append(Layer(name, own, axis, _kind(layer), bool(layer.weights)))
                if layer.weights:
                    sizes.append(float(np.sqrt(np.mean(output.numpy().astype(float) ** 2))))
            return output

        layers = tracing.named_layers(self.given)
        hooks = {name: partial(note, name, layer) for name, layer in layers.items()}
        try:
            outputs = tracing.run(self.given, tf.constant(x), dict(hooks))
        except (ValueError, tf.errors.OpError) as error:
            raise InputError(
                f"The model does not take inputs of shape {shape}: {first_line(error)}."
            ) from error
        half = bool(types & {tf.float16, tf.bfloat16})
        return Trial(found, sizes, [np.asarray(out).astype(np.float32) for out in outputs], half)

    def _traced_output(self, shape: tuple[int, ...]) -> Any:
        outputs: list[Any] = []
        tracing.Compiled(lambda x: outputs.extend(tracing.run(self.given, x, {})), shape)
        return _single(outputs)

    def ending(self, shape: tuple[int, ...]) -> Ending:
        trial, output = self.trial(shape), self._traced_output(shape)
        intact = tracing.before_squashing(output) is not None
        squashing = tracing.squashing(output) or ("softmax" if intact else None)
        loss, tolerance = tracing.loss_name(self.given), 0.02 if trial.half_precision else 1e-4
        return Ending(trial.outputs[0], squashing, intact, loss, tolerance)

    def forward(self, x: Any, hooks: Mapping[str, Hook], head: Head | None) -> Any:
        def apply(hook: Hook, output: Any) -> Any:
            change = hook(tf.cast(output, tf.float32))
            return output if change is None else output + tf.cast(change, output.dtype)

        applied: Any = {name: partial(apply, hook) for name, hook in hooks.items()}
        outputs = tracing.run(self.given, x, applied)
        if head is None:
            return None
        output = _single(outputs)
        scores = tracing.before_squashing(output) if head.before_squashing else output
        units = self.trial(tuple(x.shape[1:])).outputs[0][0].size
        return tf.reshape(tf.cast(scores, tf.float32), (-1, units))

    def logits_function(self, shape: tuple[int, ...]) -> Callable[[Any], Any]:
        """A differentiable map from a batch of tensors to its logits, for the attacks."""
        head = self.head(shape)

        def logits(x: Any) -> Any:
            return head.logits(self.forward(x, {}, head), keras.ops)

        if head.before_squashing and not self._has_attached_logits(shape):
            return tf.function(logits, autograph=False)  # Only a graph can be followed back.
        return logits

    def _has_attached_logits(self, shape: tuple[int, ...]) -> bool:
        output = _single(tracing.run(self.given, tf.constant(trial_inputs(shape)), {}))
        return hasattr(output, tracing.ATTACHED_LOGITS)

    def _compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        widest_layer = max((layer.width(None) for layer in self.layers(shapes[0])), default=1)
        graph = tracing.Compiled(function, *shapes)

        def call(*batches: np.ndarray) -> list[np.ndarray]:
            results = graph(*(tf.constant(batch, tf.float32) for batch in batches))
            return [np.asarray(memoryview(result)) for result in results]  # with no copy

        return Reader(call, max(graph.widest(), widest_layer))

    def _gradient(self, function: Callable[[Any], Any], x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        gradient = tape.gradient(value, x)
        return None if gradient is None else tf.convert_to_tensor(gradient)

    def _digests(self) -> Fingerprint:
        return digests(self.given)

    def stamp(self) -> bytes:
        numeric = [weight.value for weight in self.given.weights if "float" in weight.dtype]
        return b"".join(tf.reduce_sum(weight).numpy().tobytes() for weight in numeric)

    def rounds_coarsely(self) -> bool:
        allowed = tf.config.experimental.tensor_float_32_execution_enabled()
        return bool(allowed and tf.config.list_physical_devices("GPU"))

    def version_1_fingerprint(self) -> str:
        """The fingerprint that files of format 1 hold."""
        return version_1_fingerprint(self.given)

    def version_1_layer(self, layer: Layer) -> Layer:
        """`layer` as files of format 1 pooled it: channels first only if it says so itself."""
        layout = getattr(tracing.named_layers(self.given)[layer.name], "data_format", None)
        return replace(layer, channel_axis=0 if layout == "channels_first" else -1)

    def version_1_head(self, shape: tuple[int, ...]) -> Head:
        """The head as files of format 1 read it."""
        attached = self._has_attached_logits(shape)
        return Head(attached, not attached and self.ending(shape).is_distribution(1e-4))
