"""How much the network's decisions rest on each latent feature. These measures are ours."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.confidence import mean_interval
from latentbn.errors import InputError, LatentbnWarning, require_count
from latentbn.inputs.arrays import Inputs, spans
from latentbn.method.extraction import LinearExtractor
from latentbn.models.forms import as_model
from latentbn.models.heads import Head, require_decisions
from latentbn.models.network import Network
from latentbn.models.tap import Tap, batch_size
from latentbn.progress import progress
from latentbn.svm import BayesianSVC

SVM_MAX_CLASSES = 10


def decisions(bn: Abstraction, inputs: Inputs) -> tuple[Head, np.ndarray]:
    """The model's head and its logits. Anything but a classifier is refused."""
    form = bn.form_ if isinstance(bn.form_, Network) else as_model(None, bn.head, inputs)
    head = bn.head_ or form.head(inputs.shape)
    (logits,) = Tap(form, inputs.shape, [head]).read(inputs)
    require_decisions(head, logits, inputs)
    return head, logits


def why_not_resampled(bn: Abstraction) -> str | None:
    """Why `decision_importance` does not apply to `bn`, if it does not."""
    if not isinstance(bn.form_, Network):
        return (
            "Resampling a feature runs the rest of the network, which saved activations cannot do. "
            "Pass the Keras model or PyTorch module, or use svm_relevance."
        )
    if not isinstance(bn.extractors_[0], LinearExtractor):
        return (
            "A kernel PCA feature has no direction in its layer, so it cannot be resampled "
            "there. Use extraction='pca' or 'ica'."
        )
    return None


class Resampler:
    """Runs the network on `x` with chosen features taken from other inputs of `x`."""

    def __init__(self, bn: Abstraction, x: Any, random_state: int | None) -> None:
        self.inputs = bn.checked_inputs(x)
        require_count("The number of inputs", len(self.inputs), 2)
        if reason := why_not_resampled(bn):
            raise InputError(reason)
        self.rng, self.donated = np.random.default_rng(random_state), bn.features(self.inputs)
        self.head, logits = decisions(bn, self.inputs)
        self.original = softmax(logits, axis=1)
        network: Any = bn.form_
        features = dict(zip(bn.probes_, bn.extractors_, strict=True))
        self.editor = network.editor(bn.input_shape_, features, self.head)
        self.redraw()

    def redraw(self) -> None:
        """Deal each feature's values out anew, independently of the other features."""
        self.donated = self.rng.permuted(self.donated, axis=0)

    def probabilities(self, chosen: np.ndarray) -> np.ndarray:
        """Class probabilities with the marked features resampled: one mask, or one per input."""
        chosen = np.broadcast_to(chosen, self.donated.shape).astype(np.float32)
        scores = [
            self.editor.call(self.inputs.take(span), self.donated[span], chosen[span])[0]
            for span in spans(len(self.inputs), batch_size(self.editor))
        ]
        return softmax(self.head.logits(np.vstack(scores)), axis=1)

    def flipped(self, probabilities: np.ndarray) -> np.ndarray:
        """Whether each prediction differs from the original one."""
        return probabilities.argmax(axis=1) != self.original.argmax(axis=1)


def decision_importance(
    bn: Abstraction, x: Any, repeats: int = 1, random_state: int | None = 0
) -> pd.DataFrame:
    """Resample one feature inside its layer, run the rest of the network, and see what moves.

    `decision` is the mean total-variation distance between the class probabilities before and
    after, from 0 to 1, with its 95% interval `low` to `high`. `flip_rate` is the share of
    predictions that change. It costs one forward pass per feature and repeat.
    """
    require_count("repeats", repeats, 1)
    resampler, rows = Resampler(bn, x, random_state), []
    for alone in progress(np.eye(len(bn.feature_index_)), "resampling features"):
        moved, flips = [], []
        for _ in range(repeats):
            resampler.redraw()
            after = resampler.probabilities(alone)
            moved.append(np.abs(after - resampler.original).sum(axis=1) / 2)
            flips.append(resampler.flipped(after))
        rows.append(mean_interval(np.mean(moved, axis=0)) | {"flip_rate": np.mean(flips)})
    return pd.DataFrame(rows, bn.feature_index_).clip(0, 1).rename(columns={"mean": "decision"})


def svm_relevance(
    bn: Abstraction, x: Any, max_inputs: int = 500, random_state: int | None = 0
) -> pd.Series:
    """Each feature's relevance in a Bayesian SVM that learns the network's predictions.

    It uses at most `max_inputs` inputs, from the ten most predicted classes.
    """
    inputs = bn.checked_inputs(x).at_most(max_inputs, random_state)
    features, predicted = bn.features(inputs), pd.Series(decisions(bn, inputs)[1].argmax(axis=1))
    common = predicted.value_counts().index[:SVM_MAX_CLASSES]
    relevance = pd.Series(0.0, bn.feature_index_, name="svm_relevance")
    if len(common) < 2 or not np.ptp(features, axis=0).any():
        message = "The predictions or the features never vary, so every SVM relevance is 0."
        warnings.warn(message, LatentbnWarning, stacklevel=2)
        return relevance
    rows = predicted.isin(common).to_numpy()
    relevance[:] = (
        BayesianSVC(random_state=random_state).fit(features[rows], predicted[rows]).relevances_
    )
    return relevance
