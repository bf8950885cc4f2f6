"""The docstrings' examples run in an empty folder, with a cache of their own."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LATENTBN_CACHE", str(tmp_path / "cache"))
