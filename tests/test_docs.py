"""The docs' examples run. `make site` checks their links."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

import latentbn as lb
from latentbn.cli.main import build_parser, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if RUNNABLE.search(p.read_text(encoding="utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    """Python blocks share their names. A console block's output must start as shown."""
    monkeypatch.chdir(tmp_path)
    names, skipped = {}, False
    for language, block in RUNNABLE.findall(page.read_text(encoding="utf-8")):
        if re.search(r"import torch|net\.py", block) and not find_spec("torch"):
            skipped = True
            continue
        if "tokenizer" in block and page.name == "own-model.md":
            continue  # It has a test of its own.
        if block.startswith("# net.py"):
            Path("net.py").write_text(block, encoding="utf-8")
        elif language == "python":
            exec(compile(block, page.name, "exec"), names)
        for command, shown in re.findall(r"^\$ latentbn (.*)\n((?:[^$].*\n)*)", block, re.M):
            capsys.readouterr()
            assert main(shlex.split(command)) == int(
                "SHIFT FOUND" in shown and "PASSED" not in shown
            )
            assert capsys.readouterr().out.split()[:2] == shown.split()[:2] or not shown
    if skipped:
        pytest.skip('its PyTorch example needs PyTorch: pip install ".[torch]"')


def test_the_guides_text_classifier(torch, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers", reason='needs: pip install ".[text]"')
    page = (ROOT / "docs" / "own-model.md").read_text(encoding="utf-8")
    blocks = [block for _, block in RUNNABLE.findall(page) if "tokenizer" in block]
    name = re.search(r'name = "(.*)"', blocks[0])[1]
    try:
        transformers.AutoTokenizer.from_pretrained(name)
        transformers.AutoModelForSequenceClassification.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"needs a network to download {name}: {error}")
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks), names := {})
    layers = lb.Monitor.load("text_analysis/monitor.npz", names["classifier"]).layers_
    assert [layer[-1] for layer in layers] == ["1", "3", "5"]
    for file, word in {
        "text_analysis/report.html": "wonderful|dull",
        "text.html": "tenant",
    }.items():
        assert re.search(rf'title="[^>]*>({word})</span>', Path(file).read_text(encoding="utf-8"))


def test_every_option_is_in_the_command_reference():
    reference = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    for command in build_parser()._subparsers._group_actions[0].choices.values():
        for option in re.findall(r"\[(--?[a-z-]+)", command.format_usage()):
            assert option in reference or option == "-h"


def test_the_manual_is_short():
    words = [word for page in ROOT.glob("docs/*.md") for word in page.read_bytes().split()]
    assert len(words) <= 13_000
