"""Extract latent features, cut them into intervals, and link them in a Bayesian network."""
