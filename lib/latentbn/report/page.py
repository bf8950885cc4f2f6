"""One self-contained HTML page about a user's model."""

import numpy as np

from latentbn.decisions.importance import in_ranked_order, ranking_measure
from latentbn.decisions.plots import importance_bars
from latentbn.drawing import use_style
from latentbn.models.tap import Recording
from latentbn.paper.network_figures import network_drawing
from latentbn.paper.sensitivity_figures import floor_bars, pairwise_heatmaps
from latentbn.report.decisions_page import Findings, decision_section, has_maps, opening
from latentbn.report.html import MAX_TOKENS, Painter, Tile, embedded, render, table_html

MAX_DRAWN_FEATURES = 18
EXAMPLES_PER_END = 5


def _painter(found: Findings) -> Painter | None:
    if not found.held.shape:  # Saved activations come without their inputs.
        return None
    return Painter(found.examples.first_part(), has_maps(found))


def _extremes(found: Findings, painter: Painter, values: np.ndarray) -> list[list[Tile]]:
    """The inputs with the lowest values, and those with the highest."""
    order, count = np.argsort(values, kind="stable"), min(EXAMPLES_PER_END, len(values) // 2)

    def tiles(end: Recording) -> list[Tile]:
        names = map(end.name, range(len(end)))
        if not found.words:
            return list(map(painter.input, end.first_part().take(slice(None)), names))
        lines = ([word.text for word in line] for line in found.words.lines(end, weighed=False))
        texts = (" ".join(line[:MAX_TOKENS]) + " …" * (len(line) > MAX_TOKENS) for line in lines)
        return [Tile(name, text=text) for name, text in zip(names, texts, strict=True)]

    return [tiles(found.examples.subset(rows)) for rows in (order[:count], order[-count:])]


def render_report(found: Findings) -> str:
    """The page about an analysis."""
    bn, monitor, examples, tables = found.bn, found.monitor, found.examples, found.tables
    use_style()
    importance, summary = tables["importance"], bn.summary()
    nodes, ranked = summary["node"], in_ranked_order(importance)
    drawn = ranked.index[:MAX_DRAWN_FEATURES]
    columns = bn.feature_index_.get_indexer(drawn)
    labels = [f"{nodes[feature]} {feature[0]}" for feature in drawn]
    features = examples.features()[:, columns]
    kept = sorted(columns)
    pairwise = (
        tables["pairwise"].set_axis(list(nodes)).set_axis(list(nodes), axis=1).iloc[kept, kept]
    )
    measured, floor = tables["sensitivity"], tables["sensitivity_floor"]
    bars = [table.loc[drawn].set_axis(labels) for table in (ranked, measured, floor)]
    figures = {  # Panels are pictures of their own, so that a narrow screen can stack them.
        "network": [network_drawing(summary, importance[ranking_measure(importance)])],
        "importance": [importance_bars(bars[0][[name]]) for name in ranked],
        "floor": [floor_bars(bars[1][[name]], bars[2][[name]]) for name in ("cos", "corr")],
        "pairwise": [pairwise_heatmaps({"": pairwise})],
    }
    painter, extremes = _painter(found), {}
    if painter:
        pairs = zip(labels, features.T, strict=True)
        extremes = {label: _extremes(found, painter, values) for label, values in pairs}
    return render(
        "report.html.jinja",
        f"Latent features of {found.title}",
        opening=opening(found),
        bn=bn,
        monitor=monitor,
        notes=found.notes,
        examples=examples,
        kind=painter and painter.kind,
        extremes=extremes,
        decisions=decision_section(found, painter),
        measure=ranking_measure(importance),
        above_floor=measured["cos"] > floor["cos"],
        top={
            measure: {"feature": best, "node": nodes[best], "value": ranked.loc[best, measure]}
            for measure, best in ranked.idxmax().items()
        },
        figures={name: list(map(embedded, own)) for name, own in figures.items()},
        tables={
            "features": table_html(summary),
            "importance": table_html(ranked),
            "sensitivity": table_html(measured),
            "floor": table_html(floor),
            "monitor": table_html(
                monitor.summary().rename(columns={"allowance in bits": "counts above (bits)"})
            ),
        },
    )
