import pandas as pd
import pytest

from latentbn.study.benchmarks.foolbox_peer import beside_foolbox


@pytest.mark.parametrize(
    ("success", "l2", "met"), [(1, 1.04, True), (1, 1.06, False), (0.99, 1, False)]
)
def test_a_speed_up_counts_only_for_as_good_an_attack(success, l2, met):
    rows = [("ours", seconds, success, l2) for seconds in (1, 2, 4)]
    rows += [("Foolbox", 8, 1, 1)] * 3 + [("our start", 99, None, None)]
    runs = pd.DataFrame(rows, columns=["run", "seconds", "success_rate", "mean_l2"])
    found = beside_foolbox(runs.assign(attack="cwl2", images=5)).iloc[0]
    assert found[["ratio", "lowest", "highest", "met"]].tolist() == [4, 2, 8, met]
