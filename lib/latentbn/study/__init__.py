"""Data sets, profiles, experiments, their cache and the notebook runner."""
