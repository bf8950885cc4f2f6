"""Build `output/site` from the committed notebooks and docs. No notebook is run.

The project is copied to a scratch folder, where each notebook becomes a Markdown page. Sphinx
renders that folder, and any warning, such as one for a broken link or anchor, fails the build.
"""

import argparse
import base64
import json
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import pandas as pd
import vl_convert
from jupyterlab.commands import get_app_dir
from sphinx.cmd.build import build_main

import latentbn as lb
from latentbn import svm
from latentbn.study.notebook import MEDIA_TYPE, figure_text

ROOT = Path(__file__).parents[1]
ROOT_FILES = [
    "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "FORMATS.md", "LICENSE",
    "CITATION.cff", "environment.yml", "pyproject.toml",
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
RESULTS = [  # what public calls return
    "report.checking.Check", "monitor.accuracy.Estimate", "monitor.comparison.Comparison",
    "monitor.monitor.BatchTest", "svm.ranking.rank.Ranking",
]  # fmt: skip
GITHUB, CONCLUSION = "https://github.com/", "## What was found"
Pictures = dict[str, Path]


@dataclass(frozen=True)
class Repository:
    """Where the source is published: `OWNER/NAME` on GitHub, and a branch, tag or commit."""

    name: str
    ref: str

    def links(self, path: str) -> str:
        file = f"{self.name}/blob/{self.ref}/{path}"
        return (
            f"[Source]({GITHUB}{file}) · [Colab](https://colab.research.google.com/github/{file}) "
            f"· [Binder](https://mybinder.org/v2/gh/{self.name}/{self.ref}?labpath={path})"
        )


def how_to_run(notebook: Path, repository: Repository | None) -> str:
    """A box with the notebook's file, and the commands that run it."""
    links = f"{{download}}`Download this notebook <{notebook.name}>`"
    install = '`pip install ".[lab]"` in a copy of the project'
    colab = ""
    if repository:
        links += f" · {repository.links(f'notebooks/{notebook.name}')}"
        package = f"latentbn[lab] @ git+{GITHUB}{repository.name}@{repository.ref}"
        install = f'`pip install "{package}"`'
        colab = (
            " On Colab, put that command into a first cell with `%` before it, run it, and choose "
            "*Restart session* before you run the rest."
        )
    return fenced(
        "{container} run-it",
        f"{links}\n\nTo run it, use {install}, and then `jupyter lab {notebook.name}` in any "
        "folder. That runs the small `quick` profile. The outputs below are from the full-size "
        f"one, `paper`.{colab}",
    )


def fenced(kind: str, text: str) -> str:
    return f"``````{kind}\n{text}\n``````"


def table_block(table: str, style: str = "") -> str:
    """An HTML table in which only long cells wrap. `tables.js` makes one fit that is too wide."""
    table = re.sub(r"<td>([^<]{41,})</td>", r'<td><span class="long">\1</span></td>', table)
    return fenced("{raw} html", f'<div class="output {style}" tabindex="0">{table}</div>')


def explorer(chart: dict[str, object]) -> str:
    """A chart's specification. `explorers.js` draws it in place of the picture before it."""
    text = json.dumps(chart).replace("<", "\\u003c")
    return fenced(
        "{raw} html",
        f'<script type="application/json" class="explorer">{text}</script>\n'
        '<script src="../_static/vega.js"></script><script src="../_static/explorers.js"></script>',
    )


def shown(notebook: Path, number: int, outputs: list[Any], pictures: Pictures) -> Iterator[str]:
    """A cell's outputs. Its pictures are written beside the notebook, and named ones are noted."""
    for place, output in enumerate(outputs):
        data = output.get("data", {})
        if kind := next((k for k in ("image/png", "image/jpeg") if k in data), None):
            file = notebook.with_name(f"{notebook.stem}-{number}-{place}.{Path(kind).name}")
            file.write_bytes(base64.b64decode(data[kind]))
            name = output.metadata.get("figure", "figure")
            if name in GALLERY and pictures.setdefault(name, file) == file:
                yield f"({name})="
            width = output.metadata.get(kind, {}).get("width", "100%")
            text = figure_text(notebook.stem, name) or name
            yield fenced(f"{{image}} {file.name}", f":alt: {text}\n:width: {width}")
            if MEDIA_TYPE in data:
                yield explorer(data[MEDIA_TYPE])
        elif "text/markdown" in data:
            yield data["text/markdown"]
        elif "text/html" in data:
            yield table_block(data["text/html"])
        else:
            yield fenced("text", data.get("text/plain") or output.get("text", ""))


def folded(title: str, *sources: str) -> Iterator[str]:
    yield fenced("{raw} html", f"<details><summary>{title}</summary>")
    yield from (fenced("python", source) for source in sources)
    yield fenced("{raw} html", "</details>")


def blocks(notebook: Path, pictures: Pictures, repository: Repository | None) -> Iterator[str]:
    """A notebook as Markdown. Code that prints a finding is folded away, after that finding."""
    is_conclusion, concluding = False, list[str]()
    for number, cell in enumerate(nbformat.read(notebook, 4).cells):
        outputs = list(shown(notebook, number, cell.get("outputs", []), pictures))
        if cell.cell_type == "markdown":
            is_conclusion |= CONCLUSION in cell.source
            yield cell.source
        elif is_conclusion:
            yield from outputs
            concluding.append(cell.source)
        elif re.match(r"(import|from) ", cell.source):
            yield from (*folded("Imports", cell.source), *outputs)
        elif outputs and re.search(r"run\.say\(|verdict", cell.source):
            yield from (*outputs, *folded("The code behind this", cell.source))
        else:
            yield from (fenced("python", cell.source), *outputs)
        if number == 0:
            yield how_to_run(notebook, repository)
    if concluding:
        yield from folded("The code behind these findings", *concluding)


def write(page: Path, *parts: str) -> None:
    page.write_text("\n\n".join(parts), encoding="utf-8")


def convert_notebooks(source: Path, repository: Repository | None = None) -> Pictures:
    """Put a page in each notebook's place, and turn links to notebooks into links to those."""
    pictures: Pictures = {}
    for notebook in sorted(source.glob("notebooks/*.ipynb")):
        write(notebook.with_suffix(".md"), *blocks(notebook, pictures, repository))
    for page in source.rglob("*.md"):
        text = page.read_text(encoding="utf-8")
        write(page, re.sub(r"(\]\([^):]+)\.ipynb(?=[#)])", r"\1.md", text))
    return pictures


def gallery(pictures: Pictures) -> list[str]:
    if missing := [name for name in GALLERY if name not in pictures]:
        sys.exit(f"No notebook shows {', '.join(missing)}. Run `make refresh`.")
    cards = [
        f"- [![{subject}](notebooks/{pictures[name].name}) "
        f"**{re.sub('_0?', ' ', name).title()}**](#{name})"
        f"\\\n  {subject} (notebook {pictures[name].name[:2]})"
        for name, subject in GALLERY.items()
    ]
    return [
        "# The paper's figures",
        "Here is our version of each figure and table of "
        "[the paper](docs/bibliography.md#alshareef-2022).",
        fenced("{container} gallery", "\n".join(cards)),
    ]


def reference(summary: str) -> list[str]:
    """The API page: its summary, whose names become links, and then each name's docstring."""
    names = [*lb.__all__, *(f"svm.{n}" for n in svm.__all__ if n not in lb.__all__), *RESULTS]
    kinds = {name: "class" if name.split(".")[-1][0].isupper() else "function" for name in names}
    entries = [f".. auto{kind}:: latentbn.{name}" for name, kind in kinds.items()]
    for name in names:
        summary = summary.replace(f"`{name.split('.')[-1]}`", f"{{py:obj}}`~latentbn.{name}`")
    return [summary, "## Every name", fenced("{eval-rst}", "\n".join(entries))]


def reading_order(readme: str) -> dict[str, list[str]]:
    """Each part's notebooks, from the README's table."""
    rows = re.findall(r"^\| ([^|]+) \| (\[\d\d\]\(notebooks/.*)$", readme, re.M)
    return {part: re.findall(r"notebooks/\w+", links) for part, links in rows}


def scorecard(source: Path) -> list[str]:
    table = pd.read_csv(source / "data/results/scorecard.csv")
    html = table[["item", "verdict", "quantity", "published", "ours", "why"]].to_html(
        index=False, na_rep=""
    )
    return [
        "## Scorecard",
        "Each published number stands beside ours. "
        "[Notebook 10](notebooks/10_scorecard.md) makes the table and defines the verdicts, and "
        "[the gallery](gallery.md) has our version of each figure.",
        table_block(html, "scorecard"),
    ]


def front_page(source: Path) -> list[str]:
    """The README, with the scorecard before its last section, and the site's menu."""
    readme = (source / "README.md").read_text(encoding="utf-8")
    *sections, last = re.split(r"^(?=## )", readme, flags=re.M)
    pages = [f"docs/{page.name}" for page in source.glob("docs/*.md")]
    docs = sorted(pages, key=lambda page: (page not in readme, readme.rfind(page), page))
    menu = {
        "Results": ["Findings and scorecard <self>", "gallery"],
        **reading_order(readme),
        "Manual": [*docs, "data/README", "CHANGELOG", "CONTRIBUTING", "FORMATS"],
    }
    trees = [
        fenced("{toctree}", f":caption: {title}\n:hidden:\n\n" + "\n".join(entries))
        for title, entries in menu.items()
    ]
    return [*sections, *scorecard(source), last, *trees]


def chart_licences() -> list[str]:
    """Those of the charts' scripts, whose bundle has none. JupyterLab ships the same packages."""
    listed = json.loads(Path(get_app_dir(), "static", "third-party-licenses.json").read_bytes())
    bundled = ("vega", "d3-", "delaunator", "internmap", "robust-predicates", "topojson")
    own = [it for it in listed["packages"] if it["name"].startswith(bundled)]
    return ["# {name}: {licenseId}\n\n{extractedText}".format(**it) for it in own]


def render(source: Path, out: Path) -> int:
    """Run Sphinx, and return its exit status."""
    folders = ["-c", ROOT / "site", "-d", source / ".doctrees", source, out]
    return build_main(["--quiet", "--fail-on-warning", *map(str, folders)])


def build(root: Path, out: Path, repository: Repository | None = None) -> int:
    shutil.rmtree(out, ignore_errors=True)
    with TemporaryDirectory() as scratch:
        source = Path(scratch).resolve()
        for folder in "data", "docs", "lib", "notebooks", "tests", ".github":
            shutil.copytree(
                root / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        for file in ROOT_FILES:
            shutil.copy(root / file, source)
        write(source / "gallery.md", *gallery(convert_notebooks(source, repository)))
        write(api := source / "docs" / "api.md", *reference(api.read_text(encoding="utf-8")))
        write(source / "README.md", *front_page(source))
        if status := render(source, out):
            return status
    shutil.copy(out / "README.html", out / "index.html")
    # In a function, so that the bundle's short names do not clash with those of Sphinx's scripts.
    bundle = vl_convert.javascript_bundle(vl_version="5.21")
    notice = "/*! Vega, Vega-Lite, Vega-Embed and D3. See vega-licences.txt. */"
    write(out / "_static" / "vega.js", notice, "(() => {", bundle, "})();")
    write(out / "_static" / "vega-licences.txt", *chart_licences())
    print(f"Open {out / 'index.html'}")
    return 0


def repository_name(address: str) -> str:
    if not (found := re.fullmatch(rf"{GITHUB}([\w.-]+/[\w.-]+?)(\.git)?/?", address)):
        raise argparse.ArgumentTypeError(f"Colab needs an address like {GITHUB}OWNER/NAME")
    return found[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build output/site.")
    parser.add_argument("--repository", type=repository_name, help="its address on GitHub")
    parser.add_argument("--ref", default="main", help="the branch, tag or commit to link to")
    args = parser.parse_args()
    published = args.repository and Repository(args.repository, args.ref)
    sys.exit(build(ROOT, ROOT / "output" / "site", published))
