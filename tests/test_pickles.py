"""What each release pickled, or wrote with labels, gives that release's numbers."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import latentbn as lb

FIXTURES = Path(__file__).parent / "fixtures"
PICKLES = sorted(FIXTURES.glob("pickles_*/*.pkl"))
METHODS = {
    "abstraction": "probability",
    "monitor": "score",
    "network": "predict_proba",
    "svc": "predict_proba",
    "selector": "transform",
}


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_pickle_gives_its_stored_numbers_and_can_be_pickled_again(path, keras, request):
    if "torch" in path.stem:
        request.getfixturevalue("torch")
    stored, kind = np.load(path.with_name("expected.npz")), path.stem.split("_")[-1]
    fitted = pickle.loads(path.read_bytes())
    # Processors round a network's float32 values differently.
    tolerance = 1e-3 if kind in ("monitor", "network") else 1e-9
    for one in (fitted, pickle.loads(pickle.dumps(fitted))):
        found = getattr(one, METHODS[kind])(stored["x"])
        np.testing.assert_allclose(found, stored[path.stem], tolerance, tolerance)


@pytest.mark.parametrize("release", ["0_2", "e456b20"])
def test_pickles_still_compare_and_attribute(release, keras):
    folder = FIXTURES / f"pickles_{release}"
    stored = np.load(folder / "expected.npz")
    monitor = pickle.loads((folder / "monitor.pkl").read_bytes())
    effects = monitor.compare(stored["x"]).nodes["effect"]
    np.testing.assert_allclose(effects, stored["comparison"], 1e-3, 1e-3)
    network = pickle.loads((folder / "decision_network.pkl").read_bytes())
    maps = network.attribution(stored["x"][:4], ("second", 0))
    np.testing.assert_allclose(maps, stored["attribution"], 1e-3, 1e-3)


def test_a_labelled_analysis_gives_its_stored_scores_and_classes():
    stored = np.load(FIXTURES / "labelled_e456b20" / "expected.npz")
    result = lb.check(FIXTURES / "labelled_e456b20" / "analysis", stored["x"])
    np.testing.assert_allclose(result.table["score"], stored["score"], 1e-3, 1e-3)
    assert result.p_value == pytest.approx(stored["p_value"], abs=0.01)
    assert np.mean(result.table["predicted_name"] == stored["labels"]) == 0.9
