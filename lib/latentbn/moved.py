"""The import paths of earlier releases, and so their pickles, keep working through `moved.toml`."""

import sys
import tomllib
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
MOVED: dict[str, list[str]] = _TABLE["modules"]
RENAMED: dict[str, dict[str, str]] = _TABLE["names"]
_REPLACED: dict[Any, Any] = {}


def recorded(inputs: Any, probes: Any) -> Any:
    """Release 0.2's request to keep readings with the inputs. No result depends on it."""
    return inputs


class _OldModule(ModuleType):
    """Reads and sets each name in the module that holds it now."""

    def _places(self) -> dict[str, tuple[ModuleType, str]]:
        old = self.__name__.removeprefix("latentbn.")
        homes = [import_module(f"latentbn.{home}") for home in reversed(MOVED[old])]
        places = {name: (home, name) for home in homes for name in vars(home) if name[:2] != "__"}
        for name, path in RENAMED.get(old, {}).items():
            home, _, new_name = f"latentbn.{path}".rpartition(".")
            places[name] = import_module(home), new_name
        return places

    def __getattr__(self, name: str) -> Any:
        places = self._places()
        if name == "__all__":
            return [name for name in places if name[0] != "_"]
        return getattr(*places[name]) if name in places else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name[:2] != "__" and (place := self._places().get(name)):
            _REPLACED.setdefault(place, getattr(*place))
            setattr(*place, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:  # It is how a test undoes its patch.
        if (place := self._places().get(name)) and place in _REPLACED:
            setattr(*place, _REPLACED.pop(place))
        else:
            super().__delattr__(name)


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        old = name.removeprefix("latentbn.")
        if name == old or old not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=any(it.startswith(f"{old}.") for it in MOVED))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("latentbn.")
        if len(MOVED[old]) == 1 and old not in RENAMED and "__path__" not in vars(module):
            sys.modules[module.__name__] = import_module(f"latentbn.{MOVED[old][0]}")


def install() -> None:
    """Let `import` find the old paths, even where an upgrade has left their folders behind."""
    sys.meta_path.insert(0, _Finder())
