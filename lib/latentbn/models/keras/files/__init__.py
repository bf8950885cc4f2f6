"""Open Keras model files of any age, without running code from them.

The modules here do what Keras 3 needs help with: `.h5`, and whatever Keras 2 wrote.
"""

import json
import re
import shutil
import tempfile
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import h5py

from latentbn.errors import InputError
from latentbn.models.keras.backend import keras
from latentbn.models.keras.files import formats, layers, weights
from latentbn.models.keras.files.formats import Unsupported
from latentbn.models.keras.files.graph import Builder

# Keras 3's limits: an archive's member beyond both is made to exhaust memory.
_MAX_EXPANSION, _HARMLESS_BYTES = 100, 1 << 26


def _release(version: str | bytes) -> tuple[int, ...]:
    """The major and minor number of the Keras that wrote a file. Only old ones leave it out."""
    found = re.match(r"(\d+)\.(\d+)", version.decode() if isinstance(version, bytes) else version)
    return tuple(map(int, found.groups())) if found else (2, 0)


def _mend_masks(model: keras.Model, release: tuple[int, ...]) -> None:
    if release < (3, 16):
        layers.hand_on(model)
    if release < (3,):
        layers.require_same_masking(model)


def _parse(text: str | bytes, keras_2: bool, path: Path) -> Any:
    if carrier := formats.code_carrier(json.loads(text)):
        raise InputError(
            f"{path} has a {carrier} layer, which would run code from the file. "
            "Replace it with a built-in layer such as Rescaling, or, if you trust the file, "
            "load it yourself and pass the model to the Python interface."
        )
    return formats.parse_keras_2(text) if keras_2 else json.loads(text)


def _load_h5(path: Path) -> tuple[keras.Model, Any]:
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(f"{path} {formats.DAMAGED}") from error
    with file:
        if "model_config" not in file.attrs:
            raise InputError(f"{path} {formats.WEIGHTS_ALONE}")
        release = _release(file.attrs.get("keras_version", ""))
        keras_2 = release < (3,)
        config = _parse(file.attrs["model_config"], keras_2, path)
        kinds = [entry["class_name"] for entry in formats.objects(config)]
        if file.attrs.get("backend") in ("theano", b"theano") and "Conv" in " ".join(kinds):
            raise Unsupported("convolutions trained with Theano, which mirrors their kernels")
        builder = Builder(keras_2)
        model = builder.build(config)
        weights.fill_from_h5(model, file, builder.members)
        _mend_masks(model, release)
        return model, json.loads(file.attrs.get("training_config", "null"))


def _load_archive(path: Path) -> tuple[keras.Model, Any]:
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        for member in archive.infolist():
            if member.file_size > max(_HARMLESS_BYTES, _MAX_EXPANSION * member.compress_size):
                raise Unsupported(f"a part that would unpack to {member.file_size:,} bytes")
        dated = "metadata.json" in archive.namelist()
        metadata = json.loads(archive.read("metadata.json")) if dated else {}
        release = _release(metadata.get("keras_version", keras.__version__))
        keras_2 = release < (3,)
        config = _parse(archive.read("config.json"), keras_2, path)
        if keras_2:
            builder = Builder(keras_2, share=True)
            model = builder.build(config)
            with h5py.File(archive.extract("model.weights.h5", folder), "r") as file:
                weights.fill_from_archive(model, file, builder.members)
        else:
            if path.suffix != ".keras":  # Keras goes by the suffix alone.
                path = shutil.copyfile(path, Path(folder) / "model.keras")
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
    _mend_masks(model, release)
    return model, config.get("compile_config")


def _is_archive(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "config.json" in archive.namelist()


def _fails_checksum(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is not None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return True


def _refusal(path: Path, error: Exception) -> str:
    if isinstance(error, Unsupported):
        cause = f"It has {error}"
    elif zipfile.is_zipfile(path) and _fails_checksum(path):
        return f"{path} {formats.DAMAGED}"
    else:
        text = re.sub(r"\x1b\[\d+m", "", str(error)).rsplit("Exception encountered: ")[-1]
        cause = f"{type(error).__name__}: {' '.join(text.split())[:200].rstrip('.')}"
    return (
        f"Could not load {path}. {cause}. If you trust the file, load it with the Keras that wrote "
        "it, and any custom layers. Pass a Keras 3 model to the Python interface; with Keras 2 "
        f"(the package tf-keras), {formats.ANY_FRAMEWORK}."
    )


def load_model(path: str | Path) -> keras.Model:
    """Open a Keras file of any age, without running code from it.

    Parameters
    ----------
    path
        A `.keras` or `.h5` file from Keras 2 or 3.

    Returns
    -------
    keras.Model
        A Keras 3 model. Its `latentbn_stored_loss` names the file's training loss, or is None.

    Examples
    --------
    >>> import latentbn as lb
    >>> from latentbn.study import small_model_path
    >>> lb.load_model(small_model_path("quick")).output_shape
    (None, 10)
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no model file {path}. Give a .keras or .h5 file.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Do not pass an `input_shape`")
            if path.is_file() and h5py.is_hdf5(path):
                model, training = _load_h5(path)
            elif path.is_file() and _is_archive(path):
                model, training = _load_archive(path)
            else:
                raise InputError(formats.why_not(path))
    except InputError:
        raise
    except Exception as error:  # Keras, h5py and zipfile raise many kinds for a bad file.
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(_refusal(path, error)) from error
    # Keras would track, or refuse, an attribute that is set in the usual way.
    object.__setattr__(model, "latentbn_stored_loss", formats.loss_name(training))
    return model
