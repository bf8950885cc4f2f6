"""The site's builder on a tiny project. `make test` builds the real site too."""

import base64
import io
import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore:.*myst_parser.* is deprecated")
SITE = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "site" / "make.py")))


def built(folder, said, repository=None, chart=None):
    """The exit status for a project whose notebook shows a figure, and has `said` as an output."""
    picture = io.BytesIO()
    Image.new("RGB", (4, 4)).save(picture, "jpeg")
    shown = {"image/jpeg": base64.b64encode(picture.getvalue()).decode()}
    shown |= {SITE.MEDIA_TYPE: chart} if chart else {}
    outputs = [
        new_output("display_data", shown, metadata={"figure": "figure_01"}),
        new_output("display_data", {"text/markdown": said}),
    ]
    cells = [new_markdown_cell("# One\n## 2. A step"), new_code_cell("1 / 0", outputs=outputs)]
    (folder / "notebooks").mkdir()
    nbformat.write(new_notebook(cells=cells), folder / "notebooks" / "01.ipynb")
    links = "[step](notebooks/01.ipynb#2-a-step) [figure](#figure_01)"
    SITE.write(folder / "README.md", "# Home", links, SITE.fenced("{toctree}", "notebooks/01"))
    assert list(SITE.convert_notebooks(folder, repository)) == ["figure_01"]
    return SITE.render(folder, folder / "out")


def test_a_notebook_becomes_a_page_with_its_links_mathematics_and_figures(tmp_path):
    assert built(tmp_path, r"[home](../README.md#home) $\frac12$") == 0
    page = (tmp_path / "out" / "notebooks" / "01.html").read_text(encoding="utf-8")
    for part in 'href="../README.html#home"', "<mfrac>", 'id="figure-01"', '.jpeg"':
        assert part in page
    assert 'src="http' not in page


def test_a_finding_comes_before_the_code_that_prints_it(tmp_path):
    said = [new_output("display_data", {"text/markdown": "It holds."})]
    cells = [new_code_cell("x = 1"), new_code_cell("run.say(x)", outputs=said)]
    cells += [new_markdown_cell("## What was found"), new_code_cell("words = x", outputs=said)]
    nbformat.write(new_notebook(cells=cells), tmp_path / "01.ipynb")
    page = "".join(SITE.blocks(tmp_path / "01.ipynb", {}, None))
    found = re.findall(r"x = 1|It holds|</?details|run\.say|words =", page)
    folded = ["It holds", "<details", "{}", "</details"]
    assert found == [
        "x = 1",
        *(it.format(code) for code in ("run.say", "words =") for it in folded),
    ]


def test_a_page_offers_its_notebook_and_links_elsewhere_only_given_a_repository(tmp_path):
    name = SITE.repository_name("https://github.com/owner/name.git")
    pages = {}
    for repository in None, SITE.Repository(name, "v1"):
        (folder := tmp_path / str(bool(repository))).mkdir()
        assert built(folder, "", repository) == 0
        [offered] = folder.glob("out/_downloads/*/01.ipynb")
        assert offered.read_bytes() == (folder / "notebooks" / "01.ipynb").read_bytes()
        pages[bool(repository)] = (folder / "out/notebooks/01.html").read_text(encoding="utf-8")
    for link in (
        "github.com/owner/name/blob/v1/notebooks/01.ipynb",
        "colab.research.google.com/github/owner/name/blob/v1/notebooks/01.ipynb",
        "mybinder.org/v2/gh/owner/name/v1?labpath=notebooks/01.ipynb",
    ):
        assert link in pages[True] and link.split("/")[0] + "/owner" not in pages[False]
    assert "Colab" not in pages[False]


def test_a_chart_follows_its_picture_and_its_text_cannot_end_the_script(tmp_path):
    chart = {"title": "</script><b>"}
    assert built(tmp_path, "", chart=chart) == 0
    page = (tmp_path / "out" / "notebooks" / "01.html").read_text(encoding="utf-8")
    before, after = page.split('class="explorer">')
    assert '.jpeg"' in before and json.loads(after.split("</script>")[0]) == chart


@pytest.mark.parametrize(
    "said",
    [
        "[a](missing.ipynb)",
        "[a](../README.md#missing)",
        "[a](#missing)",
        "[a](../data/missing.csv)",
        "![a](missing.png)",
        r"$\missing$",
    ],
)
def test_a_broken_link_anchor_or_formula_fails_the_build(said, tmp_path, capsys):
    assert built(tmp_path, said) == 1
    assert "missing" in capsys.readouterr().err


def test_the_gallery_names_the_figures_that_no_notebook_shows():
    pictures = {name: Path("a.png") for name in SITE.GALLERY if name != "table_2"}
    with pytest.raises(SystemExit, match="shows table_2"):
        SITE.gallery(pictures)
