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
    numbered = settings.get("id2label") or dict(enumerate(settings.get("label_names", ())))
    names = [str(numbered[number]) for number in sorted(numbered, key=int)]
    placeholders = [f"LABEL_{number}" for number in range(len(names))]
    return names if len(names) > 1 and names != placeholders else None


def _image_shape(settings: dict[str, Any]) -> tuple[int, ...] | None:
    if np.shape(settings.get("input_size", ())) == (3,):
        return tuple(settings["input_size"])
    if np.shape(size := settings.get("image_size", ())) not in ((), (2,)):
        return None
    return settings.get("num_channels", 3), *np.broadcast_to(size, 2).tolist()


def declared_by(*holders: Any) -> Declared:
    """Read the configurations of a model and of those that it only wraps. The first one wins."""
    settings: dict[str, Any] = {}
    for holder in reversed(holders):
        for name in ("pretrained_cfg", "config"):
            settings |= _settings(getattr(holder, name, None))
    task = _OTHER_TASKS.get(settings.get("problem_type", ""))
    return Declared(
        task, _class_names(settings), settings.get("pad_token_id"), _image_shape(settings)
    )
