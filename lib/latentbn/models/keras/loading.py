"""Open Keras model files of any age, without running code from them."""

import inspect
import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import h5py

from latentbn.errors import InputError
from latentbn.models.keras.backend import keras

_MODEL_KINDS = ("Sequential", "Functional", "Model")
_CODE_CARRIERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}
# Keras 2 wrote these settings for layers that had no use for them, and Keras 3 rejects them.
_UNUSED_SETTINGS = {
    "groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint", "time_major",
    "implementation", "input_length", "ragged",
}  # fmt: skip


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Every serialised Keras object inside a configuration."""
    if isinstance(config, dict):
        if isinstance(config.get("class_name"), str):
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _objects(item)


def _refuse_code(config: Any, path: Path) -> None:
    for entry in _objects(config):
        if entry["class_name"] in _CODE_CARRIERS:
            raise InputError(
                f"{path} has a {entry['class_name']} layer, which would run code from the file. "
                "Replace it with a built-in layer such as Rescaling, or, if you trust the file, "
                "load it yourself and pass the model to the Python interface."
            )


def _add_input_layer(layers: list[dict[str, Any]]) -> None:
    """Early Keras kept the input's shape on the first layer, where Keras 3 misreads it."""
    shape = layers[0]["config"].get("batch_input_shape")
    if shape and layers[0]["class_name"] != "InputLayer":
        layers.insert(0, {"class_name": "InputLayer", "config": {"batch_input_shape": shape}})


def _renumber_calls(graph: dict[str, Any]) -> None:
    """Keras 2 counted a nested model's own construction as its first call; Keras 3 does not."""
    nested = {}
    for layer in graph["layers"]:
        if layer["class_name"] in _MODEL_KINDS:
            inner = layer["config"]
            first = (inner if isinstance(inner, list) else inner["layers"])[0]
            if "batch_input_shape" in first["config"]:
                nested[layer["name"]] = layer["class_name"]
    for layer in graph["layers"]:
        for source in chain.from_iterable(layer["inbound_nodes"]):
            if isinstance(source, list) and source[0] in nested:
                source[1] -= 1
    for source in graph["output_layers"]:
        if nested.get(source[0]) == "Sequential":  # Keras 3 mends the other kinds here itself.
            source[1] -= 1


def _upgrade_keras_2(config: dict[str, Any]) -> None:
    """Rewrite in place what Keras 3 no longer reads."""
    for entry in _objects(config):
        kind, settings = entry["class_name"], entry.get("config")
        if kind == "Sequential":
            if isinstance(settings, list):
                entry["config"] = {"name": "sequential", "layers": settings}
            _add_input_layer(entry["config"]["layers"])
        elif kind in _MODEL_KINDS:
            _renumber_calls(entry["config"])
        elif isinstance(settings, dict) and isinstance(getattr(keras.layers, kind, None), type):
            if settings.get("time_major"):
                raise ValueError("Keras 3 has no time-major recurrent layers")
            if kind != "InputLayer":
                settings.pop("batch_input_shape", None)
            accepted = inspect.signature(getattr(keras.layers, kind)).parameters
            for key in _UNUSED_SETTINGS - set(accepted):
                settings.pop(key, None)
            for key in ("activation", "recurrent_activation"):
                if settings.get(key) == "hard_sigmoid":
                    settings[key] = keras.saving.get_registered_name(keras_2_hard_sigmoid)


@keras.saving.register_keras_serializable("latentbn")
def keras_2_hard_sigmoid(x: Any) -> Any:
    """The default gate of early recurrent layers. Keras 3 gives the name another slope."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)


def _load_h5(path: Path) -> keras.Model:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise InputError(f"{path} holds weights but no model. Save it with model.save().")
        config = json.loads(file.attrs["model_config"])
        version = file.attrs.get("keras_version", "")
    _refuse_code(config, path)
    if (version.decode() if isinstance(version, bytes) else version).startswith("2."):
        _upgrade_keras_2(config)
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder) / "model.h5")
        with h5py.File(copy, "r+") as file:
            file.attrs["model_config"] = json.dumps(config)
        return keras.saving.load_model(copy, compile=False, safe_mode=True)


def _load_archive(path: Path) -> keras.Model:
    with zipfile.ZipFile(path) as archive:
        _refuse_code(json.loads(archive.read("config.json")), path)
    if path.suffix == ".keras":
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    with tempfile.TemporaryDirectory() as folder:  # Keras goes by the suffix alone.
        return _load_archive(shutil.copyfile(path, Path(folder) / "model.keras"))


def _is_archive(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "config.json" in archive.namelist()


def load_model(path: str | Path) -> keras.Model:
    """Open a `.keras` file, or an `.h5` file from Keras 2 or 3."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Give a .keras or .h5 file.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Do not pass an `input_shape`")
            if h5py.is_hdf5(path):
                return _load_h5(path)
            if _is_archive(path):
                return _load_archive(path)
    except InputError:
        raise
    except Exception as error:  # Keras, h5py and zipfile raise many kinds for a bad file.
        cause = str(error).strip().rsplit("Exception encountered: ")[-1].split("\n")[0][:200]
        raise InputError(
            f"Could not load {path}: {cause} If the file is cut short, copy it again. If it has "
            "custom layers, load it yourself and pass the model to the Python interface."
        ) from error
    raise InputError(
        f"{path} is not a whole Keras model file. Pickles are never opened, since they can run "
        "code. Save the model with model.save('model.keras')."
    )
