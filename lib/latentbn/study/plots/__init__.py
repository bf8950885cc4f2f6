"""Figures that only a notebook draws."""
