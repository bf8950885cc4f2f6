"""What latentbn asks of a model. Keras, PyTorch and saved activations each answer in their way."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from latentbn.errors import InputError
from latentbn.inputs.arrays import Inputs, Shape
from latentbn.inputs.parts import Slots
from latentbn.models.heads import Ending, Head, read_head

# A "block" holds other layers, "scaling" brings raw values to scale, and "reordering" moves axes.
Kind = Literal["block", "nonlinear", "pooling", "scaling", "reordering", "saved", "other"]
_OTHER_TASKS = {"multi_label_classification": "multi-label", "regression": "a regression"}


def digest(*parts: Any) -> str:
    """A SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def array_digest(array: np.ndarray) -> str:
    """A SHA-256 of an array's shape and values."""
    return digest(array.shape, hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest())


def unordered_digest(digests: Iterable[str]) -> str:
    """One digest for many, whatever their order."""
    return digest(sorted(digests))


@dataclass(frozen=True)
class Fingerprint:
    """`weights` and `structure` (settings, constants and wiring) are digests.

    Neither sees into code such as a `forward`, so `response` and `slopes` hold a summary of the
    model's values and gradients for `rows`. Processors round differently, so they are compared
    within `tolerance`.
    """

    form: str
    version: str = ""  # of the framework
    weights: str = ""
    structure: str = ""
    response: tuple[float, ...] = ()  # empty if the model does not take the rows
    tolerance: float = 0.0
    slopes: tuple[float, ...] = ()
    rows: np.ndarray | None = field(default=None, compare=False, repr=False)  # None up to 0.2

    def difference(self, other: "Fingerprint") -> str | None:
        """How `other` differs from this one, or None if it is the same model."""
        if self.form != other.form:
            return f"it was fitted on {self.form}, not on {other.form}"
        if self.weights != other.weights:
            return "the weights differ"
        # Another release of the framework may spell the same settings another way.
        if self.version == other.version and self.structure != other.structure:
            return "the settings, constants or wiring differ"
        pairs = {
            "values": (self.response, other.response),
            "gradients": (self.slopes, other.slopes),
        }
        for what, (own, new) in pairs.items():
            if (
                own
                and new
                and not (len(own) == len(new) and np.allclose(own, new, 0, self.tolerance))
            ):
                return f"it computes other {what} from the same weights"
        return None


@dataclass(frozen=True)
class Layer:
    """A layer and its output for one input. `channel_axis` is an index into `shape`."""

    name: str
    shape: tuple[int, ...]
    channel_axis: int | None = None
    kind: Kind = field(default="other", compare=False)
    has_weights: bool = field(default=False, compare=False)
    attends: bool = field(default=False, compare=False)  # It is one block of a transformer.

    @property
    def space(self) -> tuple[int, ...]:
        """The axes of `shape` that do not count channels."""
        if len(self.shape) < 2:
            return ()
        if self.channel_axis is None:
            raise InputError(
                f"Layer {self.name!r} has shape {self.shape} per input, and averaging it over "
                "space needs its channel axis. Save it as lb.Activations(..., channel_axis=1) "
                "for channels first, or with -1 for channels last."
            )
        return tuple(a for a in range(len(self.shape)) if a != self.channel_axis % len(self.shape))

    def width(self, pooling: str | None) -> int:
        """The number of neurons, or with pooling of channels."""
        pooled = self.space if pooling else ()
        return math.prod(size for axis, size in enumerate(self.shape) if axis not in pooled)


@dataclass(frozen=True)
class Probe:
    """What to read from a layer: a row per input, times `matrix` if given.

    The row has all neurons, or each channel's `"mean"` or `"rms"` (root mean square) over space.
    """

    layer: Layer
    pooling: str | None = None
    matrix: Any = field(default=None, compare=False)

    def rows(self, output: Any, xp: Any = np) -> Any:
        """The rows of a float32 batch, before `matrix`. `xp` is NumPy, torch or keras.ops."""
        axes = tuple(axis + 1 for axis in self.layer.space) if self.pooling else ()
        output = output * output if self.pooling == "rms" else output
        output = xp.mean(output, axes) if axes else output
        output = xp.sqrt(output) if self.pooling == "rms" else output
        return xp.reshape(output, (-1, self.layer.width(self.pooling)))


class Reader(NamedTuple):
    """A function of batches, and the most values that it holds at once for one input."""

    call: Callable[..., list[np.ndarray]]
    widest: int
    in_threads: bool = True  # whether other threads than the user's may call it


@dataclass(frozen=True)
class Declared:
    """What a model says in its `transformers` or `timm` configuration, or else None."""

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


class Model(ABC):
    """A model in one of its forms. `shape` is always that of one input.

    Resampling and input gradients are extras, which `RunnableModel` adds.
    """

    def __init__(self, given: Any, head: str | int | None) -> None:
        self.given, self.head_argument = given, head
        self.output_number, self.named_head = read_head(head)

    @abstractmethod
    def inputs(
        self, x: Any, shape: Shape | None = None, columns: Sequence[str] | None = None
    ) -> Inputs:
        """`x` as the model takes it, in the shape and with the columns seen at fitting, if any."""

    @abstractmethod
    def layers(self, shape: tuple[int, ...]) -> list[Layer]:
        """The layers that can be read, in the order in which they run."""

    @abstractmethod
    def ending(self, shape: tuple[int, ...]) -> Ending:
        """What shows how the output is to be read."""

    @abstractmethod
    def reader(self, shape: tuple[int, ...], probes: Sequence[Probe | Head]) -> Reader:
        """One pass that gives an array per probe. For a `Head` it is the scores that it reads."""

    @abstractmethod
    def fingerprint(self, shape: tuple[int, ...]) -> Fingerprint:
        """What tells this model from any other."""

    def tried_on(self, inputs: Inputs) -> Self:
        """The model as a few of these inputs show it. Ask that one for its layers and its head."""
        return self

    def as_fitted(self, fitted: Fingerprint, shape: tuple[int, ...]) -> Self:
        """The model as the rows of a fingerprint show it."""
        return self

    def input_shape(self) -> Shape | None:
        """The shape of one input, if the model states it."""
        return None

    def declared(self) -> Declared:
        """Its task, class names, padding token and image size, as far as it states them."""
        return declared_by(self.given)

    def slots(self) -> Slots:
        """The model's arguments, for inputs with several parts."""
        return Slots()

    def difference(self, fitted: Fingerprint, shape: tuple[int, ...]) -> str | None:
        """How this model differs from the one that `fitted` was taken of, if it does."""
        return fitted.difference(self.fingerprint(shape))

    def stamp(self) -> bytes:
        """A summary of the weights, cheap enough to take at every use."""
        return b""

    def why_unreadable(self, name: str) -> str | None:
        """For a layer that exists but never runs under its name: the cause and the remedy."""
        return None

    def unreadable(self, shape: tuple[int, ...]) -> dict[Layer, str]:
        """The layers that run but are not among `layers`, each with the cause."""
        return {}

    def head(self, shape: tuple[int, ...]) -> Head:
        """How the output becomes logits. Anything but a classifier is refused."""
        return self.ending(shape).head(self.named_head, self.declared().other_task)

    def n_classes(self, shape: tuple[int, ...]) -> int:
        """The number of logits."""
        return max(2, self.ending(shape).scores.shape[1])
