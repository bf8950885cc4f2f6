"""Run one of the paper's six attacks on any Keras classifier, and report its strength."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from latentbn.attacks.batched import BatchedCarliniL2, BatchedCarliniLInf, BatchedDeepFool
from latentbn.attacks.classifier import CompiledClassifier, MarginLoss, TensorFlowV2Classifier
from latentbn.attacks.settings import ATTACKS, SETTINGS
from latentbn.errors import InputError, require_choice
from latentbn.inputs.labels import as_labels
from latentbn.models.forms import as_model, keras_form
from latentbn.models.keras.backend import keras, tf
from latentbn.models.tap import Tap
from latentbn.progress import progress

# isort: split
from art.attacks import evasion

BATCH_SIZE = 64
IMPLEMENTATIONS = ("fast", "art", "art_compiled")
_STOCK = {
    "fgsm": evasion.FastGradientMethod,
    "pgdlinf": evasion.ProjectedGradientDescent,
    "pgdl2": evasion.ProjectedGradientDescent,
    "cwlinf": evasion.CarliniLInfMethod,
    "cwl2": evasion.CarliniL2Method,
    "deepfool": evasion.DeepFool,
}
_BATCHED = {"cwlinf": BatchedCarliniLInf, "cwl2": BatchedCarliniL2, "deepfool": BatchedDeepFool}


class Attacker:
    """An attack set up once for a model, to be called on many batches. See `attack`."""

    def __init__(
        self,
        name: str,
        model: keras.Model,
        shape: tuple[int, ...],
        clip_values: tuple[float, float] = (0, 1),
        implementation: str = "fast",
        output: str = "logits",
        **settings: Any,
    ) -> None:
        require_choice("attack", name, ATTACKS)
        require_choice("implementation", implementation, IMPLEMENTATIONS)
        require_choice("output", output, ("logits", "softmax"))
        if not (np.isfinite(clip_values).all() and clip_values[0] < clip_values[1]):
            raise InputError(f"clip_values must be finite and rising, not {clip_values}.")
        fast, self.clip_values = implementation == "fast", clip_values
        logits = keras_form(model).logits_function(shape)

        def scores(x: Any, training: bool = False) -> Any:
            return logits(x) if output == "logits" else tf.nn.softmax(logits(x))

        loss = keras.losses.CategoricalCrossentropy(from_logits=output == "logits")
        wrapper = TensorFlowV2Classifier if implementation == "art" else CompiledClassifier
        self.classifier = wrapper(
            model=scores,
            nb_classes=logits(tf.zeros((1, *shape))).shape[1],
            input_shape=shape,
            loss_object=MarginLoss() if fast and name == "pgdl2" else loss,
            clip_values=clip_values,
            preprocessing=None,
        )
        settings = {"batch_size": BATCH_SIZE, **SETTINGS[name], **settings}
        # ART's CarliniLInfMethod has no bound, so results beyond it count as failures.
        self.late_bound = settings.pop("eps") if name == "cwlinf" and not fast else None
        self.batch_size = settings["batch_size"]
        method = (_STOCK | _BATCHED if fast else _STOCK)[name]
        self.method = _configured(name, method, self.classifier, settings)

    def __call__(self, x: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        low, high = self.clip_values
        if x.min() < np.float32(low) or x.max() > np.float32(high):
            raise InputError(
                f"The inputs range from {x.min():g} to {x.max():g}, outside clip_values "
                f"{self.clip_values}. Rescale them, or pass their range as clip_values."
            )
        labels = self.classifier.predict(x).argmax(axis=1) if labels is None else labels
        one_hot = np.eye(self.classifier.nb_classes, dtype=np.float32)[labels]
        moved = np.clip(self.method.generate(x.copy(), one_hot), low, high).astype(np.float32)
        if self.late_bound is not None:
            beyond = np.abs(moved - x).reshape(len(x), -1).max(axis=1) > self.late_bound
            moved[beyond] = x[beyond]
        return moved


def _configured(
    name: str, method: Callable[..., Any], classifier: Any, settings: dict[str, Any]
) -> Any:
    accepted = list(inspect.signature(method).parameters)[1:]
    if unknown := sorted(set(settings) - set(accepted)):
        raise InputError(f"{name} has no setting {unknown[0]!r}. It has: {', '.join(accepted)}.")
    implied = {"verbose": False, "eps_step": settings.get("eps")}
    implied["norm"] = 2 if name == "pgdl2" else np.inf
    return method(classifier, **{k: v for k, v in implied.items() if k in accepted} | settings)


def attack(
    name: str,
    model: keras.Model,
    x: Any,
    y: Any = None,
    clip_values: tuple[float, float] = (0, 1),
    *,
    implementation: str = "fast",
    output: str = "logits",
    head: str | None = None,
    **settings: Any,
) -> np.ndarray:
    """Return attacked copies of `x`, in its shape.

    `name` is fgsm, pgdlinf, pgdl2, cwlinf, cwl2 or deepfool. The attack moves away from `y`, by
    default the model's predictions. `settings` such as `eps` or `confidence` replace the paper's.
    `implementation="art"` runs stock ART throughout, and `"art_compiled"` its attacks on compiled
    gradients. With `output="softmax"` either is the paper's own set-up.
    """
    model = keras_form(model, head)
    inputs = model.inputs(x)
    attacker = Attacker(name, model, inputs.shape, clip_values, implementation, output, **settings)
    labels = None if y is None else as_labels(y, len(inputs), attacker.classifier.nb_classes)
    size = attacker.batch_size
    spans = [slice(start, start + size) for start in range(0, len(inputs), size)]
    moved = np.concatenate(
        [
            attacker(inputs.take(s), None if labels is None else labels[s])
            for s in progress(spans, name)
        ]
    )
    return moved.reshape(x.shape) if isinstance(x, np.ndarray) else moved


def attack_report(model: keras.Model, x: Any, x_adv: Any, *, head: str | None = None) -> pd.Series:
    """The shares of predictions changed and of inputs left unchanged, and the norms reached."""
    form = as_model(model, head)
    clean, moved = form.inputs(x), form.inputs(x_adv)
    if len(shapes := {(len(inputs), *inputs.shape): None for inputs in (clean, moved)}) > 1:
        raise InputError("x has shape {}, but x_adv has {}.".format(*shapes))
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
