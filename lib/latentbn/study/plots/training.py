"""Training histories."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure


def training_curves(histories: Mapping[str, pd.DataFrame]) -> Figure:
    """Accuracy by epoch on the augmented training images and on the validation images."""
    figure = Figure((4.5 * len(histories), 2.8), layout="constrained")
    axes = figure.subplots(1, len(histories), squeeze=False)[0]
    for ax, (title, history) in zip(axes, histories.items(), strict=True):
        ax.plot(history["epoch"], history["accuracy"], label="training (augmented)")
        ax.plot(history["epoch"], history["val_accuracy"], label="validation")
        ax.set(title=title, xlabel="epoch", ylabel="accuracy")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
    return figure
