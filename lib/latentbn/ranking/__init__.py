"""Rank the columns of a table as it comes, and say how far the ranking can be trusted."""

from latentbn.ranking.columns import usable_columns
from latentbn.ranking.encoding import TableEncoder
from latentbn.ranking.rank import Ranking, rank_columns
from latentbn.ranking.selection import Selection

__all__ = ["Ranking", "Selection", "TableEncoder", "rank_columns", "usable_columns"]
