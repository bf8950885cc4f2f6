"""Every number in the README comes from a committed result, or only names something."""

import json
import re
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
README = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
NAMES = (
    r"(\[\d\d)?\]\([^)]*\)|\(20\d\d\)|CIFAR-10|\bL[12]\b|CC BY 4\.0|drop 10|Python 3\.\d+ to 3\.\d+"
    r"|(Figure|Table|Algorithm|Equation|Example|Section|[Nn]otebook|status)s? [\d.]+"
    r"((, | and | to )\d+)*"
)
NUMBER = r"\S*\d\S*|\b(?:three|four|five|six|seven|eight|nine|ten|twice|half)\b"


def results(number):
    [path] = (ROOT / "data" / "expected" / "paper").glob(f"{number:02}_*.json")
    return json.loads(path.read_bytes())


def stored(name):
    return pd.read_csv(ROOT / "data" / "results" / f"{name}.csv")


def weights():
    found = results(18)
    assert max(found["follows"], key=found["follows"].get) == "dependence"
    assert found["verdicts"]["The paper's weight finds the used features"] == "not supported"
    assert stored("verdicts")["verdict"].iloc[-1] == "the setting decides"
    yield "Only at some settings. They mostly measure a feature's ties"


def reproduction():
    card = stored("scorecard")
    n = card["verdict"].value_counts()
    yield f"{n['agrees']} agree and {n['differs']} differ"
    ratios = card.loc[card["item"].isin([f"Figure {number}" for number in range(6, 13)]), "ratio"]
    yield f"by up to a factor of about {max(ratios.max(), 1 / ratios.min()):.0f}"


def verdicts():
    cases = stored("verdicts").set_index("claim")["cases"]
    yield f"in {cases['The distances detect a distribution shift']} cases"
    n = pd.concat(map(stored, ["svm_verdicts", "ranking_verdicts"]))["verdict"].value_counts()
    assert set(n.index) == {"holds in part", "not supported"}
    yield f"{n['holds in part']} hold in part and {n['not supported']} find no support"


def detection():
    found = results(11)
    for auroc in found["mean_auroc"].values():
        assert auroc["monitor"] > auroc["paper's probability"] + 0.1
    for size, outcome in {20: "a tie", 5: "a win"}.items():
        assert {word for key, word in found["outcomes"].items() if f", {size}," in key} == {outcome}
    yield "ties with the best standard test on batches of 20, and leads on batches of 5"


def open_questions():
    manifolds, training = (stored(f"answers_{n}")["answer"][0] for n in (20, 21))
    assert manifolds.count("ahead on MNIST but") == 2
    assert training.startswith("No.")
    yield "help on one data set. The weights do not make training more robust than equal weights"


def harm():
    measured = results(19)["measured"]
    assert measured["CIFAR-10, lead over ATC, above 0"] <= 0
    yield f"off by {measured['CIFAR-10, mean error, at most 5']:.0f} points on average, no better"


@pytest.fixture(scope="module")
def phrases():
    parts = weights, reproduction, verdicts, detection, open_questions, harm
    return [phrase for part in parts for phrase in part()]


def loose_numbers(text, phrases):
    for phrase in phrases:
        text = text.replace(phrase, " ")
    return re.findall(NUMBER, re.sub(NAMES, " ", text), re.I)


def test_the_readme_says_what_the_committed_results_say(phrases):
    assert [phrase for phrase in phrases if phrase not in README] == []


def test_it_holds_no_other_number(phrases):
    assert loose_numbers(README, phrases) == []
    assert loose_numbers(f"{README} It is 94x faster on six.", phrases) == ["94x", "six"]


def test_it_is_short():
    assert len(README.split()) <= 700


def test_each_notebook_ends_with_a_link_to_the_next_in_the_readmes_order():
    order = re.findall(r"\(notebooks/(.*?)\)", README.split("in reading order")[1].split("##")[0])
    assert sorted(order) == sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
    for place, (name, following) in enumerate(pairwise(order)):
        last = "".join(json.loads((ROOT / "notebooks" / name).read_bytes())["cells"][-1]["source"])
        assert re.search(rf"\*\*Next:\*\* \[.*?\]\({following}\)", last), name
        assert place >= 6 or "One thing to try" in last, name
