"""What only the notebooks use, and their one door to the rest. `__init__.pyi` lists its names."""

import latentbn.progress  # before pooch, whose import of tqdm warns in a notebook

__all__, __getattr__ = latentbn._lazy_names(__name__, __file__)
__dir__ = __all__.copy
