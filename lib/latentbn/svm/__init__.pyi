from .classifier import BayesianSVC as BayesianSVC
from .kernels import GaussianKernel as GaussianKernel, LinearKernel as LinearKernel
from .laplace import negative_log_evidence as negative_log_evidence
from .selector import BayesianFeatureSelector as BayesianFeatureSelector
