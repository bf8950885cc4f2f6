import json
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.special import softmax

import latentbn as lb
from latentbn.models.keras.fingerprint import digests as fingerprint
from latentbn.study.data import datasets

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_authors_model_scores_as_published(full_data):
    model, data = datasets.load_network("mnist", "paper"), datasets.load_images("mnist", "paper")
    assert model.count_params() == 312_202
    assert np.sum(lb.logits(model, data.x_test).argmax(axis=1) == data.y_test) == 9_938


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["residual", "recurrent"])
def test_keras_2_15_file_gives_the_predictions_of_keras_2_15(name, tmp_path):
    stored = np.load(FIXTURES / "keras_2_15_predictions.npz")
    model = lb.load_model(FIXTURES / f"keras_2_15_{name}.h5")
    expected, found = stored[f"{name}_y"], softmax(lb.logits(model, stored[f"{name}_x"]), axis=1)
    np.testing.assert_allclose(found[:, -expected.shape[1] :], expected, atol=1e-5)
    model.save(tmp_path / "again.keras")
    assert fingerprint(lb.load_model(tmp_path / "again.keras")) == fingerprint(model)


def test_keras_2_1_list_configuration(tmp_path):
    kernel = np.arange(6, dtype="float32").reshape(3, 2)
    layer = {"name": "dense_1", "units": 2, "use_bias": False, "batch_input_shape": [None, 3]}
    with h5py.File(tmp_path / "old.h5", "w") as file:
        config = {"class_name": "Sequential", "config": [{"class_name": "Dense", "config": layer}]}
        file.attrs.update(model_config=json.dumps(config).encode(), keras_version=b"2.1.5")
        weights = file.create_group("model_weights")
        weights.attrs["layer_names"] = [b"dense_1"]
        weights["dense_1/kernel:0"] = kernel
        weights["dense_1"].attrs["weight_names"] = [b"kernel:0"]
    np.testing.assert_allclose(lb.logits(lb.load_model(tmp_path / "old.h5"), np.eye(3)), kernel)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_keras_3_files_keep_predictions_and_fingerprint(dense_model, rows, tmp_path, suffix):
    dense_model.save(tmp_path / f"model.{suffix}")
    loaded = lb.load_model(tmp_path / f"model.{suffix}")
    np.testing.assert_array_equal(lb.logits(loaded, rows), lb.logits(dense_model, rows))
    assert fingerprint(loaded) == fingerprint(dense_model)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_lambda_layer_is_refused_unrun(keras, tmp_path, suffix):
    marker = tmp_path / "ran"
    layer = keras.layers.Lambda(lambda x, p=str(marker): (open(p, "w").close(), x)[1])  # noqa: PTH123
    keras.Sequential([keras.Input((2,)), layer]).save(tmp_path / f"model.{suffix}")
    marker.unlink()
    with pytest.raises(lb.InputError, match=r"Lambda.*run code"):
        lb.load_model(tmp_path / f"model.{suffix}")
    assert not marker.exists()


def test_pickle_is_refused(tmp_path):
    (tmp_path / "model.h5").write_bytes(pickle.dumps([1, 2]))
    with pytest.raises(lb.InputError, match="Pickles are never opened"):
        lb.load_model(tmp_path / "model.h5")


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_truncated_file_is_named(dense_model, tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    dense_model.save(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(lb.InputError, match=f"cut.{suffix}"):
        lb.load_model(path)


def test_weights_alone_are_refused(dense_model, tmp_path):
    dense_model.save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(lb.InputError, match="weights but no model"):
        lb.load_model(tmp_path / "only.weights.h5")
    with zipfile.ZipFile(tmp_path / "other.keras", "w") as archive:
        archive.writestr("readme", "")
    with pytest.raises(lb.InputError, match="not a whole Keras model"):
        lb.load_model(tmp_path / "other.keras")
