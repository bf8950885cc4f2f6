"""Every notebook runs alone under plain papermill, and records what it should."""

import ast
import re

import nbformat
import numpy as np
import pandas as pd
import pytest

from latentbn.study import expected, paths
from latentbn.study.profiles import DEFAULTS
from latentbn.study.runner import find_notebooks, reproduce
from latentbn.study.verdicts import UNDECIDED

NOTEBOOKS = {path.stem: path for path in find_notebooks()}


def outputs_of(path):
    return [out for cell in nbformat.read(path, 4).cells for out in cell.get("outputs", [])]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_runs_quietly_and_gives_the_expected_values(name, notebook_folder, results_of):
    assert set(results_of(name)) > {"profile", "from_results"}
    found = expected.read_results(notebook_folder(name) / "output/quick" / name / "results.json")
    assert expected.drift(found, name, expected.committed()) == []
    assert not [
        out
        for out in outputs_of(notebook_folder(name) / "executed.ipynb")
        if out.get("name") == "stderr"
    ]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_is_committed_with_clean_paper_outputs(name):
    outputs, text = outputs_of(NOTEBOOKS[name]), NOTEBOOKS[name].read_text(encoding="utf-8")
    assert {out.output_type for out in outputs} <= {"display_data", "execute_result"}
    assert "Profile paper" in text
    assert "Profile quick" not in text
    assert not re.search(r'["\s]/(home|Users|root|tmp|work)/', text)


@pytest.mark.parametrize("name", DEFAULTS)
def test_parameters_are_the_settings_that_count_as_unchanged(name):
    scope = {}
    [cell] = [c for c in nbformat.read(NOTEBOOKS[name], 4).cells if c.metadata.get("tags")]
    exec(cell.source, None, scope)
    running = {"profile", "output_dir", "from_results", "scheduler"}
    assert {key: value for key, value in scope.items() if key not in running} == DEFAULTS[name]


def test_every_citation_is_in_the_bibliography():
    page = (paths.bundled("docs") / "bibliography.md").read_text(encoding="utf-8")
    anchors = {name.lower().replace(" ", "-") for name in re.findall(r"^### (.*)", page, re.M)}
    text = "".join(path.read_text(encoding="utf-8") for path in NOTEBOOKS.values())
    assert {"alshareef-2022"} < set(re.findall(r"bibliography\.md#([\w-]+)", text)) <= anchors


def test_01_models(results_of):
    found = results_of("01_models")
    assert found["accuracy"]["mnist"] > 0.97
    assert found["parameters"] == {"mnist": 312_202}
    assert list(found["neurons"].values()) == [4_608, 1_024, 200]


def test_02_construction(results_of, notebook_folder):
    found = results_of("02_bn_construction")
    np.testing.assert_allclose(found["query_sums"], 1)
    assert found["query_gap"] < 0.3
    assert found["mean_probability"] > 100 * 10**-6
    assert len(list(notebook_folder("02_bn_construction").rglob("figure_0[123].p[nd][gf]"))) == 6


def test_03_pairwise(results_of):
    found = results_of("03_pairwise_comparison")
    assert found["factors"]["reconstructed"] < found["factors"]["ours"]
    assert np.count_nonzero(found["matrix"]) == 14


def test_04_sensitivity(results_of):
    found = results_of("04_sensitivity")
    assert found["example_3"]["from the published table"]["(1, 1)"] == pytest.approx(
        0.192, abs=5e-4
    )
    assert found["errors"]["1000"] < min(0.01, found["errors"]["1"])


def test_05_attacks(results_of):
    found = results_of("05_attacks")
    assert min(found["success"][name] for name in ("pgdl2", "cwl2", "deepfool")) >= 0.99
    assert found["unchanged"]["pgdl2"] == 0
    assert len(found["paper_unchanged"]) == 6


def test_06_shift(results_of):
    found = results_of("06_adversarial_shift")
    assert found["rows"] == 2 * 3 * 8 * 6
    assert found["cos"]["pgdl2"] > found["cos"]["fgsm"] > 0


def test_09_a_test_that_ignores_order_beats_the_distances_at_a_held_level(results_of):
    found = results_of("09_claims")
    power = found["statistics"]
    assert (
        power["The probabilities carry the shift"]
        > 0.8
        > power["The distances can test for a shift"]
    )
    assert all(0.01 < rate < 0.12 for rate in found["false_alarms"].values())
    assert found["example"]["the paper's l2, over a clean sample's"] < 1


def test_the_committed_verdicts_have_both_controls_and_they_behave():
    table = pd.read_csv(paths.bundled("data", "results", "verdicts.csv"))
    assert table[["must fail", "must pass"]].notna().all(axis=None)
    assert UNDECIDED not in set(table["verdict"])


def test_14_monitor(results_of):
    found = results_of("14_monitor")
    assert found["worst"]["monitor"] > max(0.9, found["worst"]["paper's probability"])
    assert 0.02 < found["clean_inputs_flagged"] < 0.08
    assert found["power"]["monitor"] > max(0.8, found["power"]["test_batch, fewer nodes"])
    assert 0.02 < found["false_alarms"]["at 5%"] < 0.065


def test_16_coverage(results_of):
    found = results_of("16_coverage")
    assert found["selected"] < found["n_inputs"] / 5
    assert found["bfxcov"]["selected"] > found["bfxcov"]["random"]
    assert found["bfcov"]["all"] > found["bfcov"]["only ones"]
    assert found["dip"]["1"] > 0.8 > 0.2 > found["dip"]["100"]
    assert found["bfdcov_gain"]["generated"] >= 2 * found["bfdcov_gain"]["noise"] > 0
    assert found["bfdcov_gain"]["selected real images"] > found["bfdcov_gain"]["real images"]
    assert found["changed"]["PGD"] > found["changed"]["generated"]


def test_19_own_model(results_of):
    found = results_of("19_your_own_model")
    assert found["layers"] == ["hidden_1", "hidden_2"]
    assert found["batch_p_value"] < 0.01
    assert found["fidelity"] > 0.9


def test_13_decision_network(results_of):
    found = results_of("13_decision_network")
    assert found["fidelity"]["mnist"] > 0.97
    assert found["share"] >= 0.5 > 0.25 > found["others"]
    assert found["missed"] == found["false_alarms"] == 0
    assert found["plain_share"] > 0.25
    flipped = found["flipped"]
    assert flipped["more of the same"] > 30 > flipped["region pasted on all classes"]


def test_10_makes_the_committed_scorecard_from_the_committed_results(notebook_folder):
    [made] = notebook_folder("10_scorecard").rglob("tidy/scorecard.csv")
    card = pd.read_csv(paths.bundled("data", "results", "scorecard.csv"))
    pd.testing.assert_frame_equal(pd.read_csv(made), card)
    figures = {"Figures 1 to 3", *(f"Figure {n}" for n in range(4, 10)), "Figures 10 to 12"}
    assert figures | {"Table 1", "Table 2", "Example 3"} <= set(card["item"])


@pytest.mark.parametrize(
    ("name", "most"), [("03_pairwise_comparison", 1.15), ("04_sensitivity", 1.04)]
)
def test_the_committed_tables_come_out_only_with_the_departures(name, most):
    found = expected.read_results(expected.committed() / "paper" / f"{name}.json")["factors"]
    assert found["reconstructed"] <= most < 1.5 < found["ours"]


def test_11_the_weights_follow_place_and_noise(results_of):
    found = results_of("11_what_the_weights_measure")
    assert found["above"]["quantile5"] > 0.5 > 0.2 > found["above"]["quantile10"]
    assert max(found["by_place"], key=found["by_place"].get) == "in between"
    assert found["chance"]["resampling"] > 0.95 > found["chance"]["information"]


def test_12_decision_agrees_with_itself_better_than_with_the_weights(results_of):
    found = results_of("12_other_networks")["agreement"]
    assert found["decision again"] > max(0.5, found["the paper's weight"])


def test_17_the_baselines_stand_where_they_must(results_of):
    found = results_of("17_other_features_and_shifts")
    carried = found["manifolds"]["share of predictions carried"]
    assert min(carried, key=carried.get) == "random projection"
    order = found["shifts"]["rank correlation with the paper's order"]
    assert max(order, key=order.get) == "neighbour (the paper's)"
    assert min(found["fall"].values()) > 0
    assert 0 < found["settled"]["MNIST"] < 100


def test_18_adversarial_training_works(results_of):
    found = results_of("18_training_with_the_features")
    robust = {mode: values["no penalty"] for mode, values in found["robust"].items()}
    assert robust["with adversarial training"] > robust["penalty alone"] + 10
    assert found["masked_share"] == 0


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_reader_gets_a_message_for_each_check_a_text_for_each_figure_and_no_nan(name):
    code = [c.source for c in nbformat.read(NOTEBOOKS[name], 4).cells if c.cell_type == "code"]
    checks = [node for node in ast.walk(ast.parse("\n".join(code))) if type(node) is ast.Assert]
    assert [ast.unparse(check) for check in checks if not check.msg] == []
    for out in outputs_of(NOTEBOOKS[name]):
        assert not re.search(r">\s*(NaN|nan)\s*<", out.data.get("text/html", ""))
        if "image/png" in out.data:
            assert len(out.metadata["image/png"]["alt"].split()) > 5


OWN_NETWORK = """
from torch import manual_seed, nn

def build():
    manual_seed(0)
    hidden = nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 6), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(6, 3)).eval()
"""


def test_09_judges_a_readers_own_network_and_calls_nothing_mnist(torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(OWN_NETWORK, encoding="utf-8")
    np.save("sensors.npy", np.random.default_rng(0).random((240, 4), np.float32))
    given = {"model_file": "net.py:build", "data_file": "sensors.npy", "attacks": ["fgsm"]}
    folder = reproduce(NOTEBOOKS["09_claims"], given | {"profile": "quick", "output_dir": "out"})
    shown = str(
        [out.get("data", {}).get("text/plain") for out in outputs_of(folder / "09_claims.ipynb")]
    )
    assert "sensors" in shown
    assert "mnist" not in shown.lower()
    assert "Carlini-Wagner shows" not in shown
