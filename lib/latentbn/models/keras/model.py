"""A Keras model on TensorFlow, read through compiled graphs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentbn.inputs.arrays import Shape
from latentbn.inputs.parts import Named, Packed, Slots
from latentbn.models.heads import Ending, Head
from latentbn.models.keras import tracing
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.fingerprint import digests
from latentbn.models.protocol import Fingerprint, Kind, Layer, Reader
from latentbn.models.runnable import Hook, RunnableModel
from latentbn.models.trial import Pass, Trial, seen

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


def _attends(layer: keras.Layer) -> bool:
    """Whether it is the innermost layer that holds an attention layer."""
    inner = layer._flatten_layers(include_self=False, recursive=False)
    return "Attention" not in type(layer).__name__ and any(
        "Attention" in type(part).__name__ for part in inner
    )


class KerasModel(RunnableModel):
    """A layer that is called twice gives its first output."""

    xp = keras.ops
    packages = ("keras", "tensorflow")

    def input_shape(self) -> Shape | None:
        tensors = getattr(self.given, "inputs", None) or []
        return tuple(tensors[0].shape[1:]) if len(tensors) == 1 else None

    def _signature(self) -> Slots:
        if not (tensors := getattr(self.given, "inputs", None)):
            return Slots()
        given = getattr(self.given, "input", None)
        names = tuple(sorted(given) if isinstance(given, dict) else (x.name for x in tensors))
        return Slots(names, len(names), len(names), takes_others=False)

    def constant(self, array: np.ndarray) -> Any:
        return tf.constant(array, tf.float32)

    def _arguments(self, batch: Any) -> Any:
        """An array or a dict of parts, as the model is called with it."""
        if not isinstance(batch, dict):
            return batch
        if names := self._signature().names:
            return keras.tree.pack_sequence_as(self.given.input, [batch[name] for name in names])
        return tuple(batch[str(i)] for i in range(len(batch))) if "0" in batch else batch

    def _batch(self, x: Any, shape: tuple[int, ...]) -> Any:
        if not isinstance(shape, Packed):
            return x
        parts = shape.batch(x, keras.ops)
        return self._arguments({it.name: tf.cast(parts[it.name], it.dtype) for it in shape.parts})

    def plain_outputs(self, batch: np.ndarray | Named) -> list[np.ndarray]:
        given = self._arguments(keras.tree.map_structure(tf.constant, batch))
        return [np.asarray(output).astype("f") for output in tracing.run(self.given, given, {})]

    def why_unreadable(self, name: str) -> str | None:
        for outer, layer in tracing.named_layers(self.given).items():
            if any(inner.name == name for inner in layer._flatten_layers(include_self=False)):
                return (
                    f"Layer {name!r} runs inside {outer!r}, a {type(layer).__name__}, and reading "
                    f"it there is not supported. Name {outer!r} instead."
                )
        return None

    def _pass(self, shape: tuple[int, ...], rows: np.ndarray) -> Pass:
        x, found, types = self._batch(tf.constant(rows), shape), {}, set()
        if not self.given.built:  # A model with no Input is built for `x`.
            self.given(x, training=False)

        def note(name: str, layer: keras.Layer, output: Any) -> Any:
            types.add(output.dtype)
            own = tuple(output.shape)
            axis = _channel_axis(layer, len(own) - 1)
            described = Layer(name, own, axis, _kind(layer), bool(layer.weights), _attends(layer))
            real = isinstance(output, tf.Tensor) and output.dtype not in (tf.string, tf.complex64)
            found[name] = seen(described, output.numpy().astype("f") if real else None, len(rows))
            return output

        layers = tracing.named_layers(self.given)
        hooks = {name: partial(note, name, layer) for name, layer in layers.items()}
        outputs = [np.asarray(out).astype("f") for out in tracing.run(self.given, x, dict(hooks))]
        return Pass(found, outputs, bool(types & {tf.float16, tf.bfloat16}))

    def passes(self, shape: tuple[int, ...], batches: Sequence[np.ndarray]) -> list[Pass]:
        return [self._pass(shape, rows) for rows in batches]

    def _output(self, x: Any, shape: tuple[int, ...], hooks: dict[str, Hook]) -> Any:
        return tracing.run(self.given, self._batch(x, shape), hooks)[self.output_number or 0]

    def _ending(self, trial: Trial, plain: Ending) -> Ending:
        shape, kinds = trial.shape, []

        def before_squashing(x: Any) -> list[Any]:
            output = self._output(x, shape, {})
            kinds.append(tracing.squashing(output))
            before = tracing.before_squashing(output)
            return [] if before is None else [tf.cast(before, tf.float32)]

        found = tracing.Compiled(before_squashing, shape)(tf.constant(trial.rows))
        ending = replace(plain, squashing=kinds[0], loss=tracing.loss_name(self.given))
        return ending.with_input(found[0].numpy() if found else None)

    def _scores(
        self, x: Any, shape: tuple[int, ...], hooks: Mapping[str, Hook], head: Head | None
    ) -> Any:
        def apply(hook: Hook, output: Any) -> Any:
            change = hook(tf.cast(output, tf.float32))
            return output if change is None else output + tf.cast(change, output.dtype)

        output = self._output(x, shape, {name: partial(apply, it) for name, it in hooks.items()})
        if head is None:
            return None
        scores = tracing.before_squashing(output) if head.before_squashing else output
        units = self.trial(shape).first.outputs[self.output_number or 0][0].size
        return tf.reshape(tf.cast(scores, tf.float32), (-1, units))

    def logits_function(self, shape: tuple[int, ...]) -> Callable[[Any], Any]:
        logits = super().logits_function(shape)
        if self.head(shape).before_squashing and not self._has_attached_logits(shape):
            return tf.function(logits, autograph=False)  # Only a graph can be followed back.
        # Stock ART traces it with AutoGraph, which warns of our Python that it cannot rewrite.
        return tf.autograph.experimental.do_not_convert(logits)

    def _has_attached_logits(self, shape: tuple[int, ...]) -> bool:
        trial = self.trial(shape)
        output = self._output(tf.constant(trial.rows), trial.shape, {})
        return hasattr(output, tracing.ATTACHED_LOGITS)

    def _compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        widest_layer = max((layer.width(None) for layer in self.layers(shapes[0])), default=1)
        graph = tracing.Compiled(function, *shapes)

        def call(*batches: np.ndarray) -> list[np.ndarray]:
            results = graph(*(tf.constant(batch, tf.float32) for batch in batches))
            return [np.asarray(memoryview(result)) for result in results]  # with no copy

        mask = getattr(shapes[0], "mask", None)  # The graph does not know a ragged batch's length.
        steps = mask.shape[0] ** 2 if mask and mask.ragged else 1
        return Reader(call, max(graph.widest(), widest_layer) * steps)

    def gradient(self, function: Callable[[Any], Any], x: Any, weights: Any = None) -> Any:
        x = tf.convert_to_tensor(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        gradient = tape.gradient(value, x, weights)
        return value, None if gradient is None else tf.convert_to_tensor(gradient)

    def embedding_table(self, name: str) -> np.ndarray | None:
        layer = tracing.named_layers(self.given)[name]
        return np.asarray(layer.embeddings, np.float32) if isinstance(layer, _L.Embedding) else None

    def digests(self) -> Fingerprint:
        return digests(self.given)

    def stamp(self) -> bytes:
        numeric = [weight.value for weight in self.given.weights if "float" in weight.dtype]
        return b"".join(tf.reduce_sum(weight).numpy().tobytes() for weight in numeric)

    def rounds_coarsely(self) -> bool:
        allowed = tf.config.experimental.tensor_float_32_execution_enabled()
        return bool(allowed and tf.config.list_physical_devices("GPU"))

    def leaves(self) -> dict[str, keras.Layer]:
        """The layers by name, without the models that hold them."""
        layers = tracing.named_layers(self.given)
        return {name: it for name, it in layers.items() if not isinstance(it, keras.Model)}

    def version_1_head(self, shape: tuple[int, ...]) -> Head:
        """The head as files of format 1 read it."""
        attached = self._has_attached_logits(shape)
        return Head(attached, not attached and self.ending(shape).is_distribution(1e-4))
