"""The folder that `analyze` writes and `check` reads, and its HTML report."""
