"""RoIAlign with half-pixel centres, as two matrix products: bilinear sampling is separable."""

import jax.numpy as jnp
from jax import Array

from jaxinc.detect.ops.boxes import STRIDE

BINS = 7
SAMPLES = 2  # along each side of a bin


def roi_align(features: Array, boxes: Array, stride: int = STRIDE, bins: int = BINS) -> Array:
    """Crop each box from a map, as torchvision's `roi_align(aligned=True, sampling_ratio=2)` does.

    Args:
        features: One image's map, [h, w, c].
        boxes: [n, 4], in the image's pixels.
        stride: The pixels from one cell of the map to the next.
        bins: The side of a crop.

    Returns:
        [n, bins, bins, c].
    """
    rows, columns, _ = features.shape
    down, across = (
        _weights(boxes[:, 1::2] / stride, rows, bins),
        _weights(boxes[:, 0::2] / stride, columns, bins),
    )
    down, across = down.astype(features.dtype), across.astype(features.dtype)
    if rows > columns:  # the longer axis first, for the smaller product in between
        return jnp.einsum("nqw,npwc->npqc", across, jnp.einsum("nph,hwc->npwc", down, features))
    return jnp.einsum("nph,nqhc->npqc", down, jnp.einsum("nqw,hwc->nqhc", across, features))


def _weights(spans: Array, cells: int, bins: int) -> Array:
    """[n, bins, cells]: how much each cell along one axis gives to each bin."""
    start, end = jnp.split(spans - 0.5, 2, axis=1)
    points = start + (end - start) * (jnp.arange(bins * SAMPLES)[None] + 0.5) / (bins * SAMPLES)
    distances = abs(points.clip(0, cells - 1)[..., None] - jnp.arange(cells)[None, None])
    weights = jnp.maximum(1 - distances, 0) * ((points >= -1) & (points <= cells))[..., None]
    return weights.reshape(len(spans), bins, SAMPLES, cells).mean(2)
