"""TensorFlow and Keras, imported without their start-up chatter."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow leaves oneDNN off on some processors where it speeds convolutions up.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@contextmanager
def _native_log_held_back() -> Iterator[None]:
    """Hold what native code writes to standard error, and show it only on failure."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


with _native_log_held_back():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()  # Looking for a GPU logs an error where there is none.

__all__ = ["keras", "tf"]
