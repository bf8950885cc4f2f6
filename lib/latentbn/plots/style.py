"""The one look that all figures share."""

import seaborn as sns

PALETTE = sns.color_palette("colorblind")


def use_style() -> None:
    """Make the package's style matplotlib's default."""
    sns.set_theme(
        context="paper",
        style="whitegrid",
        palette=PALETTE,
        font_scale=1.1,
        rc={"figure.dpi": 90, "grid.color": "0.92", "axes.edgecolor": "0.6", "pdf.fonttype": 42},
    )
