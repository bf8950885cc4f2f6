"""Run one of the paper's six attacks on a Keras or PyTorch classifier, and report its strength."""

import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentbn.attacks import ATTACKS, batched, checks
from latentbn.attacks.gradients import module_classifier
from latentbn.errors import InputError, require_choice
from latentbn.inputs.arrays import spans
from latentbn.inputs.bounds import as_bounds, require_within
from latentbn.inputs.labels import as_labels
from latentbn.models.forms import InputsLike, ModelLike, as_model, runnable_form, tried
from latentbn.models.runnable import RunnableModel
from latentbn.models.tap import BATCHES_AT_ONCE, Tap
from latentbn.progress import progress

# isort: split
from art.attacks import evasion

BATCH_SIZE = 64
BATCHES_PER_TICK = 8  # of the progress bar
# With other settings ART may draw random numbers or keep state, so batches must take turns.
_STATELESS = {"batch_size", "candidates", "confidence", "eps", "eps_step", "max_iter", "step_share"}
IMPLEMENTATIONS = ("fast", "art", "art_compiled", "art_2021")
_STOCK = {
    "fgsm": evasion.FastGradientMethod,
    "pgdlinf": evasion.ProjectedGradientDescent,
    "pgdl2": evasion.ProjectedGradientDescent,
    "cwlinf": evasion.CarliniLInfMethod,
    "cwl2": evasion.CarliniL2Method,
    "deepfool": evasion.DeepFool,
}
# What an implementation runs in place of ART's own class.
_OWN: dict[str, dict[str, Any]] = {
    "fast": {
        "pgdlinf": batched.CycleSkippingPGD,
        "cwlinf": batched.BatchedCarliniLInf,
        "cwl2": batched.BatchedCarliniL2,
        "deepfool": batched.BatchedDeepFool,
    },
    "art_2021": {"pgdlinf": batched.CycleSkippingPGD, "pgdl2": batched.DampedPGDL2},
}


class Attacker:
    """An attack set up once for a model, to be called on many batches. See `attack`."""

    def __init__(
        self,
        name: str,
        model: ModelLike,
        shape: tuple[int, ...],
        clip_values: tuple[Any, Any] | None = (0, 1),
        implementation: str = "fast",
        output: str = "logits",
        **settings: Any,
    ) -> None:
        require_choice("attack", name, ATTACKS)
        require_choice("implementation", implementation, IMPLEMENTATIONS)
        require_choice("output", output, ("logits", "softmax"))
        checks.require_settings(settings, may_be_unbounded=name.startswith("pgd"))
        fast, self.clip_values = implementation == "fast", clip_values
        self.bounds = as_bounds(clip_values, shape)
        if clip_values is None and (name == "cwl2" or (name == "cwlinf" and not fast)):
            raise InputError(
                "This Carlini-Wagner attack searches between the lowest and the highest value, so "
                "it needs clip_values. Pass the range that inputs can have."
            )
        # Without bounds, only the first inputs tell whether the default sizes suit them.
        self._unchecked: tuple[str, dict[str, Any]] | None = name, settings
        form = self.form = runnable_form(model)
        checks.require_gradient(form, shape)
        self.classifier = _classifier_for(form)(
            form,
            form.logits_function(shape),
            softmax=output == "softmax",
            by_margin=fast and name == "pgdl2",
            stock=implementation == "art",
            nb_classes=form.n_classes(shape),
            input_shape=shape,
            clip_values=checks.for_art(self.bounds),
            preprocessing=None,
        )
        settings = {"batch_size": BATCH_SIZE, **checks.with_defaults(name, settings)}
        settings |= checks.sizes_for(name, settings, shape)
        # ART's CarliniLInfMethod has no bound, so results beyond it count as failures.
        self.late_bound = settings.pop("eps") if name == "cwlinf" and not fast else None
        self.batch_size = settings["batch_size"]
        self.side_by_side = fast and set(settings) <= _STATELESS and form.in_threads()
        method = (_STOCK | _OWN.get(implementation, {}))[name]
        self.method = _configured(name, method, self.classifier, settings)

    def __call__(self, x: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        low, high = self.bounds
        require_within(x, self.bounds)
        if self._unchecked:
            checks.warn_if_ill_sized(*self._unchecked, self.bounds, x)
            self._unchecked = None
        with self.form.differentiating():
            labels = self.classifier.predict(x).argmax(axis=1) if labels is None else labels
            one_hot = np.eye(self.classifier.nb_classes, dtype=np.float32)[labels]
            moved = self._generate(x.copy(), one_hot)
        # A value that rounding has put a hair beyond its bound may stay there.
        moved = np.clip(moved, np.minimum(low, x), np.maximum(high, x)).astype(np.float32)
        if self.late_bound is not None:
            beyond = (np.abs(moved - x) > self.late_bound).reshape(len(x), -1).any(axis=1)
            moved[beyond] = x[beyond]
        return moved

    def _generate(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if not self.side_by_side:
            return self.method.generate(x, y)
        # A batch thins out as its inputs finish, and alone it would then leave cores idle.
        with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
            parts = spans(len(x), self.batch_size)
            return np.concatenate([*pool.map(lambda s: self.method.generate(x[s], y[s]), parts)])


def _classifier_for(form: RunnableModel) -> Callable[..., Any]:
    if "torch" in form.packages:
        return module_classifier
    from latentbn.attacks.keras_classifier import keras_classifier  # It imports TensorFlow.

    return keras_classifier


def _configured(
    name: str, method: Callable[..., Any], classifier: Any, settings: dict[str, Any]
) -> Any:
    accepted = list(inspect.signature(method).parameters)[1:]
    if unknown := sorted(set(settings) - set(accepted)):
        raise InputError(f"{name} has no setting {unknown[0]!r}. It has: {', '.join(accepted)}.")
    implied = {"verbose": False, "eps_step": settings.get("eps")}
    implied["norm"] = 2 if name == "pgdl2" else np.inf
    try:
        return method(classifier, **{k: v for k, v in implied.items() if k in accepted} | settings)
    except (TypeError, ValueError) as error:  # ART's own checks of its settings
        raise InputError(f"{name} cannot take these settings. {error}") from error


def attack(
    name: str,
    model: ModelLike,
    x: InputsLike,
    y: ArrayLike | None = None,
    clip_values: tuple[ArrayLike, ArrayLike] | None = (0, 1),
    *,
    implementation: str = "fast",
    output: str = "logits",
    head: str | int | None = None,
    **settings: Any,
) -> np.ndarray:
    """Change inputs slightly, so that a classifier's predictions change.

    Parameters
    ----------
    name
        "fgsm", "pgdlinf", "pgdl2", "cwlinf", "cwl2" or "deepfool".
    model
        A Keras model or a PyTorch module.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    y
        The classes to move away from. None takes the model's predictions.
    clip_values
        The lowest and highest value: each a number, or an array with one per column or channel,
        wherever the channels are. None sets no bounds.
    implementation
        "fast" is ours. "art" runs the Adversarial Robustness Toolbox as it comes, and
        "art_compiled" its attacks on compiled gradients. "art_2021" is that with the `pgdl2` of
        the paper's day, which leaves confident inputs where they are.
    output
        "logits" or "softmax": what is attacked. The paper's set-up is "softmax" with "art_2021".
    head
        What the model returns, where that is unclear: "logits", "softmax" or "sigmoid". A
        number picks one of several outputs.
    **settings
        Such as `eps` or `confidence`. They replace the paper's. `eps` and `eps_step` may have a
        number per column or channel too, except for "pgdl2".

    Returns
    -------
    numpy.ndarray
        The attacked inputs, in the shape of `x`.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> moved = lb.attack("fgsm", model, x[:8], eps=0.05)
    >>> round(float(abs(moved - x[:8]).max()), 3)
    0.05
    """
    model, inputs = tried(runnable_form(model, head), x)
    if y is not None:
        inputs.require_in_order("y")
    attacker = Attacker(name, model, inputs.shape, clip_values, implementation, output, **settings)
    labels: Any = None if y is None else as_labels(y, len(inputs), attacker.classifier.nb_classes)
    size = attacker.batch_size * (BATCHES_PER_TICK if attacker.side_by_side else 1)
    parts = progress(spans(len(inputs), size), name)
    moved = np.vstack([attacker(inputs.take(s), None if y is None else labels[s]) for s in parts])
    return moved.reshape(x.shape) if isinstance(x, np.ndarray) else moved


def attack_report(
    model: ModelLike, x: InputsLike, x_adv: InputsLike, *, head: str | int | None = None
) -> pd.Series:
    """How well an attack did, and how far it moved the inputs.

    Parameters
    ----------
    model
        A Keras model, a PyTorch module, or None if `x` holds saved `Activations`.
    x
        The clean inputs.
    x_adv
        Their attacked copies, row for row.
    head
        What the model returns, where that is unclear: "logits", "softmax" or "sigmoid". A
        number picks one of several outputs.

    Returns
    -------
    pandas.Series
        `success_rate` is the share of predictions changed, and `unchanged` that of inputs left as
        they were. The mean and the largest L2 and L-infinity distances follow.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> lb.attack_report(model, x, x)[["success_rate", "unchanged"]].tolist()
    [0.0, 1.0]
    """
    form = as_model(model, head)
    clean, moved = form.inputs(x), form.inputs(x_adv)
    clean.require_in_order("x_adv")
    moved.require_in_order("x")
    if len(shapes := {(len(inputs), *inputs.shape): None for inputs in (clean, moved)}) > 1:
        raise InputError("x has shape {}, but x_adv has {}.".format(*shapes))
    form = form.tried_on(clean)
    tap = Tap(form, clean.shape, [form.head(clean.shape)])
    before, after = (tap.read(inputs)[0].argmax(axis=1) for inputs in (clean, moved))
    change = (moved.take(slice(None)) - clean.take(slice(None))).reshape(len(clean), -1)
    l2, linf = np.linalg.norm(change, axis=1), np.abs(change).max(axis=1)
    report = {
        "success_rate": np.mean(before != after),
        "unchanged": np.mean(linf == 0),
        "mean_l2": l2.mean(),
        "max_l2": l2.max(),
        "mean_linf": linf.mean(),
        "max_linf": linf.max(),
    }
    return pd.Series(report, dtype=float)
