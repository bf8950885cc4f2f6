"""The Bayesian support vector classifier of Chu, Keerthi, Ong and Ghahramani, and its selector.

`kernels` is the prior, `laplace` adds the likelihood at fixed hyperparameters, `posterior` fits
those, and `ranking` applies it all to a table. `__init__.pyi` lists the public names.
"""

import latentbn

__all__, __getattr__ = latentbn._lazy_names(__name__, __file__)
