"""The paper's method on plain arrays, one file per idea."""
