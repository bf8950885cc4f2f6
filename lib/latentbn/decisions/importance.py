"""How much the network's decisions rest on each latent feature, by each of our measures."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

from latentbn.decisions.tables import DecisionTables
from latentbn.errors import InputError, require_count, warn
from latentbn.inputs.arrays import Inputs, spans
from latentbn.models.forms import InputsLike, as_model
from latentbn.models.heads import Head, require_decisions
from latentbn.models.runnable import RunnableModel
from latentbn.models.tap import Tap, batch_size
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.distances import weights
from latentbn.paper.extraction import LinearExtractor
from latentbn.paper.sensitivity import sensitivity
from latentbn.progress import progress
from latentbn.svm import BayesianSVC

SVM_MAX_CLASSES = 10
ImportanceTable = pd.DataFrame  # Pickles of release 0.2 name it.


def mean_interval(values: np.ndarray) -> dict[str, float]:
    """The mean of independent values, with Student's 95% interval as `low` and `high`."""
    mean = float(np.mean(values))
    half = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(np.asarray(values, dtype=float)))
    return {"mean": mean, "low": mean - half, "high": mean + half}


def decisions(bn: Abstraction, inputs: Inputs) -> tuple[Head, np.ndarray]:
    """The model's head and its logits. Anything but a classifier is refused."""
    form = bn.form_ if isinstance(bn.form_, RunnableModel) else as_model(None, bn.head, inputs)
    head = bn.head_ or form.head(inputs.shape)
    (logits,) = Tap(form, inputs.shape, [head]).read(inputs)
    require_decisions(head, logits, inputs)
    return head, logits


def why_not_resampled(bn: Abstraction) -> str | None:
    """Why `decision_importance` does not apply to `bn`, if it does not."""
    if not isinstance(bn.form_, RunnableModel):
        return (
            "Resampling a feature runs the rest of the network, which saved activations cannot do. "
            "Pass the Keras model or PyTorch module, or use svm_relevance."
        )
    if not isinstance(bn.extractors_[0], LinearExtractor):
        return (
            "A feature from kernel PCA or from a transformer has no direction in its layer, so it "
            "cannot be resampled there. Use extraction='pca' or 'ica'."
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
        self.head, _ = decisions(bn, self.inputs)
        network: Any = bn.form_
        features = dict(zip(bn.probes_, bn.extractors_, strict=True))
        self.editor = network.editor(self.inputs.shape, features, self.head)
        self.original = self.probabilities(np.zeros(1))  # by the same path as with an edit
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
    bn: Abstraction, x: InputsLike, repeats: int = 1, random_state: int | None = 0
) -> pd.DataFrame:
    """Resample one feature inside its layer, run the rest of the network, and see what moves.

    Parameters
    ----------
    bn
        A fitted `Abstraction` of a Keras model or a PyTorch module, with linear features.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    repeats
        Draws per input. Each costs one forward pass per feature.
    random_state
        Seeds what is drawn at random.

    Returns
    -------
    pandas.DataFrame
        A row per feature. `decision` is the mean total-variation distance between the class
        probabilities before and after, from 0 to 1, with its 95% interval `low` to `high`.
        `flip_rate` is the share of predictions that change.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> list(lb.decision_importance(bn, x[:40]))
    ['decision', 'low', 'high', 'flip_rate']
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
    bn: Abstraction, x: InputsLike, max_inputs: int = 500, random_state: int | None = 0
) -> pd.Series:
    """Each feature's relevance in a Bayesian SVM that learns the network's predictions.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    max_inputs
        The most inputs to use. Only those of the ten most predicted classes count.
    random_state
        Seeds what is drawn at random.

    Returns
    -------
    pandas.Series
        A share per feature.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> round(lb.svm_relevance(bn, x, max_inputs=40).sum().item(), 6)
    1.0
    """
    inputs = bn.checked_inputs(x).at_most(max_inputs, random_state)
    features, predicted = bn.features(inputs), pd.Series(decisions(bn, inputs)[1].argmax(axis=1))
    common = predicted.value_counts().index[:SVM_MAX_CLASSES]
    relevance = pd.Series(0.0, bn.feature_index_, name="svm_relevance")
    if len(common) < 2 or not np.ptp(features, axis=0).any():
        warn("The predictions or the features never vary, so every SVM relevance is 0.")
        return relevance
    rows = predicted.isin(common).to_numpy()
    machine = BayesianSVC(random_state=random_state).fit(features[rows], predicted[rows])
    return pd.Series(machine.relevances_, relevance.index, name=relevance.name)


def importance(
    bn: Abstraction,
    x: InputsLike,
    random_state: int | None = 0,
    *,
    x_fit: InputsLike | None = None,
    with_svm: bool = True,
) -> pd.DataFrame:
    """All measures of a latent feature's importance, side by side. Rank by `decision`.

    Parameters
    ----------
    bn
        A fitted `Abstraction`.
    x
        Inputs, in any form that `Abstraction.fit` takes.
    random_state
        Seeds what is drawn at random.
    x_fit
        The fitting inputs, on which the paper runs Algorithm 1, if `x` holds others.
    with_svm
        False leaves out `svm_relevance`, which takes longest.

    Returns
    -------
    pandas.DataFrame
        A row per feature; higher means more important. `decision` is the effect of resampling that
        feature alone, and is left out for kernel PCA and saved activations. `svm_relevance` is the
        Bayesian SVM's, `paper_weight` is Equation 1 on the correlation distance, and
        `explained_variance` is the share of its layer's variance. `information` is the share of the
        uncertainty about the predicted class that the feature's interval removes. It is a
        correlation, so an unused copy of a decisive feature scores high too.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import load_images, load_network
    >>> model, x = load_network("mnist", "quick"), load_images("mnist", "quick").x_test[:200]
    >>> bn = lb.Abstraction(model, n_features=2, n_intervals=3).fit(x)
    >>> list(lb.importance(bn, x[:40], x_fit=x))
    ['decision', 'svm_relevance', 'paper_weight', 'explained_variance', 'information']
    """
    inputs, columns = bn.checked_inputs(x), {}
    if not why_not_resampled(bn):
        columns["decision"] = decision_importance(bn, inputs, random_state=random_state)["decision"]
    if with_svm:
        columns["svm_relevance"] = svm_relevance(bn, inputs, random_state=random_state)
    columns["paper_weight"] = weights(sensitivity(bn, inputs if x_fit is None else x_fit)["corr"])
    columns["explained_variance"] = bn.summary()["explained_variance"]
    classes, predicted = np.unique(decisions(bn, inputs)[1].argmax(axis=1), return_inverse=True)
    counts = DecisionTables.count(
        bn.transform(inputs), predicted, bn.network_.sizes.tolist(), len(classes)
    )
    return pd.DataFrame(columns | {"information": counts.information()})


def ranking_measure(table: pd.DataFrame) -> str:
    """The column of `importance` to rank by."""
    return "decision" if "decision" in table else "information"


def in_ranked_order(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `importance`, best first."""
    return table.sort_values(ranking_measure(table), ascending=False, kind="stable")
