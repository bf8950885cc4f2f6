"""A message names an argument as its user wrote it: in Python, or as a flag."""

import ast
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.cli.main import build_parser, with_flags

PACKAGE = Path(lb.__file__).parent
HIDDEN = np.random.default_rng(0).normal(size=(200, 4))
SAVED = lb.Activations({"hidden": HIDDEN}, logits=HIDDEN[:, :2])


@pytest.mark.parametrize(
    ("name", "value", "flag"),
    [
        ("n_features", 0, "--features"),
        ("n_features", 65, "--features"),
        ("n_intervals", 1, "--intervals"),
        ("random_state", -1, "--seed"),
    ],
)
def test_analyze_names_the_flag_or_the_argument(cli, name, value, flag):
    SAVED.save("saved.npz")
    assert cli(f"analyze --activations saved.npz --out a {flag} {value}") == 2
    assert cli.err.startswith(f"error: {flag} must be")
    with pytest.raises(lb.InputError, match=f"^{name} must be"):
        lb.analyze(None, SAVED, "a", **{name: value})


def test_check_and_rank_name_the_flag_or_the_argument(cli, plain_page):
    lb.analyze(None, SAVED[:100], "a", calibration=SAVED[100:], n_features=1)
    assert cli("check a new.npy --alpha 2") == 2
    assert "--alpha must" in cli.err
    with pytest.raises(lb.InputError, match=r"^alpha must"):
        lb.check("a", SAVED, alpha=2)
    table = pd.DataFrame({"a": HIDDEN[:, 0], "y": 1})
    table.to_csv("t.csv", index=False)
    assert cli("rank t.csv --target y") == 2
    assert "Give --target a column" in cli.err
    with pytest.raises(lb.InputError, match="Give `target=` a column"):
        lb.rank_columns(table, "y")
    table.assign(y=HIDDEN[:, 1] > 0).to_csv("t.csv", index=False)
    assert cli("rank t.csv --target y --starts 0") == 2
    assert "--starts must be" in cli.err


@pytest.mark.parametrize(
    ("python", "flag"),
    [
        ('head="logits"', "--head logits"),
        ("resize=True", "--resize"),
        ("scale=[1/2,1/3]", "--scale 1/2,1/3"),
        ("keep=", "--keep"),
        ("smoothing", "`smoothing`"),
    ],
)
def test_a_marked_argument_becomes_its_flag(python, flag):
    flags = build_parser().parse_args(["analyze", "--out", "a"]).flags
    assert with_flags(f"Pass `{python}`.", flags) == f"Pass {flag}."


def test_only_the_commands_own_code_writes_a_flag_into_a_message():
    """A whole command line is no argument, and `expected` is reached only by `--verify`."""
    for path in PACKAGE.rglob("*.py"):
        if "cli" in path.parts or path.name == "expected.py":
            continue
        tree = ast.parse(path.read_bytes())
        docstrings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and node not in docstrings:
                flags = set(re.findall(r"--[a-z_-]*[a-z]", str(node.value)))
                whole_commands = {
                    "formats.py": {"--activations", "--output_format"},
                    "checking.py": {"--model", "--out"},
                    "changes.py": {"--labels", "--max-drop", "--test"},
                    "labels.py": {"--no-labels"},
                    "analysis_page.py": {"--max-drop", "--labels"},
                    "training.py": {"--seed"},
                    "ranking.py": {"--target"},
                }
                assert flags <= whole_commands.get(path.name, set()), (path, node.lineno)


def test_a_warning_points_at_the_users_own_line():
    constant = lb.Activations({"hidden": np.ones((20, 3))})
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", ResourceWarning)  # of earlier tests
        lb.Abstraction(None, n_features=1).fit(constant)
    assert [warning.filename for warning in caught] == [__file__]
