"""How strong the attacks are, and how the corrected ones differ from the paper's own set-up."""

import pandas as pd

from latentbn.attacks.settings import ATTACKS
from latentbn.method.distances import distances
from latentbn.study.experiments.sweep import Sweep, stock_images


def attack_strength(sweep: Sweep) -> pd.DataFrame:
    """`attack_report` for each attack on the sweep's images."""
    from latentbn.attacks.attack import attack_report

    model = sweep.model.load()
    reports = {name: attack_report(model, sweep.clean, x) for name, x in sweep.attacked().items()}
    return pd.DataFrame(reports).T.rename_axis("attack")


def compare_setups(sweep: Sweep) -> pd.DataFrame:
    """Both set-ups on the first images: strength, and distances averaged over PCA abstractions."""
    from latentbn.attacks.attack import attack_report

    clean, corrected = sweep.clean[: sweep.profile.n_stock], sweep.attacked()
    images = {}
    for name in ATTACKS:
        images[f"{name}/corrected"] = corrected[name][: len(clean)]
        images[f"{name}/paper"] = stock_images(sweep.model, name, clean)
    found = [p for _, p in sweep.probabilities({"clean": clean, **images}, ["pca"])]
    rows = {}
    for key, x in images.items():
        strength = attack_report(sweep.model.load(), clean, x)
        measured = pd.DataFrame([distances(p["clean"], p[key]) for p in found]).mean()
        rows[tuple(key.split("/"))] = pd.concat(
            [strength[["success_rate", "unchanged", "mean_l2"]], measured[["l2", "cos", "af"]]]
        )
    return pd.DataFrame(rows).T.rename_axis(["attack", "setup"])
