"""The parts of a page, which has no script, loads nothing and escapes users' text.

Inputs are small pictures that the page lays out, so that no captions overlap, or coloured words.
"""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from latentbn import __version__
from latentbn.decisions.network import DecisionNetwork
from latentbn.drawing import PALETTE, save_figure
from latentbn.errors import NoGradientError
from latentbn.inputs.images import channels_last, printable
from latentbn.models.tap import Recording
from latentbn.monitor.input_summary import InputSummary, as_sequences

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("latentbn.report", ""), autoescape=True)
MAX_PIXELS, MAX_POINTS, MAX_CURVES, MAX_BARS, MAX_TOKENS = 80, 120, 6, 64, 16
COLOURS = PALETTE.as_hex()
TOWARDS, AGAINST = "#b2182b", "#2166ac"  # the ends of the colour map of images
MAX_WORDS = 60
TOLERANCE = 0.25  # of a feature's deviation: a page needs the weights' order more than their sum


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

    @classmethod
    def of_words(cls, caption: str, words: Sequence[str]) -> "Tile":
        """The first few words."""
        shown = words if len(words) <= MAX_TOKENS else [*words[:MAX_TOKENS], "…"]
        return cls(caption, text=" ".join(shown))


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


def _curves(heights: np.ndarray, band: np.ndarray) -> str:
    """(steps, channels) values from 0 to 1, on a grey band between two such heights."""
    heights = heights[:: -(-len(heights) // MAX_POINTS), :MAX_CURVES]
    places = np.linspace(0, 100, len(heights))
    paths = [("#f0f0f0", f"M0 {98 - 96 * band.mean():.0f}h100", 96 * np.ptp(band))]
    for colour, curve in zip(COLOURS, heights.T, strict=False):
        points = (f"{x:.1f} {98 - 96 * y:.0f}" for x, y in zip(places, curve, strict=True))
        paths.append((colour, "M" + " ".join(points), 1.0))
    return _svg(paths)


class Painter:
    """Draws inputs on the scale of the `usual` ones. Curves leave room for the values in `also`.

    `kind` is image, curves, table or tokens.
    """

    def __init__(self, usual: InputSummary, named: bool, also: Sequence[float] = ()) -> None:
        kinds = {"images": "image", "tokens": "tokens"}
        if named or len(usual.names) <= MAX_BARS:
            kinds["table"] = "table"
        self.usual, self.kind = usual, kinds.get(usual.kind, "curves")
        self.limits = np.array([*usual.limits, *(also if self.kind == "curves" else ())])

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.limits.min()) / (np.ptp(self.limits) or 1)).clip(0, 1)

    def input(self, one: np.ndarray, caption: str) -> Tile:
        """One input. A table's columns are standardised, since their units differ."""
        if self.kind == "tokens":
            tokens = np.trim_zeros(one.ravel()).astype(int)
            return Tile.of_words(caption, list(map(str, tokens)))
        if self.kind == "table":
            deviations = (one - self.usual.means) / np.add(self.usual.deviations, 1e-12) / 4
            return Tile(caption, _bars(deviations[: 4 * MAX_BARS].clip(-1, 1), (COLOURS[0],) * 2))
        if self.kind == "image":
            return Tile(caption, _png(np.squeeze(self._scaled(channels_last(one[None])))))
        steps = as_sequences(one[None], self.usual.kind)[0]
        return Tile(caption, _curves(self._scaled(steps), self._scaled(self.limits[:2])))

    def map(self, attribution: np.ndarray, caption: str) -> Tile:
        """One attribution, summed over channels, with its largest value in full colour."""
        if self.kind == "image":
            summed = np.atleast_3d(channels_last(attribution[None])[0]).sum(axis=2)
        else:
            steps = as_sequences(attribution[None], self.usual.kind)[0].sum(axis=1)
            summed = np.array([part.sum() for part in np.array_split(steps, min(len(steps), 100))])
        summed = summed / (np.abs(summed).max() or 1)
        if self.kind == "image":
            return Tile(caption, _png(colormaps["RdBu_r"](0.5 + 0.42 * summed)[..., :3]))
        return Tile(caption, _bars(summed, (TOWARDS, AGAINST)))


class Word(NamedTuple):
    """`weight` is from -1 to 1, and positive if the word leads towards the predicted class."""

    text: str
    weight: float


@dataclass(frozen=True)
class Words:
    """Without a tokenizer, a token's number stands for its word."""

    network: DecisionNetwork
    tokenizer: Any

    @classmethod
    def of(cls, network: DecisionNetwork | None, tokenizer: Any) -> "Words | None":
        """None unless the network's inputs are tokens."""
        return cls(network, tokenizer) if network and network.reads_tokens() else None

    def _text(self, tokens: list[int]) -> str:
        if hasattr(self.tokenizer, "decode"):
            return str(self.tokenizer.decode(tokens))
        return str(
            self.tokenizer[tokens[0]] if tokens[0] < len(self.tokenizer or ()) else tokens[0]
        )

    def _words(self, tokens: list[int], weights: list[float]) -> Iterator[Word]:
        """A token that ends inside a character is joined to the next ones."""
        start = 0
        for stop in range(1, len(tokens) + 1):
            text = self._text(tokens[start:stop])
            if not (text.endswith("\ufffd") and hasattr(self.tokenizer, "decode")):
                yield Word(text, max(weights[start:stop], key=abs))
                start = stop

    def _weights(self, inputs: Recording) -> np.ndarray:
        """Attributions to the feature that tells most about each input's predicted class."""
        network, (predicted, _) = self.network, inputs.predicted()
        importance, weights = (
            network.importance(),
            np.zeros((len(inputs), *inputs.first_part().shape)),
        )
        for number in np.unique(predicted):
            column, rows = int(importance[number].argmax()), np.flatnonzero(predicted == number)
            tables = network.tables_
            places = tables.conditionals[column] @ np.arange(tables.sizes[column])
            sign = 1 if places[number] >= tables.prior @ places else -1
            feature = importance.index[column]
            with suppress(NoGradientError), warnings.catch_warnings(action="ignore"):
                found: Any = network.attribution(inputs.subset(rows), feature, tolerance=TOLERANCE)
                weights[rows] = sign * found
        return weights

    def lines(self, inputs: Recording, weighed: bool = True) -> list[list[Word]]:
        """Each input's first words, without its padding."""
        tokens, packing = inputs.first_part().take(slice(None)).astype(int), inputs.packing
        real = packing.is_real(inputs.take(slice(None))) if packing and packing.mask else None
        if real is None:  # Then the padding token is left out at either end.
            used = tokens != (self.network.form_.declared().padding_token or 0)
            real = (used.cumsum(axis=1) > 0) & (used[:, ::-1].cumsum(axis=1) > 0)[:, ::-1]
        weights, lines = self._weights(inputs) if weighed else 0.0 * tokens, []
        for row, own, kept in zip(tokens, weights, real, strict=True):
            own = own[kept] / (np.abs(own).max() or 1)
            words = list(self._words(row[kept][:MAX_WORDS].tolist(), own.tolist()))
            lines.append([*words, Word("…", 0)] if len(own) > MAX_WORDS else words)
        return lines


def examples_of(
    inputs: Recording, captions: Sequence[str], painter: Painter | None, words: Words | None
) -> dict[str, list[Any]]:
    """Some inputs as `tiles`, or as `texts` under their captions."""
    texts: Iterable[Any] = [""] * len(inputs)
    if words:
        texts = words.lines(inputs)
    elif painter:
        x = inputs.first_part().take(slice(None))
        if painter.usual.kind != "table":
            return {"tiles": list(map(painter.input, x, captions))}
        texts = map(painter.usual.furthest_cells, x)
    return {"texts": list(zip(captions, texts, strict=True))}
