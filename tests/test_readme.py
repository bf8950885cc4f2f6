"""Every number in the README comes from a committed result, or only names something."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from latentbn.study.benchmarks.foolbox_peer import beside_foolbox
from latentbn.study.benchmarks.speed import PGMPY_SAMPLE_ROWS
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


def reproduction():
    card = stored("scorecard").set_index(["item", "quantity"])
    judged = card[card["verdict"].isin(["agrees", "differs"])]
    yield f"{(judged['verdict'] == 'agrees').sum()} of the {len(judged)} rows"
    yield f"within a factor of {AGREEMENT}"
    axes = judged[judged.index.get_level_values("item").str.fullmatch(r"Figure ([7-9]|1\d)")]
    for name in ("CIFAR-10", "MNIST"):
        rows = axes[axes.index.get_level_values("quantity").str.startswith(name)]
        agree, ratios = (rows["verdict"] == "agrees").sum(), rows["ratio"]
        yield f"{agree} of {len(rows)} on {name} (ratios {ratios.min():.2f} to {ratios.max():.2f})"
    yield f"rank correlation {card['ours']['Table 1', 'Order of the features by corr']:.2f}"
    yield f"{card['ratio']['Table 2', 'Other cells, geometric mean']:.1f} times too large"
    yield f"of {results(16)['settings']} settings"
    assert results(16)["nearest_to_both"] > AGREEMENT


def verdicts():
    for claim, word, cases in stored("verdicts")[["claim", "verdict", "cases"]].to_numpy():
        yield f"| {claim} | {word} | {cases} |"
    best = results(9)["best_auroc"].values()
    yield f"an AUROC of {min(best):.2f} to {max(best):.2f}"


def extensions():
    fidelity, patched = results(15)["fidelity"], results(15)
    yield f"{fidelity['mnist']:.1%} of the MNIST network's"
    yield f"{fidelity['cifar10']:.0%} of the CIFAR-10 network's"
    assert patched["missed"] == patched["false_alarms"] == 0
    yield f"{results(12)['gain_over_real']:.1f} times the coverage"
    assert results(12)["changed"]["generated"] == 0
    monitor = results(11)
    power, auroc = monitor["mean_power"]["cifar10, all shifts"], monitor["mean_auroc"]
    yield f"Over {monitor['n_shifts']['cifar10']} shifts"
    yield (
        f"{power['monitor']:.0%} of batches of 20 at the 5% level, and the best baseline (MMD) "
        f"{power['MMD']:.0%}"
    )
    for who in ("monitor", "paper's probability"):
        yield f"{auroc['cifar10'][who]:.2f} on CIFAR-10 and {auroc['mnist'][who]:.2f} on MNIST"


def speed():
    deepfool, cwl2, pgd = beside_foolbox(stored("benchmark_foolbox"))["ratio"]
    yield f"DeepFool is {deepfool:.1f} times as fast, Carlini-Wagner L2 {cwl2:.1f} times"
    yield f"PGD {pgd:.2f} times"
    assert beside_foolbox(stored("benchmark_foolbox"))["met"].tolist() == [True, True, False]
    assert stored("benchmark_forward")["met"].tolist() == [True, True, True, True]
    assert stored("benchmark_svm")["met"].tolist() == [False, True]
    fit, probability, *_ = stored("benchmark_forward")["ratio"]
    yield f"Scoring costs {probability:.2f} forward passes and fitting {fit:.2f}"
    pgmpy = round(stored("benchmark_pgmpy")["ratio"][0], -3)
    yield f"about {pgmpy:,.0f} times as fast as in pgmpy"
    yield f"extrapolated from {PGMPY_SAMPLE_ROWS} rows"


def facts():
    yield f"Its {len(list(ROOT.glob('notebooks/*.ipynb')))} notebooks"
    yield f"up to {MAX_ROWS:,} rows"


@pytest.fixture(scope="module")
def phrases():
    return [p for part in (reproduction, verdicts, extensions, speed, facts) for p in part()]


def loose_numbers(text, phrases):
    for phrase in phrases:
        text = text.replace(phrase, " ")
    return re.findall(NUMBER, re.sub(NAMES, " ", text), re.I)


def test_the_readme_says_what_the_committed_results_say(phrases):
    assert [phrase for phrase in phrases if phrase not in README] == []


def test_it_holds_no_other_number(phrases):
    assert loose_numbers(README, phrases) == []
    assert loose_numbers(f"{README} It is 94x faster on six.", phrases) == ["94x", "six"]
