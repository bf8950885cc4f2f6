"""Rebuild a model's layers and wiring from its description, without its weights."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from latentbn.models.keras.backend import keras
from latentbn.models.keras.files import layers, operations
from latentbn.models.keras.files.formats import Unsupported

Entry = dict[str, Any]
_GRAPHS = ("Functional", "Model")
_CONSTANT = "_CONSTANT_VALUE"
_RECURRENT = (keras.layers.RNN, keras.layers.Bidirectional)
_INNER_LAYERS = ("layer", "backward_layer", "cell", "cells")


def _is_link(value: Any) -> bool:
    """A link to a tensor reads [layer's name, its call, its output], perhaps with arguments."""
    shaped = isinstance(value, list) and len(value) in (3, 4)
    return shaped and isinstance(value[0], str) and isinstance(value[1], int)


def _links(value: Any) -> Iterator[list[Any]]:
    if _is_link(value):
        yield value
        value = value[3:]
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _links(item)


def _map_links(function: Callable[[list[Any]], Any], value: Any) -> Any:
    """`value` with its links replaced, in the spelling of Keras 2 or of Keras 3."""
    if _is_link(value):
        return function(value)
    if isinstance(value, list):
        return [_map_links(function, item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__keras_tensor__":
        return function(value["config"]["keras_history"])
    if value.get("class_name") == "__tuple__":
        return tuple(_map_links(function, value["config"]["value"]))
    if "class_name" in value:
        return _deserialize(value)
    return {key: _map_links(function, item) for key, item in value.items()}


def _deserialize(entry: Entry) -> Any:
    return keras.saving.deserialize_keras_object(entry, safe_mode=True)


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _input(settings: Entry, name: str | None = None) -> Any:
    shape = settings.get("batch_input_shape") or settings["batch_shape"]
    dtype = settings.get("dtype")
    return keras.Input(
        batch_shape=tuple(shape),
        dtype=dtype if isinstance(dtype, str) else None,
        name=name and layers.valid_name(name),
    )


def _reserve(name: str) -> None:
    """Keep Keras from giving a layer's name to an operation that it adds, as it does for masks."""
    numbered = re.fullmatch(r"([a-z_]+?)(?:_(\d{1,5}))?", name)
    if numbered and hasattr(keras.ops, numbered[1]):
        while keras.backend.get_uid(numbered[1]) <= int(numbered[2] or 0):
            pass


class Builder:
    """Builds the models of one file.

    Keras 3 numbers the calls of a nested model otherwise than Keras 2, and its reader of `.h5`
    loses operations and lists of axes. So the wiring is followed here, and Keras makes each layer.
    """

    def __init__(self, keras_2: bool, share: bool = False) -> None:
        self.keras_2, self.share = keras_2, share
        self._members: dict[int, list[Any]] = {}
        self._built: dict[str, list[Any]] = defaultdict(list)

    def members(self, model: keras.Model) -> list[keras.Layer]:
        """A model's layers in the file's order, which its weights follow."""
        return [m for m in self._members.get(id(model), model.layers) if isinstance(m, keras.Layer)]

    def build(self, entry: Entry) -> Any:
        """The model, layer or operation that an entry describes."""
        if not self.share:
            return self._new(entry)
        # A layer that several models share is marked only from its second appearance on.
        namesakes = self._built[entry["config"]["name"]]
        if "shared_object_id" not in entry or len(namesakes) != 1:
            namesakes.append(self._new(entry))
        return namesakes[-1]

    def _new(self, entry: Entry) -> Any:
        kind = entry["class_name"]
        if kind == "Sequential":
            return self._sequential(entry)
        if kind in _GRAPHS:
            return self._functional(entry["config"])
        if kind in operations.KERAS_2_KINDS:
            return operations.keras_2_operation(entry)
        if not self.keras_2 and (operation := operations.keras_3_operation(entry)):
            return _deserialize(operation)
        resolved = layers.resolve(entry, self.keras_2)
        if "module" not in resolved:
            return _deserialize(resolved)
        settings = resolved["config"]
        inner = {key: settings[key] for key in _INNER_LAYERS if settings.get(key)}
        for key, value in inner.items():
            many = isinstance(value, list)
            settings[key] = [self.build(item) for item in value] if many else self.build(value)
        kind = resolved["class_name"]
        layer = getattr(keras.layers, kind)(**settings) if inner else _deserialize(resolved)
        if self.keras_2:
            layers.hand_on(layer)
        return layer

    def _sequential(self, entry: Entry) -> keras.Model:
        settings = entry["config"]
        if isinstance(settings, list):  # up to Keras 2.2
            settings = {"layers": settings}
        first = settings["layers"][0]
        members = [self.build(e) for e in settings["layers"] if e["class_name"] != "InputLayer"]
        built = entry.get("build_config", {})
        shape = settings.get("build_input_shape") or built.get("input_shape")
        start = []
        if first["class_name"] == "InputLayer":
            start = [_input(first["config"], first["config"].get("name"))]
        elif shape := first["config"].get("batch_input_shape") or shape:
            start = [_input({"batch_shape": shape})]
        name = layers.valid_name(settings.get("name", "sequential"))
        model = keras.Sequential([*start, *members], name=name)
        self._members[id(model)] = members
        return model

    def _first_calls(self, settings: Entry) -> dict[str, int]:
        """The number of each layer's first call: 1 where Keras counted a model's construction."""
        numbers = defaultdict(list)
        nodes = [entry["inbound_nodes"] for entry in settings["layers"]]
        for name, call, *_ in _links([nodes if self.keras_2 else [], settings["output_layers"]]):
            numbers[name].append(call)
        if self.keras_2:
            return {name: min(calls) for name, calls in numbers.items()}
        return {e["name"]: 1 for e in settings["layers"] if e["class_name"] in _GRAPHS}

    def _functional(self, settings: Entry) -> keras.Model:
        outputs: dict[str, list[list[Any]]] = defaultdict(list)  # by layer, call and position
        members, waiting = {}, {}
        for entry in settings["layers"]:
            name = entry["name"]
            _reserve(name)
            if entry["class_name"] == "InputLayer":
                outputs[name].append([_input(entry["config"], name)])
            else:
                members[name], waiting[name] = self.build(entry), list(entry["inbound_nodes"])
        first_calls = self._first_calls(settings)

        def tensor(link: list[Any], offset: bool = self.keras_2) -> Any:
            name, call, position = link[:3]
            if name == _CONSTANT:
                return position
            return outputs[name][call - offset * first_calls.get(name, 0)][position]

        while any(waiting.values()):
            before = sum(map(len, waiting.values()))
            for name, calls in waiting.items():
                while calls:
                    try:
                        args, kwargs = _arguments(calls[0], tensor)
                    except IndexError:  # It needs a later call of a shared layer.
                        break
                    outputs[name].append(keras.tree.flatten(_call(members[name], args, kwargs)))
                    del calls[0]
            if sum(map(len, waiting.values())) == before:
                raise Unsupported("layers whose inputs no other layer gives")
        model = keras.Model(
            _single(_map_links(tensor, settings["input_layers"])),
            _single(_map_links(lambda link: tensor(link, True), settings["output_layers"])),
            name=layers.valid_name(settings.get("name") or "model"),
        )
        self._members[id(model)] = list(members.values())
        return model


def _call(layer: Any, args: list[Any], kwargs: Entry) -> Any:
    if isinstance(layer, _RECURRENT) and isinstance(args[0], list):
        # Keras 2 listed the first state as further inputs.
        sequence, *state = args[0]
        return layer(sequence, **kwargs | {"initial_state": state})
    return layer(*args, **kwargs)


def _arguments(call: Any, tensor: Callable[[list[Any]], Any]) -> tuple[list[Any], Entry]:
    if isinstance(call, dict) and "args" in call:  # Keras 3
        return _map_links(tensor, call["args"]), _map_links(tensor, call["kwargs"])
    # Keras 2 repeats the keyword arguments after each tensor of the first argument.
    keywords = next(_links(call))[3:] or [{}]
    return [_single(_map_links(tensor, call))], _map_links(tensor, keywords[0])
