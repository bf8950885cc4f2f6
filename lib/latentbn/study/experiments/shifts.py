"""The 21 shifts that the monitor is judged on, in families."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from latentbn.attacks import ATTACKS
from latentbn.study.data.datasets import load_images
from latentbn.study.data.profiles import get_profile

CONFIDENT = "cwl2, confidence 20"
SMALL_ATTACKS: dict[str, tuple[str, dict[str, Any]]] = {
    "fgsm 2/255": ("fgsm", {"eps": 2 / 255}),
    "pgd 4/255": ("pgdlinf", {"eps": 4 / 255, "eps_step": 1 / 255, "max_iter": 10}),
    "pgd 8/255": ("pgdlinf", {"eps": 8 / 255, "eps_step": 2 / 255, "max_iter": 10}),
}
CLASS_MIXES = {"two classes only": range(2), "one class missing": range(1, 10)}
FAMILIES = {
    "the paper's attacks": ATTACKS,
    "small attacks": tuple(SMALL_ATTACKS),
    "blur": ("slight blur", "blur"),
    "noise": ("noise",),
    "confident attack": (CONFIDENT,),
    "rotation": ("rotation",),
    "light and colour": ("darkness", "low contrast", "grey"),
    "compression": ("JPEG",),
    "foreign": ("foreign",),
    "class mix": tuple(CLASS_MIXES),
}
DESIGN_FAMILIES = ("the paper's attacks", "small attacks", "blur", "noise")
SHIFTS = [shift for family in FAMILIES.values() for shift in family]
DESIGN_SHIFTS = [shift for family in DESIGN_FAMILIES for shift in FAMILIES[family]]
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _jpeg(image: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(np.round(255 * image).astype(np.uint8).squeeze()).save(file, "jpeg", quality=30)
    return np.asarray(Image.open(file)).reshape(image.shape) / 255


CORRUPTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "slight blur": lambda x: ndimage.gaussian_filter(x, (0, 0.6, 0.6, 0)),
    "blur": lambda x: ndimage.gaussian_filter(x, (0, 1, 1, 0)),
    "noise": lambda x: x + np.random.default_rng(0).normal(0, 0.03, x.shape),
    "rotation": lambda x: ndimage.rotate(x, 30, (1, 2), reshape=False, order=1, mode="nearest"),
    "darkness": lambda x: 0.5 * x,
    "low contrast": lambda x: 0.4 * x + 0.6 * x.mean(axis=(1, 2, 3), keepdims=True),
    "grey": lambda x: np.repeat((x @ LUMA)[..., None], 3, axis=3),
    "JPEG": lambda x: np.array([_jpeg(image) for image in x]),
}


def corrupted(x: np.ndarray) -> dict[str, np.ndarray]:
    """The images under each corruption that applies to them."""
    names = [name for name in CORRUPTIONS if name != "grey" or x.shape[3] == 3]
    return {name: np.clip(CORRUPTIONS[name](x), 0, 1).astype(np.float32) for name in names}


def foreign(dataset: str, profile: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Test images of the profile's other data set, if it has one, in the shape of this one's."""
    if len(get_profile(profile).datasets) == 1:
        return {}
    if dataset == "mnist":
        return {"foreign": load_images("cifar10", profile).x_test[rows, 2:-2, 2:-2] @ LUMA[:, None]}
    digits = load_images("mnist", profile).x_test[rows]
    return {"foreign": np.pad(digits, [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, axis=3)}
