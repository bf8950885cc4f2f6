"""A model that is known by trying it: its inputs, layers, ending and fingerprint."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from latentbn.errors import InputError, RejectedError, spelt, warn
from latentbn.inputs.arrays import Inputs, Shape, as_inputs
from latentbn.inputs.files import other_reading
from latentbn.inputs.parts import Packed
from latentbn.models import trial as trials
from latentbn.models.heads import Ending
from latentbn.models.protocol import Fingerprint, Layer, Model
from latentbn.models.trial import FIRST_ROWS, OTHER_ORDER, TRIAL_ROWS, Pass, Trial, trial_inputs

USUAL_BATCH_SIZES = (1, 2, 8, 10, 16, 20, 32, 50, 64, 100, 128)


def _example_rows(inputs: Inputs) -> np.ndarray | None:
    """Finite rows from all over the inputs, repeated if there are too few."""
    rows = inputs.values(np.linspace(0, len(inputs) - 1, len(OTHER_ORDER)).round().astype(int))
    rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(axis=1)]
    return rows[np.arange(len(OTHER_ORDER)) % len(rows)] if len(rows) else None


class TriedModel(Model):
    """`inputs` keeps a few rows, on which the model is tried before it is read."""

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
