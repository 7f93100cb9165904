"""The `tf.data` pipeline from CRIB frames to patches. Importing this imports TensorFlow."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from jaxinc.data.patches import Frame
from jaxinc.data.tensorflow_cpu import tf
from jaxinc.errors import UserError


@cache
def _make_crop_function(size: int) -> Any:
    def crop(path: Any, boxes: Any) -> Any:
        # This decodes PNG too, and unlike `decode_image` it can be as exact as Pillow.
        pixels = tf.io.decode_jpeg(tf.io.read_file(path), 3, dct_method="INTEGER_ACCURATE")
        patches = []
        for left, top, right, bottom in map(tf.unstack, tf.unstack(boxes)):
            stretched = tf.image.resize(pixels[top:bottom, left:right], [size] * 2, antialias=True)
            patches.append(tf.saturate_cast(tf.round(stretched), tf.uint8))
        return tuple(patches)

    signature = tf.TensorSpec((), tf.string), tf.TensorSpec((2, 4), tf.int32)
    return tf.function(crop, input_signature=signature, autograph=False)


def build_patch_pairs(frames: Sequence[Frame], size: int) -> Any:
    """Build a `tf.data.Dataset` that decodes and crops `frames` in parallel, in order.

    Returns:
        Each frame's (positive, negative), both uint8 [size, size, 3]. A frame without a negative
        gives its positive twice.
    """
    paths = [os.fsencode(frame.file.name) for frame in frames]
    boxes = np.array([(f.positive, f.negative or f.positive) for f in frames], np.int32)
    rows = tf.data.Dataset.from_tensor_slices((paths, boxes))
    return rows.map(_make_crop_function(size), tf.data.AUTOTUNE, deterministic=True).prefetch(64)


def read_patches(frames: Sequence[Frame], size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the pairs of `build_patch_pairs` as arrays, with a `UserError` for a damaged frame."""
    pairs = build_patch_pairs(frames, size).as_numpy_iterator()
    for frame in frames:
        try:
            yield next(pairs)
        except tf.errors.OpError as error:
            raise UserError(f"{frame.file.name} is damaged: replace or render it again") from error
