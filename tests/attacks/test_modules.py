"""One network in both frameworks gives the same attacks, and the same Figure 6."""

import subprocess
import sys
import threading

import joblib
import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.attacks import ATTACKS, cached

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[torch]"')
X = np.random.default_rng(0).random((400, 6), "float32")
BUILD = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(6, 16), nn.Linear(16, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.out(torch.tanh(self.b(torch.tanh(self.a(4 * x - 2))))).softmax(1)

def build():
    torch.manual_seed(0)
    net = Net()
    net.out.weight.data *= 8
    return net
"""


@pytest.fixture(scope="module")
def module():
    exec(BUILD, names := {"__name__": "net"})
    return names["build"]()


@pytest.fixture(scope="module")
def twin(keras, module):
    layers = keras.layers
    dense = [layers.Dense(16, "tanh"), layers.Dense(8, "tanh"), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((6,)), layers.Rescaling(4, -2), *dense])
    model.set_weights([weight.detach().numpy().T for weight in module.parameters()])
    return model


@pytest.mark.parametrize("name", ATTACKS)
@pytest.mark.parametrize(
    ("implementation", "output"),
    [("fast", "logits"), ("art", "logits"), ("art", "softmax"), ("art_compiled", "softmax")],
)
def test_both_frameworks_give_the_same_attack(module, twin, name, implementation, output):
    settings = {"implementation": implementation, "output": output}
    settings |= {"eps": 0.3, "eps_step": 0.05, "max_iter": 8} if name == "pgdl2" else {}
    if implementation != "fast" and name != "fgsm":
        settings |= {"max_iter": 3} | {
            "cwl2": {"binary_search_steps": 2, "initial_const": 10.0},
            "cwlinf": {
                "initial_const": 5.0,
                "largest_const": 6.0,
                "learning_rate": 0.3,
                "eps": 0.5,
            },
        }.get(name, {})
    x = X[: 32 if implementation == "fast" else 3]
    ours, theirs = (lb.attack(name, model, x, **settings) for model in (module, twin))
    assert np.abs(ours - x).max() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
    assert all(weight.grad is None and weight.requires_grad for weight in module.parameters())


MEAN, DEVIATION = np.array([0.49, 0.48, 0.45]), np.array([0.2, 0.25, 0.3])


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "implementation"),
    [("fgsm", "art"), ("pgdlinf", "fast"), ("pgdlinf", "art"), ("cwlinf", "fast")],
)
def test_8_in_255_on_normalised_images_is_that_attack_on_the_raw_ones(name, implementation, axis):
    """The model is linear, so each attack ends in the same corner of its box."""
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(60, 2))
    raw = np.random.default_rng(0).choice([0, 0.5, 1], (6, 4, 5, 3)).astype("f")
    x = np.moveaxis((raw - MEAN.astype("f")) / DEVIATION.astype("f"), 3, axis)
    sizes = {"clip_values": (-MEAN / DEVIATION, (1 - MEAN) / DEVIATION), "eps": 8 / 255 / DEVIATION}
    sizes |= {"pgdlinf": {"max_iter": 17}, "cwlinf": {"confidence": 99}}.get(name, {})
    moved = lb.attack(name, net, x, [0] * 6, implementation=implementation, **sizes)
    towards = np.diff(net[1].weight.detach(), axis=0).reshape(x.shape[1:])
    expected = raw + 8 / 255 * np.sign(np.moveaxis(towards, axis - 1, -1))
    found = np.moveaxis(moved, axis, 3) * DEVIATION + MEAN
    np.testing.assert_allclose(found, expected.clip(0, 1), atol=1e-6)


def test_sizes_that_fit_no_one_axis_are_refused():
    net, x = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(18, 2)), np.zeros((2, 3, 2, 3))
    with pytest.raises(lb.InputError, match=r"several axes.*\(3, 1, 1\) or \(1, 1, 3\)"):
        lb.attack("fgsm", net, x, eps=DEVIATION)
    with pytest.raises(lb.InputError, match="eps must be one number"):
        lb.attack("pgdl2", net, x, eps=DEVIATION[:, None, None])


@pytest.mark.parametrize(
    "first", [torch.round, lambda x: (x - 0.5).sign(), lambda x: (x - x).sqrt() + x.detach()]
)
def test_a_gradient_of_zero_is_refused(module, first):
    with module.register_forward_pre_hook(lambda _, x: first(x[0])):
        with pytest.raises(lb.InputError, match=r"no gradient.*rounding"):
            lb.attack("fgsm", module, X)
        assert not lb.DecisionNetwork(module).fit(X).has_gradient()


@pytest.mark.parametrize("off", [torch.no_grad, torch.inference_mode])
def test_stock_art_works_where_gradients_are_turned_off(module, off):
    with off():
        moved = lb.attack("fgsm", module, X[:8], implementation="art")
    np.testing.assert_allclose(moved, lb.attack("fgsm", module, X[:8]), atol=1e-6)


def test_fewer_candidates_cost_deepfool_fewer_gradients(module):
    calls = []
    with module.a.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled())):
        counts = []
        for candidates in (2, 3):
            calls.clear()
            lb.attack("deepfool", module, X[:8], candidates=candidates, max_iter=1)
            counts.append(sum(calls))
    assert counts[1] == counts[0] + 1


GRID = {"n_features": 2, "n_intervals": 3, "extractions": "pca", "runs": 1}
PLAN = dict.fromkeys(ATTACKS, None) | {"pgdl2": {"eps": 0.3, "eps_step": 0.05, "max_iter": 8}}


def test_both_frameworks_give_the_same_sweep_and_a_modules_is_cached(module, twin, monkeypatch):
    ours, theirs = (lb.sweep(model, X[:340], X[340:], PLAN, **GRID) for model in (module, twin))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)
    assert (ours.groupby("attack")["l1"].max() > 0).all()
    monkeypatch.setattr(cached, "_attacker", None)
    pd.testing.assert_frame_equal(lb.sweep(module, X[:340], X[340:], PLAN, **GRID), ours)


@pytest.mark.slow
def test_a_module_from_two_files_is_attacked_on_one_worker(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "beside_net.py").write_text(BUILD, encoding="utf-8")
    (tmp_path / "net.py").write_text("from beside_net import build", encoding="utf-8")
    arguments = f"{tmp_path / 'net.py'}:build", X[:340], X[340:], ["fgsm", "deepfool"]
    cluster = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.Client(**cluster) as client:  # Its worker starts without our folder.
        serial = lb.sweep(*arguments, **GRID)
        monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path / "cache"))
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            pd.testing.assert_frame_equal(lb.sweep(*arguments, **GRID), serial)
            assert client.cluster.scheduler.n_tasks >= 4
            locked = torch.nn.Sequential(
                torch.nn.Linear(6, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)
            )
            locked.lock = threading.Lock()
            with pytest.raises(lb.InputError, match=r"could not be sent to a worker.*pickle"):
                lb.sweep(locked, *arguments[1:], **GRID)


@pytest.mark.slow
def test_the_papers_notebooks_take_a_module(cli, tmp_path):
    (tmp_path / "net.py").write_text(BUILD, encoding="utf-8")
    np.save("x.npy", X)
    small = "-p attacks fgsm -p extractions pca -p n_intervals 3 -p n_runs 1 --jobs 1"
    assert cli(f"reproduce 6 -p model_file net.py:build -p data_file x.npy {small}") == 0, cli.err
    assert (tmp_path / "output/quick/06_adversarial_shift/figure_06.png").exists()


@pytest.mark.slow
def test_attacking_a_module_imports_no_tensorflow():
    script = (
        BUILD
        + """
import sys, latentbn as lb
for name in ("fgsm", "pgdlinf", "pgdl2", "cwlinf", "cwl2", "deepfool"):
    lb.attack(name, build(), torch.rand(2, 6))
lb.attack("pgdlinf", build(), torch.rand(2, 6), implementation="art")
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore::latentbn.LatentbnWarning")
def test_the_commands_run_the_named_file_and_never_one_that_a_folder_names(
    cli, tmp_path, plain_page
):
    (tmp_path / "net.py").write_text(BUILD + "def broken():\n    1 / 0\n", encoding="utf-8")
    np.save("x.npy", X)
    assert cli("analyze net.py:build x.npy --out out --features 1") == 0
    assert cli("check out x.npy --model net.py:build") == 0
    refusals = {
        "": "--model file.py:function",
        "--model net.py": "as in net.py:build",
        "--model net.py:absent": "no function 'absent'",
        "--model net.py:broken": "raised ZeroDivisionError",
    }
    for option, message in refusals.items():
        assert cli(f"check out x.npy {option}") == 2
        assert message in cli.err
    assert not [
        path for path in (tmp_path / "out").iterdir() if "model" in path.name or ".py" in path.name
    ]
    (tmp_path / "out" / "own.py").write_text("open('ran', 'x')", encoding="utf-8")
    manifest = tmp_path / "out" / "analysis.json"
    edited = manifest.read_bytes().replace(b'"model": null', b'"model": "own.py:f"')
    manifest.write_bytes(edited.replace(b'"checksums": {', b'"checksums": {"own.py:f": null, '))
    assert cli("check out x.npy") == 2
    assert not (tmp_path / "ran").exists()
