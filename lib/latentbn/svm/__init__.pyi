from latentbn.svm.classifier import BayesianSVC as BayesianSVC
from latentbn.svm.kernels import GaussianKernel as GaussianKernel, LinearKernel as LinearKernel
from latentbn.svm.laplace import negative_log_evidence as negative_log_evidence
from latentbn.svm.selector import BayesianFeatureSelector as BayesianFeatureSelector
