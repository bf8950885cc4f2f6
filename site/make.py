"""Build `output/site` from the committed notebooks and docs. No notebook is run.

The project is copied to a scratch folder, where each notebook becomes a Markdown page. Sphinx
renders that folder, and any warning, such as one for a broken link or anchor, fails the build.
"""

import base64
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pandas as pd
from sphinx.cmd.build import build_main

import latentbn as lb

ROOT = Path(__file__).parents[1]
ROOT_FILES = [
    "README.md", "CONTRIBUTING.md", "LICENSE", "CITATION.cff", "environment.yml", "pyproject.toml",
]  # fmt: skip
GALLERY = {
    "figure_01": "The method at a glance",
    "figure_02": "The Bayesian network and its tables",
    "figure_03": "A node's intervals and its table",
    "figure_04": "A toy example of the pairwise comparison",
    "figure_05": "Probabilities before and after a shift",
    "figure_06": "Adversarial shift, in summary",
    "figure_07": "MNIST: L1, L2 and L∞ distances",
    "figure_08": "MNIST: correlation, cosine and Jensen-Shannon distances",
    "figure_09": "MNIST: MSE, RMSE, MAE and AF",
    "figure_10": "CIFAR-10: L1, L2 and L∞ distances",
    "figure_11": "CIFAR-10: correlation, cosine and Jensen-Shannon distances",
    "figure_12": "CIFAR-10: MSE, RMSE, MAE and AF",
    "table_1": "Each feature's sensitivity",
    "table_2": "Each feature's effect on the others",
}
Pictures = dict[str, Path]


def fenced(kind: str, text: str) -> str:
    return f"``````{kind}\n{text}\n``````"


def scrolling(table: str, style: str = "") -> str:
    """An HTML table that scrolls sideways, and in which only long cells wrap."""
    table = re.sub(r"<td>([^<]{41,})</td>", r'<td><span class="long">\1</span></td>', table)
    return fenced("{raw} html", f'<div class="output {style}" tabindex="0">{table}</div>')


def blocks(notebook: Path, pictures: Pictures) -> Iterator[str]:
    """A notebook as Markdown. Its pictures are written beside it, and named ones are noted."""
    for number, cell in enumerate(nbformat.read(notebook, 4).cells):
        yield cell.source if cell.cell_type == "markdown" else fenced("python", cell.source)
        for place, output in enumerate(cell.get("outputs", [])):
            data = output.get("data", {})
            if kind := next((k for k in ("image/png", "image/jpeg") if k in data), None):
                file = notebook.with_name(f"{notebook.stem}-{number}-{place}.{Path(kind).name}")
                file.write_bytes(base64.b64decode(data[kind]))
                name = output.metadata.get("figure", "figure")
                if name in GALLERY and pictures.setdefault(name, file) == file:
                    yield f"({name})="
                width = output.metadata.get(kind, {}).get("width", "100%")
                yield fenced(f"{{image}} {file.name}", f":alt: {name}\n:width: {width}")
            elif "text/markdown" in data:
                yield data["text/markdown"]
            elif "text/html" in data:
                yield scrolling(data["text/html"])
            else:
                yield fenced("text", data.get("text/plain") or output.get("text", ""))


def write(page: Path, *parts: str) -> None:
    page.write_text("\n\n".join(parts), encoding="utf-8")


def convert_notebooks(source: Path) -> Pictures:
    """Put a page in each notebook's place, and turn links to notebooks into links to those."""
    pictures: Pictures = {}
    for notebook in sorted(source.glob("notebooks/*.ipynb")):
        write(notebook.with_suffix(".md"), *blocks(notebook, pictures))
    for page in source.rglob("*.md"):
        text = page.read_text(encoding="utf-8")
        write(page, re.sub(r"(\]\([^):]+)\.ipynb(?=[#)])", r"\1.md", text))
    return pictures


def gallery(pictures: Pictures) -> list[str]:
    if missing := [name for name in GALLERY if name not in pictures]:
        sys.exit(f"No notebook shows {', '.join(missing)}. Run `make refresh`.")
    cards = [
        f"- [![](notebooks/{pictures[name].name}) **{re.sub('_0?', ' ', name).title()}**](#{name})"
        f"\\\n  {subject} (notebook {pictures[name].name[:2]})"
        for name, subject in GALLERY.items()
    ]
    return [
        "# The paper's figures",
        "Each number of [the paper](docs/bibliography.md#alshareef-2022) leads to our version.",
        fenced("{container} gallery", "\n".join(cards)),
    ]


def reference() -> list[str]:
    kinds = {name: "class" if name[0].isupper() else "function" for name in lb.__all__}
    entries = [f".. auto{kind}:: latentbn.{name}" for name, kind in kinds.items()]
    return [
        "# API reference",
        "Every public name, from its docstring. [The API page](docs/api.md) orders them by task.",
        fenced("{eval-rst}", "\n".join(entries)),
    ]


def scorecard(source: Path) -> list[str]:
    table = pd.read_csv(source / "data/results/scorecard.csv")
    counts = ", ".join(f"{n} {verdict}" for verdict, n in table["verdict"].value_counts().items())
    columns = ["item", "verdict", "quantity", "published", "ours", "ratio", "note", "work"]
    html = table[columns].to_html(index=False, na_rep="", float_format="{:,g}".format)
    return [
        "## Scorecard",
        f"Of {len(table)} rows: {counts}. [Notebook 17](notebooks/17_scorecard.md) makes the "
        "table, and [the gallery](gallery.md) has our version of each figure.",
        scrolling(html, "scorecard"),
    ]


def front_page(source: Path) -> list[str]:
    """The README, with the scorecard after its first section, and the site's menu."""
    readme = (source / "README.md").read_text(encoding="utf-8")
    opening, findings, *rest = re.split(r"^(?=## )", readme, flags=re.M)
    pages = [f"docs/{page.name}" for page in source.glob("docs/*.md")]
    docs = sorted(pages, key=lambda page: (page not in readme, readme.rfind(page), page))
    menu = {
        "Results": ["Findings and scorecard <self>", "gallery"],
        "Notebooks": ["notebooks/*"],
        "Manual": [*docs, "data/README", "reference", "CONTRIBUTING"],
    }
    trees = [
        fenced("{toctree}", f":caption: {title}\n:hidden:\n:glob:\n\n" + "\n".join(entries))
        for title, entries in menu.items()
    ]
    return [opening, findings, *scorecard(source), *rest, *trees]


def render(source: Path, out: Path) -> int:
    """Run Sphinx, and return its exit status."""
    folders = ["-c", ROOT / "site", "-d", source / ".doctrees", source, out]
    return build_main(["--quiet", "--fail-on-warning", *map(str, folders)])


def build(root: Path, out: Path) -> int:
    shutil.rmtree(out, ignore_errors=True)
    with TemporaryDirectory() as scratch:
        source = Path(scratch).resolve()
        for folder in "data", "docs", "lib", "notebooks", "tests", ".github":
            shutil.copytree(
                root / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        for file in ROOT_FILES:
            shutil.copy(root / file, source)
        write(source / "gallery.md", *gallery(convert_notebooks(source)))
        write(source / "reference.md", *reference())
        write(source / "README.md", *front_page(source))
        if status := render(source, out):
            return status
    shutil.copy(out / "README.html", out / "index.html")
    print(f"Open {out / 'index.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(build(ROOT, ROOT / "output" / "site"))
