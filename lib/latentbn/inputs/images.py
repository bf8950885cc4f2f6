"""Images: tell one by its shape, and read a folder of PNG or JPEG files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from latentbn.errors import InputError, warn
from latentbn.inputs.arrays import Inputs, Shape
from latentbn.inputs.streams import spool
from latentbn.progress import progress

CHANNEL_COUNTS = (1, 3, 4)
MIN_IMAGE_SIDE = 6
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg"}
_HIDDEN = (".", "__MACOSX")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PALE = 200  # Ink that is lighter than this grey on average would be lost on white.


def has_channels_first(shape: Sequence[int | None]) -> bool:
    """Whether one input's shape is (channels, height, width)."""
    return len(shape) == 3 and shape[0] in CHANNEL_COUNTS and shape[2] not in CHANNEL_COUNTS


def channels_last(batch: np.ndarray) -> np.ndarray:
    """A batch of images as matplotlib takes them; any other batch as it is."""
    return np.moveaxis(batch, 1, -1) if has_channels_first(batch.shape[1:]) else batch


def is_image(one: np.ndarray) -> bool:
    """Whether an input, with its channels last, can be drawn as a picture."""
    coloured_or_grey = one.ndim == 2 or (one.ndim == 3 and one.shape[2] in CHANNEL_COUNTS)
    return coloured_or_grey and min(one.shape[:2]) >= MIN_IMAGE_SIDE


def printable(path: str | Path) -> str:
    r"""A file's name as text that UTF-8 can hold: a byte that is no character reads `\xe9`."""
    escaped = re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) - 0xDC00:x}", str(path))
    return escaped.encode("utf-8", "backslashreplace").decode("utf-8")


def _natural_order(name: Path) -> list[str]:
    """2.png before 10.png."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in name.parts]


def _visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files under a folder, through links too. `above` holds the folders that led to it."""
    real = folder.resolve()
    if any(earlier.is_relative_to(real) for earlier in above):
        raise InputError(f"{printable(folder)} links to a folder that holds it. Remove the link.")
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith(_HIDDEN))
    except OSError as error:
        raise InputError(
            f"Could not list {printable(folder)} ({error.strerror}). Make it readable, or move it."
        ) from error
    for path in paths:
        if path.is_dir():
            yield from _visible_files(path, (*above, real))
        elif path.is_symlink() and not path.exists():
            raise InputError(
                f"{printable(path)} is a broken link to {printable(path.readlink())}. Mend or "
                "remove it."
            )
        else:
            yield path


def _image_names(folder: Path) -> list[Path]:
    files = list(_visible_files(folder))
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()]
    if not images:
        raise InputError(
            f"There are no PNG or JPEG files in {printable(folder)} or the folders inside it."
        )
    if others := sorted(set(files) - set(images)):
        example = printable(others[0].relative_to(folder))
        warn(f"Skipped {len(others)} file(s) that are not PNG or JPEG, such as {example}.")
    return sorted((path.relative_to(folder) for path in images), key=_natural_order)


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as file:
            return ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Could not read {printable(path)} ({printable(str(error))}). Replace or remove it."
        ) from error


def _is_deep(image: Image.Image) -> bool:
    """Whether its values run to 65,535. Pillow reads 16-bit colour as 8-bit."""
    return image.mode.startswith("I")


def _is_see_through(image: Image.Image) -> bool:
    if _is_deep(image):
        return "transparency" in image.info and image.info["transparency"] in np.asarray(image)
    has_alpha = "A" in image.mode or "transparency" in image.info
    return has_alpha and np.asarray(image.convert("RGBA"))[..., 3].min() < 255


def _on_a_background(image: Image.Image) -> Image.Image:
    """The image on white, or on black if its ink is pale. Colours under full transparency go."""
    image = image.convert("RGBA")
    grey, opacity = np.asarray(image.convert("LA"), dtype=float).T
    pale = np.sum(grey * opacity) > _PALE * np.sum(opacity)
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if pale else "white"), image)


def _wanted(path: Path, image: Image.Image, shape: Shape | None, resize: bool) -> tuple[int, ...]:
    """The height, width and channels that `shape` asks of this image."""
    channels = 1 if Image.getmodebase(image.mode) == "L" else 3
    if shape is None or len(shape) < 2:
        return image.height, image.width, channels
    channels = (shape[2] if len(shape) > 2 else 1) or channels
    height, width = shape[0] or image.height, shape[1] or image.width
    if image.size != (width, height) and not resize:
        raise InputError(
            f"{printable(path)} is {image.height} x {image.width} pixels (height x width), but "
            f"the model takes {shape}. Resize them as for training, or pass `resize=True`."
        )
    if channels not in _MODES:
        raise InputError(f"The model takes {shape}, which is no grey or colour image. Use .npy.")
    return height, width, channels


def _pixels(image: Image.Image, height: int, width: int, channels: int) -> np.ndarray:
    """One image as (1, height, width, channels)."""
    deep = _is_deep(image)
    image = image.convert("I" if deep else _MODES[channels])  # Others would clip 16 bits at 255.
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), dtype=np.uint16)
    pixels = np.broadcast_to(np.atleast_3d(pixels), (1, height, width, channels)).copy()
    if deep:
        pixels[..., 3:] = 65_535  # opaque
    return pixels


def _read_all(paths: list[Path], shape: Shape | None, resize: bool) -> Iterator[np.ndarray]:
    by_depth: dict[bool, str] = {}
    flattened = []
    for path in progress(paths, "reading images"):
        image = _open(path)
        by_depth.setdefault(_is_deep(image), printable(path))
        if len(by_depth) > 1:
            raise InputError(
                f"{by_depth[True]} has values up to 65,535 (16-bit grey), but {by_depth[False]} "
                "up to 255, so no one scale fits both. Convert the images to one depth."
            )
        height, width, channels = _wanted(path, image, shape, resize)
        if _is_deep(image) and _is_see_through(image):
            raise InputError(
                f"{printable(path)} is 16-bit grey with a transparent value. Save it on the "
                "background that the model was trained with."
            )
        if channels < 4 and _is_see_through(image):
            image = _on_a_background(image)
            flattened.append(path.name)
        yield _pixels(image, height, width, channels)
    if flattened:
        warn(
            f"{len(flattened)} image(s) with transparency, such as {printable(flattened[0])}, were "
            "put on white, or on black where the ink is pale. If the model was trained on another "
            "background, save them on that."
        )


def read_images(path: Path, shape: Shape | None, resize: bool) -> Inputs:
    """The images under a folder in the natural order of their paths, or one image. Unscaled."""
    folder = path if path.is_dir() else path.parent
    names = _image_names(path) if path.is_dir() else [Path(path.name)]
    images = _read_all([folder / name for name in names], shape, resize)
    remedy = "Resize the files to one shape: `resize=True` needs a model that states its size."
    return Inputs(
        spool(images, printable(path), remedy), names=[printable(n.as_posix()) for n in names]
    )
