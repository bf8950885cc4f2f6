"""A Keras model on TensorFlow, read through compiled graphs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentbn.inputs.arrays import Shape
from latentbn.inputs.parts import Packed, Slots
from latentbn.models.heads import Ending, Head
from latentbn.models.keras import tracing
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.fingerprint import digests, version_1_fingerprint
from latentbn.models.protocol import Fingerprint, Kind, Layer, Reader
from latentbn.models.runnable import Hook, RunnableModel
from latentbn.models.trial import Pass, Trial, seen, trial_inputs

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

    def slots(self) -> Slots:
        if not (tensors := getattr(self.given, "inputs", None)):
            return Slots()
        given = getattr(self.given, "input", None)
        names = tuple(sorted(given) if isinstance(given, dict) else (x.name for x in tensors))
        return Slots(names, len(names), len(names), takes_others=False)

    def constant(self, array: np.ndarray) -> Any:
        return array

    def _arguments(self, x: Any, shape: tuple[int, ...]) -> Any:
        """The batch as the model is called with it."""
        if not isinstance(shape, Packed):
            return x
        split = shape.split(x, keras.ops)
        named = {part.name: tf.cast(split[part.name], part.dtype) for part in shape.parts}
        if names := self.slots().names:
            return keras.tree.pack_sequence_as(self.given.input, [named[name] for name in names])
        return tuple(named[str(i)] for i in range(len(named))) if "0" in named else named

    def why_unreadable(self, name: str) -> str | None:
        for outer, layer in tracing.named_layers(self.given).items():
            if any(inner.name == name for inner in layer._flatten_layers(include_self=False)):
                return (
                    f"Layer {name!r} runs inside {outer!r}, a {type(layer).__name__}, and reading "
                    f"it there is not supported. Name {outer!r} instead."
                )
        return None

    def _pass(self, shape: tuple[int, ...], rows: np.ndarray) -> Pass:
        x, found, types = self._arguments(tf.constant(rows), shape), {}, set()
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

    def _passes(self, shape: tuple[int, ...], batches: Sequence[np.ndarray]) -> list[Pass]:
        passes = [self._pass(shape, rows) for rows in batches]
        return (
            [it._replace(half_precision=True) for it in passes]
            if self.rounds_coarsely()
            else passes
        )

    def _made_up_response(self, shape: tuple[int, ...]) -> Trial:
        found = self._pass(shape, trial_inputs(shape))
        sizes = [
            it.size for it in found.layers.values() if it.layer.has_weights and 0 in it.sketches
        ]
        return Trial([], sizes, found.outputs, found.half_precision)

    def _output(self, x: Any, shape: tuple[int, ...], hooks: dict[str, Hook]) -> Any:
        return tracing.run(self.given, self._arguments(x, shape), hooks)[self.output_number or 0]

    def _ending(self, shape: tuple[int, ...], plain: Ending) -> Ending:
        kinds = []

        def before_squashing(x: Any) -> list[Any]:
            output = self._output(x, shape, {})
            kinds.append(tracing.squashing(output))
            before = tracing.before_squashing(output)
            return [] if before is None else [tf.cast(before, tf.float32)]

        found = tracing.Compiled(before_squashing, shape)(tf.constant(self.trial(shape).rows))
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
        units = self.trial(shape).outputs[self.output_number or 0][0].size
        return tf.reshape(tf.cast(scores, tf.float32), (-1, units))

    def logits_function(self, shape: tuple[int, ...]) -> Callable[[Any], Any]:
        logits = super().logits_function(shape)
        if self.head(shape).before_squashing and not self._has_attached_logits(shape):
            return tf.function(logits, autograph=False)  # Only a graph can be followed back.
        # Stock ART traces it with AutoGraph, which warns of our Python that it cannot rewrite.
        return tf.autograph.experimental.do_not_convert(logits)

    def _has_attached_logits(self, shape: tuple[int, ...]) -> bool:
        output = self._output(tf.constant(self.trial(shape).rows), shape, {})
        return hasattr(output, tracing.ATTACHED_LOGITS)

    def compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        widest_layer = max((layer.width(None) for layer in self.layers(shapes[0])), default=1)
        graph = tracing.Compiled(function, *shapes)

        def call(*batches: np.ndarray) -> list[np.ndarray]:
            results = graph(*(tf.constant(batch, tf.float32) for batch in batches))
            return [np.asarray(memoryview(result)) for result in results]  # with no copy

        return Reader(call, max(graph.widest(), widest_layer))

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
