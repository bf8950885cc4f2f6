"""A model that can be run, as in Keras and PyTorch: read, edited and differentiated by hooks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from latentbn.errors import InputError, NoGradientError, RejectedError, warn
from latentbn.inputs.arrays import ALL, GIVEN_ROWS, Inputs, Shape, as_inputs
from latentbn.inputs.files import other_reading
from latentbn.inputs.parts import Named, Packed, Slots, as_array
from latentbn.models import earlier, trial as trials
from latentbn.models.heads import Ending, Head
from latentbn.models.layers import BATCH_FIRST
from latentbn.models.protocol import Fingerprint, Layer, Model, Probe, Reader
from latentbn.models.trial import (
    FIRST_ROWS,
    MADE_UP_ROWS,
    OTHER_ORDER,
    Examples,
    Pass,
    Trial,
    made_up_inputs,
)

# Gets a layer's output as a float32 batch, and may return a change to add to it.
Hook = Callable[[Any], Any]
USUAL_BATCH_SIZES = (1, 2, 8, 10, 16, 20, 32, 50, 64, 100, 128)


class RunnableModel(Model):
    """A model that can be run, as a trial on its `examples`, or else on made-up rows, shows it.

    `xp` is its framework's module of array functions.
    """

    xp: Any
    packages: tuple[str, ...]  # those that run it
    channels_first = False  # in images, by the framework's custom

    def __init__(
        self, given: Any, head: str | int | None, examples: Examples | None = None
    ) -> None:
        super().__init__(given, head)
        self.examples = examples
        self._trials: dict[tuple[int, ...], Trial] = {}
        self._endings: dict[tuple[int, ...], Ending] = {}

    @abstractmethod
    def _signature(self) -> Slots:
        """The model's arguments."""

    @abstractmethod
    def plain_outputs(self, batch: np.ndarray | Named) -> list[np.ndarray]:
        """Call the model as its user would, with no hooks."""

    @abstractmethod
    def passes(self, shape: tuple[int, ...], batches: Sequence[np.ndarray]) -> list[Pass]:
        """Run each batch and watch every layer. One that shows no channel axis has None."""

    @abstractmethod
    def _ending(self, trial: Trial, plain: Ending) -> Ending:
        """`plain`, with what the model's last steps and its loss show."""

    @abstractmethod
    def digests(self) -> Fingerprint:
        """The fingerprint without its response."""

    @abstractmethod
    def _scores(
        self, x: Any, shape: tuple[int, ...], hooks: Mapping[str, Hook], head: Head | None
    ) -> Any:
        """As `forward`, with hooks that get each output as the model lays it out."""

    @abstractmethod
    def _compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        """As `compiled`, for inputs of one length."""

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

    def differentiating(self) -> AbstractContextManager[Any]:
        """In this block gradients work, whatever the user has turned off around it."""
        return nullcontext()

    def own_precision(self) -> AbstractContextManager[Any]:
        """In this block the model rounds as its weights do, whatever the user has set around it."""
        return nullcontext()

    def with_examples(self, examples: Examples | None) -> Self:
        """The same model, to be tried on these."""
        return type(self)(self.given, self.head_argument, examples)

    def tried_on(self, inputs: Inputs) -> Self:
        known = self.examples is not None and self.examples.shape == inputs.shape
        model = self if known else self.with_examples(trials.examples_of(inputs))
        model.trial(inputs.shape)
        model.require_own_output(inputs)
        return model

    def as_fitted(self, fitted: Fingerprint, shape: tuple[int, ...]) -> Self:
        rows, own = fitted.rows, self.examples
        if rows is None or (own is not None and np.array_equal(own.stand_ins, rows)):
            return self
        return self.with_examples(Examples(shape, rows, rows))

    def slots(self) -> Slots:
        known: dict[str, bool] = {}

        def ignores(batch: Named, name: str) -> bool:
            if name not in known:
                known[name], few = False, {key: part[:2] for key, part in batch.items()}
                rest = {key: part for key, part in few.items() if key != name}
                # Any use of a part that has no values would show, whatever the other parts hold.
                calls = few, rest, few | {name: few[name][:0]}
                with suppress(Exception):  # A model's own code can raise anything.
                    whole, *others = (self._plain_output(it) for it in calls)
                    known[name] = all(trials.alike(whole, it, coarse=False) for it in others)
            return known[name]

        return self._signature()._replace(ignores=ignores)

    def _plain_output(self, batch: np.ndarray | Named) -> np.ndarray:
        return self.plain_outputs(batch)[self.output_number or 0]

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
        return as_inputs(x, expected, columns, self.slots())

    def _accepts(self, inputs: Inputs, n_rows: int = FIRST_ROWS) -> bool:
        rows = np.nan_to_num(inputs.values(np.arange(n_rows) % len(inputs)))
        with suppress(Exception):  # A model's own code can raise anything.
            return bool(self.with_examples(None).passes(inputs.shape, [rows]))
        return False

    def trial(self, shape: tuple[int, ...]) -> Trial:
        """What the examples show, or made-up rows if there are none of this shape."""
        if shape not in self._trials:
            own = self.examples
            like = own and (
                own.shape == shape or (isinstance(shape, Packed) and shape.is_like(own.shape))
            )
            if own and like and own.shape != shape:
                found = self.trial(own.shape)
            else:
                found = self._tried(shape, own.rows if own and like else None)
            if isinstance(shape, Packed) and shape.mask:
                found = found.for_steps(
                    shape.mask.shape[0], trials.n_steps_of(found.shape, found.rows) or 1
                )
            self._trials[shape] = found
        return self._trials[shape]

    def _tried(self, shape: tuple[int, ...], rows: np.ndarray | None) -> Trial:
        plans = [] if rows is None else [[rows[:FIRST_ROWS], rows[OTHER_ORDER], rows[:FIRST_ROWS]]]
        # If the user's rows fail and made-up ones do not, reading will name the row to blame.
        plans.append([made_up_inputs(shape), made_up_inputs(shape, MADE_UP_ROWS + 1)])
        errors: list[Exception] = []
        for batches in plans:
            try:
                passes = self.passes(shape, batches)
                break
            except (InputError, MemoryError):
                raise
            except Exception as error:  # A model's own code can raise anything.
                errors.append(error)
        else:
            raise RejectedError(self._rejection(shape, rows, errors[0])) from errors[0]
        number, count = self.output_number or 0, len(passes[0].outputs)
        if number >= count:
            raise InputError(f"`head` picks output {number}, but the model has {count}.")
        passes[0] = passes[0]._replace(coarse=passes[0].coarse or self.rounds_coarsely())
        return trials.judged(shape, batches[0], passes, number)

    def _rejection(self, shape: tuple[int, ...], rows: np.ndarray | None, error: Exception) -> str:
        tried = () if rows is None else USUAL_BATCH_SIZES
        inputs = Inputs(rows, packing=shape if isinstance(shape, Packed) else None)
        seen, declared = f"does not take inputs of shape {shape}", self.declared().image_shape
        if size := next((n_rows for n_rows in tried if self._accepts(inputs, n_rows)), None):
            seen = f"takes a batch of {size} of these inputs, but must take any batch size"
        elif isinstance(shape, Packed) and any(
            len(p.shape) != 1 for p in shape.parts if "mask" in p.name
        ):
            seen += ". A loader must yield batches, and a list or a dataset single inputs"
        elif declared and declared != shape:
            seen += f". It declares {declared}, to which `resize=True` brings image files"
        elif len(shape) == 3 and not declared:
            seen += ", and declares no size for `resize=True` to bring image files to"
        return f"The model {seen}. It raised {trials.quoted(error)}."

    def require_own_output(self, inputs: Inputs) -> None:
        """Refuse inputs unless we get what a plain call gives for a few of them as they came."""
        given: Any
        start, given = inputs.as_given or (0, inputs.stored[:GIVEN_ROWS])
        n_rows = len(next(iter(given.values())) if isinstance(given, dict) else given)
        rows = replace(inputs, index=None).values(slice(start, start + n_rows))
        scaled = inputs.scale is not None or inputs.offset is not None
        if scaled or (not inputs.as_given and np.array_equal(rows, given)):
            return
        try:
            own = self._plain_output(given).reshape(n_rows, -1)
            ours = as_array(self.forward(self.constant(rows), {}, Head(), inputs.shape))
        except Exception:  # Reading will name the row that the model rejects.
            return
        if not trials.alike(own, ours, self.trial(inputs.shape).first.coarse):
            raise InputError(
                f"The model gives other outputs for {inputs.source} as they came than as latentbn "
                "holds them, in float32 with seven digits. Centre or rescale large values, such as "
                "times, before they reach the model."
            )

    def is_moved_by_padding(self, shape: Packed, rows: np.ndarray) -> bool:
        """Whether the most padded of a few inputs with a mask gets another output without it."""
        twice = rows[[shape.padding(rows).sum(axis=1).argmax()] * 2]
        given, coarse = shape.unpacked(twice), self.trial(shape).first.coarse
        kept = np.flatnonzero(shape.is_real(twice)[0])
        bare = given | {
            it.name: given[it.name][:, kept] for it in shape.parts if shape.has_steps(it)
        }
        with suppress(Exception):  # It may take one length only.
            padded, plain = self._plain_output(given), self._plain_output(bare)
            return padded.shape == plain.shape and not trials.alike(
                padded, plain, coarse, noise=1e-3
            )
        return False

    def layers(self, shape: tuple[int, ...]) -> list[Layer]:
        return self.trial(shape).layers

    def unreadable(self, shape: tuple[int, ...]) -> dict[Layer, str]:
        return self.trial(shape).unreadable

    def ending(self, shape: tuple[int, ...]) -> Ending:
        trial, number = self.trial(shape), self.output_number or 0
        if trial.shape in self._endings:
            return self._endings[trial.shape]
        n_rows, outputs = len(trial.rows), trial.first.outputs
        shapes = [it.shape[1:] for it in outputs if it.shape[:1] == (n_rows,)]
        if (
            len(outputs) > 1
            and self.output_number is None
            and (len(shapes) > 1 or not outputs[0].ndim)
        ):
            raise InputError(
                f"The model has {len(outputs)} outputs, of shapes {shapes} per input. Pick the "
                f"class scores with `head=` and their number, from 0."
            )
        small, large = outputs[number].shape, trial.larger.outputs[number].shape
        if small[:1] != (n_rows,) or small == large:
            raise InputError(
                f"This needs a classifier, but the output has no row per input: its shape is "
                f"{small} for {n_rows} inputs, and {large} for more. {BATCH_FIRST}"
            )
        plain = Ending(outputs[number], tolerance=0.02 if trial.first.coarse else 1e-4)
        return self._endings.setdefault(trial.shape, self._ending(trial, plain))

    def response(self, shape: tuple[int, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """A summary of its values, and one of its gradients, on the rows that it is tried on."""
        trial = self.trial(shape)
        untrusted = trial.larger.layers.keys() - trial.places.keys()
        values = trials.response_values(trial.larger, self.output_number or 0, untrusted)
        return values, trials.response_slopes(self, trial)

    def fingerprint(self, shape: tuple[int, ...]) -> Fingerprint:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        found, own = self.digests(), self.examples
        if own is None:
            return found
        rows = own.stand_ins
        twin = self if own.rows is rows else self.with_examples(own._replace(rows=rows))
        with suppress(InputError), self.own_precision():
            trial = twin.trial(own.shape)
            # A fitted object is later tried on these rows, so they must show the same layers.
            if len(trial.rows) == FIRST_ROWS and set(self.layers(own.shape)) <= set(trial.layers):
                tolerance = trials.COARSE_TOLERANCE if trial.first.coarse else trials.TOLERANCE
                response, slopes = twin.response(own.shape)
                return replace(
                    found, response=response, tolerance=tolerance, slopes=slopes, rows=rows
                )
        return found

    def difference(self, fitted: Fingerprint, shape: tuple[int, ...]) -> str | None:
        if fitted.rows is None:
            return fitted.difference(earlier.fingerprint_of_0_2(self, fitted, shape))
        own = self.as_fitted(fitted, shape).fingerprint(shape)
        rejected = None if own.response else "it does not take inputs like those at fitting"
        return fitted.difference(own) or rejected

    def compiled(self, function: Callable[..., list[Any]], *shapes: tuple[int, ...]) -> Reader:
        """A function of tensors as one of NumPy batches. The first batch is the inputs."""
        reader, shape = self._compiled(function, *shapes), shapes[0]
        if not (isinstance(shape, Packed) and shape.mask and shape.mask.ragged):
            return reader

        def by_length(*batches: np.ndarray) -> list[np.ndarray]:
            lengths = shape.lengths(batches[0])
            groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
            found = [reader.call(*(batch[rows] for batch in batches)) for rows in groups]
            back = np.argsort(np.concatenate(groups))
            return [np.concatenate(pieces)[back] for pieces in zip(*found, strict=True)]

        return reader._replace(call=by_length)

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
        is for a layer of (inputs, steps, channels). It runs first, and gets every step.
        """
        shape, xp, called = shape or tuple(x.shape[1:]), self.xp, set()
        places, raw_hooks = self.trial(shape).places, raw_hooks or {}
        real: Any = shape.is_real(x, xp) if isinstance(shape, Packed) else None
        lengths = shape.lengths(x, xp) if isinstance(shape, Packed) else None
        if lengths is not None:
            real, filler = (
                real[:, : lengths[0]],
                xp.zeros_like(x[:, lengths[0] : real.shape[1], None]),
            )

        def over_real_steps(hook: Hook, output: Any, axis: int) -> Any:
            counts = real[tuple(ALL if a in (0, axis) else None for a in range(len(output.shape)))]
            n_real = xp.clip(xp.sum(xp.where(counts, 1.0, 0.0), axis), 1, 1e9)
            change = hook(xp.sum(xp.where(counts, output, 0.0), axis) / n_real)
            return None if change is None else change[(ALL,) * axis + (None,)]

        def over_all_steps(hook: Hook, output: Any) -> Any:
            if lengths is None:
                return hook(output)
            return hook(xp.concatenate([output, filler * output[:, :1]], 1))[:, : lengths[0]]

        def apply(name: str, output: Any) -> Any:
            own, batch_axis, step_axis = places[name]
            output = xp.moveaxis(output, batch_axis, 0) if batch_axis else output
            wanted = [real.shape[1] if a == step_axis else size for a, size in enumerate(own)]
            sizes = zip_longest(output.shape, (x.shape[0], *wanted), fillvalue=-1)
            if any(None not in pair and pair[0] != pair[1] for pair in sizes):
                return None
            called.add(name)
            change = over_all_steps(raw_hooks[name], output) if name in raw_hooks else None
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
            cause = causes.get(name, trials.OTHER_ROWS if real is None else trials.OTHER_LENGTH)
            raise InputError(f"Layer {name!r} {cause}. Name another.")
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
        heads: list[Any] = [*dict.fromkeys(it for it in probes if isinstance(it, Head))]
        head, *others = heads or [None]
        scores = {head: self.forward(x, hooks, head, shape, raw_hooks)}
        scores |= {other: self.forward(x, {}, other, shape) for other in others}
        return [scores[p] if isinstance(p, Head) else found[i] for i, p in enumerate(probes)]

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

        width, trial = sum(probe.matrix.shape[1] for probe in probes), self.trial(shape)
        reader = self.compiled(gradient, shape, (width,))
        if trial.shape == shape:
            weights = trials.uneven_weights(len(trial.rows), width)
            if not np.nan_to_num(reader.call(trial.rows, weights)[0]).any():  # as after rounding
                raise NoGradientError
        return reader
