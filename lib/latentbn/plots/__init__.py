"""Functions from tables to figures."""
