"""Read a folder of PNG or JPEG files, with or without class folders."""

import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from latentbn.errors import InputError, LatentbnWarning
from latentbn.inputs.arrays import Inputs, Shape, spool
from latentbn.progress import progress

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg"}
_HIDDEN = (".", "__MACOSX")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _natural_order(name: Path) -> list[str]:
    """2.png before 10.png."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in name.parts]


def _image_names(folder: Path) -> list[Path]:
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = [name for name in files if not any(part.startswith(_HIDDEN) for part in name.parts)]
    images = [name for name in visible if name.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise InputError(f"There are no PNG or JPEG files in {folder} or the folders inside it.")
    if others := sorted(set(visible) - set(images)):
        message = f"Skipped {len(others)} file(s) that are not PNG or JPEG, such as {others[0]}."
        warnings.warn(message, LatentbnWarning, stacklevel=4)
    return sorted(images, key=_natural_order)


def _pixels(path: Path, shape: Shape | None, resize: bool) -> np.ndarray:
    """One image as (1, height, width, channels), with the channels that `shape` asks for."""
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Could not read {path} ({error}). Replace or remove it.") from error
    channels = 1 if Image.getmodebase(image.mode) == "L" else 3
    if shape is not None and len(shape) >= 2:
        channels = (shape[2] if len(shape) > 2 else 1) or channels
        height, width = shape[0] or image.height, shape[1] or image.width
        if image.size != (width, height) and not resize:
            raise InputError(
                f"{path} is {image.height} x {image.width} pixels (height x width), but the model "
                f"takes {shape}. Resize the images as for training, or pass --resize."
            )
    else:
        width, height = image.size
    if channels not in _MODES:
        raise InputError(f"The model takes {shape}, which is no grey or colour image. Use .npy.")
    if not image.mode.startswith("I"):  # Converting 16-bit grey would clip it at 255.
        image = image.convert(_MODES[channels])
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), dtype=np.uint16)
    return np.broadcast_to(np.atleast_3d(pixels), (1, height, width, channels))


def read_images(path: Path, shape: Shape | None, resize: bool) -> Inputs:
    """The images under a folder in the natural order of their paths, or one image. Unscaled."""
    folder, names = (
        (path, _image_names(path)) if path.is_dir() else (path.parent, [Path(path.name)])
    )
    images = (_pixels(folder / name, shape, resize) for name in progress(names, "reading images"))
    return Inputs(spool(images, str(path)), names=[name.as_posix() for name in names])
