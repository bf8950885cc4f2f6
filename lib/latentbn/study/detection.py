"""The monitor beside its baselines, on the same images, and some corruptions to try them on."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

import latentbn as lb
from latentbn.models.forms import tried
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

TRIAL_SPLITS = 400  # Fewer than `compare` draws: as valid, a little less powerful, and quicker.
OURS, FEWER_NODES = "monitor", "monitor, fewer nodes"
Form = tuple[str, str]  # a baseline, and one way to set it up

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
        form, shape = tried(model, x_fit)[0], x_fit.shape[1:]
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

    def scores(self, part: Part, forms: Sequence[Form]) -> pd.DataFrame:
        """Each input's score by the monitor, by it with fewer nodes, and by some baselines."""
        ours = pd.DataFrame(
            {OURS: part.readings.scores, FEWER_NODES: self._fewer_node_scores(part)}
        )
        return ours.join(self.baselines.scores(part.seen)[forms].droplevel(1, axis=1))

    def _our_p_values(self, part: Part, batches: np.ndarray) -> dict[str, list[float]]:
        new, reference, size = part.readings.scores, self.calibration.readings, batches.shape[1]
        old, old_reference = map(self._fewer_node_scores, (part, self.calibration))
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
