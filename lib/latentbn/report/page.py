"""One self-contained HTML page about a user's model."""

from collections.abc import Callable

import numpy as np
from sklearn.preprocessing import scale

from latentbn.analysis.importance import RECOMMENDED, in_ranked_order
from latentbn.inputs.arrays import Inputs
from latentbn.plots.importance import importance_bars
from latentbn.plots.inputs import channels_last, extreme_inputs
from latentbn.plots.network import network_drawing
from latentbn.plots.sensitivity import pairwise_heatmaps
from latentbn.plots.style import use_style
from latentbn.report.findings import Findings
from latentbn.report.html import embedded, render, table_html

MAX_DRAWN_FEATURES = 18
EXAMPLES_PER_END = 5


def _for_display(examples: Inputs) -> Callable[[np.ndarray], np.ndarray]:
    """Read rows to draw. A table's columns are standardised, since their units differ."""
    if len(examples.shape) > 1:
        return lambda rows: channels_last(examples.take(rows))
    return scale(examples.take(slice(None)).astype(float)).__getitem__


def render_report(found: Findings) -> str:
    """The page about an analysis."""
    bn, monitor, examples, tables = found.bn, found.monitor, found.examples, found.tables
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
        "pairwise": pairwise_heatmaps({"": pairwise}),
    }
    if examples.shape:  # Saved activations come without their inputs.
        take = _for_display(examples)
        figures["examples"] = extreme_inputs(take, features, labels, EXAMPLES_PER_END, names)
    return render(
        "report.html.jinja",
        f"Latent features of {found.title}",
        bn=bn,
        monitor=monitor,
        notes=found.notes,
        examples=examples,
        top={
            measure: {"feature": best, "node": nodes[best], "value": ranked.loc[best, measure]}
            for measure, best in ranked.idxmax().items()
        },
        figures={name: embedded(figure) for name, figure in figures.items()},
        tables={
            "features": table_html(summary),
            "importance": table_html(ranked),
            "sensitivity": table_html(tables["sensitivity"]),
            "monitor": table_html(monitor.summary()),
        },
    )
