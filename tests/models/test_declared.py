"""What a model says about itself."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import latentbn as lb
from latentbn.models.forms import as_model
from latentbn.models.protocol import Declared, declared_by
from latentbn.report.sources import open_inputs


def configured(**config):
    nn = pytest.importorskip("torch.nn")
    module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    module.config = SimpleNamespace(**config)
    return module


def test_each_declaration_is_read():
    config = {"id2label": {"1": "ant", "0": "zebra"}, "text_config": {"pad_token_id": 7}}
    found = declared_by(SimpleNamespace(config=config | {"image_size": 8, "num_channels": 1}))
    assert found == Declared(None, ["zebra", "ant"], 7, (1, 8, 8))
    timm = SimpleNamespace(pretrained_cfg={"input_size": (3, 6, 9), "label_names": ["b", "a"]})
    assert declared_by(timm) == Declared(None, ["b", "a"], None, (3, 6, 9))


@pytest.mark.parametrize(
    "config",
    [
        None,
        "a text",
        {"id2label": {"a": 0, "b": 1}, "image_size": {"height": 8}, "input_size": 6},
        {"id2label": {0: "LABEL_0", 1: "LABEL_1"}},
    ],
)
def test_placeholders_declare_nothing(config):
    assert declared_by(SimpleNamespace(config=config)) == Declared()


def test_a_wrapper_speaks_for_its_model_but_a_new_head_does_not():
    nn = pytest.importorskip("torch.nn")
    inner = configured(id2label=dict(enumerate("cab")))
    assert as_model(nn.Sequential(inner, nn.Softmax(1))).declared().class_names == list("cab")
    assert as_model(nn.Sequential(inner, nn.Linear(3, 3))).declared().class_names is None


@pytest.mark.parametrize("task", ["multi_label_classification", "regression"])
def test_another_task_is_no_classifier(task):
    module, x = configured(problem_type=task), np.random.default_rng(0).normal(size=(40, 4))
    with pytest.raises(lb.InputError, match="needs a classifier, but its configuration declares"):
        lb.logits(module, x)
    assert lb.logits(module, x, head="logits").shape == (40, 3)
    assert lb.Abstraction(module, n_features=1, n_intervals=2).fit(x).layers_ == ["1"]


def test_image_files_are_resized_to_the_declared_size_or_the_refusal_says_why_not(tmp_path):
    for side in (5, 7):
        Image.new("RGB", (side, 9)).save(tmp_path / f"{side}.png")
    declaring = as_model(configured(image_size=[2, 4], num_channels=1))
    assert open_inputs(declaring, tmp_path, {"resize": True}).shape == (1, 2, 4)
    with pytest.raises(lb.InputError, match="`resize=True` needs a model that states its size"):
        open_inputs(as_model(configured()), tmp_path, {"resize": True})
