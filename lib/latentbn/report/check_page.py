"""One self-contained HTML page about a checked batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from latentbn.drawing import PALETTE, panels, shared_legend, use_style
from latentbn.monitor.input_summary import InputSummary
from latentbn.paper.figures import network_drawing
from latentbn.paper.intervals import encode
from latentbn.report.changes import Changes, feature_changes, p_text, value_text
from latentbn.report.html import Painter, Words, embedded, examples_of, render, table_html

N_EXAMPLES, N_FEATURE_EXAMPLES = 8, 4
MAX_CLASSES, MAX_STATISTICS, MAX_FEATURES = 20, 8, 3
BEFORE_AND_AFTER = ("0.7", PALETTE[0])
MAX_LABEL = 18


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


def shortened(text: str) -> str:
    """Text that fits a label, without its middle."""
    return (
        text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL // 2]}…{text[1 - MAX_LABEL // 2 :]}"
    )


def share_bars(shares: pd.DataFrame, title: str, xlabel: str) -> Figure:
    """Two columns of shares, before and after, with a pair of bars per row."""
    figure, (ax,) = panels((min(2.2 + 0.45 * len(shares), 7), 2.8))
    places, names = np.arange(len(shares)), [shortened(str(name)) for name in shares.index]
    for offset, name, colour in zip((-0.2, 0.2), shares, BEFORE_AND_AFTER, strict=True):
        ax.bar(places + offset, 100 * shares[name], 0.4, color=colour, label=name, linewidth=0)
    angle, side = (35, "right") if len(names) * max(map(len, names)) > 70 else (0, "center")
    step = 1 + (len(names) - 1) // 20
    ax.set_xticks(places[::step], names[::step], parse_math=False, rotation=angle, ha=side)
    ax.set(xlabel=xlabel, ylabel="share (%)")
    ax.set_title(title, parse_math=False)
    ax.grid(False, axis="x")
    shared_legend(figure, ax)
    return figure


def timeline_figure(
    windows: pd.DataFrame, level: float, onsets: Sequence[int], usual: float | None
) -> Figure:
    """Each window's p-value and, if there is one, its estimated accuracy beside the `usual` one."""
    n_panels, middles = 1 + ("accuracy" in windows), (windows["start"] + windows["stop"]) / 2
    figure, axes = panels((5.2, 1.1 + 1.7 * n_panels), n_panels, sharex=True)
    p_values, alarms = windows["p_value"].clip(lower=level / 100), windows["shifted"]
    axes[0].plot(middles, p_values, ".-", color="0.55", label="window")
    axes[0].plot(middles[alarms], p_values[alarms], "o", color=PALETTE[3], label="shift found")
    axes[0].axhline(level, color=PALETTE[3], linestyle=":", label="alarm level")
    axes[0].set(yscale="log", ylabel="p-value", ylim=(level / 300, 3))
    if n_panels == 2:
        value, low, high = (100 * windows[name] for name in ("accuracy", "low", "high"))
        axes[1].plot(middles, value, ".-", label="estimate, with its range")
        axes[1].vlines(middles, low, high, color=PALETTE[0], alpha=0.4)
        if usual is not None:
            axes[1].axhline(100 * usual, color="0.4", linestyle="-.", label="calibration inputs")
        axes[1].set(ylabel="accuracy (%)")
    for ax in axes if onsets else ():
        heights, label = ax.get_xaxis_transform(), "onset" if ax is axes[0] else None
        ax.vlines(onsets, 0, 1, "black", "--", transform=heights, label=label)
    axes[-1].set(
        xlabel="inputs, in their order", xlim=np.multiply([-0.02, 1], windows["stop"].max())
    )
    figure.legend(loc="outside lower center", ncols=3, frameon=False, columnspacing=1)
    return figure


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
