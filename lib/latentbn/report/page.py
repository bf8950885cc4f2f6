"""One self-contained HTML page about a user's model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentbn.decisions import classes
from latentbn.decisions.classes import ClassProfile, class_accuracy, error_intervals
from latentbn.decisions.importance import in_ranked_order, ranking_measure
from latentbn.decisions.network import DecisionNetwork
from latentbn.decisions.plots import importance_bars
from latentbn.drawing import use_style
from latentbn.errors import listed
from latentbn.inputs.images import channels_last
from latentbn.models.tap import Recording
from latentbn.monitor.monitor import Monitor
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.network_figures import network_drawing
from latentbn.paper.sensitivity_figures import floor_bars, pairwise_heatmaps
from latentbn.report.html import MAX_TOKENS, Painter, Tile, embedded, render, table_html
from latentbn.report.verdict import share_text
from latentbn.report.words import Words

N_COLUMNS, MAX_ERROR_ROWS = 5, 8
MAX_DRAWN_FEATURES = 18
EXAMPLES_PER_END = 5


@dataclass(frozen=True)
class Findings:
    """`logits` and `truth`, the true class numbers if known, belong to the `held` inputs."""

    title: str
    bn: Abstraction
    monitor: Monitor
    held: Recording
    logits: np.ndarray
    truth: np.ndarray | None
    class_names: list[str] | None
    examples: Recording  # some of `held`
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    network: DecisionNetwork
    profiles: list[ClassProfile]
    words: Words | None = None

    @property
    def names(self) -> list[str]:
        """What to call each class: its name, or else its number."""
        return self.class_names or list(map(str, range(self.logits.shape[1])))


def _column_names(found: Findings) -> list[str]:
    return list(found.held.columns or (f"column {i}" for i in range(found.held.shape[0])))


def _place(found: Findings, mask: np.ndarray, kind: str) -> str:
    """A region in words. Positions count from 0."""
    if mask.ndim == 1:
        return listed(np.array(_column_names(found))[mask], 8)
    mask = channels_last(mask[None])[0]
    axes = ["rows", "columns"] if kind == "image" else []
    axes += [f"axis {axis}'s positions" for axis in range(len(axes), mask.ndim)]
    spans = zip(axes, np.nonzero(mask), mask.shape, strict=True)
    parts = [
        f"{axis} {at.min()} to {at.max()}" for axis, at, size in spans if np.ptp(at) < size - 1
    ]
    return " and ".join(parts)


def _column_table(found: Findings, profile: ClassProfile, maps: np.ndarray) -> dict[str, Any]:
    """For a table: the typical rows' values in the columns that matter most, and their maps."""
    mean_map, x = maps.mean(axis=0), profile.shown.take(slice(None))
    top, positive = np.argsort(-mean_map)[:N_COLUMNS], np.maximum(mean_map, 0)
    shade = (maps / (np.abs(maps[: classes.N_TYPICAL]).max() or 1))[:, top]
    return {
        "names": [_column_names(found)[column] for column in top],
        "rows": [
            (profile.shown.name(row), list(zip(x[row, top], shade[row], strict=True)))
            for row in range(min(len(x), classes.N_TYPICAL))
        ],
        "means": {
            "mean of the class": x[:, top].mean(axis=0),
            "mean of all inputs": found.network.baseline_[top],
        },
        "shares": positive[top] / (positive.sum() or 1),
    }


def _pictures(found: Findings, profile: ClassProfile, painter: Painter) -> dict[str, Any]:
    if found.words:
        typical: Any = profile.shown.subset(np.arange(len(profile.shown))[: classes.N_TYPICAL])
        return {"texts": found.words.lines(typical)}
    shown, maps = profile.shown.first_part(), profile.maps
    if maps is not None and painter.kind == "table":
        return {"columns": _column_table(found, profile, maps)}
    x = shown.take(slice(None))
    inputs = [painter.input(one, shown.name(i)) for i, one in enumerate(x[: classes.N_TYPICAL])]
    if maps is None:
        return {"inputs": inputs}
    return {
        "inputs": [painter.input(x.mean(axis=0), f"mean of {len(x)}"), *inputs],
        "maps": [painter.map(one, "") for one in [maps.mean(axis=0), *maps[: classes.N_TYPICAL]]],
    }


def _surest(found: Findings, truth: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """The errors in which the predicted class's logit leads the true one's most."""
    lead = found.logits.max(axis=1) - found.logits[np.arange(len(truth)), truth]
    wrong, names = np.flatnonzero(truth != predicted), np.array(found.names)
    rows = wrong[np.argsort(-lead[wrong])[:MAX_ERROR_ROWS]]
    columns = {"true class": names[truth[rows]], "taken for": names[predicted[rows]]}
    return pd.DataFrame(columns, pd.Index(list(map(found.held.name, rows)), name="input"))


def _errors(found: Findings, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    wrong, names = truth != predicted, found.names
    per_class = class_accuracy(truth, predicted)
    shares = {c: share_text(row.correct, row.inputs) for c, row in per_class.iterrows()}
    worst = (per_class["correct"] / per_class["inputs"]).nsmallest(classes.MAX_CLASSES).index
    accuracy = pd.DataFrame(
        {
            "inputs": per_class["inputs"][worst].to_numpy(),
            "accuracy (95% interval)": [shares[c] for c in worst],
            "most often taken for": [[*names, ""][c] for c in per_class["mistaken_for"][worst]],
        },
        pd.Index([names[c] for c in worst], name="true class"),
    )
    codes = found.network.transform(found.held)
    gathered = error_intervals(found.network, codes, wrong).head(MAX_ERROR_ROWS)
    gathered = gathered.rename(columns={"component": "feature"})  # as on the cards
    gathered.insert(5, "error rate", (gathered["errors"] / gathered["inputs"]).map("{:.1%}".format))
    return {
        "overall": share_text(int(np.sum(~wrong)), len(wrong)),
        "n_wrong": int(wrong.sum()),
        "n_classes": len(per_class),
        "shares": shares,
        "accuracy": table_html(accuracy),
        "gathered": None if gathered.empty else table_html(gathered.set_index("layer")),
        "surest": table_html(_surest(found, truth, predicted)),
    }


def decision_section(found: Findings, painter: Painter | None) -> dict[str, Any]:
    """What the template needs. `painter` is None where there are no inputs to draw."""
    predicted = found.logits.argmax(axis=1)
    matched, counts = found.network.predict(found.held) == predicted, np.bincount(predicted)
    errors = None if found.truth is None else _errors(found, found.truth, predicted)
    cards: list[dict[str, Any]] = []
    for profile in found.profiles:
        own = predicted == profile.number
        typical = range(min(len(profile.shown), classes.N_TYPICAL))
        card = {
            "profile": profile,
            "name": found.names[profile.number],
            "n_predicted": int(own.sum()),
            "matched": float(matched[own].mean()),
            "accuracy": errors and errors["shares"].get(profile.number),
            "typical": list(map(profile.shown.name, typical)),
        }
        if painter and profile.spot:
            card["place"] = _place(found, profile.spot.mask, painter.kind)
        cards.append(card | (_pictures(found, profile, painter) if painter else {}))
    mapped = [p.maps for p in found.profiles if p.maps is not None]
    return {
        "network": found.network,
        "n_held": len(predicted),
        "fidelity": float(matched.mean()),
        "fidelity_text": share_text(int(matched.sum()), len(matched)),
        "commonest": counts.max() / len(predicted),
        "n_predicted": int(np.sum(counts > 0)),
        "cards": cards,
        "shortcuts": [card for card in cards if card["profile"].shortcut],
        "n_searched": sum(map(classes.is_searched, mapped)),
        "has_gradient": _has_maps(found),
        "has_words": bool(found.words),
        "has_parts": bool(found.held.packing),
        "has_maps": bool(mapped),
        "limits": classes,
        "errors": errors,
    }


def _has_maps(found: Findings) -> bool:
    return not found.held.packing and found.network.has_gradient()


def _painter(found: Findings) -> Painter | None:
    if not found.held.shape:  # Saved activations come without their inputs.
        return None
    return Painter(found.examples.first_part(), _has_maps(found))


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
    shown = (table.loc[drawn, ["cos", "corr"]].set_axis(labels) for table in (measured, floor))
    figures = {
        "network": network_drawing(summary, importance[ranking_measure(importance)]),
        "importance": importance_bars(ranked.loc[drawn].set_axis(labels)),
        "floor": floor_bars(*shown),
        "pairwise": pairwise_heatmaps({"": pairwise}),
    }
    painter, extremes = _painter(found), {}
    if painter:
        pairs = zip(labels, features.T, strict=True)
        extremes = {label: _extremes(found, painter, values) for label, values in pairs}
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
        above_floor=measured["cos"] > floor["cos"],
        top={
            measure: {"feature": best, "node": nodes[best], "value": ranked.loc[best, measure]}
            for measure, best in ranked.idxmax().items()
        },
        figures={name: embedded(figure) for name, figure in figures.items()},
        tables={
            "features": table_html(summary),
            "importance": table_html(ranked),
            "sensitivity": table_html(measured),
            "floor": table_html(floor),
            "monitor": table_html(monitor.summary()),
        },
    )
