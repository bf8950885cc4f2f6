"""One self-contained HTML page about a checked batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.drawing import use_style
from latentbn.monitor.input_summary import InputSummary
from latentbn.monitor.plots import share_bars, timeline_figure
from latentbn.paper.intervals import encode
from latentbn.paper.network_figures import network_drawing
from latentbn.report.changes import Changes, feature_changes, p_text, value_text
from latentbn.report.html import Painter, Words, embedded, examples_of, render, table_html

N_EXAMPLES, N_FEATURE_EXAMPLES = 8, 4
MAX_CLASSES, MAX_STATISTICS, MAX_FEATURES = 20, 8, 3


def _examples(
    found: Changes, rows: np.ndarray, painter: Painter | None, words: Words | None
) -> dict[str, Any]:
    """Some inputs with their predictions."""
    captions, inputs = [], found.inputs.subset(rows)
    for row in found.table.iloc[rows].to_dict("records"):
        label = f"; label: {found.class_name(row['label'])}" if row.get("label", -1) >= 0 else ""
        predicted = f"{found.class_name(row['predicted'])} ({row['confidence']:.0%})"
        captions.append(f"{row['input']}: {predicted}{label}; p {p_text(row['p_value'])}")
    return examples_of(inputs, captions, painter, words)


def _classes(found: Changes) -> dict[str, Any]:
    counts = found.table["predicted"].value_counts()
    if found.comparison is None:
        table = counts.head(MAX_CLASSES).rename(found.class_name).to_frame("new inputs")
        return {"table": table_html(table), "partial": len(counts) > MAX_CLASSES}
    classes = found.comparison.classes
    gaps = (classes["batch"] - classes["calibration"]).abs()
    if len(classes) > MAX_CLASSES:  # Those that are never predicted would fill the table.
        gaps = gaps[classes["batch"] + classes["calibration"] > 0]
    kept = classes.loc[gaps.nlargest(MAX_CLASSES).index].sort_index()
    columns = {
        "calibration inputs": found.monitor.class_counts_[kept.index],
        "new inputs": counts.reindex(kept.index, fill_value=0),
        "share before": kept["calibration"].map("{:.1%}".format),
        "share now": kept["batch"].map("{:.1%}".format),
        "p_value": kept["p_value"].map(p_text),
    }
    shares = kept[["calibration", "batch"]].set_axis(["calibration", "new"], axis=1)
    return {
        "pictures": [embedded(share_bars(shares.rename(found.class_name), "", "predicted class"))],
        "table": table_html(pd.DataFrame(columns).rename(found.class_name)),
        "partial": len(kept) < len(classes),
    }


def _features(found: Changes, painter: Painter | None, words: Words | None) -> dict[str, Any]:
    bn, (before, now) = found.bn, found.interval_counts()
    summary, changes = bn.summary(), feature_changes(before, now)
    shade = changes["share moved"].where(changes["p_value"] <= found.shift.alpha, 0)
    values, shares, examples = found.inputs.features(), {}, []
    for column in shade[shade > 0].nlargest(MAX_FEATURES).index:
        name = f"{summary['node'].iloc[column]} {summary.index[column][0]}"
        counts = pd.DataFrame({"before": before[column], "new": now[column]})
        shares[name] = counts / counts.sum()
        grown = int((shares[name]["new"] - shares[name]["before"]).idxmax())
        inside = np.flatnonzero(encode(values[:, [column]], [bn.cuts_[column]]) == grown)
        rows = inside[np.argsort(values[inside, column], kind="stable")]
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), N_FEATURE_EXAMPLES)).astype(int)]
        about = {"name": name, "interval": grown, **shares[name].loc[grown]}
        examples.append(about | _examples(found, rows, painter, words))
    columns = {
        "node": summary["node"].to_numpy(),
        "share moved": changes["share moved"].map("{:.0%}".format),
        "p_value": changes["p_value"].map(p_text),
    }
    return {
        "network": embedded(network_drawing(summary, shade.set_axis(summary.index))),
        "moved": f"{sum(shade > 0)} of {len(shade)}",
        "shares": [
            embedded(share_bars(it, name, "interval, from low to high"))
            for name, it in shares.items()
        ],
        "examples": examples,
        "table": table_html(pd.DataFrame(columns).set_axis(summary.index)),
    }


def _statistics(before: InputSummary, now: InputSummary) -> str:
    changes = before.changes(now).head(MAX_STATISTICS)
    text = changes.map(value_text)
    columns = {
        "calibration inputs": text["before"] + " ± " + text["sd before"],
        "new inputs": text["now"] + " ± " + text["sd now"],
        "shift in sd": changes["shift"].map("{:+.1f}".format, na_action="ignore"),
        "notable": changes["notable"].map({True: "yes", False: ""}),
    }
    return table_html(pd.DataFrame(columns).rename_axis("statistic"))


def _timeline(found: Changes) -> str | None:
    if (windows := found.gate.timeline()) is None:
        return None
    onsets = [spell.start for spell in found.gate.spells if spell.shifted]
    level = found.shift.alpha / 2 / len(windows)
    return embedded(timeline_figure(windows, level, onsets, found.gate.usual))


def render_check(found: Changes, lines: Sequence[str], network: Any, tokenizer: Any) -> str:
    """The page, which opens with the `lines` that `check` prints."""
    use_style()
    if network:  # One from an older file learns here which rows the model takes.
        network.checked_inputs(found.inputs)
    words = Words.of(network, tokenizer)
    before, now = found.input_summaries()
    usual, table, nodes = before or now, found.table, None
    painter = Painter(usual, bool(found.bn.columns_), now.limits) if usual and now else None
    if found.comparison and found.shift.test == "any":
        nodes = found.comparison.nodes
        moved = np.where(nodes["p_value"] <= found.shift.alpha, "yes", "")
        nodes = nodes.assign(direction=nodes["direction"].where(moved == "yes", ""))
        nodes = table_html(nodes.assign(p_value=nodes["p_value"].map(p_text), moved=moved))
    unusual = table["score"].nlargest(N_EXAMPLES).index.to_numpy()
    drawn = np.sort(np.random.default_rng(0).permutation(len(table))[:N_EXAMPLES])
    return render(
        "check.html.jinja",
        f"Check of {Path(found.inputs.source).name or found.inputs.source}",
        found=found,
        lines=lines,
        timeline=_timeline(found),
        to_label=list(map(found.gate.inputs.name, found.gate.to_label)),
        has_words=bool(words),
        kind=usual and usual.kind,
        statistics=before and now and _statistics(before, now),
        nodes=nodes,
        classes=_classes(found),
        features=_features(found, painter, words),
        unusual=_examples(found, unusual, painter, words),
        drawn=usual and _examples(found, drawn, painter, words),
    )
