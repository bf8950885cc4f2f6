"""Rank the columns of a table as it comes, and say how far the ranking can be trusted."""

from latentbn.svm.ranking.columns import usable_columns
from latentbn.svm.ranking.encoding import TableEncoder
from latentbn.svm.ranking.rank import Ranking, rank_columns

__all__ = ["Ranking", "TableEncoder", "rank_columns", "usable_columns"]
