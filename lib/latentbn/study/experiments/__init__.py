"""The notebooks' long experiments, each giving tidy tables."""
