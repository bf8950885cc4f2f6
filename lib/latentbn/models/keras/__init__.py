"""Keras models on TensorFlow: their files, layers, heads and fingerprints."""
