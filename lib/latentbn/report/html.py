"""The parts of a page, which has no script, loads nothing and escapes users' text."""

import base64
import io
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from latentbn import __version__
from latentbn.drawing import save_figure
from latentbn.inputs.images import printable

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("latentbn.report", ""), autoescape=True)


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
