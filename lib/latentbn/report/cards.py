"""The report's opening: the decision network's fidelity, a card per class, and the errors."""

from typing import Any

import numpy as np
import pandas as pd

from latentbn.analysis import classes
from latentbn.analysis.classes import ClassProfile
from latentbn.analysis.mistakes import class_accuracy, error_intervals
from latentbn.errors import listed
from latentbn.inputs.pictures import channels_last
from latentbn.report.findings import Findings
from latentbn.report.html import table_html
from latentbn.report.tiles import Painter
from latentbn.report.wording import share_text

N_COLUMNS, MAX_ERROR_ROWS = 5, 8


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
    shown, maps = profile.shown, profile.maps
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
        card = {
            "profile": profile,
            "name": found.names[profile.number],
            "n_predicted": int(own.sum()),
            "matched": float(matched[own].mean()),
            "accuracy": errors and errors["shares"].get(profile.number),
            "typical": [profile.shown.name(i) for i in range(len(profile.shown))][
                : classes.N_TYPICAL
            ],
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
        "has_gradient": found.network.has_gradient(),
        "has_maps": bool(mapped),
        "limits": classes,
        "errors": errors,
    }
