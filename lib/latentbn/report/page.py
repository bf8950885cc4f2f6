"""One self-contained HTML page about a user's model."""

import base64
import io
from collections.abc import Callable
from importlib.resources import files

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.preprocessing import scale

from latentbn import __version__
from latentbn.analysis.abstraction import Abstraction
from latentbn.analysis.importance import RECOMMENDED, in_ranked_order
from latentbn.analysis.monitor import Monitor
from latentbn.inputs.arrays import Inputs
from latentbn.plots.importance import importance_bars
from latentbn.plots.inputs import extreme_inputs
from latentbn.plots.network import network_drawing
from latentbn.plots.sensitivity import pairwise_heatmaps
from latentbn.plots.style import use_style

MAX_DRAWN_FEATURES = 18
EXAMPLES_PER_END = 5


def _embedded(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()


def _html(table: pd.DataFrame) -> str:
    return table.reset_index().to_html(index=False, border=0, float_format="{:.3g}".format)


def _for_display(examples: Inputs) -> Callable[[np.ndarray], np.ndarray]:
    """Read rows to draw. A table's columns are standardised, since their units differ."""
    if len(examples.shape) > 1:
        return examples.take
    return scale(examples.take(slice(None)).astype(float)).__getitem__


def render_report(
    title: str,
    bn: Abstraction,
    monitor: Monitor,
    examples: Inputs,
    tables: dict[str, pd.DataFrame],
    notes: list[str],
) -> str:
    """The page for the importance, sensitivity and pairwise `tables` of a fitted abstraction."""
    use_style()
    importance, summary = tables["importance"], bn.summary()
    nodes, ranked = summary["node"], in_ranked_order(importance)
    drawn = ranked.index[:MAX_DRAWN_FEATURES]
    columns = bn.feature_index_.get_indexer(drawn)
    labels = [f"{nodes[feature]} {feature[0]}" for feature in drawn]
    names = [examples.name(row) for row in range(len(examples))]
    features = bn.features(examples)[:, columns]
    kept = sorted(columns)
    pairwise = (
        tables["pairwise"].set_axis(list(nodes)).set_axis(list(nodes), axis=1).iloc[kept, kept]
    )
    figures = {
        "network": network_drawing(summary, importance[RECOMMENDED]),
        "importance": importance_bars(ranked.loc[drawn].set_axis(labels)),
        "examples": extreme_inputs(
            _for_display(examples), features, labels, EXAMPLES_PER_END, names
        ),
        "pairwise": pairwise_heatmaps({"": pairwise}),
    }
    template = files("latentbn.report").joinpath("report.html.jinja").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True).render(
        title=title,
        version=__version__,
        bn=bn,
        monitor=monitor,
        notes=notes,
        examples=examples,
        top={
            measure: {"feature": best, "node": nodes[best], "value": ranked.loc[best, measure]}
            for measure, best in ranked.idxmax().items()
        },
        figures={name: _embedded(figure) for name, figure in figures.items()},
        tables={
            "features": _html(summary),
            "importance": _html(ranked),
            "sensitivity": _html(tables["sensitivity"]),
            "monitor": _html(monitor.summary()),
        },
    )
