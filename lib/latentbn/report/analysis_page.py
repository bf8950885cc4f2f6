"""The page about a user's model: the opening, the classes, the errors and the paper's tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from latentbn.decisions import classes
from latentbn.decisions.classes import ClassProfile, class_accuracy, error_intervals
from latentbn.decisions.importance import in_ranked_order, ranking_measure
from latentbn.decisions.network import DecisionNetwork
from latentbn.drawing import use_style
from latentbn.errors import listed
from latentbn.inputs.arrays import spans
from latentbn.inputs.images import channels_last
from latentbn.models.tap import MAX_BATCH, Recording
from latentbn.monitor.monitor import Monitor
from latentbn.paper.abstraction import Abstraction
from latentbn.paper.figures import floor_bars, importance_bars, network_drawing, pairwise_heatmaps
from latentbn.report.html import Painter, Tile, Words, embedded, examples_of, render, table_html

N_COLUMNS, MAX_ERROR_ROWS, ERRORS_PER_CLASS = 5, 8, 6
MAX_NAMED, MAX_DRAWN_FEATURES, EXAMPLES_PER_END = 3, 18, 5


@dataclass(frozen=True)
class Findings:
    """`unseen` has the inputs that are taken to be new to the network, in parts with their classes.

    The last part is `held` out for calibration. A class of -1 is unknown.
    """

    title: str
    bn: Abstraction
    monitor: Monitor
    network: DecisionNetwork
    unseen: list[tuple[Recording, np.ndarray]]
    class_names: Any
    examples: Recording  # some of `held`
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    profiles: list[ClassProfile]
    words: Words | None

    @property
    def held(self) -> Recording:
        """The calibration inputs."""
        return self.unseen[-1][0]

    @property
    def names(self) -> list[str]:
        """What to call each class: its name, or else its number."""
        return self.class_names or list(map(str, range(self.network.n_classes_)))

    @cached_property
    def painter(self) -> Painter | None:
        """None for saved activations, which come without their inputs."""
        usual = self.monitor.input_summary_
        return Painter(usual, bool(self.held.columns)) if usual else None


def share_text(count: int, total: int) -> str:
    """A share with Wilson's 95% interval."""
    low, high = stats.binomtest(int(count), int(total)).proportion_ci(method="wilson")
    return f"{count / total:.1%} ({low:.1%} to {high:.1%})"


def _column_names(found: Findings) -> list[str]:
    return list(found.held.columns or (f"column {i + 1}" for i in range(found.held.shape[0])))


def _place(found: Findings, mask: np.ndarray) -> str:
    """A region in words. Positions count from 0, but a table's columns from 1."""
    if mask.ndim == 1:
        return listed(np.array(_column_names(found))[mask], 8)
    mask = channels_last(mask[None])[0]
    axes = ["rows", "columns"] if found.painter and found.painter.kind == "image" else []
    axes += [f"axis {axis}'s positions" for axis in range(len(axes), mask.ndim)]
    spans = zip(axes, np.nonzero(mask), mask.shape, strict=True)
    parts = [
        f"{axis} {at.min()} to {at.max()}" for axis, at, size in spans if np.ptp(at) < size - 1
    ]
    return " and ".join(parts)


def shortcut_table(found: Findings) -> pd.DataFrame:
    """A row per class that rests on one small fixed region. docs/commands.md has the columns."""
    rows = []
    for one in found.profiles:
        if one.shortcut and one.spot:
            about = one.number, found.names[one.number], _place(found, one.spot.mask)
            rows.append((*about, one.spot.share, *one.shortcut.lost, *one.shortcut.won))
    columns = ["class", "name", "place", "share", "lost", "of_class", "won", "of_others"]
    return pd.DataFrame(rows, columns=columns)


def _n_searched(found: Findings) -> int:
    return sum(one.maps is not None and classes.is_searched(one.maps) for one in found.profiles)


def opening(found: Findings) -> list[str]:
    """What was found and what to do, in two or three sentences."""
    shortcuts, table = shortcut_table(found), _labelled(found)
    if table.empty:
        lines = ["There are no labels, so the model's accuracy and its errors are unknown."]
        step = "run analyze again with --labels, to see the errors and to let check judge harm"
    else:
        counts = class_accuracy(table["truth"], table["predicted"])
        shares, right = counts["correct"] / counts["inputs"], counts["correct"].sum() / len(table)
        first = f"The model is right on {right:.1%} of {len(table):,} labelled inputs"
        step = "test new inputs with latentbn check --max-drop 10"
        if shares.min() < 1:
            worst = found.names[shares.idxmin()]
            first += f", and does worst on class {worst} ({shares.min():.0%})"
            step = f"look at its errors on class {worst} in the report, then {step}"
        lines = [f"{first}."]
    if len(shortcuts):
        places = [f"class {row.name} rests on {row.place}" for row in shortcuts.itertuples()]
        lines.append(f"SHORTCUT FOUND: {listed(places, MAX_NAMED)} (positions count from 0).")
        step = (
            "see what your data hold there, and if it is a mark, a border or a leak of the label, "
            "remove it or give it to every class, and train again"
        )
    elif searched := _n_searched(found):
        lines.append(
            f"In the {searched} of {len(found.names):,} classes that could be searched, we found "
            "no shortcut: no small fixed region that decides the class."
        )
    return [*lines, f"Next: {step}."]


def _captions(found: Findings, profile: ClassProfile) -> list[str]:
    """The names of the typical inputs, with a mark on those that are not known to be right."""
    names = list(map(profile.shown.name, range(min(len(profile.shown), classes.N_TYPICAL))))
    if profile.truth is None:
        return names
    marks = {-1: " (no label)", profile.number: ""}
    return [
        name + marks.get(label, f" ✗ wrong: it is {found.names[label]}")
        for name, label in zip(names, profile.truth, strict=False)
    ]


def _column_table(found: Findings, profile: ClassProfile, maps: np.ndarray) -> dict[str, Any]:
    """For a table: the typical rows' values in the columns that matter most, and their maps."""
    mean_map, x = maps.mean(axis=0), profile.shown.take(slice(None))
    top, positive = np.argsort(-mean_map)[:N_COLUMNS], np.maximum(mean_map, 0)
    shade = (maps / (np.abs(maps[: classes.N_TYPICAL]).max() or 1))[:, top]
    return {
        "names": [_column_names(found)[column] for column in top],
        "rows": [
            (caption, list(zip(x[row, top], shade[row], strict=True)))
            for row, caption in enumerate(_captions(found, profile))
        ],
        "means": {
            "mean of the class": x[:, top].mean(axis=0),
            "mean of all inputs": found.network.baseline_[top],
        },
        "shares": positive[top] / (positive.sum() or 1),
    }


def _pictures(found: Findings, profile: ClassProfile) -> dict[str, Any]:
    painter, maps, captions = found.painter, profile.maps, _captions(found, profile)
    if painter is None or maps is None or found.words:
        typical: Any = profile.shown.subset(np.arange(len(captions)))
        return examples_of(typical, captions, painter, found.words)
    if painter.kind == "table":
        return {"columns": _column_table(found, profile, maps)}
    x, drawn = profile.shown.take(slice(None)), [maps.mean(axis=0), *maps[: classes.N_TYPICAL]]
    tiles = list(map(painter.input, [x.mean(axis=0), *x], [f"mean of {len(x)}", *captions]))
    return {"tiles": tiles, "maps": [painter.map(one, "") for one in drawn]}


def _labelled(found: Findings) -> pd.DataFrame:
    """A row per unseen input with a label. `lead` is the predicted logit's over the true one's."""
    tables = []
    for part, (inputs, truth) in enumerate(found.unseen):
        for span in spans(len(inputs), MAX_BATCH):
            z, own = inputs.logits(span), truth[span]
            rows = np.flatnonzero(own >= 0)
            table = pd.DataFrame({"truth": own, "predicted": z.argmax(axis=1)}).iloc[rows]
            lead = z[rows].max(axis=1) - z[rows, own[rows]]
            tables.append(table.assign(part=part, row=rows + span.start, lead=lead))
    return pd.concat(tables, ignore_index=True)


def _mistakes(found: Findings, wrong: pd.DataFrame, note: str) -> dict[str, Any]:
    """The errors of which the model is surest. `note` words their `truth` and `predicted`."""
    shown: dict[str, Any] = {"count": len(wrong), "texts": [], "tiles": []}
    for part, rows in wrong.nlargest(ERRORS_PER_CLASS, "lead").groupby("part"):
        inputs = found.unseen[part][0].subset(rows["row"].to_numpy())
        pairs = np.array(found.names)[rows[["truth", "predicted"]].to_numpy()]
        captions = [f"{inputs.name(row)}: {note.format(*pair)}" for row, pair in enumerate(pairs)]
        more = examples_of(inputs, captions, found.painter, found.words)
        shown |= {key: shown[key] + value for key, value in more.items()}
    return shown


def _errors(found: Findings) -> dict[str, Any] | None:
    table, names = _labelled(found), found.names
    if table.empty:
        return None
    is_wrong = (table["truth"] != table["predicted"]).to_numpy()
    per_class, wrong = class_accuracy(table["truth"], table["predicted"]), table[is_wrong]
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
    codes = np.vstack([found.network.transform(x)[truth >= 0] for x, truth in found.unseen])
    gathered = error_intervals(found.network, codes, is_wrong).head(MAX_ERROR_ROWS)
    gathered = gathered.rename(columns={"component": "feature"})
    gathered["feature"] = gathered["feature"].map("D{}".format)  # as on the cards
    gathered.insert(5, "error rate", (gathered["errors"] / gathered["inputs"]).map("{:.1%}".format))
    by_class = {
        number: {
            "name": names[number],
            "missed": _mistakes(found, wrong[wrong["truth"] == number], "taken for {1}"),
            "claimed": _mistakes(found, wrong[wrong["predicted"] == number], "it is {0}"),
        }
        for number in dict.fromkeys([*worst, *(profile.number for profile in found.profiles)])
        if wrong[["truth", "predicted"]].eq(number).any(axis=None)
    }
    return {
        "overall": share_text(len(table) - len(wrong), len(table)),
        "n_wrong": len(wrong),
        "n_classes": len(per_class),
        "shares": shares,
        "accuracy": table_html(accuracy),
        "gathered": len(gathered) and table_html(gathered.set_index("feature").iloc[:, 1:]),
        "n_labels": len(table),
        "by_class": by_class,
    }


def _decisions(found: Findings) -> dict[str, Any]:
    predicted = found.held.predicted()[0]
    matched, counts = found.network.predict(found.held) == predicted, np.bincount(predicted)
    errors, cards = _errors(found), []
    for profile in found.profiles:
        own = predicted == profile.number
        card = {
            "profile": profile,
            "name": found.names[profile.number],
            "n_predicted": int(own.sum()),
            "matched": float(matched[own].mean()),
            "accuracy": errors and errors["shares"].get(profile.number),
            "place": profile.spot and _place(found, profile.spot.mask),
        }
        cards.append(card | _pictures(found, profile))
    return {
        "fidelity": float(matched.mean()),
        "fidelity_text": share_text(int(matched.sum()), len(matched)),
        "commonest": counts.max() / len(predicted),
        "n_predicted": int(np.sum(counts > 0)),
        "cards": cards,
        "n_searched": _n_searched(found),
        "has_gradient": not found.held.packing and found.network.has_gradient(),
        "has_maps": any(one.maps is not None for one in found.profiles),
        "limits": classes,
        "errors": errors,
    }


def _extremes(found: Findings, painter: Painter, values: np.ndarray) -> list[list[Tile]]:
    """The inputs with the lowest values, and those with the highest."""
    order, count = np.argsort(values, kind="stable"), min(EXAMPLES_PER_END, len(values) // 2)

    def tiles(end: Recording) -> list[Tile]:
        names = map(end.name, range(len(end)))
        if not found.words:
            return list(map(painter.input, end.first_part().take(slice(None)), names))
        lines = ([word.text for word in line] for line in found.words.lines(end, weighed=False))
        return list(map(Tile.of_words, names, lines))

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
    painter, extremes = found.painter, {}
    if painter:
        pairs = zip(labels, features.T, strict=True)
        extremes = {label: _extremes(found, painter, values) for label, values in pairs}
    monitored = monitor.summary().rename(columns={"allowance in bits": "counts above (bits)"})
    shown = tables | {"features": summary, "importance": ranked, "monitor": monitored}
    return render(
        "report.html.jinja",
        f"Latent features of {found.title}",
        found=found,
        opening=opening(found),
        source=Path(examples.source).name,
        extremes=extremes,
        decisions=_decisions(found),
        ranked=ranked,
        nodes=nodes,
        measure=ranking_measure(importance),
        above_floor=measured["cos"] > floor["cos"],
        figures={name: list(map(embedded, own)) for name, own in figures.items()},
        table=lambda name: table_html(shown[name]),
    )
