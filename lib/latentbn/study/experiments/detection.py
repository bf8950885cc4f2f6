"""Compare the monitor with its baselines, on single inputs and on batches."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import latentbn as lb
from latentbn.attacks import ATTACKS
from latentbn.attacks.cached import attacked_images
from latentbn.models.forms import as_model, portable
from latentbn.models.layers import select_layers
from latentbn.models.tap import Probes
from latentbn.monitor.comparison import Readings
from latentbn.monitor.nodes import excess, version_1_nodes
from latentbn.monitor.surprise import batch_p_value
from latentbn.progress import progress
from latentbn.study.data.datasets import LAYERS, load_images, model_path, split_test_set
from latentbn.study.data.profiles import get_profile
from latentbn.study.experiments import error_rates, shifts
from latentbn.study.experiments.baselines import Baselines, Seen, Statistic, batch_forms
from latentbn.study.experiments.error_rates import LEVEL
from latentbn.study.experiments.shifts import CONFIDENT
from latentbn.study.experiments.sweep import fitting_images

MAX_ATTACKED, MAX_DESIGN_IMAGES, MAX_SHIFTED = 4_000, 600, 1_000
BATCH_SIZES, DESIGN_SIZE, N_CLEAN_BATCHES = (5, 20, 50), 20, 1_000
N_BATCHES = {"quick": 20, "paper": 100}
OURS, FEWER_NODES = "monitor", "monitor, fewer nodes"
FORMAT_1 = FEWER_NODES  # its released name


@dataclass(frozen=True)
class Part:
    """All that the detectors take from some images, which pass through the network once."""

    seen: Seen
    surprises: pd.DataFrame
    readings: Readings


def _batches(n_images: int, size: int, count: int) -> np.ndarray:
    rng = np.random.default_rng([n_images, size])
    return np.array([rng.choice(n_images, size, replace=False) for _ in range(count)])


def _limit(statistic: Statistic, n_clean: int, size: int) -> float:
    """What 5% of clean batches exceed. No baseline loses power to a cautious null law."""
    return float(np.quantile(statistic(_batches(n_clean, size, N_CLEAN_BATCHES)), 1 - LEVEL))


class Detection:
    """One data set's detectors: fitted on training images, tuned on the design part of the test
    set, calibrated on a second part and scored on the rest."""

    def __init__(self, dataset: str, profile: str) -> None:
        self.portable, data = portable(model_path(dataset, profile)), load_images(dataset, profile)
        self.model, self.test = self.portable.load(), data.x_test
        self.n_attacked = min(get_profile(profile).n_attacked, MAX_ATTACKED)
        self.n_batches = N_BATCHES[profile]
        design, calibration, report = split_test_set(len(self.test))
        form, shape = as_model(self.model), self.test.shape[1:]
        layers = select_layers(form, shape, LAYERS)
        self._probes: Probes = (*lb.Monitor.probes(layers), form.head(shape))
        bn = lb.Abstraction(form, LAYERS)
        fitting = bn.fit_and_record(fitting_images(dataset, profile, run=0), self._probes)
        self.baselines = Baselines(bn, fitting)
        self.monitor = lb.Monitor(form, LAYERS).fit(fitting).calibrate(self.test[calibration])
        self.calibration = self._read(self.test[calibration])

        rows = design[design < self.n_attacked][:MAX_DESIGN_IMAGES]
        tried = self._attacked(rows, rows) | shifts.corrupted(self.test[rows])
        tried = {"clean": self.test[design]} | {k: tried[k] for k in shifts.DESIGN_SHIFTS}
        self.design = {name: self._read(x) for name, x in progress(tried.items(), "design")}

        within = report < self.n_attacked
        few = report[: min(MAX_SHIFTED, within.sum())]
        images = self._attacked(report[within], few) | shifts.corrupted(self.test[few])
        images[CONFIDENT] = attacked_images(self.portable, "cwl2", self.test[few], confidence=20.0)
        images |= shifts.foreign(dataset, profile, few)
        self.images = {"clean": self.test[report]}
        self.images |= {name: images[name] for name in shifts.SHIFTS if name in images}
        self.parts = {name: self._read(x) for name, x in progress(self.images.items(), "report")}
        self.labels = data.y_test[report]
        # Where each shifted image's original stands among the clean report images.
        self.originals = {
            name: np.flatnonzero(within) if name in ATTACKS else np.arange(len(few))
            for name in list(self.images)[1:]
        }
        self.changed = {name: self._changed(name, rows) for name, rows in self.originals.items()}
        self.forms = self._best_forms()
        self.scores = {name: self._scores(part) for name, part in self.parts.items()}

    def _read(self, x: np.ndarray) -> Part:
        inputs = self.baselines.bn.record(x, self._probes)
        seen = self.baselines.read(inputs)
        return Part(seen, self.monitor.surprises(inputs), self.monitor.readings(inputs))

    def _attacked(self, rows: np.ndarray, few: np.ndarray) -> dict[str, np.ndarray]:
        """The paper's attacks on the test images in `rows`, and the small ones on `few`."""
        first = self.test[: self.n_attacked]  # as the other notebooks do, so the cache is shared
        found = {name: attacked_images(self.portable, name, first)[rows] for name in ATTACKS}
        return found | {
            name: attacked_images(self.portable, attack, self.test[few], **settings)
            for name, (attack, settings) in shifts.SMALL_ATTACKS.items()
        }

    def _changed(self, name: str, originals: np.ndarray) -> dict[str, np.ndarray]:
        before, after = (self.parts[key].readings.classes for key in ("clean", name))
        moved = self.images[name] != self.images["clean"][originals]
        return {"pixels": moved.any(axis=(1, 2, 3)), "prediction": after != before[originals]}

    def _best_forms(self) -> list[tuple[str, str]]:
        """For each baseline, the form with the best mean AUROC over the design shifts."""
        clean, *shifted = (self.baselines.scores(part.seen) for part in self.design.values())
        mean = {form: mean_auroc(clean[form], [s[form] for s in shifted]) for form in clean}
        return list(pd.Series(mean).groupby(level=0, sort=False).idxmax())

    def _format_1_scores(self, part: Part) -> np.ndarray:
        nodes = version_1_nodes(self.monitor.layers_, self.monitor.gaussians_)
        return excess(part.surprises[[(node.layer, node.name) for node in nodes]], nodes)

    def _scores(self, part: Part) -> pd.DataFrame:
        ours = pd.DataFrame({OURS: part.readings.scores, FEWER_NODES: self._format_1_scores(part)})
        return ours.join(self.baselines.scores(part.seen)[self.forms].droplevel(1, axis=1))

    def separation(self, changed: str = "pixels") -> pd.DataFrame:
        """A row per (measure, detector, shift), over the images whose `pixels` or `prediction`
        changed. Column 0 is the estimate, and the others are for resampled originals."""
        weights, rows = error_rates.resampling_weights(len(self.labels)), {}
        for detector, clean in self.scores["clean"].items():
            against = error_rates.Separation(clean.to_numpy(), weights)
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

    def counts(self) -> pd.DataFrame:
        """How many images each AUROC is taken over."""
        sums = {name: pd.DataFrame(masks).sum() for name, masks in self.changed.items()}
        return pd.DataFrame(sums).rename_axis("changed")

    def clean_alarm_rate(self) -> float:
        """The share of clean report images flagged at the 5% level."""
        return self.monitor.test_scores(self.scores["clean"][OURS]).flagged_share

    def clean_readings(self) -> Readings:
        """Those of the whole test set."""
        parts = self.design["clean"], self.calibration, self.parts["clean"]
        return Readings.joined([part.readings for part in parts])

    def best_batch_forms(self, size: int = DESIGN_SIZE) -> list[tuple[str, str]]:
        """For each batch baseline, the form with the best mean power over the design shifts."""
        clean, *shifted = (part.seen for part in self.design.values())
        drawn, power = _batches(len(shifted[0].logits), size, self.n_batches), {}
        for name, form in progress(batch_forms(self.baselines).items(), "batch forms"):
            usual, *others = (form.between(s, self.calibration.seen) for s in (clean, *shifted))
            limit = _limit(usual, len(clean.logits), size)
            power[name] = np.mean([statistic(drawn) > limit for statistic in others])
        return list(pd.Series(power).groupby(level=0, sort=False).idxmax())

    def _our_p_values(self, part: Part, batches: np.ndarray) -> dict[str, list[float]]:
        new, reference, size = part.readings.scores, self.calibration.readings, batches.shape[1]
        old, old_reference = self._format_1_scores(part), self._format_1_scores(self.calibration)
        pools = (Readings.joined([part.readings[b], reference]) for b in batches)
        return {
            OURS: [error_rates.trial_p_value(pool, size) for pool in pools],
            "test_batch": [self.monitor.test_scores(new[b]).p_value for b in batches],
            "test_batch, fewer nodes": [batch_p_value(old[b], old_reference) for b in batches],
        }

    def batch_power(
        self, forms: Iterable[tuple[str, str]] | None = None, sizes: tuple[int, ...] = BATCH_SIZES
    ) -> pd.DataFrame:
        """The share of random batches that each test rejects at the 5% level.

        `by_batch` has each batch's outcome. All tests see the same batches, in the same order.
        """
        every, rows, limits = batch_forms(self.baselines), [], {}
        chosen = {test: every[test, form] for test, form in forms or self.best_batch_forms()}
        pools = {name: (name, np.arange(len(x))) for name, x in self.images.items()}
        for name, classes in shifts.CLASS_MIXES.items():
            pools[name] = "clean", np.flatnonzero(np.isin(self.labels, classes))
        for name, (source, pool) in progress(pools.items(), "batches"):
            part = self.parts[source]
            theirs = {k: it.between(part.seen, self.calibration.seen) for k, it in chosen.items()}
            for size in sizes:
                if name == "clean":
                    limits[size] = {k: _limit(s, len(pool), size) for k, s in theirs.items()}
                batches = pool[_batches(len(pool), size, self.n_batches)]
                ours = self._our_p_values(part, batches)
                rejected = {test: np.array(p_values) <= LEVEL for test, p_values in ours.items()}
                rejected |= {k: s(batches) > limits[size][k] for k, s in theirs.items()}
                rows += [(name, size, test, each.mean(), each) for test, each in rejected.items()]
        return pd.DataFrame(rows, columns=["inputs", "batch size", "test", "rejected", "by_batch"])


def mean_auroc(clean: np.ndarray, shifted: Iterable[np.ndarray]) -> float:
    """The AUROC of each set of shifted scores against the clean ones, averaged."""
    against = error_rates.Separation(np.asarray(clean))
    return float(np.mean([against.of(scores)[0, 0] for scores in shifted]))
