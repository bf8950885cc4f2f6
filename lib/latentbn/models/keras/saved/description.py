"""Read the JSON in which a model file describes its layers and its training."""

import json
from collections.abc import Iterator
from typing import Any

_CODE_CARRIERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}


class Unsupported(Exception):
    """A model file holds something that cannot be rebuilt. The message completes "It has ..."."""


def objects(description: Any) -> Iterator[dict[str, Any]]:
    """Every serialised Keras object inside a description."""
    if isinstance(description, dict):
        if isinstance(description.get("class_name"), str):
            yield description
        description = list(description.values())
    if isinstance(description, list):
        for item in description:
            yield from objects(item)


def code_carrier(description: Any) -> str | None:
    """The kind of the first layer that would run code from the file, if there is one."""
    kinds = (entry["class_name"] for entry in objects(description))
    return next((kind for kind in kinds if kind in _CODE_CARRIERS), None)


def _plain(entry: dict[str, Any]) -> Any:
    kind, content = entry.get("class_name"), entry.get("config", entry.get("items"))
    if kind == "__ellipsis__":
        return Ellipsis
    if kind in ("__tuple__", "__numpy__", "__tensor__", "TensorShape"):
        return content["value"] if isinstance(content, dict) else content
    return entry


def parse_keras_2(text: str | bytes) -> Any:
    """A description by Keras 2, whose releases wrap tuples and arrays in different ways."""
    return json.loads(text, object_hook=_plain)


def loss_name(training: Any) -> str | None:
    """The name of the one loss in a file's training settings, or None."""
    loss = training.get("loss") if isinstance(training, dict) else None
    while not isinstance(loss, str):
        if isinstance(loss, dict) and "class_name" in loss:
            wrapper = loss["class_name"] in ("function", "__tuple__")
            loss = loss.get("config", loss.get("items")) if wrapper else loss["class_name"]
        elif isinstance(loss, dict | list) and len(loss) == 1:  # by the one output's name or place
            [loss] = loss.values() if isinstance(loss, dict) else loss
        else:
            return None
    return loss
