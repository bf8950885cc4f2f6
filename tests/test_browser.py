"""The site that `make site` built, as a reader uses it in Chromium."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
SITE, CHROMIUM = ROOT / "output" / "site", shutil.which("chromium")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
A4_TEXT_WIDTH = 718  # pixels
pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH"),
    pytest.mark.skipif(not SITE.exists(), reason="needs the site: make site"),
]
# Text that is shown, but ends to the right of the article.
CUT_OFF = """() => {
  const article = document.querySelector("article").getBoundingClientRect();
  const edge = Math.min(article.right, innerWidth);
  const texts = "article :is(td, th, p, li, .cards section > div, .chart text, .chart label)";
  return [...document.querySelectorAll(texts)]
    .filter((it) => it.checkVisibility() && it.getBoundingClientRect().right > edge + 2)
    .map((it) => it.textContent.slice(0, 40));
}"""


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()


def controls(page):
    return page.eval_on_selector_all(
        ".chart [name]", "all => Object.fromEntries(all.map(it => [it.name, it.value]))"
    )


def bars(page):
    """Each bar's value, by the first word of its label."""
    page.wait_for_selector(".chart [name]")
    page.wait_for_timeout(300)  # The browser restores a form some time after the page.
    said = [
        it.get_attribute("aria-label") for it in page.locator("[aria-roledescription=bar]").all()
    ]
    value, label = (
        r"(?:interval\)|sensitivity): ([^;]+)",
        r"(?:attack[^:;]*|feature): (\w+|\(.*?\))",
    )
    return {re.search(label, it)[1]: float(re.search(value, it)[1].replace(",", "")) for it in said}


def shift_results(chosen):
    name = {"as in the paper": "stock", "corrected": "adversarial"}[chosen["attacks"]]
    rows = pd.concat(pd.read_csv(ROOT / f"data/results/{it}_shift.csv") for it in (name, "clean"))
    cuts = (
        rows["strategy"]
        + rows["n_intervals"].astype(str)
        + rows["extended"].map(["", "-X"].__getitem__)
    )
    rows = rows[(cuts == chosen["discretisation"]) & (rows["extraction"] == chosen["extraction"])]
    rows = rows[rows["dataset"] == chosen["data_set"].lower().replace("-", "")]
    return rows.groupby("attack")[chosen["distance"]].mean().to_dict()


def floor_results(chosen):
    assert (chosen["intervals"], chosen["cuts"]) == ("10", "uniform")  # those of Table 1
    results = json.loads((ROOT / "data/expected/paper/04_sensitivity.json").read_bytes())
    return results["table_1"][chosen["distance"]]


@pytest.mark.parametrize(
    ("notebook", "moves", "results"),
    [
        ("04_sensitivity", {"distance": "js"}, floor_results),
        (
            "06_adversarial_shift",
            {"data_set": "CIFAR-10", "distance": "l2", "discretisation": "quantile5-X"},
            shift_results,
        ),
    ],
)
def test_an_explorers_bars_are_the_results_of_its_menus_also_after_back(
    page, notebook, moves, results
):
    page.goto((SITE / "notebooks" / f"{notebook}.html").as_uri())
    first = bars(page)
    assert first == pytest.approx(results(controls(page)), rel=2e-3)
    for name, value in moves.items():
        page.select_option(f".chart [name={name}]", value)
    assert first != bars(page) == pytest.approx(results(controls(page)), rel=2e-3)
    for slider in page.locator(".chart input").all():
        before = bars(page)
        slider.fill("4")
        assert bars(page) != before
    page.locator("article a.reference.internal:has(span)").first.click()
    page.wait_for_url(lambda url: notebook not in url)
    page.go_back()
    assert bars(page) == pytest.approx(results(controls(page)), rel=2e-3)


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (1300, "screen"), (1300, "print")])
def test_no_conclusion_is_cut_off(page, width, media):
    found = {}
    for file in [SITE / "index.html", *sorted(SITE.glob("notebooks/*.html"))]:
        page.emulate_media(media="screen")
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(file.as_uri())
        if media == "print":
            page.emulate_media(media="print")
            page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 900})
        found[file.name] = page.evaluate(CUT_OFF)[:3]
    assert len(found) == 20
    assert {name: texts for name, texts in found.items() if texts} == {}
    page.evaluate("document.querySelector('article > section > p').style.width = '3000px'")
    assert page.evaluate(CUT_OFF)  # The check can fail.
