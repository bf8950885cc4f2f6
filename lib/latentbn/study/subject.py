"""The networks and inputs that a notebook's settings name: a profile's, or a user's own."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import latentbn as lb
from latentbn.attacks.cached import attack_plan
from latentbn.drawing import DATASET_TITLES
from latentbn.errors import InputError, require_count
from latentbn.inputs.arrays import Inputs
from latentbn.models.forms import Portable, as_model, call_code, names_code, portable, tried
from latentbn.models.layers import raw_pixel_message, select_layers
from latentbn.paper.sweep import choices, drawn_rows
from latentbn.study.datasets import (
    CLASS_NAMES,
    LAYERS,
    SMALL_LAYERS,
    load_images,
    model_path,
    small_model_path,
)
from latentbn.study.notebook import Run
from latentbn.study.profiles import get_profile

MOST_OWN_INPUTS = 60_000  # of one file, which are read into memory
MOST_CORRECTED = 1_000  # inputs for our own attacks, where they only accompany the paper's
_OF_ABSTRACTION = ("extraction", "n_features", "n_intervals", "strategy", "extended", "pooling")


@dataclass(frozen=True)
class Subject:
    """A network with its inputs, and a notebook's settings filled in for them."""

    name: str
    file: Portable
    x_train: np.ndarray
    x_test: np.ndarray
    class_names: list[str] | None
    settings: dict[str, Any]

    @property
    def title(self) -> str:
        """The data's name in a caption."""
        return DATASET_TITLES.get(self.name, self.name)

    @property
    def model(self) -> Any:
        """The Keras model or PyTorch module."""
        return self.file.load()

    @property
    def x_fit(self) -> np.ndarray:
        """The first `n_fit` training inputs."""
        return self.x_train[: self.settings["n_fit"]]

    @property
    def clean(self) -> np.ndarray:
        """The first `n_attacked` test inputs."""
        return self.x_test[: self.settings["n_attacked"]]

    def abstraction(self, x: np.ndarray, **changes: Any) -> lb.Abstraction:
        """The abstraction that the settings describe, with `changes`, fitted on `x`."""
        arguments = {name: self.settings[name] for name in _OF_ABSTRACTION} | changes
        layers, seed = self.settings["layers"], self.settings["seed"]
        return lb.Abstraction(self.model, layers, random_state=seed, **arguments).fit(x)


def _own_inputs(model: Any, settings: dict[str, Any]) -> list[np.ndarray]:
    """Training and test inputs in random order. With no `test_file`, a third is held out."""
    form, parts = as_model(model), list[np.ndarray]()
    columns, rng = None, np.random.default_rng(0)
    for path in filter(None, [settings["data_file"], settings["test_file"]]):
        x = lb.load_inputs(path, form.input_shape(), scale=settings["scale"], columns=columns)
        columns = (x := form.inputs(x, parts[0].shape[1:] if parts else None)).columns
        if x.packing:
            raise InputError(
                f"This notebook takes one array of inputs, and {path} has the parts {x.shape}. "
                "Notebook 19 and lb.sweep take those."
            )
        if message := raw_pixel_message(
            form.tried_on(x), x, "Set the parameter scale, such as 1/255."
        ):
            raise InputError(message)
        parts.append(x.take(rng.permutation(len(x))[:MOST_OWN_INPUTS]))
    if len(parts[0]) < 10:
        raise InputError(f"data_file has {len(parts[0])} inputs. Give hundreds, or at least 10.")
    return parts if len(parts) == 2 else np.split(parts[0], [2 * len(parts[0]) // 3])


def _is_small(given: dict[str, Any]) -> bool:
    """Whether these are settings of notebooks 02 to 04 that leave them Figure 1's network."""
    return "extraction" in given and given["dataset"] == "mnist" and not given["model_file"]


def _sizes(run: Run, n_train: int, n_test: int) -> dict[str, int]:
    """Each size as given, or else the profile's, as far as the inputs go."""
    given, sizes = run.settings, dict[str, int]()

    def size(name: str, default: int, least: int, most: int | None) -> None:
        sizes[name] = min(default, most or default) if given.get(name) is None else given[name]
        require_count(name, sizes[name], least, most)

    size("n_runs", run.profile.n_runs, 1, None)
    # Runs must draw different inputs.
    drawn = 2 * n_train // 3 if "n_runs" in given and sizes["n_runs"] > 1 else n_train
    size("n_fit", drawn if _is_small(given) else min(run.profile.n_fit, drawn), 2, n_train)
    size("n_attacked", run.profile.n_attacked, 2, n_test)
    own = given["model_file"] or given["data_file"]
    size("n_stock", 0 if own else run.profile.n_stock, 0, sizes["n_attacked"])
    few = sizes["n_stock"] and given.get("n_attacked") is None
    most = max(MOST_CORRECTED, sizes["n_stock"]) if few else n_test
    return sizes | {"n_corrected": min(sizes["n_attacked"], most)}


def _subject(run: Run, dataset: str) -> Subject:
    given, profile = run.settings, run.profile.name
    if _is_small(given):
        source, usual_layers = small_model_path(profile), SMALL_LAYERS
    else:
        source, usual_layers = given["model_file"] or model_path(dataset, profile), LAYERS
    file = None if names_code(source) else portable(source)
    model = file.load() if file else call_code(source)
    if given["data_file"]:
        name, class_names = Path(given["data_file"]).stem, None
        x_train, x_test = _own_inputs(model, given)
    else:
        data, name = load_images(dataset, profile), dataset
        x_train, x_test = data.x_train, data.x_test
        if not file:  # A PyTorch module takes the channels first.
            pictures = (
                as_model(model).inputs(Inputs(x, from_images=True)) for x in (x_train, x_test)
            )
            x_train, x_test = (inputs.rows for inputs in pictures)
        class_names = None if given["model_file"] else CLASS_NAMES[dataset]
    settings = given | _sizes(run, len(x_train), len(x_test))
    if given.get("seed", 0) is None:  # One random seed, so that two computations can be compared.
        settings["seed"] = int(np.random.default_rng().integers(2**31))
    if "layers" in given:
        names = given["layers"]
        names = usual_layers if names is None and not given["model_file"] else names
        if not isinstance(names, str | list | tuple | None):
            raise InputError(f"layers must be a list of layer names, not {names!r}.")
        form, inputs = tried(model, x_train)
        settings["layers"] = [layer.name for layer in select_layers(form, inputs.shape, names)]
    if "attacks" in given:
        bounds, span = given["clip_values"], [float(x_test.min()), float(x_test.max())]
        if bounds is None and not 0 <= span[0] <= span[1] <= 1:
            bounds = span
        shared = {} if bounds is None else {"clip_values": bounds}
        settings["attacks"] = {k: shared | v for k, v in attack_plan(given["attacks"]).items()}
        if not settings["attacks"]:
            raise InputError("attacks is empty. Name at least one, such as fgsm.")
    return Subject(name, file or portable(model, x_train), x_train, x_test, class_names, settings)


def subjects(run: Run, least_runs: int = 1, least_layers: int = 1) -> list[Subject]:
    """One per data set: those named, or else all of the profile's. A user's files make one."""
    given = run.settings
    for name in ("model_file", "data_file", "test_file"):
        if not isinstance(given[name], str | PathLike | None):
            raise InputError(f"{name} must be the path of a file, not {given[name]!r}.")
    if not given["data_file"] and (given["test_file"] or given["scale"] is not None):
        raise InputError("test_file and scale go with data_file. Give that too.")
    if given.get("seed") is not None:
        require_count("seed", given["seed"], 0)
    if given.get("n_runs") is not None:
        require_count("n_runs", given["n_runs"], least_runs)
    names = choices("dataset", given["dataset"] or run.profile.datasets)
    own = given["model_file"] or given["data_file"]
    found = [_subject(run, name) for name in (names[:1] if own else names)]
    if least_layers > 1 and len(layers := found[0].settings["layers"]) < least_layers:
        raise InputError(
            f"This notebook shows how a layer depends on the one before, but has only {layers}. "
            f"Name at least {least_layers} as layers."
        )
    return found


def subject_of(run: Run, least_layers: int = 1, n_intervals: int = 5) -> Subject:
    """The one subject of notebooks 02 to 04.

    Unless the settings say otherwise, Figure 1's network gets the ten uniform intervals of the
    paper's tables, and any other `n_intervals` quantile ones.
    """
    subject, *others = subjects(run, least_layers=least_layers)
    if others:
        raise InputError("This notebook studies one data set at a time. Name one as dataset.")
    usual = (10, "uniform") if _is_small(run.settings) else (n_intervals, "quantile")
    for name, value in zip(("n_intervals", "strategy"), usual, strict=True):
        if subject.settings[name] is None:
            subject.settings[name] = value
    return subject


def fitting_images(dataset: str, profile: str, run: int) -> np.ndarray:
    """The training images that a run draws."""
    images = load_images(dataset, profile).x_train
    return images[drawn_rows(len(images), get_profile(profile).n_fit, run)]
