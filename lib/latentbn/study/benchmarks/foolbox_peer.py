"""Three attacks beside Foolbox's, with setting up and tracing counted on both sides."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from latentbn.attacks.attack import Attacker, attack, attack_report
from latentbn.errors import InputError, spelt
from latentbn.inputs.arrays import spans
from latentbn.models.forms import runnable_form
from latentbn.models.keras.backend import keras, tf
from latentbn.models.tap import BATCHES_AT_ONCE
from latentbn.study.benchmarks.measure import at_least, timed
from latentbn.study.data.datasets import load_images, load_network

# Ours: Foolbox's class, its settings, its batch size, and the speed-up that we aim at.
# Like ours it runs two batches at a time, in the size that was fastest on training images.
PEERS: dict[str, tuple[str, dict[str, Any], int, float]] = {
    "deepfool": ("L2DeepFoolAttack", {}, 64, 4),
    "cwl2": ("DDNAttack", {}, 96, 3),
    "pgdlinf": ("LinfPGD", {"abs_stepsize": 0.01, "steps": 100, "random_start": False}, 96, 1.3),
}
CHEAPER = {"deepfool": {"candidates": 3}, "cwl2": {"steps": 50}, "pgdlinf": {"steps": 40}}
L2_ALLOWANCE = {"deepfool": 1, "cwl2": 1.05, "pgdlinf": np.inf}  # PGD is bounded in L-infinity.


def require_foolbox() -> None:
    """Stop before anything is measured if the peer is missing."""
    if not find_spec("foolbox"):
        raise InputError(
            "Measuring speed needs Foolbox. Install latentbn's benchmark extra, or show the "
            f"stored measurements with {spelt('from_results=True')}."
        )


def foolbox_attack(name: str, model: Any, logits: Any, x: np.ndarray, **changes: Any) -> np.ndarray:
    """Foolbox's peer of our attack. A Keras model comes with its `logits_function`."""
    import eagerpy
    import foolbox

    kind, settings, size, _ = PEERS[name]
    if isinstance(model, keras.Model):
        weights = list(zip(model.weights, model.get_weights(), strict=True))

        # With its weights as variables, a compiled model would be differentiated by them as well.
        @tf.function(input_signature=[tf.TensorSpec((None, *x.shape[1:]))], autograph=False)
        def frozen(batch: Any) -> Any:
            with keras.StatelessScope(weights):
                return logits(batch)

        batches = [tf.constant(x[span]) for span in spans(len(x), size)]
        wrapped: Any = foolbox.TensorFlowModel(frozen, (0, 1), device=batches[0].device)
    else:
        batches = [runnable_form(model).constant(x[span]) for span in spans(len(x), size)]
        wrapped = foolbox.PyTorchModel(model.eval().requires_grad_(False), (0, 1), "cpu")
    method = getattr(foolbox.attacks, kind)(**settings | changes)
    bound = {"epsilon": 0.1} if name == "pgdlinf" else {}

    def run(batch: Any) -> Any:
        return method.run(wrapped, batch, eagerpy.astensor(wrapped(batch)).argmax(1).raw, **bound)

    with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
        return np.concatenate(list(pool.map(run, batches)))


def foolbox_runs(n_images: int = 192, rounds: int = 3) -> pd.DataFrame:
    """A row per run. Each starts from the model as loaded, so it traces its own graphs.

    Besides the rounds, each side takes one step on two images, which shows its fixed cost,
    and Foolbox runs once with cheaper settings.
    """
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_test[:n_images]
    logits, rows = runnable_form(model).logits_function(x.shape[1:]), []
    foolbox_attack("cwl2", model, logits, x[:2], steps=1)  # to import it
    for name, cheaper in CHEAPER.items():
        ours, theirs = partial(attack, name, model), partial(foolbox_attack, name, model, logits)
        label = ", ".join(f"{key}={value}" for key, value in cheaper.items())
        runs: list[tuple[str, Callable[[], np.ndarray]]] = [
            ("our start", partial(ours, x[:2], max_iter=1)),
            ("Foolbox's start", partial(theirs, x[:2], steps=1)),
            *[("ours", partial(ours, x)), ("Foolbox", partial(theirs, x))] * rounds,
            (f"Foolbox, {label}", partial(theirs, x, **cheaper)),
        ]
        for who, work in runs:
            seconds, moved = timed(work)
            row = {"attack": name, "run": who, "images": len(moved), "seconds": seconds}
            if "start" not in who:
                row |= attack_report(model, x, moved)[["success_rate", "mean_l2"]].to_dict()
            rows.append(row)
    return pd.DataFrame(rows)


def pgd_steps(n_images: int = 192) -> pd.DataFrame:
    """How many input gradients our PGD computes, and in how many calls."""
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_test[:n_images]
    attacker, sizes = Attacker("pgdlinf", model, x.shape[1:]), []
    gradient = attacker.classifier.weighted_loss_gradient

    def counted(batch: np.ndarray, *rest: np.ndarray) -> Any:
        sizes.append(len(batch))
        return gradient(batch, *rest)

    attacker.classifier.weighted_loss_gradient = counted
    attacker(x)
    return pd.DataFrame([{"images": len(x), "gradients": sum(sizes), "calls": len(sizes)}])


def beside_foolbox(runs: pd.DataFrame) -> pd.DataFrame:
    """The targets. One is met only with Foolbox's success rate or more, and a small enough L2."""
    rows = []
    for name, own in runs.groupby("attack", sort=False):
        ours, theirs = (own[own["run"] == who].reset_index() for who in ("ours", "Foolbox"))
        kind, _, _, target = PEERS[name]
        work = f"{name} on {ours['images'][0]} images"
        row = at_least(work, f"Foolbox's {kind}", ours["seconds"], theirs["seconds"], "s", target)
        row["met"] &= (ours["success_rate"] >= theirs["success_rate"]).all()
        row["met"] &= (ours["mean_l2"] <= L2_ALLOWANCE[name] * theirs["mean_l2"]).all()
        rows.append(row)
    return pd.DataFrame(rows)
