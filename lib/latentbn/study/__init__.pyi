from . import paths as paths
from .baselines import alarm_rates as alarm_rates, auroc as auroc, log_odds as log_odds
from .datasets import (
    CLASS_NAMES as CLASS_NAMES,
    LAYERS as LAYERS,
    SMALL_LAYERS as SMALL_LAYERS,
    load_images as load_images,
    load_network as load_network,
    model_path as model_path,
    small_model_path as small_model_path,
    split_test_set as split_test_set,
)
from .detection import CORRUPTIONS as CORRUPTIONS, Detectors as Detectors
from .figures import (
    dots as dots,
    floor_explorer as floor_explorer,
    interval_dots as interval_dots,
    paired_probabilities as paired_probabilities,
    shift_explorer as shift_explorer,
    verdict_intervals as verdict_intervals,
)
from .networks import (
    patch_at as patch_at,
    train_small as train_small,
    with_patch as with_patch,
    write_example as write_example,
)
from .notebook import Run as Run, as_text as as_text, on_cluster as on_cluster, stale as stale
from .published import (
    BY_CHANCE as BY_CHANCE,
    DEPARTING as DEPARTING,
    DIFFERS as DIFFERS,
    PAPER_SETUP as PAPER_SETUP,
    REPEATS as REPEATS,
    REPRODUCED as REPRODUCED,
    UNJUDGED as UNJUDGED,
    axis_verdicts as axis_verdicts,
    on_table_1_scale as on_table_1_scale,
    overall as overall,
    paper_labels as paper_labels,
    published_table as published_table,
    rescaled as rescaled,
    stock_images as stock_images,
    table_verdict as table_verdict,
    tallest_bars as tallest_bars,
    top_ticks as top_ticks,
    typical_factor as typical_factor,
)
from .subject import (
    fitting_images as fitting_images,
    subject_of as subject_of,
    subjects as subjects,
)
from .tables import (
    DRIVERS as DRIVERS,
    NOISE as NOISE,
    LabelledTable as LabelledTable,
    churn_table as churn_table,
    load_challenge as load_challenge,
)
from .training import train_model as train_model, training_record as training_record
from .verdicts import (
    NAMED_SETTINGS as NAMED_SETTINGS,
    at_best as at_best,
    beside as beside,
    claim_table as claim_table,
    intervals as intervals,
    judge as judge,
    plus_minus as plus_minus,
)
