"""Settings for a process that is ours: a command, a notebook or a worker."""

import os
import sys


def claim_process() -> None:
    """Run Keras on TensorFlow, and keep GPUs from multiplying in TF32.

    TF32 has ten bits of mantissa, so its rounding is far coarser than the slack on cuts.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    if tf := sys.modules.get("tensorflow"):
        tf.config.experimental.enable_tensor_float_32_execution(False)
