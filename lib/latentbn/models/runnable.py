"""A model that can be run, as in Keras and PyTorch: read, edited and differentiated by hooks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from latentbn.errors import InputError, NoGradientError, RejectedError, spelt, warn
from latentbn.inputs.arrays import Inputs, Shape, as_inputs
from latentbn.inputs.files import other_reading
from latentbn.inputs.parts import Packed
from latentbn.models import trial as trials
from latentbn.models.heads import Ending, Head
from latentbn.models.protocol import Fingerprint, Layer, Model, Probe, Reader
from latentbn.models.trial import FIRST_ROWS, OTHER_ORDER, TRIAL_ROWS, Pass, Trial, trial_inputs

# Gets a layer's output as a float32 batch, and may return a change to add to it.
Hook = Callable[[Any], Any]


USUAL_BATCH_SIZES = (1, 2, 8, 10, 16, 20, 32, 50, 64, 100, 128)


def _example_rows(inputs: Inputs) -> np.ndarray | None:
    """Finite rows from all over the inputs, repeated if there are too few."""
    rows = inputs.values(np.linspace(0, len(inputs) - 1, len(OTHER_ORDER)).round().astype(int))
    rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(axis=1)]
    return rows[np.arange(len(OTHER_ORDER)) % len(rows)] if len(rows) else None


class RunnableModel(Model):
    """A model that can be run. `xp` is its framework's module of array functions."""

    xp: Any
    packages: tuple[str, ...]  # those that run it
    channels_first = False  # in images, by the framework's custom
    takes_first_output = False  # with a note, where others refuse to choose

    def __init__(self, given: Any, head: str | int | None) -> None:
        super().__init__(given, head)
        self._examples: dict[tuple[int, ...], np.ndarray | None] = {}
        self._trials: dict[tuple[tuple[int, ...], bool], Trial] = {}
        self._endings: dict[tuple[int, ...], Ending] = {}
        self._fingerprints: dict[tuple[int, ...], Fingerprint] = {}

    @abstractmethod
    def _passes(self, shape: tuple[int, ...], batches: Sequence[np.ndarray]) -> list[Pass]:
        """Run each batch and watch every layer. One that shows no channel axis has None."""

    @abstractmethod
    def _made_up_response(self, shape: tuple[int, ...]) -> Trial:
        """The sizes and outputs for `trial_inputs`. Stored fingerprints depend on every detail."""

    @abstractmethod
    def _ending(self, shape: tuple[int, ...], plain: Ending) -> Ending:
        """`plain`, with what the model's last steps and its loss show."""

    @abstractmethod
    def _digests(self) -> Fingerprint:
        """The fingerprint without its response."""

    @abstractmethod
    def _scores(
        self, x: Any, shape: tuple[int, ...], hooks: Mapping[str, Hook], head: Head | None
    ) -> Any:
        """As `forward`, with hooks that get each output as the model lays it out."""

    @abstractmethod
    def compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        """A function of tensors as one of NumPy batches. The first batch is the inputs."""

    @abstractmethod
    def gradient(self, function: Callable[[Any], Any], x: Any, weights: Any = None) -> Any:
        """The values of a function, and the gradient of their weighted sum by `x` or None."""

    @abstractmethod
    def rounds_coarsely(self) -> bool:
        """Whether it runs on a GPU that may multiply in TF32."""

    @abstractmethod
    def embedding_table(self, name: str) -> np.ndarray | None:
        """An embedding layer's table, or None for any other layer."""

    @abstractmethod
    def constant(self, array: np.ndarray) -> Any:
        """A float32 tensor where the model runs."""

    def in_threads(self) -> bool:
        """Whether several threads may take gradients at once."""
        return True

    def _detached(self, rows: Any) -> Any:
        """`rows`, safe from a later layer that works in place."""
        return rows

    def inputs(
        self, x: Any, shape: Shape | None = None, columns: Sequence[str] | None = None
    ) -> Inputs:
        expected = shape or self.input_shape()
        if isinstance(x, Inputs) and (other := other_reading(x, self.channels_first)):
            if expected is None:
                likelier = self._accepts(other) or not self._accepts(x)
            else:
                likelier = other.shape == expected != x.shape
            if likelier and x.label_columns:
                warn(f"Column {x.label_columns[0]!r} looks like a label and is no feature.")
            x = other if likelier else replace(x, from_images=False, label_columns=())
        inputs = as_inputs(x, expected, columns, self.slots())
        if (inputs.shape, True) not in self._trials:
            self._examples[inputs.shape] = _example_rows(inputs)
        return inputs

    def _accepts(self, inputs: Inputs, n_rows: int = FIRST_ROWS) -> bool:
        rows = inputs.values(np.arange(n_rows) % len(inputs))
        with suppress(Exception):  # A model's own code can raise anything.
            return bool(self._passes(inputs.shape, [np.nan_to_num(rows)]))
        return False

    def trial(self, shape: tuple[int, ...]) -> Trial:
        """What the user's rows of this shape show, or until there are any, made-up ones."""
        rows = self._examples.get(shape)
        if (key := (shape, rows is not None)) not in self._trials:
            self._trials[key] = self._tried(shape, rows)
            self._endings.pop(shape, None)
        return self._trials[key]

    def _tried(self, shape: tuple[int, ...], rows: np.ndarray | None) -> Trial:
        plans = [] if rows is None else [[rows[:FIRST_ROWS], rows[OTHER_ORDER], rows[:FIRST_ROWS]]]
        # If the user's rows fail and made-up ones do not, reading will name the row to blame.
        plans.append([trial_inputs(shape), trial_inputs(shape, TRIAL_ROWS + 1)])
        errors: list[Exception] = []
        for batches in plans:
            try:
                passes = self._passes(shape, batches)
                break
            except (InputError, MemoryError):
                raise
            except Exception as error:  # A model's own code can raise anything.
                errors.append(error)
        else:
            raise RejectedError(self._rejection(shape, rows, errors[0])) from errors[0]
        number, count = self.output_number or 0, len(passes[0].outputs)
        if number >= count:
            raise InputError(f"{spelt('head')} picks output {number}, but the model has {count}.")
        mask = shape.mask if isinstance(shape, Packed) else None
        return trials.judged(batches[0], passes, mask.shape[0] if mask else None, number)

    def _rejection(self, shape: tuple[int, ...], rows: np.ndarray | None, error: Exception) -> str:
        tried = () if rows is None else USUAL_BATCH_SIZES
        inputs = Inputs(rows, packing=shape if isinstance(shape, Packed) else None)
        seen = f"does not take inputs of shape {shape}"
        if size := next((n_rows for n_rows in tried if self._accepts(inputs, n_rows)), None):
            seen = f"takes a batch of {size} of these inputs, but must take any batch size"
        return f"The model {seen}. It raised {trials.quoted(error)}."

    def layers(self, shape: tuple[int, ...]) -> list[Layer]:
        return self.trial(shape).layers

    def unreadable(self, shape: tuple[int, ...]) -> dict[Layer, str]:
        return self.trial(shape).unreadable

    def ending(self, shape: tuple[int, ...]) -> Ending:
        trial = self.trial(shape)
        if shape in self._endings:
            return self._endings[shape]
        n_rows, output = trial.rows.shape[:1], trial.outputs[self.output_number or 0]
        shapes = [it.shape[1:] for it in trial.outputs if it.shape[:1] == n_rows]
        if len(shapes) > 1 and self.output_number is None:
            found = f"The model has {len(trial.outputs)} outputs, of shapes {shapes} per input."
            remedy = f"Pick the class scores with {spelt('head=')} and their number, from 0."
            if not self.takes_first_output:
                raise InputError(f"{found} {remedy}")
            warn(f"{found} The first output is taken. {remedy}")
        if output.shape[:1] != n_rows:
            raise InputError("This needs a classifier, but the output has no row per input.")
        plain = Ending(output, tolerance=0.02 if trial.half_precision else 1e-4)
        return self._endings.setdefault(shape, self._ending(shape, plain))

    def fingerprint(self, shape: tuple[int, ...]) -> Fingerprint:
        if shape not in self._fingerprints:
            found = self._digests()
            with suppress(Exception):  # Many a model rejects made-up inputs, and has no response.
                trial, again = self._made_up_response(shape), self._made_up_response(shape)
                repeatable = np.allclose(trial.response(), again.response(), rtol=0, atol=1e-4)
                found = replace(
                    found,
                    response=tuple(trial.response().tolist()) * repeatable,
                    tolerance=trials.HALF_TOLERANCE if trial.half_precision else trials.TOLERANCE,
                )
            self._fingerprints[shape] = found
        return self._fingerprints[shape]

    def forward(
        self,
        x: Any,
        hooks: Mapping[str, Hook],
        head: Head | None,
        shape: tuple[int, ...] | None = None,
        raw_hooks: Mapping[str, Hook] | None = None,
    ) -> Any:
        """Run a batch in inference mode, and return the (inputs, units) scores for `head`.

        A hook gets a row per input, with the mean over any steps that are not padding. A raw hook
        runs before it, and gets every step.
        """
        shape, xp, called = shape or tuple(x.shape[1:]), self.xp, set()
        places, raw_hooks = self.trial(shape).places, raw_hooks or {}
        real = shape.is_real(x, xp) if isinstance(shape, Packed) else None

        def over_real_steps(hook: Hook, output: Any, axis: int) -> Any:
            spread = [size if i == axis else 1 for i, size in enumerate(output.shape)]
            counts = xp.reshape(real, (-1, *spread[1:]))
            n_real = xp.clip(xp.sum(xp.where(counts, 1.0, 0.0), axis), 1, 1e9)
            change = hook(xp.sum(xp.where(counts, output, 0.0), axis) / n_real)
            return None if change is None else change[(slice(None),) * axis + (None,)]

        def apply(name: str, output: Any) -> Any:
            own, batch_axis, step_axis = places[name]
            output = xp.moveaxis(output, batch_axis, 0) if batch_axis else output
            sizes = zip_longest(output.shape, (x.shape[0], *own), fillvalue=-1)
            if any(None not in pair and pair[0] != pair[1] for pair in sizes):
                return None
            called.add(name)
            change = raw_hooks[name](output) if name in raw_hooks else None
            if name in hooks:  # Beside a raw hook it only reads.
                hook, output = hooks[name], output if change is None else output + change
                edit = (
                    hook(output)
                    if step_axis is None
                    else over_real_steps(hook, output, step_axis + 1)
                )
                change = edit if change is None else change
            return (
                change if change is None or not batch_axis else xp.moveaxis(change, 0, batch_axis)
            )

        names = dict.fromkeys([*hooks, *raw_hooks])
        scores = self._scores(x, shape, {n: partial(apply, n) for n in names if n in places}, head)
        for name in names.keys() - called:
            causes = {layer.name: cause for layer, cause in self.unreadable(shape).items()}
            raise InputError(f"Layer {name!r} {causes.get(name, trials.OTHER_ROWS)}. Name another.")
        return scores

    def logits_function(self, shape: tuple[int, ...]) -> Callable[[Any], Any]:
        """A differentiable map from a batch of tensors to its logits, for the attacks."""
        head = self.head(shape)
        return lambda x: head.logits(self.forward(x, {}, head, shape), self.xp)

    def read(
        self,
        x: Any,
        shape: tuple[int, ...],
        probes: Sequence[Probe | Head],
        raw_hooks: Mapping[str, Hook] | None = None,
    ) -> list[Any]:
        """A tensor per probe, from a batch of tensors."""
        found: dict[int, Any] = {}

        def keep(name: str, output: Any) -> None:
            for number, probe in enumerate(probes):
                if isinstance(probe, Probe) and probe.layer.name == name:
                    rows, matrix = probe.rows(output, self.xp), probe.matrix
                    own = self._detached(rows) if matrix is None else rows @ self.constant(matrix)
                    found[number] = own

        layers = [probe.layer for probe in probes if isinstance(probe, Probe)]
        hooks = {layer.name: partial(keep, layer.name) for layer in layers}
        head = next((probe for probe in probes if isinstance(probe, Head)), None)
        scores = self.forward(x, hooks, head, shape, raw_hooks)
        return [scores if isinstance(p, Head) else found[i] for i, p in enumerate(probes)]

    def reader(self, shape: tuple[int, ...], probes: Sequence[Probe | Head]) -> Reader:
        shapes = {layer.name: layer.shape for layer in self.layers(shape)}
        for layer in (probe.layer for probe in probes if isinstance(probe, Probe)):
            if shapes.get(layer.name, layer.shape) != layer.shape:
                raise InputError(
                    f"Layer {layer.name!r} had shape {layer.shape} at fitting, but has "
                    f"{shapes[layer.name]} for these inputs. Pad them to the length of the fitting "
                    "inputs, or fit on a layer with one step per token."
                )
        return self.compiled(lambda x: self.read(x, shape, probes), shape)

    def editor(self, shape: tuple[int, ...], features: Mapping[Probe, Any], head: Head) -> Reader:
        """(inputs, values, chosen) -> [scores], with the chosen features set to those values.

        `features` has each probe's linear extractor: its `matrix`, `offset` and `directions`.
        """
        ends = np.cumsum([0, *(len(maps.offset) for maps in features.values())]).tolist()

        def edit(probe: Probe, wanted: Any, chosen: Any) -> Hook:
            maps, layer = features[probe], probe.layer
            # The same change at every position moves a channel's mean by it.
            pooled = layer.space if probe.pooling else ()
            spread = [1 if axis in pooled else size for axis, size in enumerate(layer.shape)]

            def hook(output: Any) -> Any:
                current = probe.rows(output, self.xp) @ self.constant(maps.matrix)
                gap = chosen * (wanted - (current + self.constant(maps.offset)))
                return self.xp.reshape(gap @ self.constant(maps.directions), (-1, *spread))

            return hook

        def edited(x: Any, values: Any, chosen: Any) -> list[Any]:
            hooks = {
                probe.layer.name: edit(probe, values[:, start:end], chosen[:, start:end])
                for probe, start, end in zip(features, ends, ends[1:], strict=False)
            }
            return [self.forward(x, hooks, head, shape)]

        return self.compiled(edited, shape, (ends[-1],), (ends[-1],))

    def differentiator(self, shape: tuple[int, ...], probes: Sequence[Probe]) -> Reader:
        """(inputs, weights) -> [the gradient of each input's weighted sum of readings].

        Each probe needs a `matrix`, and `weights` has a column for each of their columns.
        """

        def gradient(x: Any, weights: Any) -> list[Any]:
            def total(x: Any) -> Any:
                return self.xp.sum(self.xp.concatenate(self.read(x, shape, probes), 1) * weights)

            if (found := self.gradient(total, x)[1]) is None:
                raise NoGradientError
            return [found]

        return self.compiled(gradient, shape, (sum(p.matrix.shape[1] for p in probes),))
