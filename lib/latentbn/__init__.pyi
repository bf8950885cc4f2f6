from .attacks.attack import attack as attack, attack_report as attack_report
from .decisions.generation import (
    generate_tests as generate_tests,
    reached_cells as reached_cells,
    select_tests as select_tests,
)
from .decisions.importance import (
    decision_importance as decision_importance,
    importance as importance,
    svm_relevance as svm_relevance,
)
from .decisions.network import DecisionNetwork as DecisionNetwork
from .errors import InputError as InputError, LatentbnWarning as LatentbnWarning
from .inputs.files import load_inputs as load_inputs
from .models.keras.files import load_model as load_model
from .models.saved_activations import Activations as Activations
from .models.tap import activations as activations, logits as logits
from .monitor.monitor import Monitor as Monitor
from .paper.abstraction import Abstraction as Abstraction
from .paper.coverage import coverage as coverage, uncovered as uncovered
from .paper.distances import distances as distances, weights as weights
from .paper.network import LayeredNetwork as LayeredNetwork
from .paper.pairwise import pairwise as pairwise
from .paper.sensitivity import (
    random_shift as random_shift,
    sensitivity as sensitivity,
    sensitivity_floor as sensitivity_floor,
)
from .paper.shift_figures import plot_shift as plot_shift
from .paper.sweep import sweep as sweep
from .report.analyzing import analyze as analyze
from .report.checking import check as check
from .svm import (
    BayesianFeatureSelector as BayesianFeatureSelector,
    BayesianSVC as BayesianSVC,
)
from .svm.ranking import rank_columns as rank_columns

__version__: str
