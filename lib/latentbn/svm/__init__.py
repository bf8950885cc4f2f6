"""The Bayesian support vector classifier of Chu, Keerthi, Ong and Ghahramani, and its selector.

`kernels` is the prior, `laplace` adds the likelihood at fixed hyperparameters, `posterior` fits
those, and `ranking` applies it all to a table. `__init__.pyi` lists the public names.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
