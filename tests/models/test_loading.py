import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.special import softmax

import latentbn as lb
from latentbn.models.keras.fingerprint import digests as fingerprint
from latentbn.study import datasets

FIXTURES = Path(__file__).parents[1] / "fixtures"


def keras_2_files():
    for release in "12", "13", "15":
        with zipfile.ZipFile(FIXTURES / f"keras_2_{release}_kinds.zip") as archive:
            yield from ((release, n) for n in sorted(archive.namelist()) if not n.endswith(".npz"))


def unpack(name, folder, release="15"):
    """A file that Keras 2 wrote, some inputs, and what Keras 2 predicted for them."""
    with zipfile.ZipFile(FIXTURES / f"keras_2_{release}_kinds.zip") as archive:
        stored = np.load(archive.open(f"{Path(name).stem}.npz"))
        return Path(archive.extract(name, folder)), stored["x"], stored["y"]


def edit_h5(path, old, new):
    with h5py.File(path, "r+") as file:
        assert old in file.attrs["model_config"]
        file.attrs["model_config"] = file.attrs["model_config"].replace(old, new)


def edit_archive(path, edit):
    """Let `edit` change the weights file inside a `.keras` archive."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: io.BytesIO(archive.read(name)) for name in archive.namelist()}
    with h5py.File(parts["model.weights.h5"], "r+") as file:
        edit(file)
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.getvalue())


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
    layer = keras.layers.Lambda(lambda x, p=str(marker): (open(p, "wb").close(), x)[1])  # noqa: PTH123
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
    with pytest.raises(lb.InputError, match=f"cut.{suffix} is cut short"):
        lb.load_model(path)


def test_weights_alone_are_refused(dense_model, tmp_path):
    dense_model.save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(lb.InputError, match="weights but no model"):
        lb.load_model(tmp_path / "only.weights.h5")
    with zipfile.ZipFile(tmp_path / "other.keras", "w") as archive:
        archive.writestr("readme", "")
    with pytest.raises(lb.InputError, match="not a Keras model file"):
        lb.load_model(tmp_path / "other.keras")


@pytest.mark.filterwarnings("ignore:.*destroy the mask")
@pytest.mark.parametrize(("release", "name"), list(keras_2_files()))
def test_each_kind_of_keras_2_file_predicts_as_in_keras_2_or_is_refused(release, name, tmp_path):
    path, x, expected = unpack(name, tmp_path, release)
    if name.startswith("refused"):
        with pytest.raises(lb.InputError, match=r"padding mask.*tf-keras"):
            lb.load_model(path)
        return
    model = lb.load_model(path)
    tolerance = 2e-3 if "mixed_precision" in name else 1e-5
    np.testing.assert_allclose(model(x, training=False), expected, atol=tolerance)
    assert model.latentbn_stored_loss == "categorical_crossentropy"


@pytest.mark.parametrize("name", ["arithmetic", "convolutions", "preprocess_input", "fine_tuned"])
def test_a_model_from_keras_2_can_be_analysed_and_saved_again(name, tmp_path):
    path, x, expected = unpack(f"{name}.h5", tmp_path)
    model = lb.load_model(path)
    model.save(tmp_path / "again.keras")
    again = lb.load_model(tmp_path / "again.keras")
    np.testing.assert_allclose(softmax(lb.logits(again, x), axis=1), expected, atol=1e-5)
    assert fingerprint(again) == fingerprint(model)


@pytest.mark.parametrize("release", ["13", "15"])
def test_archive_written_on_windows(release, tmp_path):
    def with_backslashes(file):
        groups = []
        file.visit(groups.append)
        for group in groups:
            if group.endswith("/vars"):
                file.move(group, group.removesuffix("/vars").replace("/", "\\") + "/moved")
                parent = file[group.removesuffix("/vars").replace("/", "\\")]
                parent.move("moved", "vars")
        assert sum("\\" in name for name in file) > 5

    path, x, expected = unpack("teachable_machine.keras", tmp_path, release)
    edit_archive(path, with_backslashes)
    np.testing.assert_allclose(lb.load_model(path)(x), expected, atol=1e-5)


def test_nested_weights_whose_names_tensorflow_1_numbered(tmp_path):
    path, x, expected = unpack("fine_tuned.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        for group in file["model_weights"].values():
            names = list(group.attrs["weight_names"])
            for scope in {name.split("/")[0] for name in names}:
                group.move(scope, f"{scope}_1_1")
            group.attrs["weight_names"] = [name.replace("/", "_1_1/", 1) for name in names]
    np.testing.assert_allclose(lb.load_model(path)(x), expected, atol=1e-5)


@pytest.mark.parametrize("change", ["missing", "extra"])
def test_no_layer_gets_anothers_weights_or_keeps_random_ones(change, tmp_path):
    path, _, _ = unpack("twelve_alike.keras", tmp_path)
    edits = {
        "missing": lambda file: file.pop("layers/dense_3"),
        "extra": lambda file: file.copy("layers/dense_3", "layers/dense_99"),
    }
    edit_archive(path, edits[change])
    with pytest.raises(lb.InputError, match="weights that do not fit"):
        lb.load_model(path)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("way", ["link", "raw", "virtual"])
def test_weights_are_never_read_from_another_file(way, suffix, tmp_path):
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["values"] = np.ones(4, "float32")

    def point_elsewhere(file):
        paths = []
        file.visit(paths.append)
        bias = next(path for path in paths if getattr(file[path], "shape", None) == (4,))
        del file[bias]
        if way == "link":
            file[bias] = h5py.ExternalLink(other, "values")
        elif way == "raw":
            file.create_dataset(bias, (4,), "float32", external=[(other, 0, 16)])
        else:
            layout = h5py.VirtualLayout((4,), "float32")
            layout[:] = h5py.VirtualSource(other, "values", (4,))
            file.create_virtual_dataset(bias, layout)

    path, _, _ = unpack(f"twelve_alike.{suffix}", tmp_path)
    if suffix == "keras":
        edit_archive(path, point_elsewhere)
    else:
        with h5py.File(path, "r+") as file:
            point_elsewhere(file)
    with pytest.raises(lb.InputError, match="other files"):
        lb.load_model(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"nn.relu"', '"io.read_file"', r"operation tf\.io\.read_file"),
        ('"Flatten"', '"MyLayer"', "kind MyLayer, which is not part of Keras 3"),
        ('"Flatten", "config": {', '"StringLookup", "config": {"vocabulary": "a.txt", ', "vocab"),
        ('"Flatten", "config": {', '"LSTM", "config": {"time_major": true, ', "time_major"),
        ('"Flatten", "config": {', '"Flatten", "config": {"novel": 1, ', "novel"),
    ],
)
def test_a_whole_file_is_refused_for_its_true_cause(old, new, message, tmp_path):
    path, _, _ = unpack("arithmetic.h5", tmp_path)
    edit_h5(path, old, new)
    with pytest.raises(lb.InputError, match=message) as refusal:
        lb.load_model(path)
    assert "cut short" not in str(refusal.value)


def test_arithmetic_as_tensorflow_2_3_stored_it(tmp_path):
    def entry(kind, name, source, **settings):
        calls = [[[source, 0, 0, {}]]] if source else []
        return {"class_name": kind, "name": name, "config": settings, "inbound_nodes": calls}

    layers = [
        entry("InputLayer", "x", None, batch_input_shape=[None, 2]),
        entry("TensorFlowOpLayer", "a", "x", node_def={"op": "RealDiv"}, constants={"1": [2, 4]}),
        entry("TensorFlowOpLayer", "b", "a", node_def={"op": "Sub"}, constants={"0": 1.0}),
    ]
    graph = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["b", 0, 0]]}
    with h5py.File(tmp_path / "m.h5", "w") as file:
        config = json.dumps({"class_name": "Model", "config": graph})
        file.attrs.update(model_config=config, keras_version="2.4.0")
        file.create_group("model_weights")
    assert lb.load_model(tmp_path / "m.h5")(np.ones((1, 2))).numpy().tolist() == [[0.5, 0.75]]


def test_keras_3_h5_with_operations_axes_wrappers_and_a_nested_model(keras, tmp_path):
    layers, apps = keras.layers, keras.applications
    x, inner = keras.Input((4, 4, 3)), keras.Input((4, 4, 3))
    base = keras.Model(inner, layers.BatchNormalization()(layers.Conv2D(3, 1)(inner)) + inner)
    base.trainable = False
    scaled = apps.mobilenet_v2.preprocess_input(x), apps.resnet50.preprocess_input(x) / 99
    y = layers.SpatialDropout2D(0.5)(layers.Add()([base(one, training=False) for one in scaled]))
    y = layers.Reshape((4, 12))(layers.Softmax(axis=[1, 2])(y[:, ::-1]) * 9)
    y = layers.MultiHeadAttention(2, 2)(y, y)
    y = layers.TimeDistributed(layers.Dense(3, activation=layers.LeakyReLU(0.5)))(y)
    y = layers.Bidirectional(layers.LSTM(2, recurrent_activation="hard_sigmoid"))(y)
    model, rng = keras.Model(x, y), np.random.default_rng(0)
    model.set_weights([w + rng.uniform(0, 0.3, w.shape) for w in model.get_weights()])
    model.save(tmp_path / "model.h5")
    loaded, images = lb.load_model(tmp_path / "model.h5"), rng.uniform(0, 255, (3, 4, 4, 3))
    np.testing.assert_array_equal(loaded(images), model(images))
    assert fingerprint(loaded) == fingerprint(model)


def test_a_custom_layer_loads_once_the_caller_supplies_it(keras, tmp_path):
    class Doubled(keras.layers.Dense):
        def call(self, x):
            return 2 * super().call(x)

    model = keras.Sequential([keras.Input((2,)), Doubled(2)])
    model.save(tmp_path / "model.h5")
    with keras.saving.custom_object_scope({"Doubled": Doubled}):
        loaded = lb.load_model(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded(np.eye(2)), model(np.eye(2)))


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_the_stored_loss_is_named(keras, tmp_path, suffix):
    x, losses = keras.Input((2,)), keras.losses
    one, two = (keras.layers.Dense(1, name=name)(x) for name in "ab")
    for outputs, loss, names in [
        (one, None, [None]),
        (one, "mse", ["mse"]),
        (one, losses.MeanSquaredError(), ["MeanSquaredError"]),
        (one, losses.binary_crossentropy, ["binary_crossentropy"]),
        (one, [losses.Huber()], ["Huber"]),
        (one, {"a": "mae"}, ["mae"]),
        ([one, two], ["mse", "mae"], [None]),
    ]:
        model = keras.Model(x, outputs)
        if loss:
            model.compile("sgd", loss)
        model.save(tmp_path / f"model.{suffix}")
        assert [lb.load_model(tmp_path / f"model.{suffix}").latentbn_stored_loss] == names


@pytest.mark.parametrize(
    ("written", "given", "content", "message"),
    [
        ("m/saved_model.pb", "m", b"\x08\x01", "SavedModel.*tf_keras.*--activations"),
        ("m/saved_model.pb", "", b"\x08\x01", "SavedModel"),
        ("m/a.txt", "m", b"", "is a folder"),
        ("m.json", "", b'{"class_name": "Sequential"}', "JSON.*model_from_json.*load_weights"),
        ("model.json", "", b'{"modelTopology": {}}', r"TensorFlow\.js"),
        ("m.pt", "", b"\x80\x02", r"PyTorch.*lb\.analyze\(module, x, out\)"),
        ("m.PTH", "", b"\x80\x02", "PyTorch"),
        ("m.safetensors", "", b"\x02" + bytes(7) + b"{}", r"safetensors.*lb\.analyze"),
        ("m.onnx", "", b"\x08\x07", "ONNX.*--activations FILE"),
        ("m.lite", "", b"\x1c\0\0\0TFL3", "TensorFlow Lite.*--activations FILE"),
        ("m.h5", "", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("m.h5", "", b"\n<!DOCTYPE html>", "web page"),
        ("m.ckpt", "", "archive/data.pkl", "PyTorch"),
        ("converted_keras.zip", "", "keras_model.h5", r"holds keras_model\.h5\. Unpack"),
    ],
)
def test_another_format_is_named_with_a_remedy(tmp_path, written, given, content, message):
    path = tmp_path / written
    path.parent.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(content, "")
    path = tmp_path / (given or written)
    with pytest.raises(lb.InputError, match=f"{re.escape(str(path))} .*{message}"):
        lb.load_model(path)


def test_a_flipped_byte_in_an_archive_is_called_damage(tmp_path):
    path, _, _ = unpack("twelve_alike.keras", tmp_path)
    content = bytearray(path.read_bytes())
    content[-2000] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(lb.InputError, match="damaged"):
        lb.load_model(path)


@pytest.mark.filterwarnings("ignore:.*destroy the mask")
def test_padding_changes_nothing_in_stacked_lstms_from_before_keras_3_16(keras, tmp_path):
    layers = keras.layers
    embedding = layers.Embedding(3, 4, mask_zero=True, embeddings_initializer="ones")
    stack = [embedding, layers.LSTM(3, return_sequences=True), layers.LSTM(3)]
    keras.Sequential([keras.Input((None,)), *stack]).save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["keras_version"] = "3.15.1"
    model = lb.load_model(tmp_path / "model.h5")
    np.testing.assert_allclose(model(np.array([[1, 2, 0, 0]])), model(np.array([[1, 2]])), 1e-5)


def test_a_layer_may_have_the_name_of_the_next_operation_that_keras_adds(keras, tmp_path):
    start = keras.Input((3,), dtype="int32")
    branches = [keras.layers.Embedding(5, 2, mask_zero=True)(start) for _ in range(2)]
    # Joining masks adds operations, which are numbered as layers are.
    joined = keras.layers.Concatenate(name="joined")(branches)
    keras.Model(start, keras.layers.GRU(2)(joined)).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        original = file.attrs["model_config"]
    for number in range(3):
        name = f"concatenate_{keras.backend.get_uid('concatenate') + number}"
        with h5py.File(tmp_path / "m.h5", "r+") as file:
            file.attrs["model_config"] = original.replace('"joined"', f'"{name}"')
        assert lb.load_model(tmp_path / "m.h5").get_layer(name)


def test_masks_give_keras_2s_predictions_or_are_refused(tmp_path):
    with zipfile.ZipFile(FIXTURES / "keras_2_masks.zip") as archive:
        archive.extractall(tmp_path)
    for path in (paths := sorted(tmp_path.glob("*.h5"))):
        if path.name.startswith("refused"):
            with pytest.raises(lb.InputError, match=r"padding mask|custom activation hard_swish"):
                lb.load_model(path)
        else:
            with np.load(path.with_suffix(".npz")) as stored:
                np.testing.assert_allclose(
                    lb.logits(lb.load_model(path), stored["x"]), stored["y"], atol=1e-5
                )
    assert len(paths) == 10
