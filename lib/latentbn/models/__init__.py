"""One protocol for reading a model, in three forms: Keras, PyTorch and saved activations."""
