"""Bayesian-network abstractions of neural networks, and Bayesian SVM feature ranking.

`__init__.pyi` lists the public names. Each is imported on first use, so that a framework loads only
where it is needed.
"""

from importlib.metadata import version

import lazy_loader

from latentbn import moved

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("latentbn")
moved.register()
