"""Give each variable of a rebuilt model its stored value, or refuse: none keeps a random one."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from typing import Any

import h5py

from latentbn.models.keras.backend import keras
from latentbn.models.keras.files.formats import Unsupported
from latentbn.models.keras.files.layers import valid_name

Members = Callable[[keras.Model], list[keras.Layer]]
Tree = dict[str, Any]
# Keras 2.12 and 2.13 kept a model's layers under the second name.
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies")


def stored_arrays(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Every array by its path, unread. HDF5 can point into other files, which is refused."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    if not all(isinstance(link, h5py.HardLink) for link in links.values()):
        raise Unsupported("links in the place of weights, which could read other files")
    arrays = {path: item for path in links if isinstance(item := file[path], h5py.Dataset)}
    if any(array.external or array.is_virtual for array in arrays.values()):
        raise Unsupported("weights that would be read from other files")
    return arrays


def _mismatch(layer: keras.Layer) -> Unsupported:
    return Unsupported(f"weights that do not fit Keras 3's form of its layer {layer.name!r}")


def _assign(layer: keras.Layer, variables: Sequence[Any], arrays: Sequence[h5py.Dataset]) -> None:
    if [tuple(variable.shape) for variable in variables] != [array.shape for array in arrays]:
        raise _mismatch(layer)
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array[()])


def _leaves(layer: keras.Layer) -> Iterator[keras.Layer]:
    if isinstance(layer, keras.Model):
        for inner in layer.layers:
            yield from _leaves(inner)
    elif layer.weights:
        yield layer


def _finish(model: keras.Model) -> None:
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()  # It computes with a copy of its variables.


def _names(group: h5py.Group, key: str) -> list[str]:
    """A list of names in an attribute. A long one is split over several."""
    parts = takewhile(group.attrs.__contains__, (f"{key}{number}" for number in count()))
    keys = [key] if key in group.attrs else parts
    names = [name for part in keys for name in group.attrs[part]]
    return [name.decode() if isinstance(name, bytes) else name for name in names]


def _h5_order(layer: keras.Layer) -> list[Any]:
    return layer.trainable_weights + layer.non_trainable_weights


def _by_owner(model: keras.Model, names: list[str]) -> list[tuple[keras.Layer, list[str]]] | None:
    """Each inner layer with the stored names that mention it, if that accounts for them all."""
    leaves, owned = list(_leaves(model)), defaultdict(list)
    known = {leaf.name for leaf in leaves}
    for name in names:
        parts = name.split("/")[:-1]
        spans = ("_".join(parts[i:j]) for j in range(len(parts), 0, -1) for i in range(j))
        owned[next((span for span in spans if span in known), None)].append(name)
    if None in owned or any(len(owned[leaf.name]) != len(leaf.weights) for leaf in leaves):
        return None
    return [(leaf, owned[leaf.name]) for leaf in leaves]


def _in_file_order(layer: keras.Layer, members: Members) -> list[Any]:
    if not isinstance(layer, keras.Model):
        return layer.weights
    inner = [variable for member in members(layer) for variable in _in_file_order(member, members)]
    return list({id(variable): variable for variable in inner + layer.weights}.values())


def _role(name: str) -> str:
    """`kernel` for `dense_1/kernel_2:0`. Keras 3 also calls a depthwise kernel so."""
    return re.sub(r"^depthwise_|(_\d+)*(:\d+)?$", "", name.rpartition("/")[2])


def fill_from_h5(model: keras.Model, file: h5py.File, members: Members) -> None:
    """Read the weights of an `.h5` file, which lists them for each of the outermost layers."""
    arrays, root = stored_arrays(file), file["model_weights"]
    stored = {
        valid_name(layer): {
            name: arrays[f"model_weights/{layer}/{name}"]
            for name in _names(root[layer], "weight_names")
        }
        for layer in _names(root, "layer_names")
    }
    for layer in model.layers:
        own = stored.pop(layer.name, {})
        # A nested model's list has its frozen weights last, by rules that changed between
        # releases. Names are safer, but TensorFlow 1 added numbers to them.
        if isinstance(layer, keras.Model) and (owners := _by_owner(layer, list(own))):
            for leaf, names in owners:
                _assign(leaf, _h5_order(leaf), [own[name] for name in names])
            continue
        variables = sorted(_in_file_order(layer, members), key=lambda v: not v.trainable)
        roles = [_role(variable.name) for variable in variables]
        if isinstance(layer, keras.Model) and roles != list(map(_role, own)):
            raise _mismatch(layer)
        _assign(layer, variables, list(own.values()))
    if unused := [name for name, own in stored.items() if own]:
        raise Unsupported(f"weights for {unused[0]!r}, which is not among its layers")
    outer = [*model._trainable_variables, *model._non_trainable_variables]
    group = "model_weights/top_level_model_weights"
    names = _names(file[group], "weight_names") if group in file else []
    _assign(model, outer, [arrays[f"{group}/{name}"] for name in names])
    _finish(model)


def _numbered(key: str) -> tuple[str, int]:
    """("conv2d", 3) for `conv2d_3`, without the underscores that a class's name lacks."""
    kind, _, number = key.rpartition("_")
    kind, number = (kind, number) if number.isdigit() else (key, "0")
    return kind.replace("_", ""), int(number)


def fill_from_archive(model: keras.Model, file: h5py.File, members: Members) -> None:
    """Read the weights of Keras 2's `.keras` file: a tree of attributes and numbered layers."""
    tree: Tree = {}
    for path, array in stored_arrays(file).items():
        *parents, last = re.split(r"[/\\]", path)  # On Windows, Keras 2 joined with backslashes.
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = array
    filled: set[int] = set()

    def is_empty(layer: keras.Layer) -> bool:
        return any(id(variable) not in filled for variable in layer.weights)

    def fill_list(owner: keras.Layer, layers: Sequence[keras.Layer], branch: Tree) -> None:
        # Releases skip different numbers, but all count upwards and store a shared layer once.
        queues = defaultdict(list)
        for key in sorted(branch, key=_numbered):
            queues[_numbered(key)[0].removeprefix("sync")].append(branch[key])
        for layer in filter(is_empty, layers):
            queue = queues[type(layer).__name__.replace("_", "").lower()]
            fill(layer, queue.pop(0) if queue else {})
        if any(queues.values()):
            raise _mismatch(owner)

    def fill(layer: keras.Layer, branch: Tree) -> None:
        for key, inner in branch.items():
            if key == "vars":
                own = [*layer._trainable_variables, *layer._non_trainable_variables]
                _assign(layer, own, [inner[number] for number in sorted(inner, key=int)])
                filled.update(map(id, own))
            elif isinstance(layer, keras.Model):  # Its other branches hold the state of training.
                if key in _LAYER_LISTS:
                    fill_list(layer, members(layer), inner)
            elif isinstance(part := getattr(layer, key, None), keras.Layer):
                fill(part, inner)
            elif isinstance(part, list):
                fill_list(layer, part, inner)
            else:
                raise _mismatch(layer)
        if is_empty(layer):
            raise _mismatch(layer)

    fill(model, tree)
    _finish(model)
