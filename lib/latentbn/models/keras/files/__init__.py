"""What Keras 3 needs help with to open a model file: `.h5`, and whatever Keras 2 wrote."""
