"""TensorFlow with the GPUs hidden from it. Import it from here, so that they are left to JAX."""

import contextlib

import tensorflow as tf

__all__ = ["tf"]

with contextlib.suppress(RuntimeError):  # raised if the caller's TensorFlow is already running
    tf.config.set_visible_devices([], "GPU")
