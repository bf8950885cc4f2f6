"""Compare the monitor with its baselines: the shifts, and how often each detector errs on them."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

import latentbn as lb
from latentbn.attacks import ATTACKS
from latentbn.attacks.cached import attacked_images
from latentbn.models.forms import as_model, portable
from latentbn.models.layers import select_layers
from latentbn.models.tap import Probes
from latentbn.monitor.comparison import Readings, split_p_values, tested_rows
from latentbn.monitor.nodes import excess, version_1_nodes
from latentbn.monitor.surprise import batch_p_value
from latentbn.progress import progress
from latentbn.study.baselines import (
    LEVEL,
    Baselines,
    Seen,
    alarm_limit,
    batch_forms,
    drawn_batches,
)
from latentbn.study.datasets import LAYERS, load_images, model_path, split_test_set
from latentbn.study.profiles import get_profile
from latentbn.study.stock import fitting_images

MAX_ATTACKED, MAX_DESIGN_IMAGES, MAX_SHIFTED = 4_000, 600, 1_000
DESIGN_SIZE, N_BATCHES, N_RESAMPLES = 20, {"quick": 20, "paper": 100}, 200
TRIAL_SPLITS = 400  # Fewer than `compare` draws: as valid, a little less powerful, and quicker.
OURS, FEWER_NODES = "monitor", "monitor, fewer nodes"
Form = tuple[str, str]  # a baseline, and one way to set it up

CONFIDENT = "cwl2, confidence 20"
SMALL_ATTACKS: dict[str, tuple[str, dict[str, Any]]] = {
    "fgsm 2/255": ("fgsm", {"eps": 2 / 255}),
    "pgd 4/255": ("pgdlinf", {"eps": 4 / 255, "eps_step": 1 / 255, "max_iter": 10}),
    "pgd 8/255": ("pgdlinf", {"eps": 8 / 255, "eps_step": 2 / 255, "max_iter": 10}),
}
CLASS_MIXES = {"two classes only": range(2), "one class missing": range(1, 10)}
FAMILIES = {
    "the paper's attacks": ATTACKS,
    "small attacks": tuple(SMALL_ATTACKS),
    "blur": ("slight blur", "blur"),
    "noise": ("noise",),
    "confident attack": (CONFIDENT,),
    "rotation": ("rotation",),
    "light and colour": ("darkness", "low contrast", "grey"),
    "compression": ("JPEG",),
    "foreign": ("foreign",),
    "class mix": tuple(CLASS_MIXES),
}
DESIGN_FAMILIES = ("the paper's attacks", "small attacks", "blur", "noise")
SHIFTS = [shift for family in FAMILIES.values() for shift in family]
DESIGN_SHIFTS = [shift for family in DESIGN_FAMILIES for shift in FAMILIES[family]]
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _jpeg(image: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(np.round(255 * image).astype(np.uint8).squeeze()).save(file, "jpeg", quality=30)
    return np.asarray(Image.open(file)).reshape(image.shape) / 255


CORRUPTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "slight blur": lambda x: ndimage.gaussian_filter(x, (0, 0.6, 0.6, 0)),
    "blur": lambda x: ndimage.gaussian_filter(x, (0, 1, 1, 0)),
    "noise": lambda x: x + np.random.default_rng(0).normal(0, 0.03, x.shape),
    "rotation": lambda x: ndimage.rotate(x, 30, (1, 2), reshape=False, order=1, mode="nearest"),
    "darkness": lambda x: 0.5 * x,
    "low contrast": lambda x: 0.4 * x + 0.6 * x.mean(axis=(1, 2, 3), keepdims=True),
    "grey": lambda x: np.repeat((x @ LUMA)[..., None], 3, axis=3),
    "JPEG": lambda x: np.array([_jpeg(image) for image in x]),
}


def corrupted(x: np.ndarray) -> dict[str, np.ndarray]:
    """The images under each corruption that applies to them."""
    names = [name for name in CORRUPTIONS if name != "grey" or x.shape[3] == 3]
    return {name: np.clip(CORRUPTIONS[name](x), 0, 1).astype(np.float32) for name in names}


def foreign(dataset: str, profile: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Test images of the profile's other data set, if it has one, in the shape of this one's."""
    if len(get_profile(profile).datasets) == 1:
        return {}
    if dataset == "mnist":
        return {"foreign": load_images("cifar10", profile).x_test[rows, 2:-2, 2:-2] @ LUMA[:, None]}
    digits = load_images("mnist", profile).x_test[rows]
    return {"foreign": np.pad(digits, [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, axis=3)}


def resampling_weights(n_images: int) -> np.ndarray:
    """A row of ones, then a row per resample with how often each image is drawn."""
    drawn = np.random.default_rng(0).multinomial(n_images, [1 / n_images] * n_images, N_RESAMPLES)
    return np.vstack([np.ones(n_images), drawn])


class Separation:
    """Clean scores, with (resamples, inputs) weights, to hold shifted ones against."""

    def __init__(self, clean: np.ndarray, weights: np.ndarray | None = None) -> None:
        order = np.argsort(clean)
        weights = np.ones((1, len(clean))) if weights is None else weights
        self.clean = np.asarray(clean)[order]
        self.below = np.pad(weights[:, order].cumsum(axis=1), [(0, 0), (1, 0)])
        self.below /= self.below[:, -1:]

    def of(self, shifted: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Per resample: the AUROC, and the share caught at 5% false alarms. NaN without inputs."""
        weights = np.ones((1, len(shifted))) if weights is None else weights
        lower, not_higher = (
            self.below[:, np.searchsorted(self.clean, shifted, side)] for side in ("left", "right")
        )
        values = np.array([(lower + not_higher) / 2, lower >= 1 - LEVEL - 1e-9])
        with np.errstate(invalid="ignore"):
            return (values * weights).sum(axis=2) / weights.sum(axis=1)


def with_intervals(resampled: pd.DataFrame) -> pd.DataFrame:
    """Column 0 as the `value`, and the other columns' 95% interval as `low` and `high`."""
    low, high = resampled.iloc[:, 1:].quantile([0.025, 0.975], axis=1).to_numpy()
    return pd.DataFrame({"value": resampled[0], "low": low, "high": high})


def trial_p_value(pool: Readings, size: int) -> float:
    """The p-value of `compare` for the first `size` inputs of `pool` against the rest."""
    return split_p_values(tested_rows(pool), size, TRIAL_SPLITS, bound_tail=False).min()


@dataclass(frozen=True)
class Part:
    """All that the detectors take from some images, which pass through the network once."""

    seen: Seen
    surprises: pd.DataFrame
    readings: Readings


class Detectors:
    """The monitor and its baselines, fitted and calibrated on the same clean images."""

    def __init__(
        self, model: Any, layers: Sequence[str], x_fit: np.ndarray, x_calibration: np.ndarray
    ) -> None:
        form, shape = as_model(model), x_fit.shape[1:]
        form = form.tried_on(form.inputs(x_fit))
        chosen = select_layers(form, shape, layers)
        self._probes: Probes = (*lb.Monitor.probes(chosen), form.head(shape))
        bn = lb.Abstraction(form, layers)
        fitting = bn.fit_and_record(x_fit, self._probes)
        self.baselines = Baselines(bn, fitting)
        self.monitor = lb.Monitor(form, layers).fit(fitting).calibrate(x_calibration)
        self.calibration = self.read(x_calibration)

    def read(self, x: np.ndarray) -> Part:
        """One pass through the network."""
        inputs = self.baselines.bn.record(x, self._probes)
        seen = self.baselines.read(inputs)
        return Part(seen, self.monitor.surprises(inputs), self.monitor.readings(inputs))

    def _fewer_node_scores(self, part: Part) -> np.ndarray:
        nodes = version_1_nodes(self.monitor.layers_, self.monitor.gaussians_)
        return excess(part.surprises[[(node.layer, node.name) for node in nodes]], nodes)

    def _our_p_values(self, part: Part, batches: np.ndarray) -> dict[str, list[float]]:
        new, reference, size = part.readings.scores, self.calibration.readings, batches.shape[1]
        old, old_reference = (
            self._fewer_node_scores(part),
            self._fewer_node_scores(self.calibration),
        )
        pools = (Readings.joined([part.readings[b], reference]) for b in batches)
        return {
            OURS: [trial_p_value(pool, size) for pool in pools],
            "test_batch": [self.monitor.test_scores(new[b]).p_value for b in batches],
            "test_batch, fewer nodes": [batch_p_value(old[b], old_reference) for b in batches],
        }

    def rejections(
        self,
        pools: Mapping[str, tuple[Part, np.ndarray]],
        forms: Mapping[str, Form],
        sizes: Sequence[int],
        n_batches: int,
    ) -> pd.DataFrame:
        """The share of random batches from each pool that each test rejects at the 5% level.

        A pool is some rows of a part. The first is "clean", and sets the baselines' thresholds.
        `by_batch` has each batch's outcome. All tests see the same batches, in the same order.
        """
        every, rows, limits = batch_forms(self.baselines), [], {}
        for name, (part, pool) in progress(pools.items(), "batches"):
            theirs = {
                k: every[it].between(part.seen, self.calibration.seen) for k, it in forms.items()
            }
            for size in sizes:
                if name == "clean":
                    limits[size] = {k: alarm_limit(s, len(pool), size) for k, s in theirs.items()}
                batches = pool[drawn_batches(len(pool), size, n_batches)]
                ours = self._our_p_values(part, batches)
                rejected = {test: np.array(p_values) <= LEVEL for test, p_values in ours.items()}
                rejected |= {k: s(batches) > limits[size][k] for k, s in theirs.items()}
                rows += [(name, size, test, each.mean(), each) for test, each in rejected.items()]
        return pd.DataFrame(rows, columns=["inputs", "batch size", "test", "rejected", "by_batch"])


class Detection(Detectors):
    """One data set's detectors: fitted on training images, tuned on the design part of the test
    set, calibrated on a second part and scored on the rest."""

    def __init__(self, dataset: str, profile: str) -> None:
        self.portable, data = portable(model_path(dataset, profile)), load_images(dataset, profile)
        self.model, self.test = self.portable.load(), data.x_test
        self.n_attacked = min(get_profile(profile).n_attacked, MAX_ATTACKED)
        self.n_batches = N_BATCHES[profile]
        design, calibration, report = split_test_set(len(self.test))
        x_fit = fitting_images(dataset, profile, run=0)
        super().__init__(self.model, LAYERS, x_fit, self.test[calibration])

        rows = design[design < self.n_attacked][:MAX_DESIGN_IMAGES]
        tried = self._attacked(rows, rows) | corrupted(self.test[rows])
        tried = {"clean": self.test[design]} | {k: tried[k] for k in DESIGN_SHIFTS}
        self.design = {name: self.read(x) for name, x in progress(tried.items(), "design")}

        within = report < self.n_attacked
        few = report[: min(MAX_SHIFTED, within.sum())]
        images = self._attacked(report[within], few) | corrupted(self.test[few])
        images[CONFIDENT] = attacked_images(self.portable, "cwl2", self.test[few], confidence=20.0)
        images |= foreign(dataset, profile, few)
        self.images = {"clean": self.test[report]}
        self.images |= {name: images[name] for name in SHIFTS if name in images}
        self.parts = {name: self.read(x) for name, x in progress(self.images.items(), "report")}
        self.labels = data.y_test[report]
        # Where each shifted image's original stands among the clean report images.
        self.originals = {
            name: np.flatnonzero(within) if name in ATTACKS else np.arange(len(few))
            for name in list(self.images)[1:]
        }
        self.changed = {name: self._changed(name, rows) for name, rows in self.originals.items()}
        self.forms = self._best_forms()
        self.scores = {name: self._scores(part) for name, part in self.parts.items()}

    def _attacked(self, rows: np.ndarray, few: np.ndarray) -> dict[str, np.ndarray]:
        """The paper's attacks on the test images in `rows`, and the small ones on `few`."""
        first = self.test[: self.n_attacked]  # as the other notebooks do, so the cache is shared
        found = {name: attacked_images(self.portable, name, first)[rows] for name in ATTACKS}
        return found | {
            name: attacked_images(self.portable, attack, self.test[few], **settings)
            for name, (attack, settings) in SMALL_ATTACKS.items()
        }

    def _changed(self, name: str, originals: np.ndarray) -> dict[str, np.ndarray]:
        before, after = (self.parts[key].readings.classes for key in ("clean", name))
        moved = self.images[name] != self.images["clean"][originals]
        return {"pixels": moved.any(axis=(1, 2, 3)), "prediction": after != before[originals]}

    def _best_forms(self) -> list[Form]:
        """For each baseline, the form with the best mean AUROC over the design shifts."""
        clean, *shifted = (self.baselines.scores(part.seen) for part in self.design.values())
        mean = {form: mean_auroc(clean[form], [s[form] for s in shifted]) for form in clean}
        return list(pd.Series(mean).groupby(level=0, sort=False).idxmax())

    def _scores(self, part: Part) -> pd.DataFrame:
        ours = pd.DataFrame(
            {OURS: part.readings.scores, FEWER_NODES: self._fewer_node_scores(part)}
        )
        return ours.join(self.baselines.scores(part.seen)[self.forms].droplevel(1, axis=1))

    def separation(self, changed: str = "pixels") -> pd.DataFrame:
        """A row per (measure, detector, shift), over the images whose `pixels` or `prediction`
        changed. Column 0 is the estimate, and the others are for resampled originals."""
        weights, rows = resampling_weights(len(self.labels)), {}
        for detector, clean in self.scores["clean"].items():
            against = Separation(clean.to_numpy(), weights)
            for name, originals in self.originals.items():
                kept = self.changed[name][changed]
                found = against.of(self.scores[name][detector][kept], weights[:, originals[kept]])
                rows["AUROC", detector, name], rows["caught", detector, name] = found
        names = pd.MultiIndex.from_tuples(rows, names=["measure", "detector", "shift"])
        return pd.DataFrame(list(rows.values()), names)

    def auroc(self, changed: str) -> pd.DataFrame:
        """A row per detector, over the images whose `pixels` or whose `prediction` changed."""
        table = self.separation(changed).xs("AUROC")[0].unstack()
        table = table.loc[list(self.scores["clean"]), list(self.originals)]
        table.insert(len(ATTACKS), "worst attack", table[list(ATTACKS)].min(axis=1))
        return table.rename_axis("detector")

    def clean_alarm_rate(self) -> float:
        """The share of clean report images flagged at the 5% level."""
        return self.monitor.test_scores(self.scores["clean"][OURS]).flagged_share

    def clean_readings(self) -> Readings:
        """Those of the whole test set."""
        parts = self.design["clean"], self.calibration, self.parts["clean"]
        return Readings.joined([part.readings for part in parts])

    def best_batch_forms(self, size: int = DESIGN_SIZE) -> list[Form]:
        """For each batch baseline, the form with the best mean power over the design shifts."""
        clean, *shifted = (part.seen for part in self.design.values())
        drawn, power = drawn_batches(len(shifted[0].logits), size, self.n_batches), {}
        for name, form in progress(batch_forms(self.baselines).items(), "batch forms"):
            usual, *others = (form.between(s, self.calibration.seen) for s in (clean, *shifted))
            limit = alarm_limit(usual, len(clean.logits), size)
            power[name] = np.mean([statistic(drawn) > limit for statistic in others])
        return list(pd.Series(power).groupby(level=0, sort=False).idxmax())

    def batch_power(self, forms: Iterable[Form], sizes: Sequence[int]) -> pd.DataFrame:
        """`rejections` of every shift and class mix, by the monitor and one form per baseline."""
        pools = {name: (part, np.arange(len(part.readings))) for name, part in self.parts.items()}
        for name, classes in CLASS_MIXES.items():
            pools[name] = self.parts["clean"], np.flatnonzero(np.isin(self.labels, classes))
        return self.rejections(pools, {form[0]: form for form in forms}, sizes, self.n_batches)


def mean_auroc(clean: np.ndarray, shifted: Iterable[np.ndarray]) -> float:
    """The AUROC of each set of shifted scores against the clean ones, averaged."""
    against = Separation(np.asarray(clean))
    return float(np.mean([against.of(scores)[0, 0] for scores in shifted]))
