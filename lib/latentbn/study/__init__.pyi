from latentbn.attacks import ATTACKS as ATTACKS, SETTINGS as SETTINGS
from latentbn.attacks.attack import Attacker as Attacker
from latentbn.attacks.cached import attacked_images as attacked_images
from latentbn.decisions.generation import code_reached_cells as code_reached_cells
from latentbn.decisions.importance import Resampler as Resampler, mean_interval as mean_interval
from latentbn.decisions.plots import importance_bars as importance_bars
from latentbn.decisions.tables import DecisionTables as DecisionTables
from latentbn.drawing import (
    COLOURS as COLOURS,
    DATASET_TITLES as DATASET_TITLES,
    draw_input as draw_input,
    extreme_inputs as extreme_inputs,
    input_grid as input_grid,
    panels as panels,
    shared_legend as shared_legend,
)
from latentbn.inputs.images import channels_last as channels_last
from latentbn.models.forms import (
    as_model as as_model,
    open_model as open_model,
    portable as portable,
)
from latentbn.models.keras.backend import keras as keras, tf as tf
from latentbn.monitor.comparison import (
    MAX_REFERENCE_INPUTS as MAX_REFERENCE_INPUTS,
    split_p_values as split_p_values,
)
from latentbn.monitor.plots import (
    power_grid as power_grid,
    separation_dots as separation_dots,
)
from latentbn.paper.coverage import code_coverage as code_coverage
from latentbn.paper.distances import (
    DISTANCES as DISTANCES,
    HEADLINE as HEADLINE,
    fallbacks as fallbacks,
)
from latentbn.paper.intervals import encode as encode, fit_cuts as fit_cuts
from latentbn.paper.network import (
    fit_network as fit_network,
    network_for as network_for,
    refitted as refitted,
    require_dense_fits as require_dense_fits,
)
from latentbn.paper.network_figures import (
    class_planes as class_planes,
    input_plane as input_plane,
    interval_histograms as interval_histograms,
    method_overview as method_overview,
    network_drawing as network_drawing,
    network_with_tables as network_with_tables,
    overview as overview,
    tables_side_by_side as tables_side_by_side,
)
from latentbn.paper.pairwise import table_mse as table_mse
from latentbn.paper.sensitivity import (
    code_floor as code_floor,
    code_sensitivity as code_sensitivity,
    shifted as shifted,
)
from latentbn.paper.sensitivity_figures import (
    floor_bars as floor_bars,
    pairwise_heatmaps as pairwise_heatmaps,
    probability_distributions as probability_distributions,
    weight_heatmaps as weight_heatmaps,
)
from latentbn.paper.shift_figures import (
    APPENDIX_GROUPS as APPENDIX_GROUPS,
    discretisation_colour as discretisation_colour,
)
from latentbn.paper.sweep import Grid as Grid, discretisations as discretisations
from latentbn.progress import progress as progress
from latentbn.report.sources import open_inputs as open_inputs
from latentbn.study.data import paths as paths
from latentbn.study.data.datasets import (
    CLASS_NAMES as CLASS_NAMES,
    LAYERS as LAYERS,
    SMALL_LAYERS as SMALL_LAYERS,
    load_images as load_images,
    load_network as load_network,
    model_path as model_path,
    small_model_path as small_model_path,
    split_test_set as split_test_set,
)
from latentbn.study.data.published import (
    BY_CHANCE as BY_CHANCE,
    DEPARTING as DEPARTING,
    DIFFERS as DIFFERS,
    REPEATS as REPEATS,
    REPRODUCED as REPRODUCED,
    UNJUDGED as UNJUDGED,
    axis_verdicts as axis_verdicts,
    on_table_1_scale as on_table_1_scale,
    overall as overall,
    paper_labels as paper_labels,
    published_table as published_table,
    rescaled as rescaled,
    table_verdict as table_verdict,
    tallest_bars as tallest_bars,
    top_ticks as top_ticks,
    typical_factor as typical_factor,
)
from latentbn.study.data.tables import (
    DRIVERS as DRIVERS,
    NOISE as NOISE,
    churn_table as churn_table,
    load_challenge as load_challenge,
    load_table as load_table,
)
from latentbn.study.experiments.baselines import (
    alarm_rates as alarm_rates,
    auroc as auroc,
    log_odds as log_odds,
)
from latentbn.study.experiments.detection import (
    CORRUPTIONS as CORRUPTIONS,
    DESIGN_SHIFTS as DESIGN_SHIFTS,
    FEWER_NODES as FEWER_NODES,
    N_RESAMPLES as N_RESAMPLES,
    TRIAL_SPLITS as TRIAL_SPLITS,
    Detection as Detection,
    Detectors as Detectors,
    mean_auroc as mean_auroc,
    trial_p_value as trial_p_value,
    with_intervals as with_intervals,
)
from latentbn.study.experiments.sweep import (
    PAPER_SETUP as PAPER_SETUP,
    fitting_images as fitting_images,
    stock_images as stock_images,
    stock_sweep as stock_sweep,
)
from latentbn.study.experiments.verdicts import (
    NAMED_SETTINGS as NAMED_SETTINGS,
    at_best as at_best,
    beside as beside,
    claim_table as claim_table,
    intervals as intervals,
    judge as judge,
    plus_minus as plus_minus,
)
from latentbn.study.explorers import (
    floor_explorer as floor_explorer,
    shift_explorer as shift_explorer,
)
from latentbn.study.figures import (
    interval_dots as interval_dots,
    paired_probabilities as paired_probabilities,
    verdict_intervals as verdict_intervals,
)
from latentbn.study.networks.records import (
    train_model as train_model,
    training_curves as training_curves,
    training_record as training_record,
)
from latentbn.study.networks.small import (
    patch_at as patch_at,
    train_small as train_small,
    untrained as untrained,
    with_patch as with_patch,
    write_example as write_example,
)
from latentbn.study.running.notebook import (
    Run as Run,
    as_text as as_text,
    on_cluster as on_cluster,
    stale as stale,
)
from latentbn.study.running.subjects import subject_of as subject_of, subjects as subjects
from latentbn.svm.laplace import (
    trigonometric_likelihood as trigonometric_likelihood,
    trigonometric_loss as trigonometric_loss,
)
from latentbn.svm.ranking.samples import group_strengths as group_strengths
from latentbn.svm.selector import default_learner as default_learner
