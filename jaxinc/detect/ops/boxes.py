"""Box arithmetic and anchors. A box is [x1, y1, x2, y2], in pixels."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

STRIDE = 16  # pixels to a cell of a ResNet's C4 map: the default, and the coarsest map to use
RATIOS = 0.5, 1.0, 2.0  # of an anchor's height to its width

_TINY = 1e-6
MAX_GROWTH = math.log(1000 / 16)

Weights = tuple[float, float]  # of the centre's shift and of the sides' growth


def area(boxes: Array) -> Array:
    """Compute the area of each of `boxes` [..., 4]. Returns [...]."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: Array, second: Array) -> Array:
    """Compute the area that each of `first` [n, 4] shares with each of `second` [m, 4]: [n, m]."""

    def side(axis: int) -> Array:
        start = jnp.maximum(first[:, None, axis], second[None, :, axis])
        end = jnp.minimum(first[:, None, axis + 2], second[None, :, axis + 2])
        return jnp.maximum(end - start, 0)

    return side(0) * side(1)


def iou(first: Array, second: Array) -> Array:
    """Compute the intersection over union of every pair of boxes.

    Args:
        first: [n, 4].
        second: [m, 4].

    Returns:
        [n, m], which is 0 for boxes without area.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxinc.detect.ops import iou
        >>> iou(jnp.array([[0.0, 0, 2, 2]]), jnp.array([[0.0, 0, 2, 4]])).tolist()
        [[0.5]]
    """
    shared = intersection(first, second)
    return shared / jnp.maximum(area(first)[:, None] + area(second)[None, :] - shared, _TINY)


def generalized_iou(first: Array, second: Array) -> Array:
    """Compute the GIoU (Rezatofighi et al., 2019) of pairs of boxes, [..., 4] each: [...]."""
    # Not `minimum`, whose gradient tests two separately rounded copies of its input for equality.
    low, high = (jnp.where(test, first, second) for test in (first < second, first >= second))
    sides = jax.nn.relu(low[..., 2:] - high[..., :2])
    shared, hull = sides[..., 0] * sides[..., 1], area(jnp.append(low[..., :2], high[..., 2:], -1))
    union = area(first) + area(second) - shared
    return shared / (union + _TINY) - (hull - union) / (hull + _TINY)


def coverage(spans: Any, cells: int) -> Any:
    """Compute the share of each cell along an axis that `spans` [n, 2] cover: [n, cells].

    The spans are in cells, as a NumPy or a JAX array.
    """
    edges = spans.__array_namespace__().arange(cells, dtype=spans.dtype)[None]
    return (spans[:, 1:] - edges).clip(0, 1) - (spans[:, :1] - edges).clip(0, 1)


def _centre_and_sides(boxes: Array) -> tuple[Array, Array]:
    # Padding has no area, and masking its logarithm afterwards would leave NaN gradients.
    start, end = boxes[..., :2], boxes[..., 2:]
    return (start + end) / 2, jnp.maximum(end - start, _TINY)


def encode(boxes: Array, references: Array, weights: Weights = (1, 1)) -> Array:
    """Express `boxes` relative to `references`, as in R-CNN.

    Args:
        boxes: [..., 4].
        references: [..., 4], anchors or proposals.
        weights: The factors of the centre's shift and of the sides' logarithmic growth.

    Returns:
        The deltas [..., 4]: the shift in x and y, then the growth in width and height.
    """
    (centre, sides), (origin, unit) = _centre_and_sides(boxes), _centre_and_sides(references)
    shift, growth = (centre - origin) / unit, jnp.log(sides / unit)
    return jnp.concatenate([weights[0] * shift, weights[1] * growth], -1)


def decode(deltas: Array, references: Array, weights: Weights = (1, 1)) -> Array:
    """Apply `deltas` [..., 4] to `references` [..., 4]: the inverse of `encode`. Returns boxes."""
    origin, unit = _centre_and_sides(references)
    centre = origin + unit * deltas[..., :2] / weights[0]
    half = unit * jnp.exp(jnp.minimum(deltas[..., 2:] / weights[1], MAX_GROWTH)) / 2
    return jnp.concatenate([centre - half, centre + half], -1)


def clip(boxes: Array, size: Array) -> Array:
    """Cut `boxes` [..., 4] to an image whose `size` [2] is its width and height."""
    return jnp.clip(boxes, 0, jnp.broadcast_to(jnp.tile(size, 2), boxes.shape))


def make_anchors(rows: int, columns: int, sides: Sequence[float], stride: int = STRIDE) -> Array:
    """Return an anchor for each side and each of `RATIOS`, centred on every cell of a map.

    Args:
        rows: The map's height in cells.
        columns: Its width.
        sides: The square roots of the anchors' areas, in pixels.
        stride: The pixels from one cell to the next.

    Returns:
        [rows × columns × sides × ratios, 4], in that order.
    """
    halves = np.array([(side / r**0.5, side * r**0.5) for side in sides for r in RATIOS]) / 2
    centres = (np.stack(np.meshgrid(range(columns), range(rows)), -1)[:, :, None] + 0.5) * stride
    corners = np.concatenate([centres - halves, centres + halves], -1)
    return jnp.asarray(corners.reshape(-1, 4), jnp.float32)


def valid_cells(size: Array, rows: int, columns: int, stride: int = STRIDE) -> Array:
    """Mark the cells with part of an image of `size` [2], not only padding: [rows, columns]."""
    across, down = stride * jnp.arange(columns) < size[0], stride * jnp.arange(rows) < size[1]
    return down[:, None] & across[None, :]
