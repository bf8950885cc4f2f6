"""Recompute part of the committed sweep from nothing, to show that today's code still gives it."""

import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.attacks.attack import attack
from latentbn.method.distances import DISTANCES, distances
from latentbn.study.data import paths
from latentbn.study.data.datasets import LAYERS, load_images, load_network
from latentbn.study.experiments.sweep import DISCRETISATIONS, fitting_images

# (extraction, run, discretisation). FGSM is the one attack cheap enough to make afresh.
SAMPLE = (("pca", 0, 0), ("ica", 2, 6), ("rbf_kpca", 4, 3))


def recomputed_sample() -> pd.DataFrame:
    """Rows made through the public interface with no cache, and their largest relative change."""
    committed = pd.read_csv(paths.bundled("data", "results", "adversarial_shift.csv"))
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_test
    attacked, rows = attack("fgsm", model, x), []
    for extraction, run, number in SAMPLE:
        discretisation = DISCRETISATIONS[number]
        bn = Abstraction(model, LAYERS, extraction, random_state=run, **discretisation)
        bn.fit(fitting_images("mnist", "paper", run))
        found = distances(bn.probability(x), bn.probability(attacked))
        key = {"dataset": "mnist", "attack": "fgsm", "extraction": extraction, "run": run}
        key |= discretisation
        stored = committed.merge(pd.DataFrame([key]))[list(DISTANCES)].iloc[0]
        rows.append(key | {"largest_change": (found / stored - 1).abs().max()})
    return pd.DataFrame(rows)
