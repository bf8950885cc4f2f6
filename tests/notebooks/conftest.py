import re
from pathlib import Path

import pytest

SHARE_ATTACKS = {"05", "06", "09", "14"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of one notebook share a process, and so do those that share cached attacks."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            number = re.search(r"(?:^test_|\[)(\d\d)_", item.name)
            alone = number and number[1] not in SHARE_ATTACKS
            item.add_marker(
                pytest.mark.xdist_group(f"notebook_{number[1]}" if alone else "attacks")
            )
