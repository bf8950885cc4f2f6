"""Tell what a model file is: read its description, or name its format and say what to do."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CODE_CARRIERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}
ANY_FRAMEWORK = (
    "save its layers' outputs with lb.Activations(...).save(FILE) and run "
    "`latentbn analyze --activations FILE`"
)
_SAVE_WHOLE = "then call model.save('model.keras')"
WEIGHTS_ALONE = (
    "holds weights but no model. Build the model as for training, from its code or with "
    f"model_from_json, call model.load_weights on this file, {_SAVE_WHOLE}."
)
DAMAGED = "is cut short or damaged. Copy or download it again."
_NO_PICKLES = "Pickles are never opened, since they can run code."
_PYTORCH = "Load it into its module in Python, and call lb.analyze(module, x, out)."
_EXPORT = (
    f"Give the Keras model that it was made from, or run it in its own runtime, {ANY_FRAMEWORK}."
)
_SAVED_MODEL = (
    "is a TensorFlow SavedModel, whose layers Keras 3 cannot open. If Keras 2 wrote it, install "
    "tf-keras and run tf_keras.models.load_model(FOLDER).save('model.h5'). Otherwise give the "
    f"Keras model that it was exported from, or {ANY_FRAMEWORK}."
)
_TENSORFLOW_JS = (
    "is a TensorFlow.js model. Export it for Keras instead (in Teachable Machine: Tensorflow, then "
    "Keras), or convert it with tensorflowjs_converter --output_format keras."
)
_JSON = (
    "is JSON, which can describe a model but holds no weights. Open it with model_from_json of "
    f"the Keras that wrote it (tf-keras for Keras 2), call model.load_weights, {_SAVE_WHOLE}."
)
_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth"), f"is a PyTorch file. {_NO_PICKLES} {_PYTORCH}"),
    ".safetensors": f"is a safetensors file, which holds weights but no model. {_PYTORCH} "
    f"With another framework, {ANY_FRAMEWORK}.",
    ".onnx": f"is an ONNX model. {_EXPORT}",
    ".tflite": f"is a TensorFlow Lite model. {_EXPORT}",
    ".pb": f"is a TensorFlow graph. {_EXPORT}",
    ".index": f"is a TensorFlow checkpoint, which {WEIGHTS_ALONE}",
}


class Unsupported(Exception):
    """A model file holds something that cannot be rebuilt. The message completes "It has ..."."""


def objects(description: Any) -> Iterator[dict[str, Any]]:
    """Every serialised Keras object inside a description."""
    if isinstance(description, dict):
        if isinstance(description.get("class_name"), str):
            yield description
        description = list(description.values())
    if isinstance(description, list):
        for item in description:
            yield from objects(item)


def code_carrier(description: Any) -> str | None:
    """The kind of the first layer that would run code from the file, if there is one."""
    kinds = (entry["class_name"] for entry in objects(description))
    return next((kind for kind in kinds if kind in _CODE_CARRIERS), None)


def _plain(entry: dict[str, Any]) -> Any:
    kind, content = entry.get("class_name"), entry.get("config", entry.get("items"))
    if kind == "__ellipsis__":
        return Ellipsis
    if kind in ("__tuple__", "__numpy__", "__tensor__", "TensorShape"):
        return content["value"] if isinstance(content, dict) else content
    return entry


def parse_keras_2(text: str | bytes) -> Any:
    """A description by Keras 2, whose releases wrap tuples and arrays in different ways."""
    return json.loads(text, object_hook=_plain)


def loss_name(training: Any) -> str | None:
    """The name of the one loss in a file's training settings, or None."""
    loss = training.get("loss") if isinstance(training, dict) else None
    while not isinstance(loss, str):
        if isinstance(loss, dict) and "class_name" in loss:
            wrapper = loss["class_name"] in ("function", "__tuple__")
            loss = loss.get("config", loss.get("items")) if wrapper else loss["class_name"]
        elif isinstance(loss, dict | list) and len(loss) == 1:  # by the one output's name or place
            [loss] = loss.values() if isinstance(loss, dict) else loss
        else:
            return None
    return loss


def _folder(path: Path) -> str:
    if any(path.glob("saved_model.pb*")):
        return _SAVED_MODEL
    if (path / "config.json").is_file() and (path / "model.weights.h5").is_file():
        return f"is an unzipped Keras model. Open it with keras.saving.load_model, {_SAVE_WHOLE}."
    return "is a folder. Give the .keras or .h5 file itself."


def _archive(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith("data.pkl") for name in names):
        return _BY_SUFFIX[".pt"]
    if inside := [name for name in names if name.endswith((".h5", ".keras", "saved_model.pb"))]:
        return f"is a zip archive that holds {inside[0]}. Unpack it, and give the model itself."
    return None


def _file(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(1 << 20)
    if path.name.startswith("saved_model.pb"):
        return _SAVED_MODEL
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model. Fetch that with `git lfs pull`."
    if start[4:8] == b"TFL3":
        return _BY_SUFFIX[".tflite"]
    if path.suffix.lower() in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix.lower()]
    if zipfile.is_zipfile(path):
        return _archive(path)
    if not start or start.startswith(b"PK\x03\x04"):
        return DAMAGED
    if start.lstrip().startswith(b"{"):
        return _TENSORFLOW_JS if b'"modelTopology"' in start else _JSON
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page, not the model. Download the file itself."
    return None


def why_not(path: Path) -> str:
    """The refusal of a file or folder that is neither HDF5 nor a `.keras` archive."""
    reason = _folder(path) if path.is_dir() else _file(path)
    unknown = f"is not a Keras model file. {_NO_PICKLES} Save it with model.save('model.keras')."
    return f"{path} {reason or unknown}"
