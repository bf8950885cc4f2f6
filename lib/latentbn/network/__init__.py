"""Keras models: load, name, tap and splice their layers. Only this part imports TensorFlow."""
