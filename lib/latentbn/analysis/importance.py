"""All measures of a latent feature's importance, side by side."""

from typing import Any

import pandas as pd

from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.decision import decision_importance, svm_relevance, why_not_resampled
from latentbn.analysis.paper import sensitivity
from latentbn.method.equation_1_weights import weights

RECOMMENDED = "decision"  # Notebook 10 has the evidence.


def importance(
    bn: Abstraction, x: Any, random_state: int | None = 0, *, x_fit: Any = None
) -> pd.DataFrame:
    """A row per feature and a column per measure; higher means more important.

    Rank by `decision`, the effect of resampling that feature alone. It is left out for kernel PCA
    and saved activations, which leaves `svm_relevance`, the Bayesian SVM's. `paper_weight` is
    Equation 1 on the correlation distance, and `explained_variance` is the share of its layer's
    variance. The paper runs Algorithm 1 on the fitting inputs: pass them as `x_fit` if `x` holds
    others.
    """
    inputs, columns = bn.checked_inputs(x), {}
    if not why_not_resampled(bn):
        columns["decision"] = decision_importance(bn, inputs, random_state=random_state)["decision"]
    columns["svm_relevance"] = svm_relevance(bn, inputs, random_state=random_state)
    columns["paper_weight"] = weights(sensitivity(bn, inputs if x_fit is None else x_fit)["corr"])
    columns["explained_variance"] = bn.summary()["explained_variance"]
    return pd.DataFrame(columns)


def ranking_measure(table: pd.DataFrame) -> str:
    """The column of `importance` to rank by."""
    return RECOMMENDED if RECOMMENDED in table else "svm_relevance"


def in_ranked_order(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `importance`, best first."""
    return table.sort_values(ranking_measure(table), ascending=False, kind="stable")
