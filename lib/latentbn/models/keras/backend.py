"""TensorFlow and Keras, imported without their start-up chatter."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from latentbn.errors import InputError

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
# Or the first of our processes would take all of a GPU's memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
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


_imported = sys.modules.get("keras")
if (_backend := _imported.backend.backend() if _imported else os.environ["KERAS_BACKEND"]) not in (
    "tensorflow",
    "",
):
    raise InputError(
        f"latentbn runs Keras models on TensorFlow, but Keras is set to {_backend}. Set "
        "KERAS_BACKEND=tensorflow before Keras is imported, and load the saved model."
    )

with _native_log_held_back():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()  # Looking for a GPU logs an error where there is none.

# Keras compiles channels-first convolutions anew for each shape, and TensorFlow complains of it.
tf.get_logger().addFilter(lambda record: "_conv_xla" not in record.getMessage())
if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
    tf.config.experimental.enable_tensor_float_32_execution(False)

__all__ = ["keras", "tf"]
