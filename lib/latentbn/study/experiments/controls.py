"""Control experiments for the paper's claims. Each returns a tidy table."""

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp, mannwhitneyu

import latentbn as lb
from latentbn.attacks import ATTACKS
from latentbn.paper.distances import HEADLINE, distances
from latentbn.paper.intervals import encode
from latentbn.paper.pairwise import code_pairwise
from latentbn.paper.sensitivity import code_sensitivity
from latentbn.progress import progress
from latentbn.study.data.datasets import LAYERS, load_images, split_test_set
from latentbn.study.data.profiles import get_profile
from latentbn.study.experiments.sweep import DISCRETISATIONS, N_FEATURES, Sweep, stock_images

NOISE_ADJUSTMENTS = 8


def noise_like(x: np.ndarray, attacked: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`x` plus Gaussian noise with each image's L2 norm under the attack, after clipping."""

    def norms(change: np.ndarray) -> np.ndarray:
        return np.sqrt(np.sum(change**2, axis=tuple(range(1, x.ndim)), keepdims=True))

    wanted, noise = norms(attacked - x), rng.standard_normal(x.shape, dtype=np.float32)
    for _ in range(NOISE_ADJUSTMENTS):
        noise *= wanted / np.maximum(norms(np.clip(x + noise, 0, 1) - x), 1e-12)
    return np.clip(x + noise, 0, 1)


def halves(n_images: int, run: int, part: str = "report") -> tuple[np.ndarray, ...]:
    """A run's two halves of a part of the test images, and an order that shuffles the first.

    The design images are the part `"choice"`, on which a best setting is chosen.
    """
    design, *others = split_test_set(n_images)
    rows, rng = design if part == "choice" else np.concatenate(others), np.random.default_rng(run)
    first, second = rng.permutation(rows)[: len(rows) // 2 * 2].reshape(2, -1)
    return first, second, rng.permutation(first)


def _shift_controls(sweep: Sweep, part: str) -> list[dict[str, object]]:
    images, rng, rows = {"clean": sweep.clean}, np.random.default_rng(0), []
    for name, x in sweep.attacked().items():
        images |= {name: x, f"{name} noise": noise_like(sweep.clean, x, rng)}
    for settings, found in sweep.probabilities(images, ["pca"]):
        first, second, shuffled = halves(len(sweep.clean), settings["run"], part)
        others = {("none", "second clean sample"): found["clean"][second]}
        for name in ATTACKS:
            others[name, "attack"] = found[name][first]
            others[name, "noise of the same size"] = found[f"{name} noise"][first]
            others[name, "attack, shuffled"] = found[name][shuffled]
        for (attack, comparison), other in others.items():
            row = settings | {"attack": attack, "comparison": comparison, "n_inputs": len(first)}
            row |= distances(found["clean"][first], other)[list(HEADLINE)].to_dict()
            # These two ignore order, and compare with clean images that are not the originals.
            unrelated = found["clean"][first if attack == "none" else second]
            row["ks_p_value"] = ks_2samp(unrelated, other, method="asymp").pvalue
            row["auroc"] = mannwhitneyu(unrelated, other, method="asymptotic")[0] / len(first) ** 2
            rows.append(row)
    return rows


def shift_controls(profile: str, part: str = "report") -> pd.DataFrame:
    """Distances from half of a part's images to their attacks and to three controls, under PCA."""
    sweeps = (Sweep(dataset, profile) for dataset in get_profile(profile).datasets)
    return pd.DataFrame([row for sweep in sweeps for row in _shift_controls(sweep, part)])


def weight_controls(profile: str) -> pd.DataFrame:
    """Algorithm 1 as printed, for every run and discretisation, beside decision importance."""
    tables = []
    for dataset in get_profile(profile).datasets:
        sweep = Sweep(dataset, profile)
        held_out = load_images(dataset, profile).x_test[: sweep.profile.n_ranked]
        for run, draw in enumerate(progress(sweep.draws, f"{dataset} weights")):
            bn = lb.Abstraction(sweep.model.load(), LAYERS, n_features=N_FEATURES, random_state=run)
            bn.fit(sweep.fitting_inputs(run))
            decision = lb.decision_importance(bn, held_out, random_state=run)["decision"].to_numpy()
            for discretisation in DISCRETISATIONS:
                cuts, network = sweep.network(run, "pca", discretisation)
                table = code_sensitivity(network, encode(draw.arrays["pca"], cuts), 1, run)
                keys = {"dataset": dataset, "run": run, **discretisation, "feature": table.index}
                tables.append(pd.DataFrame(keys).join(table).assign(decision=decision))
    return pd.concat(tables, ignore_index=True)


def zero_controls(profile: str) -> pd.DataFrame:
    """Table 2's cells for each real network, and for random codes that no network made."""
    cases = {}
    for dataset in get_profile(profile).datasets:
        sweep = Sweep(dataset, profile)
        cuts, network = sweep.network(0, "pca", DISCRETISATIONS[2])
        cases[dataset] = network, encode(sweep.draws[0].arrays["pca"], cuts)
    noise = np.random.default_rng(0).integers(5, size=(get_profile(profile).n_fit, 9))
    cases["random codes"] = lb.LayeredNetwork([[5] * 3] * 3).fit(noise), noise
    rows = []
    for source, (network, codes) in cases.items():
        layer = np.array([i for i, _ in network.nodes])
        matrix, steps = code_pairwise(network, codes), layer[None, :] - layer[:, None]
        cells = {"next layer": steps == 1, "two layers on": steps == 2, "earlier layers": steps < 0}
        rows.append({"source": source} | {name: matrix[at].mean() for name, at in cells.items()})
    return pd.DataFrame(rows)


def setup_controls(profile: str) -> pd.DataFrame:
    """The corrected attacks beside the paper's own set-up, on MNIST."""
    return compare_setups(Sweep("mnist", profile)).reset_index()


def attack_strength(sweep: Sweep) -> pd.DataFrame:
    """`attack_report` for each attack on the sweep's images."""

    model = sweep.model.load()
    reports = {
        name: lb.attack_report(model, sweep.clean, x) for name, x in sweep.attacked().items()
    }
    return pd.DataFrame(reports).T.rename_axis("attack")


def compare_setups(sweep: Sweep) -> pd.DataFrame:
    """Both set-ups on the first images: strength, and distances averaged over PCA abstractions."""

    clean, corrected = sweep.clean[: sweep.profile.n_stock], sweep.attacked()
    images = {}
    for name in ATTACKS:
        images[f"{name}/corrected"] = corrected[name][: len(clean)]
        images[f"{name}/paper"] = stock_images(sweep.model, name, clean)
    found = [p for _, p in sweep.probabilities({"clean": clean, **images}, ["pca"])]
    rows = {}
    for key, x in images.items():
        strength = lb.attack_report(sweep.model.load(), clean, x)
        measured = pd.DataFrame([distances(p["clean"], p[key]) for p in found]).mean()
        rows[tuple(key.split("/"))] = pd.concat(
            [strength[["success_rate", "unchanged", "mean_l2"]], measured[["l2", "cos", "af"]]]
        )
    return pd.DataFrame(rows).T.rename_axis(["attack", "setup"])
