from latentbn.attacks.attack import attack as attack, attack_report as attack_report
from latentbn.decisions.generation import (
    generate_tests as generate_tests,
    reached_cells as reached_cells,
    select_tests as select_tests,
)
from latentbn.decisions.importance import (
    decision_importance as decision_importance,
    importance as importance,
    svm_relevance as svm_relevance,
)
from latentbn.decisions.network import DecisionNetwork as DecisionNetwork
from latentbn.errors import InputError as InputError, LatentbnWarning as LatentbnWarning
from latentbn.inputs.files import load_inputs as load_inputs
from latentbn.models.keras.loading import load_model as load_model
from latentbn.models.saved_activations import Activations as Activations
from latentbn.models.tap import activations as activations, logits as logits
from latentbn.monitor.monitor import Monitor as Monitor
from latentbn.paper.abstraction import Abstraction as Abstraction
from latentbn.paper.analyses import (
    coverage as coverage,
    pairwise as pairwise,
    sensitivity as sensitivity,
    sensitivity_floor as sensitivity_floor,
    uncovered as uncovered,
)
from latentbn.paper.distances import distances as distances
from latentbn.paper.network import LayeredNetwork as LayeredNetwork
from latentbn.paper.sensitivity import random_shift as random_shift
from latentbn.paper.shift_figures import plot_shift as plot_shift
from latentbn.paper.sweep import sweep as sweep
from latentbn.paper.weights import weights as weights
from latentbn.report.analyzing import analyze as analyze
from latentbn.report.checking import check as check
from latentbn.svm import (
    BayesianFeatureSelector as BayesianFeatureSelector,
    BayesianSVC as BayesianSVC,
)
from latentbn.svm.ranking import rank_columns as rank_columns

__version__: str
