"""Charts with controls, as Vega-Lite specifications. JupyterLab and the site draw them offline."""

import textwrap
from typing import Any

import pandas as pd

from latentbn.drawing import PALETTE
from latentbn.paper.distances import DISTANCES
from latentbn.paper.shift_figures import prepared, whisker

Chart = dict[str, Any]
MEDIA_TYPE = "application/vnd.vegalite.v5+json"
BLUE, ORANGE = PALETTE.as_hex()[:2]


def _menu(name: str, options: Any, first: str | None = None) -> Chart:
    options = list(options)
    bind = {"input": "select", "options": options, "name": name.replace("_", " ") + " "}
    return {"name": name, "value": first if first in options else options[0], "bind": bind}


def _chart(table: pd.DataFrame, controls: list[Chart], steps: list[Chart], **parts: Any) -> Chart:
    """Each control that is named after a column keeps the rows that have its value."""
    numbers = dict.fromkeys(table.select_dtypes("number"), "number")
    rows = table.to_csv(index=False, float_format="%.4g", lineterminator="\n")
    kept = [f"datum.{it['name']} == {it['name']}" for it in controls if it["name"] in table]
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
        "data": {"values": rows, "format": {"type": "csv", "parse": numbers}},
        "params": controls,
        "transform": [{"filter": " && ".join(kept)}, *steps],
        "width": 460,
        "height": {"step": 28},
        "config": {"legend": {"orient": "bottom", "title": None}, "axis": {"labelFontSize": 12}},
    } | parts


def captioned(chart: Chart, caption: str) -> Chart:
    """The chart with small print under it, in lines that fit on a phone."""
    style = {"orient": "bottom", "anchor": "start", "fontSize": 10, "fontWeight": "normal"}
    return chart | {"title": {"text": textwrap.wrap(caption, 60), **style}}


def _picked(**suffixes: str) -> list[Chart]:
    """Take each field from the column of the distance that the reader has picked."""
    return [{"calculate": f"datum[distance + '{end}']", "as": k} for k, end in suffixes.items()]


def _number(field: str, title: str) -> Chart:
    return {"field": field, "type": "quantitative", "title": title, "axis": {"tickCount": 5}}


def shift_explorer(tables: dict[str, pd.DataFrame]) -> Chart:
    """Figure 6 for one abstraction at a time. `tables` has a sweep for each set-up of attacks."""
    rows = pd.concat({k: prepared(table, DISTANCES, pooled=False) for k, table in tables.items()})
    rows = rows.rename_axis(["attacks", None]).reset_index(level=0)
    rows = rows.rename(columns={"dataset": "data_set", "hue": "discretisation"})
    keys = ["data_set", "extraction", "discretisation", "attacks"]
    groups = rows.groupby([*keys, "attack"], sort=False)[list(DISTANCES)]
    ends = [groups.agg(lambda runs, side=side: whisker(runs)[side]) for side in (0, 1)]
    table = pd.concat(
        [groups.mean(), ends[0].add_suffix("_low"), ends[1].add_suffix("_high")], axis=1
    )
    controls = [_menu(key, rows[key].unique()) for key in keys]
    controls.insert(1, _menu("distance", DISTANCES, "cos"))
    kinds = ["an attack", "control: no shift"]
    kind = {"calculate": f"datum.attack == 'clean' ? '{kinds[1]}' : '{kinds[0]}'", "as": "kind"}
    colour = {"field": "kind", "scale": {"domain": kinds, "range": [BLUE, ORANGE]}}
    title = "distance (mean, 95% interval)"
    order = sorted(rows["attack"].unique(), key=lambda attack: attack == "clean")
    return _chart(
        table.reset_index(),
        controls,
        [*_picked(mean="", low="_low", high="_high"), kind],
        encoding={"y": {"field": "attack", "sort": order}},
        layer=[
            {
                "mark": {"type": "bar", "tooltip": True},
                "encoding": {"x": _number("mean", title), "color": colour},
            },
            {"mark": "rule", "encoding": {"x": _number("low", title), "x2": {"field": "high"}}},
        ],
    )


def floor_explorer(table: pd.DataFrame, n_intervals: int, strategy: str) -> Chart:
    """Each `feature`'s distances beside those that end in "_floor", by `cuts` and `intervals`."""
    least, most = table["intervals"].agg(["min", "max"]).tolist()
    slider = {"input": "range", "min": least, "max": most, "step": 1, "name": "intervals "}
    controls = [
        {"name": "intervals", "value": min(max(n_intervals, least), most), "bind": slider},
        _menu("cuts", table["cuts"].unique(), strategy),
        _menu("distance", DISTANCES, "cos"),
    ]
    scale = {"domain": ["measured", "noise floor"], "range": [BLUE, "black"]}
    marks: dict[str, Chart] = {
        "measured": {"type": "bar"},
        "noise floor": {"type": "tick", "thickness": 3},
    }
    layers = [
        {
            "mark": mark | {"tooltip": True, "opacity": 1},
            "encoding": {
                "x": _number(field, "sensitivity"),
                "color": {"datum": name, "scale": scale},
            },
        }
        for field, (name, mark) in zip(["value", "floor"], marks.items(), strict=True)
    ]
    axis = {"field": "feature", "sort": None, "title": "shifted feature"}
    return _chart(
        table, controls, _picked(value="", floor="_floor"), encoding={"y": axis}, layer=layers
    )
