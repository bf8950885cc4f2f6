"""A model that can be run, as in Keras and PyTorch: read, edited and differentiated by hooks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from latentbn.errors import InputError, NoGradientError
from latentbn.inputs.parts import Packed
from latentbn.models import trial as trials
from latentbn.models.heads import Head
from latentbn.models.protocol import Probe, Reader
from latentbn.models.tried import TriedModel

# Gets a layer's output as a float32 batch, and may return a change to add to it.
Hook = Callable[[Any], Any]


class RunnableModel(TriedModel):
    """A model that can be run. `xp` is its framework's module of array functions."""

    xp: Any
    packages: tuple[str, ...]  # those that run it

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
