"""What a model says about itself, in the configuration that `transformers` or `timm` gives it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_OTHER_TASKS = {"multi_label_classification": "multi-label", "regression": "a regression"}


@dataclass(frozen=True)
class Declared:
    """Each is None where the model does not say."""

    other_task: str | None = None  # than one class per input
    class_names: list[str] | None = None  # in the order of the logits
    padding_token: int | None = None
    image_shape: tuple[int, ...] | None = None  # channels, height, width


def _settings(config: Any) -> dict[str, Any]:
    """A configuration's values, over those of its parts for text and for images."""
    own = dict(config) if isinstance(config, Mapping) else getattr(config, "__dict__", {})
    parts = [_settings(own[name]) for name in ("text_config", "vision_config") if name in own]
    return {key: value for it in (*parts, own) for key, value in it.items() if value is not None}


def _class_names(settings: dict[str, Any]) -> list[str] | None:
    given = settings.get("id2label", settings.get("label_names", ()))
    numbered = given.items() if isinstance(given, Mapping) else enumerate(given)
    by_number = {str(number): str(name) for number, name in numbered}
    names = [by_number.get(str(number), "") for number in range(len(by_number))]
    placeholders = [f"LABEL_{number}" for number in range(len(names))]
    return names if len(names) > 1 and all(names) and names != placeholders else None


def _image_shape(settings: dict[str, Any]) -> tuple[int, ...] | None:
    size = np.ravel(settings.get("image_size", ())).tolist()
    own = settings.get("num_channels", 3), *size[:1], *size[-1:]
    shapes = np.ravel(settings.get("input_size", ())).tolist(), own if len(size) < 3 else ()
    return next((tuple(it) for it in shapes if list(map(type, it)) == [int] * 3), None)


def declared_by(*holders: Any) -> Declared:
    """Read the configurations of a model and of those that it only wraps. The first one wins."""
    settings: dict[str, Any] = {}
    for holder in reversed(holders):
        for name in ("pretrained_cfg", "config"):
            settings |= _settings(getattr(holder, name, None))
    task = _OTHER_TASKS.get(str(settings.get("problem_type")))
    return Declared(
        task, _class_names(settings), settings.get("pad_token_id"), _image_shape(settings)
    )
