"""Three attacks and Foolbox's, at several settings. Setting up and tracing count on both sides."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import eagerpy
import foolbox
import numpy as np
import pandas as pd
import torch
from networks import BATCHES_AT_ONCE, batches, networks
from timing import timed

import latentbn as lb
from latentbn.models.keras.backend import keras, tf
from latentbn.progress import progress

# Foolbox's class for each of ours, and the batch size that was fastest on training images.
PEERS = {
    "deepfool": (foolbox.attacks.L2DeepFoolAttack, 64),
    "cwl2": (foolbox.attacks.DDNAttack, 96),
    "pgdlinf": (partial(foolbox.attacks.LinfPGD, abs_stepsize=0.01, random_start=False), 96),
}
_TUNED = {"init_epsilon": 3, "gamma": 0.1}
# Each list has its cheapest setting first.
SETTINGS = {
    ("deepfool", "ours"): [{"candidates": 2, "step_share": share} for share in (1.1, 0.9, 0.7)]
    + [{"candidates": n} for n in (3, 10)],
    ("deepfool", "Foolbox"): [{"candidates": n} for n in (2, 3, 10)],
    ("cwl2", "ours"): [{"max_iter": n} for n in (6, 10, 14, 19, 26)],
    ("cwl2", "Foolbox"): [{"steps": 20, **_TUNED}, {"steps": 40, **_TUNED}, {"steps": 100}],
    ("pgdlinf", "ours"): [{"max_iter": n} for n in (40, 100)],
    ("pgdlinf", "Foolbox"): [{"steps": n} for n in (40, 100)],
}


def foolbox_attack(name: str, model: Any, x: np.ndarray, **settings: Any) -> np.ndarray:
    """Foolbox's peer of our attack, on the logits and two batches at a time."""
    kind, size = PEERS[name]
    if isinstance(model, keras.Model):
        logits = keras.Model(model.inputs[0], model.layers[-1].input)
        weights = list(zip(model.weights, model.get_weights(), strict=True))

        # With its weights as variables, a compiled model would be differentiated by them as well.
        @tf.function(input_signature=[tf.TensorSpec((None, *x.shape[1:]))], autograph=False)
        def frozen(batch: Any) -> Any:
            with keras.StatelessScope(weights):
                return logits(batch)

        tensors = list(map(tf.constant, batches(x, size)))
        wrapped = foolbox.TensorFlowModel(frozen, (0, 1), device=tensors[0].device)
    else:
        tensors = list(map(torch.from_numpy, batches(x, size)))
        wrapped = foolbox.PyTorchModel(model.requires_grad_(False), (0, 1), "cpu")
    method, bound = kind(**settings), {"epsilon": 0.1} if name == "pgdlinf" else {}

    def run(batch: Any) -> Any:
        return method.run(wrapped, batch, eagerpy.astensor(wrapped(batch)).argmax(1).raw, **bound)

    with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
        return np.concatenate(list(pool.map(run, tensors)))


def attack_runs(n_images: int, rounds: int, n_settings: int | None = None) -> pd.DataFrame:
    """A row per run: one on training images, to choose settings by, and `rounds` on test images."""
    rows, plan = [], list(product(networks(), ["design", *["test"] * rounds], SETTINGS))
    for (framework, model, train, test), part, (name, side) in progress(plan, "Attacks"):
        x = (train if part == "design" else test)[:n_images]
        attack = lb.attack if side == "ours" else foolbox_attack
        for number, setting in enumerate(SETTINGS[name, side][:n_settings]):
            seconds, moved = timed(partial(attack, name, model, x, **setting))
            label = ", ".join(f"{key}={value}" for key, value in setting.items())
            row = {"framework": framework, "attack": name, "side": side, "part": part}
            row |= {"number": number, "setting": label, "seconds": seconds}
            rows.append(row | dict(lb.attack_report(model, x, moved)[["success_rate", "mean_l2"]]))
    return pd.DataFrame(rows)
