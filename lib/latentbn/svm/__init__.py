"""The Bayesian support vector classifier of Chu, Keerthi, Ong and Ghahramani, and its selector."""

from latentbn.svm.classifier import BayesianSVC
from latentbn.svm.kernels import GaussianKernel, LinearKernel
from latentbn.svm.laplace import negative_log_evidence
from latentbn.svm.selector import BayesianFeatureSelector

__all__ = [
    "BayesianFeatureSelector",
    "BayesianSVC",
    "GaussianKernel",
    "LinearKernel",
    "negative_log_evidence",
]
