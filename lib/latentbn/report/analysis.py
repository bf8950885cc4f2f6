"""`analyze` is in `analyzing`."""

from latentbn.report.analyzing import analyze as analyze
