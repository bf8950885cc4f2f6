"""One self-contained HTML page about a user's model."""

import numpy as np

from latentbn.analysis.importance import in_ranked_order, ranking_measure
from latentbn.inputs.arrays import Inputs
from latentbn.plots.importance import importance_bars
from latentbn.plots.network import network_drawing
from latentbn.plots.sensitivity import pairwise_heatmaps
from latentbn.plots.style import use_style
from latentbn.report.cards import decision_section
from latentbn.report.findings import Findings
from latentbn.report.html import embedded, render, table_html
from latentbn.report.tiles import Painter, Tile

MAX_DRAWN_FEATURES = 18
EXAMPLES_PER_END = 5


def _painter(found: Findings) -> Painter | None:
    if not found.held.shape:  # Saved activations come without their inputs.
        return None
    return Painter(found.examples, found.network.has_gradient())


def _extremes(painter: Painter, examples: Inputs, values: np.ndarray) -> list[list[Tile]]:
    """The inputs with the lowest values, and those with the highest."""
    order, count = np.argsort(values, kind="stable"), min(EXAMPLES_PER_END, len(values) // 2)
    ends = examples.subset(order[:count]), examples.subset(order[-count:])
    return [
        [painter.input(one, end.name(row)) for row, one in enumerate(end.take(slice(None)))]
        for end in ends
    ]


def render_report(found: Findings) -> str:
    """The page about an analysis."""
    bn, monitor, examples, tables = found.bn, found.monitor, found.examples, found.tables
    use_style()
    importance, summary = tables["importance"], bn.summary()
    nodes, ranked = summary["node"], in_ranked_order(importance)
    drawn = ranked.index[:MAX_DRAWN_FEATURES]
    columns = bn.feature_index_.get_indexer(drawn)
    labels = [f"{nodes[feature]} {feature[0]}" for feature in drawn]
    features = bn.features(examples)[:, columns]
    kept = sorted(columns)
    pairwise = (
        tables["pairwise"].set_axis(list(nodes)).set_axis(list(nodes), axis=1).iloc[kept, kept]
    )
    figures = {
        "network": network_drawing(summary, importance[ranking_measure(importance)]),
        "importance": importance_bars(ranked.loc[drawn].set_axis(labels)),
        "pairwise": pairwise_heatmaps({"": pairwise}),
    }
    painter, extremes = _painter(found), {}
    if painter:
        pairs = zip(labels, features.T, strict=True)
        extremes = {label: _extremes(painter, examples, values) for label, values in pairs}
    return render(
        "report.html.jinja",
        f"Latent features of {found.title}",
        bn=bn,
        monitor=monitor,
        notes=found.notes,
        examples=examples,
        kind=painter and painter.kind,
        extremes=extremes,
        decisions=decision_section(found, painter),
        measure=ranking_measure(importance),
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
