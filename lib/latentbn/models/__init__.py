"""One protocol for reading a network, in three forms: Keras, PyTorch, saved activations."""
