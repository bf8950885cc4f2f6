"""What only the notebooks use. `__init__.pyi` lists its names."""

import lazy_loader

import latentbn.progress  # noqa: F401 (before pooch, whose import of tqdm warns in a notebook)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
