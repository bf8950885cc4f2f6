"""CSV files as people and spreadsheets save them, and their feature columns."""

from latentbn.inputs.tables.cells import feature_columns, find_column
from latentbn.inputs.tables.reader import read_table

__all__ = ["feature_columns", "find_column", "read_table"]
