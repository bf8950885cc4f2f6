"""The parts of a page, which has no script, loads nothing and escapes users' text.

Inputs and their maps are small pictures that the page lays out, so that no captions overlap.
"""

import base64
import io
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from latentbn import __version__
from latentbn.drawing import PALETTE, save_figure
from latentbn.inputs.arrays import Inputs
from latentbn.inputs.images import channels_last, is_image, printable
from latentbn.report.verdict import token_text

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("latentbn.report", ""), autoescape=True)
MAX_PIXELS, MAX_POINTS, MAX_CURVES, MAX_BARS, MAX_TOKENS = 80, 120, 6, 64, 16
COLOURS = PALETTE.as_hex()
TOWARDS, AGAINST = "#b2182b", "#2166ac"  # the ends of the colour map of images


def image_source(kind: str, content: bytes) -> str:
    """A file's content as the `src` of an image."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def embedded(figure: Figure) -> str:
    """A figure as the `src` of an image."""
    picture = io.BytesIO()
    save_figure(figure, picture, format="png", dpi=110, metadata={"Software": None})
    return image_source("png", picture.getvalue())


def table_html(table: pd.DataFrame) -> str:
    """A table, with its text escaped."""
    return table.reset_index().to_html(
        index=False, border=0, na_rep="–", float_format="{:.3g}".format
    )


def render(template: str, heading: str, **values: Any) -> str:
    """Fill in a template that extends `base.html.jinja`."""
    page = _TEMPLATES.get_template(template).render(heading=heading, version=__version__, **values)
    return printable(page)  # A file's name need not be UTF-8.


class Tile(NamedTuple):
    """An image's `src`, or else a text."""

    caption: str
    src: str = ""
    text: str = ""


def _png(colours: np.ndarray) -> str:
    image, file = Image.fromarray((255 * colours).round().astype(np.uint8)), io.BytesIO()
    image.thumbnail((MAX_PIXELS, MAX_PIXELS), Image.Resampling.BOX)
    image.save(file, "png")
    return image_source("png", file.getvalue())


def _svg(paths: list[tuple[str, str, float]]) -> str:
    """(colour, commands, width) strokes on a square of 100."""
    drawn = "".join(f'<path stroke="{c}" d="{d}" stroke-width="{w:.2f}"/>' for c, d, w in paths)
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100" fill="none">'
    return image_source("svg+xml", f"{head}{drawn}</svg>".encode())


def _bars(values: np.ndarray, colours: tuple[str, str]) -> str:
    """Values from -1 to 1, in one colour upwards and the other downwards."""
    width, paths = 100 / len(values), []
    for colour, side in zip(colours, (values > 0, values < 0), strict=True):
        bars = (f"M{(i + 0.5) * width:.1f} 50v{-48 * values[i]:.1f}" for i in np.flatnonzero(side))
        paths.append((colour, "".join(bars), 0.85 * width))
    return _svg([("#ccc", "M0 50h100", 0.5), *paths])


def _by_time(one: np.ndarray) -> np.ndarray:
    """(steps, channels), taking the longest axis for time."""
    return np.moveaxis(one, int(np.argmax(one.shape)), 0).reshape(max(one.shape), -1)


def _curves(heights: np.ndarray) -> str:
    """(steps, channels) values from 0 to 1."""
    heights = heights[:: -(-len(heights) // MAX_POINTS), :MAX_CURVES]
    places, paths = np.linspace(0, 100, len(heights)), []
    for colour, curve in zip(COLOURS, heights.T, strict=False):
        points = (f"{x:.1f} {98 - 96 * y:.0f}" for x, y in zip(places, curve, strict=True))
        paths.append((colour, "M" + " ".join(points), 1.0))
    return _svg(paths)


class Painter:
    """Draws inputs like `examples` on one scale. `kind` is image, curves, table or tokens."""

    def __init__(self, examples: Inputs, has_gradient: bool) -> None:
        sample = channels_last(examples.sample())
        self.low, self.span = sample.min(), np.ptp(sample) or 1
        if not has_gradient and sample.ndim <= 3 and not (sample % 1).any():
            self.kind = "tokens"
        elif sample.ndim == 2 and (examples.columns or sample.shape[1] <= MAX_BARS):
            self.kind = "table"
            self.mean, self.spread = sample.mean(axis=0), sample.std(axis=0) + 1e-12
        else:
            self.kind = "image" if is_image(sample[0]) else "curves"

    def input(self, one: np.ndarray, caption: str) -> Tile:
        """One input. A table's columns are standardised, since their units differ."""
        if self.kind == "tokens":
            return Tile(caption, text=token_text(one, MAX_TOKENS))
        if self.kind == "table":
            deviations = ((one - self.mean) / self.spread / 4).clip(-1, 1)
            return Tile(caption, _bars(deviations[: 4 * MAX_BARS], (COLOURS[0], COLOURS[0])))
        scaled = ((channels_last(one[None])[0] - self.low) / self.span).clip(0, 1)
        if self.kind == "curves":
            return Tile(caption, _curves(_by_time(scaled)))
        return Tile(caption, _png(np.squeeze(scaled)))

    def map(self, attribution: np.ndarray, caption: str) -> Tile:
        """One attribution, summed over channels, with its largest value in full colour."""
        one = channels_last(attribution[None])[0]
        if self.kind == "image":
            summed = np.atleast_3d(one).sum(axis=2)
        else:
            steps = _by_time(one).sum(axis=1)
            summed = np.array([part.sum() for part in np.array_split(steps, min(len(steps), 100))])
        summed = summed / (np.abs(summed).max() or 1)
        if self.kind == "image":
            return Tile(caption, _png(colormaps["RdBu_r"](0.5 + 0.42 * summed)[..., :3]))
        return Tile(caption, _bars(summed, (TOWARDS, AGAINST)))
