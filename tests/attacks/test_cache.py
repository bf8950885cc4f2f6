"""The cache: who can read it, and what an entry is known by."""

import os

import numpy as np
import pytest

from latentbn.cache import Task, run_cached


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
