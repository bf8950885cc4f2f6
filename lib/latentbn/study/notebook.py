"""What a notebook uses to show, save and record its results, and to send work to a cluster."""

import base64
import io
import json
import re
import textwrap
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Markdown, display
from joblib import parallel_config
from matplotlib.figure import Figure
from PIL import Image as Pillow

from latentbn.atomic import atomic_path, clear_leftovers, write_text
from latentbn.drawing import save_figure, use_style
from latentbn.errors import InputError
from latentbn.process import claim_process
from latentbn.storage import csv_text
from latentbn.study import paths
from latentbn.study.paths import RESULTS_FILE
from latentbn.study.profiles import DEFAULTS, changed_settings, get_profile

CAPTION_CHARACTERS_PER_INCH = 16
Chart = dict[str, Any]  # a Vega-Lite specification, which JupyterLab and the site draw offline
MEDIA_TYPE = "application/vnd.vegalite.v5+json"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
CONNECT_SECONDS = 4
# Inputs travel with each task on purpose, so that workers need no shared disk.
_LARGE_TASKS = {"distributed.admin.large-graph-warning-threshold": "1TB"}


def as_text(text: object) -> str:
    """Markdown that shows `text` as it stands, even if it is a user's."""
    escaped = re.sub(r"[\\`*\[\]<>&|~]|(?<!\w)_|_(?!\w)", lambda m: f"&#{ord(m[0])};", str(text))
    return escaped.replace("$", "<span>$</span>")  # MathJax looks for a pair within one element.


def stale(finding: str) -> str:
    """The message of a check that fails if a setting was changed and only some cells ran again."""
    return f"{finding} If you changed a setting, run the notebook again from the top."


def figure_text(notebook: str, name: str) -> str | None:
    """What one of a notebook's figures shows, in words. In a key, * stands for any text."""
    file = paths.bundled("data", "figure_texts", f"{notebook}.toml")
    texts = tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    return next((text for pattern, text in texts.items() if fnmatchcase(name, pattern)), None)


def _captioned(chart: Chart, caption: str) -> Chart:
    """The chart with small print under it, in lines that fit on a phone."""
    style = {"orient": "bottom", "anchor": "start", "fontSize": 10, "fontWeight": "normal"}
    return chart | {"title": {"text": textwrap.wrap(caption, 55), **style}}


class Run:
    """One execution of a notebook. Its files go to `output_dir/<profile>/<notebook>/`.

    With `from_results`, long experiments are read from the committed tables of a `paper` run.
    A notebook with settings passes its `globals()`. Those that differ from the committed ones are
    then `changed`, and show in every caption.
    """

    def __init__(
        self,
        notebook: str,
        profile: str,
        output_dir: str | Path,
        from_results: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.settings = {name: settings[name] for name in DEFAULTS[notebook]} if settings else {}
        self.changed = changed_settings(notebook, self.settings)
        if from_results and self.changed:
            raise InputError(
                f"The stored results cannot show another {min(self.changed)}. Leave out the "
                f"setting, or `from_results`."
            )
        if output_dir == "output" and Path.cwd() == paths.bundled("notebooks"):
            output_dir = Path("..", output_dir)  # JupyterLab starts a kernel beside its notebook.
        self.folder = Path(output_dir) / get_profile(profile).name / notebook
        self.profile = get_profile("paper" if from_results else profile)
        self.from_results = from_results
        self.results: dict[str, Any] = {"profile": self.profile.name, "from_results": from_results}
        self.results |= {"changed_settings": self.changed} if self.changed else {}
        claim_process()
        use_style()
        clear_leftovers(self.folder)
        if not (self.folder / RESULTS_FILE).exists():  # An earlier run's stays until there is news.
            self.record()
        if from_results:
            self.say(
                "**Nothing is recomputed here: these are the stored results of a `paper` run.**"
            )
        if self.changed:
            self.say(
                "**Settings were changed, so nothing here is compared with published values.**"
            )

    def _caption(self, basis: str) -> str:
        changes = "".join(f", {name} = {value}" for name, value in self.changed.items())
        stored = ", stored results" if self.from_results else ""
        return f"Profile {self.profile.name}{stored}{changes}: {basis}."

    def store(self, name: str, table: pd.DataFrame, digits: int = 6) -> None:
        """Save a table where `--refresh` finds it for `data/results/`."""
        with atomic_path(self.folder / paths.STORED_TABLES / f"{name}.csv") as path:
            table.to_csv(path, index=False, float_format=f"%.{digits}g")

    def experiment(
        self, name: str, compute: Callable[[], pd.DataFrame], digits: int = 6
    ) -> pd.DataFrame:
        """The tidy table of a long experiment: computed and saved, or read from `data/results/`.

        The mean of each column is recorded.
        """
        path = paths.bundled("data", "results", f"{name}.csv")
        if not self.from_results:
            self.store(name, compute(), digits)
            # Both routes read the same digits.
            path = self.folder / paths.STORED_TABLES / path.name
        table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"dataset": str})
        self.record(**{name: {"rows": len(table), **table.mean(numeric_only=True)}})
        return table

    def say(self, markdown: str) -> None:
        """Show prose that holds computed values."""
        display(Markdown(markdown))

    def figure(self, figure: Figure, name: str, basis: str, chart: Chart | None = None) -> None:
        """Show a figure and save it as PNG and PDF. `basis` says how many inputs made it.

        Where scripts can run, a `chart` with controls is shown in the figure's place.
        """
        # Fix the layout first, or a legend under the panels would slide onto the caption.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        width = round(CAPTION_CHARACTERS_PER_INCH * figure.get_figwidth())
        caption = textwrap.fill(self._caption(basis), width)
        figure.text(0, -0.01, caption, size=8, color="0.35", va="top", parse_math=False)
        figure.set_layout_engine(None)  # With this and the box, saving draws only once.
        box = figure.get_tightbbox().padded(0.1)
        for suffix in ("png", "pdf"):
            with atomic_path(self.folder / f"{name}.{suffix}") as path:
                save_figure(figure, path, dpi=130, bbox_inches=box)
        plt.close(figure)
        shown = io.BytesIO()
        with Pillow.open(self.folder / f"{name}.png") as full:
            picture, shown_width = full.convert("RGB"), min(round(full.width * 0.75), 1000)
        # A palette keeps the committed notebooks small, but would posterise a picture of an input.
        if not any(ax.images for ax in figure.axes):
            picture = picture.quantize(256, Pillow.Quantize.FASTOCTREE)
        picture.save(shown, "png")
        text = figure_text(self.folder.name, name) or name
        forms = {"image/png": base64.b64encode(shown.getvalue()).decode(), "text/plain": text}
        about = {"figure": name, "image/png": {"width": shown_width, "alt": text}}
        moving = {MEDIA_TYPE: _captioned(chart, self._caption(basis))} if chart else {}
        display(forms | moving, metadata=about, raw=True)

    def table(
        self, table: pd.DataFrame, name: str, basis: str, number_format: str = "{:.3g}"
    ) -> None:
        """Show a table and save it as CSV and LaTeX. `basis` says how many inputs made it."""
        caption = self._caption(basis)
        labelled = table.assign(profile=self.profile.name, basis=basis)
        if self.changed:
            labelled["changed"] = json.dumps(self.changed)
        if isinstance(labelled.columns, pd.MultiIndex):
            labelled.columns = [" ".join(parts).strip() for parts in labelled.columns]
        write_text(self.folder / f"{name}.csv", csv_text(labelled, index=True))
        with atomic_path(self.folder / f"{name}.tex") as path:
            escaped = re.sub(r"[%_&$#{}\\~^]", lambda m: _LATEX.get(m[0], "\\" + m[0]), caption)
            table.to_latex(path, float_format=number_format.format, escape=True, caption=escaped)
        with pd.option_context(
            "display.float_format", number_format.format,
            "display.max_colwidth", None,
            "display.max_columns", None,
            "display.max_rows", 100,
            "display.html.use_mathjax", False,
        ):  # fmt: skip
            html = table._repr_html_().replace("<td>NaN</td>", "<td>–</td>")
            display({"text/html": html, "text/plain": table.to_string(na_rep="–")}, raw=True)
        self.say(f"*{as_text(caption)}*")

    def record(self, **values: Any) -> None:
        """Add values to the notebook's `results.json`, which `--verify` compares."""
        self.results.update(values)
        write_text(self.folder / RESULTS_FILE, json.dumps(self.results, indent=1, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, pd.Series):
        return {str(key): item for key, item in value.items()}
    return np.asarray(value).tolist()


@contextmanager
def on_cluster(scheduler: str | None) -> Iterator[None]:
    """In this block, attacks and the sweep run on the cluster at `scheduler`, if given."""
    if not scheduler:
        yield
        return
    try:
        from dask import config
        from distributed import Client
    except ImportError as error:
        raise InputError(
            'A scheduler needs Dask. In the checkout, run: pip install ".[cluster]"'
        ) from error
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one with `dask scheduler` "
            "and workers with `dask worker ADDRESS`, or leave the scheduler out."
        ) from error
    with client:
        if not client.nthreads():
            raise InputError(f"The cluster has no workers. Start some: dask worker {scheduler}")
        with config.set(_LARGE_TASKS), parallel_config(backend="dask", n_jobs=-1):
            yield
