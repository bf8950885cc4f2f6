"""What a notebook uses to show, save and record its results."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure
from PIL import Image as Pillow

from latentbn.atomic import atomic_path, clear_leftovers
from latentbn.inputs.csv_output import csv_text
from latentbn.plots.style import use_style
from latentbn.process import claim_process
from latentbn.study.data import paths
from latentbn.study.data.profiles import get_profile

RESULTS_FILE = "results.json"


class Run:
    """One execution of a notebook. Its files go to `output_dir/<profile>/<notebook>/`.

    With `from_results`, long experiments are read from the committed tables of a `paper` run.
    """

    def __init__(
        self, notebook: str, profile: str, output_dir: str | Path, from_results: bool = False
    ) -> None:
        self.folder = Path(output_dir) / get_profile(profile).name / notebook
        self.profile = get_profile("paper" if from_results else profile)
        self.from_results = from_results
        self.results: dict[str, Any] = {"profile": self.profile.name, "from_results": from_results}
        claim_process()
        use_style()
        clear_leftovers(self.folder)
        if not (self.folder / RESULTS_FILE).exists():  # An earlier run's stays until there is news.
            self.record()
        if from_results:
            self.say(
                "**Nothing is recomputed here: these are the stored results of a `paper` run.**"
            )

    def _caption(self, basis: str) -> str:
        return f"Profile {self.profile.name}{', stored results' * self.from_results}: {basis}."

    def experiment(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """The tidy table of a long experiment: computed and saved, or read from `data/results/`."""
        if self.from_results:
            return pd.read_csv(paths.bundled("data", "results", f"{name}.csv"))
        target = self.folder / paths.STORED_TABLES / f"{name}.csv"
        table = compute()
        with atomic_path(target) as path:
            table.to_csv(path, index=False, float_format="%.6g")
        return pd.read_csv(target)  # Both routes then draw from the same digits.

    def say(self, markdown: str) -> None:
        """Show prose that holds computed values."""
        display(Markdown(markdown))

    def figure(self, figure: Figure, name: str, basis: str) -> None:
        """Show a figure and save it as PNG and PDF. `basis` says how many inputs made it."""
        # Fix the layout first, or a legend under the panels would slide onto the caption.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        figure.text(0, -0.01, self._caption(basis), size=8, color="0.35", va="top")
        for suffix in ("png", "pdf"):
            with atomic_path(self.folder / f"{name}.{suffix}") as path:
                figure.savefig(path, dpi=130, bbox_inches="tight")
        plt.close(figure)
        # A palette keeps the committed notebooks small.
        small = io.BytesIO()
        with Pillow.open(self.folder / f"{name}.png") as full:
            full.convert("RGB").quantize(256, Pillow.Quantize.FASTOCTREE).save(small, "png")
            display(Image(small.getvalue(), width=min(round(full.width * 0.75), 1000)))

    def table(
        self, table: pd.DataFrame, name: str, basis: str, number_format: str = "{:.3g}"
    ) -> None:
        """Show a table and save it as CSV and LaTeX. `basis` says how many inputs made it."""
        caption = self._caption(basis)
        with atomic_path(self.folder / f"{name}.csv") as path:
            labelled = table.assign(profile=self.profile.name, basis=basis)
            if isinstance(labelled.columns, pd.MultiIndex):
                labelled.columns = [" ".join(parts).strip() for parts in labelled.columns]
            path.write_text(csv_text(labelled, index=True), encoding="utf-8")
        with atomic_path(self.folder / f"{name}.tex") as path:
            escaped = caption.replace("%", r"\%").replace("_", r"\_").replace("&", r"\&")
            table.to_latex(path, float_format=number_format.format, escape=True, caption=escaped)
        with pd.option_context(
            "display.float_format", number_format.format,
            "display.max_colwidth", None,
            "display.max_columns", None,
            "display.max_rows", 100,
        ):  # fmt: skip
            display(table)
        self.say(f"*{caption}*")

    def record(self, **values: Any) -> None:
        """Add values to the notebook's `results.json`, which programs and the tests read."""
        self.results.update(values)
        with atomic_path(self.folder / RESULTS_FILE) as path:
            path.write_text(json.dumps(self.results, indent=1, default=_plain), encoding="utf-8")


def _plain(value: Any) -> Any:
    if isinstance(value, pd.Series):
        return {str(key): item for key, item in value.items()}
    return np.asarray(value).tolist()
