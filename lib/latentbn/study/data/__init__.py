"""The data sets, networks and published numbers that the notebooks study."""
