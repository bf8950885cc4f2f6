"""What the releases held can still be imported, and called alike."""

import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

import latentbn as lb
from latentbn.moved import MOVED

FIXTURES, ABSENT = Path(__file__).parent / "fixtures", object()
# The parts of the cache that release 0.2 kept inside its inputs. No page or notebook showed them.
HIDDEN_CACHE = [
    "FeatureReader.remember",
    "Recording.__init__",
    "Recording.has",
    "Recording.get",
    "Recording.put",
]
SHOWN = """
latentbn: Abstraction BayesianFeatureSelector BayesianSVC InputError LatentbnWarning LayeredNetwork
latentbn: Monitor activations attack attack_report coverage decision_importance distances
latentbn: importance load_inputs load_model logits pairwise random_shift select_tests sensitivity
latentbn: svm_relevance uncovered weights
latentbn.analysis.perturbation: code_sensitivity refitted
latentbn.analysis.ranking_quality: deletion_curves retraining_curves
latentbn.attacks.settings: ATTACKS
latentbn.benchmarks.agreement: recomputed_sample
latentbn.benchmarks.measure: hardware
latentbn.benchmarks.scale: many_inputs wide_layers
latentbn.benchmarks.speed: beside_art beside_forward_pass beside_gaussian_process beside_pgmpy
latentbn.benchmarks.speed: fit_profile
latentbn.inputs.tables: feature_columns read_table
latentbn.plots.coverage: coverage_curves
latentbn.plots.detection: power_curves score_boxes
latentbn.plots.importance: importance_bars ranking_curves
latentbn.plots.inputs: extreme_inputs input_grid
latentbn.plots.network: interval_histograms method_overview network_drawing network_with_tables
latentbn.plots.network: tables_side_by_side
latentbn.plots.sensitivity: pairwise_heatmaps probability_distributions weight_heatmaps
latentbn.plots.shift: APPENDIX_FIGURES control_bars shift_detail shift_overview
latentbn.plots.svm: functions_of_margin hyperparameter_posterior margins probability_contours
latentbn.plots.svm: rankings relevance_spread selection
latentbn.plots.training: training_curves
latentbn.study.attack_strength: attack_strength compare_setups
latentbn.study.cache: STAGE_VERSIONS
latentbn.study.claims: design_verdicts exception_verdicts shift_verdicts verdict_table
latentbn.study.claims: weight_agreement weight_verdicts zero_verdicts
latentbn.study.cluster: on_cluster
latentbn.study.controls: setup_controls shift_controls weight_controls zero_controls
latentbn.study.cost: measured
latentbn.study.datasets: LAYERS load_images load_network split_test_set
latentbn.study.detection: CONFIDENT Detection
latentbn.study.example: write_example
latentbn.study.notebook: Run
latentbn.study.published: on_table_1_scale paper_labels published
latentbn.study.ranking: baseline_scores error_curves recovery
latentbn.study.selection: selection_curves
latentbn.study.statements: check_statements variance_shares
latentbn.study.sweep: Sweep adversarial_shift
latentbn.study.tabular: load_table
latentbn.study.training: training_record
latentbn.svm: BayesianFeatureSelector BayesianSVC GaussianKernel negative_log_evidence
latentbn.svm.likelihood: trigonometric_likelihood trigonometric_loss
"""
LEADING_ARGUMENTS = {
    "Abstraction": "model layers extraction n_features n_intervals strategy extended pooling "
    "random_state smoothing",
    "Monitor": "model layers random_state",
    "activations": "model x layers pooling",
    "attack": "name model x y clip_values",
    "attack_report": "model x x_adv",
    "coverage": "bn x weights eps",
    "decision_importance": "bn x repeats random_state",
    "importance": "bn x random_state",
    "load_inputs": "path shape",
    "logits": "model x",
    "pairwise": "bn x random_state",
    "select_tests": "bn x keep",
    "sensitivity": "bn x repeats random_state",
    "svm_relevance": "bn x max_inputs random_state",
    "uncovered": "bn x eps",
}


@pytest.mark.parametrize("line", SHOWN.strip().splitlines(), ids=lambda line: line.split(":")[0])
def test_shown_names_import(line):
    module, names = line.split(": ")
    exec(f"from {module} import {', '.join(names.split())}", {})
    if "." in module:
        exec("from {} import {}".format(*module.rsplit(".", 1)), {})


def test_every_moved_path_leads_somewhere():
    for old in MOVED:
        assert import_module(f"latentbn.{old}")
    assert import_module("latentbn.study.profiles") is import_module("latentbn.study.data.profiles")


@pytest.mark.parametrize("name", LEADING_ARGUMENTS)
def test_arguments_keep_their_names_and_order(name):
    expected = LEADING_ARGUMENTS[name].split()
    assert list(inspect.signature(getattr(lb, name)).parameters)[: len(expected)] == expected


def test_every_name_of_release_0_2_imports_and_takes_its_arguments(torch):
    """The file lists each module's names and methods, as `module:name(arguments)`."""
    changed = []
    for line in (FIXTURES / "names_0_2.txt").read_text(encoding="utf-8").splitlines():
        module, name, arguments = re.fullmatch(r"(.*):([\w.]+)(?:\((.*)\))?", line).groups()
        found = reduce(
            lambda it, part: getattr(it, part, ABSENT), name.split("."), import_module(module)
        )
        if found is ABSENT:
            changed.append(name)
        elif arguments and name != "CompiledClassifier.predict":  # ART wraps it.
            in_order, _, by_name = (re.findall(r"\w+", part) for part in arguments.partition("*"))
            now = [it for it in inspect.signature(found).parameters if it != "self"]
            if now[: len(in_order)] != in_order or not set(by_name) <= set(now):
                changed.append(name)
    assert changed == HIDDEN_CACHE


def test_a_name_that_moved_or_was_split_off_is_the_same_object_and_can_be_set(monkeypatch):
    from latentbn.analysis import discretised, features
    from latentbn.method import abstraction, coverage

    from latentbn.models import fitted
    from latentbn.paper.coverage import code_coverage

    assert issubclass(lb.Abstraction, discretised.Discretised)
    assert abstraction.Discretised._fields == ("cuts", "network")
    assert coverage.coverage is code_coverage
    monkeypatch.setattr(features, "MAX_NEURONS", 5)
    assert fitted.MAX_NEURONS == 5
    exec("from latentbn.analysis.features import *", names := {})
    assert {"FeatureReader", "fitting_rows"} < set(names)
    with pytest.raises(ImportError, match="missing"):
        exec("from latentbn.analysis.features import missing", {})
