"""One self-contained HTML page about a checked batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentbn.drawing import use_style
from latentbn.inputs.arrays import spans
from latentbn.monitor.input_summary import InputSummary, as_images, as_sequences
from latentbn.monitor.plots import (
    class_shares,
    gallery,
    interval_shares,
    shortened,
    timeline_figure,
)
from latentbn.monitor.timeline import onset
from latentbn.paper.intervals import encode
from latentbn.paper.network_figures import network_drawing
from latentbn.report.html import embedded, render, table_html
from latentbn.report.verdict import Changes, feature_changes, p_text, token_text, value_text
from latentbn.report.words import Words

N_EXAMPLES, N_FEATURE_EXAMPLES = 8, 4
PER_PICTURE = 4  # So many fit a telephone's screen.
MAX_CLASSES, MAX_STATISTICS, MAX_FEATURES, MAX_TOKENS, MAX_CELLS = 20, 8, 3, 40, 3


def _examples(
    found: Changes, rows: np.ndarray, usual: InputSummary | None, words: Words | None
) -> dict[str, Any]:
    """Some inputs with their predictions, as `pictures`, a `table`, or `texts` under `columns`."""
    chosen = found.table.iloc[rows]
    shown = chosen[["input"]].assign(
        predicted=chosen["predicted"].map(found.class_name),
        confidence=chosen["confidence"].map("{:.0%}".format),
        **{"label": chosen["label"].map(found.class_name)} if "label" in chosen else {},
        p_value=chosen["p_value"].map(p_text),
    )
    if usual is None:
        return {"table": table_html(shown.set_index("input"))}
    if words:
        lines = words.lines(found.inputs.subset(rows))
        return {"columns": list(shown), "texts": list(zip(shown.to_numpy(), lines, strict=True))}
    x = found.inputs.subset(rows).first_part().take(slice(None))
    if usual.kind == "table":
        texts = [usual.furthest_cells(row, MAX_CELLS) for row in x]
    elif usual.kind == "tokens":
        texts = [token_text(row, MAX_TOKENS) for row in x]
    else:
        captions = [
            f"{shortened(row.input)}\n{shortened(f'{row.predicted}, {row.confidence}')}\n"
            + (f"{shortened(f'label: {row.label}')}\n" if "label" in shown else "")
            + f"p = {row.p_value}"
            for row in shown.itertuples()
        ]
        drawn: Any = as_images(x) if usual.kind == "images" else as_sequences(x, usual.kind)
        parts = spans(len(drawn), PER_PICTURE)
        return {"pictures": [embedded(gallery(drawn[s], captions[s], usual.limits)) for s in parts]}
    return {"columns": list(shown), "texts": list(zip(shown.to_numpy(), texts, strict=True))}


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
        "pictures": [embedded(class_shares(shares.rename(found.class_name)))],
        "table": table_html(pd.DataFrame(columns).rename(found.class_name)),
        "partial": len(kept) < len(classes),
    }


def _features(found: Changes, usual: InputSummary | None, words: Words | None) -> dict[str, Any]:
    bn, (before, now) = found.bn, found.interval_counts()
    summary, changes = bn.summary(), feature_changes(before, now)
    shade = changes["share moved"].where(changes["p_value"] <= found.alpha, 0)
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
        examples.append(about | _examples(found, rows, usual, words))
    columns = {
        "node": summary["node"].to_numpy(),
        "share moved": changes["share moved"].map("{:.0%}".format),
        "p_value": changes["p_value"].map(p_text),
    }
    return {
        "network": embedded(network_drawing(summary, shade.set_axis(summary.index))),
        "n_moved": int((shade > 0).sum()),
        "n_features": len(shade),
        "shares": [embedded(interval_shares({name: own})) for name, own in shares.items()],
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
    if (windows := found.windows) is None:
        return None
    usual = found.monitor.accuracy_.accuracy if found.monitor.accuracy_ else 1
    return embedded(timeline_figure(windows, found.alpha / len(windows), onset(windows), usual))


def render_check(found: Changes, lines: Sequence[str], words: Words | None = None) -> str:
    """The page, which opens with the `lines` that `check` prints."""
    use_style()
    before, now = found.input_summaries()
    usual, table, nodes = before or now, found.table, None
    if found.comparison and found.test == "any":
        nodes = found.comparison.nodes
        moved = np.where(nodes["p_value"] <= found.alpha, "yes", "")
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
        has_words=bool(words),
        kind=usual and usual.kind,
        statistics=before and now and _statistics(before, now),
        nodes=nodes,
        classes=_classes(found),
        features=_features(found, usual, words),
        unusual=_examples(found, unusual, usual, words),
        drawn=usual and _examples(found, drawn, usual, words),
    )
