"""The cache: who can read it, and what an entry is known by."""

import os

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn import cache
from latentbn.attacks.cached import _attack_chunk
from latentbn.cache import Task, run_cached
from latentbn.models.forms import PortableModel
from latentbn.paper.sweep import _fit_draw, _read_features


def doubled(x):
    return {"x": 2 * x}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_the_cache_is_for_its_user_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTBN_CACHE", str(folder := tmp_path / "new" / "cache"))
    before = os.umask(0)
    try:
        run_cached([Task("attack", doubled, (np.ones(2),))], "")
    finally:
        os.umask(before)
    modes = [path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*"))]
    assert modes == [0o700, 0o700, 0o600]


STAGES = {"attack": _attack_chunk, "extractors": _fit_draw, "features": _read_features}
EVERY = set(STAGES)


def entries(model=b"a", x=1.0, eps=0.1):
    arguments = PortableModel(model), np.full(3, x), {"eps": eps}
    return {stage: Task(stage, function, arguments).entry() for stage, function in STAGES.items()}


def stages_changed_by(memo, change):
    before = entries()
    with pytest.MonkeyPatch.context() as patch:
        change(patch)
        patch.setattr(cache, memo, getattr(cache, memo).__wrapped__)
        after = entries()
    return {stage for stage in STAGES if after[stage] != before[stage]}


def test_an_entry_is_known_by_its_model_data_and_settings():
    found = [entries(), entries(), entries(model=b"b"), entries(x=2.0), entries(eps=0.2)]
    assert len({it["attack"] for it in found}) == 4


@pytest.mark.parametrize(
    ("package", "stages"),
    [
        ("adversarial-robustness-toolbox", {"attack"}),
        ("scikit-learn", {"extractors"}),
        ("keras", EVERY),
        ("seaborn", set()),
    ],
)
def test_an_entry_is_known_by_the_packages_that_compute_it(package, stages):
    def other(name, installed=cache.version):
        return "0" if name == package else installed(name)

    assert (
        stages_changed_by("_versions", lambda patch: patch.setattr(cache, "version", other))
        == stages
    )


@pytest.mark.parametrize(
    ("module", "old", "new", "stages"),
    [
        ("attacks.batched", "OVERSHOOT = 1.02", "OVERSHOOT = 1.03", {"attack"}),
        ("attacks.keras_classifier", "-leading_margin", "leading_margin", {"attack"}),
        ("paper.extraction", "ICA_STEP = 0.2", "ICA_STEP = 0.3", {"extractors"}),
        ("models.keras.files.layers", "0.2 * x + 0.5", "0.2 * x", EVERY),
        ("models.keras.backend", 'ONEDNN_OPTS", "1"', 'ONEDNN_OPTS", "0"', EVERY),
        ("models.pytorch.running", "module.eval()", "module.train()", EVERY),
        ("attacks.batched", "Step to the nearest", "Go to the nearest", set()),
        ("attacks.attack", "has no setting", "lacks the setting", set()),
        ("attacks.attack", '"max_l2": l2.max()', '"max_l2": 0', set()),
        ("inputs.files", "table = read_table(", "table = open_table(", set()),
    ],
)
def test_an_entry_is_known_by_the_code_that_can_change_it(module, old, new, stages):
    source = cache._SOURCES[name := f"latentbn.{module}"]
    assert (edited := source.replace(old.encode(), new.encode())) != source
    assert (
        stages_changed_by("code_of", lambda patch: patch.setitem(cache._SOURCES, name, edited))
        == stages
    )


@pytest.mark.parametrize(
    "first",
    [lambda x: x.clamp(max=2), lambda x: 2 * x.detach() - x],
    ids=["on the shifted inputs alone", "in its gradient alone"],
)
def test_a_module_that_has_changed_gets_none_of_its_old_results(
    torch, first, tmp_path, monkeypatch
):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    x = np.random.default_rng(0).random((90, 4), "float32")

    def swept(folder):
        monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path / folder))
        grid = {"n_features": 2, "n_intervals": 4, "extractions": "pca", "runs": 1}
        return lb.sweep(module, x[:60], x[60:], "fgsm", {"large": 50 * x[60:]}, **grid)

    before = swept("warm")
    module.register_forward_pre_hook(lambda _, given: first(given[0]))
    pd.testing.assert_frame_equal(after := swept("warm"), swept("empty"))
    assert not after.equals(before)
