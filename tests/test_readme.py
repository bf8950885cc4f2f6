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
    r"(\[\d\d)?\]\([^)]*\)|\(20\d\d\)|CIFAR-10|NIPS 2003|\bL[12]\b|CC BY 4\.0|drop 10"
    r"|Python 3\.\d+ to 3\.\d+"
    r"|(Figure|Table|Algorithm|Equation|Example|Section|[Nn]otebook|status)s? [\d.]+"
    r"((, | and | to )\d+)*"
)
CARRIED = "The probabilities carry the shift"
NUMBER = r"\S*\d\S*|\b(?:three|four|five|six|seven|eight|nine|ten|twice|half)\b"


def results(number):
    [path] = (ROOT / "data" / "expected" / "paper").glob(f"{number:02}_*.json")
    return json.loads(path.read_bytes())


def stored(name):
    return pd.read_csv(ROOT / "data" / "results" / f"{name}.csv")


def reproduction():
    card = stored("scorecard").groupby("item")["verdict"].agg(set)
    assert card["Table 1"] == card["Table 2"] == {"reproduced with a named departure"}
    assert "differs" not in set().union(*card)
    assert card["Figures 10 to 12"] == {"cannot be judged"}
    first, second = results(4), results(3)
    assert second["factors"]["reconstructed"] < second["by_chance"]
    assert first["places"]["and leftover tables"] == 1 < first["places"]["down or stay"]
    yield f"typically within {first['factors']['reconstructed'] - 1:.0%} and Table 2 within chance"


def detection():
    found = results(9)
    power = found["statistics"]
    assert found["example"]["the paper's l2, over a clean sample's"] < 1
    assert power["The distances can test for a shift"] < 0.5
    assert power["Baseline: softmax confidence carries it"] >= power[CARRIED] > 0.5
    yield "finds most attacked batches. But the same test on the network's plain confidence finds"


def other_networks():
    found = results(12)
    assert abs(found["agreement"]["the paper's weight"]) < 0.1
    assert found["verdicts"]["Ours: information follows the decision"] == "holds in part"
    assert "not supported" in results(11)["verdicts"].values()
    n_networks = found["networks_accuracy"]["rows"]
    yield f"11_what_the_weights_measure.ipynb).** On [{n_networks} other networks"
    assert set(results(14)["outcomes"].values()) == {"a win", "a tie"}
    assert found["leads"]["single images"] < 0 < found["leads"]["batches of 20"]
    yield "it leads or ties on batches. On single inputs, it loses"


def svm():
    verdicts = pd.concat(map(stored, ["svm_verdicts", "ranking_verdicts"]))["verdict"]
    assert set(verdicts) == {"holds in part", "not supported"}
    assert stored("challenge_verdict")["verdict"][0] == "not supported"
    yield "hold at most in part. On the NIPS 2003 challenge's data, it is no better"


def harm():
    yield f"about {results(15)['made_up']['harmless labels']:.0f} if it has kept an accuracy of 85%"


@pytest.fixture(scope="module")
def phrases():
    parts = reproduction, detection, other_networks, svm, harm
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
    assert len(README.split()) <= 650


def test_each_notebook_ends_with_a_link_to_the_next_in_the_readmes_order():
    order = re.findall(r"\(notebooks/(.*?)\)", README.split("in reading order")[1].split("##")[0])
    assert sorted(order) == sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
    assert order == sorted(order)
    for place, (name, following) in enumerate(pairwise(order)):
        last = "".join(json.loads((ROOT / "notebooks" / name).read_bytes())["cells"][-1]["source"])
        assert re.search(rf"\*\*Next:\*\* \[.*?\]\({following}\)", last), name
        assert place >= 5 or "One thing to try" in last, name
