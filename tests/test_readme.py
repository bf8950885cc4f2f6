"""Every number in the README comes from a committed result, or only names something."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from latentbn.study.data.published import AGREEMENT
from latentbn.svm.classifier import MAX_ROWS

ROOT = Path(__file__).parents[1]
README = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
NAMES = (
    r"(\[\d\d)?\]\([^)]*\)|\(20\d\d\)|CIFAR-10|\bL[12]\b|CC BY 4\.0|Python 3\.\d+ to 3\.\d+"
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
    assert min(found["follows"], key=found["follows"].get) == "decision"
    assert found["verdicts"]["The paper's weight finds the used features"] == "not supported"
    assert found["sanity"]["the paper's weight"] == 0
    yield f"the most weight in {pd.Series(found['middle']).mean():.0%} of"
    yield f"a rank correlation of {found['scores']['information']:.2f}"
    papers = found["scores"]["the paper's weight, best setting"]
    yield f"at their best reach {papers:.2f}"
    rivals = pd.Series(found["scores"]).drop("information")
    yield f"{rivals.idxmax()} alone gets {rivals.max():.2f}"


def reproduction():
    card = stored("scorecard")
    n = card["verdict"].value_counts()
    yield f"{n['agrees']} agree, mostly meaning within a factor of {AGREEMENT}"
    yield f"and {n['differs']} differ. Another {n['no evidence']} match"
    axes = card["ratio"][card["item"].str.fullmatch(r"Figure ([6-9]|1\d)")]
    yield f"between {axes.min():.2f} and {axes.max():.1f} times"
    yield f"of {results(16)['settings']} settings"
    assert results(16)["nearest_to_both"] > AGREEMENT


def verdicts():
    for name in ("verdicts", "svm_verdicts", "ranking_verdicts"):
        for claim, word, cases in stored(name)[["claim", "verdict", "cases"]].to_numpy():
            yield f"| {claim} | {word} | {cases} |"
    assert (stored("verdicts")["verdict"] == "holds in part").mean() > 0.5
    assert stored("verdicts")["at every setting"].iloc[-1].startswith("0 of")  # the weights


def extensions():
    ranking, patched, tests = results(10), results(15), results(12)
    assert ranking["verdicts"]["decision beats random order"] == "holds"
    gains = ranking["fresh_gain"]
    assert gains["decision"] == pytest.approx(gains["last layer first"], abs=0.005)
    yield f"{patched['fidelity']['mnist']:.1%} of the MNIST network's"
    yield f"{patched['fidelity']['cifar10']:.0%} of the CIFAR-10 network's"
    assert patched["missed"] == patched["false_alarms"] == 0
    assert patched["found_by_plain"] == patched["n_patched"]
    assert (tests["beside_selected"], tests["changed"]["generated"]) == ("a loss", 0)


def detection():
    found = results(11)
    power, auroc = found["mean_power"]["cifar10, 20, all shifts"], found["mean_auroc"]
    yield f"Over {found['n_shifts']['cifar10']} shifts"
    yield f"{power['monitor']:.0%} of batches of 20, at 5% false alarms"
    assert {word for key, word in found["outcomes"].items() if ", 20," in key} == {"a tie"}
    small = found["mean_power"]["cifar10, 5, all shifts"]
    assert {word for key, word in found["outcomes"].items() if ", 5," in key} == {"a win"}
    yield f"batches of 5 it is ahead, on CIFAR-10 by {small['monitor']:.0%} to {small['MMD']:.0%}"
    cifar, mnist = auroc["cifar10"], auroc["mnist"]
    yield f"{cifar['monitor']:.2f} on CIFAR-10 and {mnist['monitor']:.2f} on MNIST"
    assert set(found["best_single_baseline"].values()) == {"Fisher combination"}
    for who in ("Fisher combination", "paper's probability"):
        yield f"{cifar[who]:.2f} and {mnist[who]:.2f}"


def speed():
    ratios = results(14)["ratios"]
    for attack, words in {"deepfool": "DeepFool is", "cwl2": "Carlini-Wagner L2"}.items():
        low, high = sorted(ratios[f"{attack}, {name}"] for name in ("Keras", "PyTorch"))
        yield f"{words} {low:.1f} to {high:.1f} times as fast"
    assert ratios["pgdlinf, PyTorch"] < 0.95 < ratios["pgdlinf, Keras"] < 1.05
    yield f"takes {ratios['Monitor.score on 10,000 inputs']:.1f} times as long"
    yield f"{ratios['Monitor.score, PyTorch']:.1f} times for PyTorch"
    notebook = (ROOT / "notebooks" / "14_performance.ipynb").read_text(encoding="utf-8")
    [(targets, met)] = re.findall(r"Of all (\d+) targets in this notebook, (\d+) are met", notebook)
    yield f"miss {int(targets) - int(met)} of our {targets}"


def facts():
    yield f"Its {len(list(ROOT.glob('notebooks/*.ipynb')))} notebooks"
    yield f"up to {MAX_ROWS:,} rows"


@pytest.fixture(scope="module")
def phrases():
    parts = weights, reproduction, verdicts, extensions, detection, speed, facts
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
