"""Compare the monitor with its baselines, on single inputs and on batches."""

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.monitor import Monitor
from latentbn.attacks.settings import ATTACKS
from latentbn.models.tap import logits
from latentbn.progress import progress
from latentbn.study.data.datasets import LAYERS, load_images, split_test_set
from latentbn.study.data.profiles import get_profile
from latentbn.study.experiments.attacked import attacked_images
from latentbn.study.experiments.baselines import Baselines, ks_rejections
from latentbn.study.experiments.sweep import fitting_images
from latentbn.study.running.portable import PortableModel

LEVEL = 0.05
BATCH_SIZES = (1, 2, 5, 10, 20, 50)
N_BATCHES = 500
MAX_DESIGN_IMAGES = 1_000
CONFIDENT, CONFIDENT_SHARE = "cwl2, confidence 20", 0.1
CORRUPTIONS = ("rotation", "blur", "noise")


def corrupted(x: np.ndarray) -> dict[str, np.ndarray]:
    """The images turned by 30 degrees, blurred by one pixel, and with noise of deviation 0.1."""
    noise = np.random.default_rng(0).normal(0, 0.1, x.shape).astype(np.float32)
    changed = (
        ndimage.rotate(x, 30, axes=(1, 2), reshape=False, order=1, mode="nearest"),
        ndimage.gaussian_filter(x, (0, 1, 1, 0)),
        x + noise,
    )
    return {name: np.clip(images, 0, 1) for name, images in zip(CORRUPTIONS, changed, strict=True)}


def _aurocs(clean: pd.DataFrame, shifted: pd.DataFrame) -> pd.Series:
    """Per column. It is undefined where no shifted input is left."""
    labels, both = np.repeat([0, 1], [len(clean), len(shifted)]), pd.concat([clean, shifted])
    return both.apply(lambda scores: roc_auc_score(labels, scores) if len(shifted) else np.nan)


class Detection:
    """One data set's detectors: fitted on training images, tuned on the design part of the test
    set, calibrated on a second part and scored on the rest."""

    def __init__(self, dataset: str, profile: str) -> None:
        portable, n_attacked = PortableModel.of(dataset, profile), get_profile(profile).n_attacked
        self.model, x_fit = portable.load(), fitting_images(dataset, profile, run=0)
        test = load_images(dataset, profile).x_test
        design, calibration, report = split_test_set(len(test))
        self.monitor = Monitor(self.model, LAYERS).fit(x_fit).calibrate(test[calibration])
        self.baselines = Baselines(Abstraction(self.model, LAYERS).fit(x_fit), x_fit)
        self.calibration_logits = logits(self.model, test[calibration])

        attacked = {name: attacked_images(portable, name, test[:n_attacked]) for name in ATTACKS}
        design, shown = design[design < n_attacked][:MAX_DESIGN_IMAGES], report[report < n_attacked]
        self.forms = self._best_forms(test[design], [x[design] for x in attacked.values()])

        originals = test[shown]
        few = originals[: round(CONFIDENT_SHARE * n_attacked)]
        self.images = {"clean": test[report]} | {name: x[shown] for name, x in attacked.items()}
        self.images |= corrupted(originals)
        self.images[CONFIDENT] = attacked_images(portable, "cwl2", few, confidence=20.0)
        self.logits = {name: logits(self.model, x) for name, x in self.images.items()}
        self.scores = {k: self._scores(x) for k, x in progress(self.images.items(), "scoring")}
        before = self.logits["clean"][report < n_attacked].argmax(axis=1)
        self.changed = {
            name: {
                "pixels": (x != originals[: len(x)]).reshape(len(x), -1).any(axis=1),
                "prediction": self.logits[name].argmax(axis=1) != before[: len(x)],
            }
            for name, x in self.images.items()
            if name != "clean"
        }

    def _best_forms(self, clean: np.ndarray, attacked: list[np.ndarray]) -> list[tuple[str, str]]:
        """For each baseline, the form with the best worst case over the attacks."""
        usual = self.baselines.scores(clean)
        worst = pd.DataFrame([_aurocs(usual, self.baselines.scores(x)) for x in attacked]).min()
        return list(worst.groupby(level=0, sort=False).idxmax())

    def _scores(self, x: np.ndarray) -> pd.DataFrame:
        scores = self.baselines.scores(x)[self.forms].droplevel(1, axis=1)
        scores.insert(0, "monitor", self.monitor.score(x))
        return scores

    def auroc(self, changed: str) -> pd.DataFrame:
        """A row per detector, over the images whose `pixels` or whose `prediction` changed."""
        table = pd.DataFrame(
            {
                name: _aurocs(self.scores["clean"], self.scores[name][masks[changed]])
                for name, masks in self.changed.items()
            }
        )
        table.insert(len(ATTACKS), "worst attack", table[list(ATTACKS)].min(axis=1))
        return table.rename_axis("detector")

    def counts(self) -> pd.DataFrame:
        """How many images each AUROC is taken over."""
        sums = {
            name: {k: m.sum() for k, m in masks.items()} for name, masks in self.changed.items()
        }
        return pd.DataFrame(sums).rename_axis("changed")

    def clean_alarm_rate(self) -> float:
        """The share of clean report images flagged at the 5% level."""
        return self.monitor.test_scores(self.scores["clean"]["monitor"]).flagged_share

    def batch_power(self) -> pd.DataFrame:
        """The share of random batches that each test rejects at the 5% level."""
        rng, rows = np.random.default_rng(0), []
        for name in progress(["clean", *ATTACKS, *CORRUPTIONS], "batches"):
            scores = self.scores[name]["monitor"].to_numpy()
            for size in BATCH_SIZES:
                batches = np.array([rng.choice(len(scores), size, False) for _ in range(N_BATCHES)])
                p_values = np.array([self.monitor.test_scores(scores[b]).p_value for b in batches])
                rejected = {"monitor": p_values <= LEVEL}
                rejected |= ks_rejections(
                    self.logits[name], batches, self.calibration_logits, LEVEL
                )
                rows += [(name, size, test, found.mean()) for test, found in rejected.items()]
        return pd.DataFrame(rows, columns=["inputs", "batch size", "test", "rejected"])
