"""Box arithmetic and anchors."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

STRIDE = 16  # pixels to a cell of the backbone's map
RATIOS = 0.5, 1.0, 2.0  # of an anchor's height to its width

_TINY = 1e-6
MOST_GROWTH = math.log(1000 / 16)

Weights = tuple[float, float]  # of the centre's shift and of the sides' growth


def area(boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: Array, second: Array) -> Array:
    """[n, m]."""

    def side(axis: int) -> Array:
        start = jnp.maximum(first[:, None, axis], second[None, :, axis])
        end = jnp.minimum(first[:, None, axis + 2], second[None, :, axis + 2])
        return jnp.maximum(end - start, 0)

    return side(0) * side(1)


def iou(first: Array, second: Array) -> Array:
    """[n, m]; 0 for boxes without area."""
    shared = intersection(first, second)
    return shared / jnp.maximum(area(first)[:, None] + area(second)[None, :] - shared, _TINY)


def _centre_and_sides(boxes: Array) -> tuple[Array, Array]:
    # Padding has no area, and masking its logarithm afterwards would leave NaN gradients.
    start, end = boxes[..., :2], boxes[..., 2:]
    return (start + end) / 2, jnp.maximum(end - start, _TINY)


def encode(boxes: Array, references: Array, weights: Weights = (1, 1)) -> Array:
    """The deltas that `decode` takes from `references` to `boxes`."""
    (centre, sides), (origin, unit) = _centre_and_sides(boxes), _centre_and_sides(references)
    shift, growth = (centre - origin) / unit, jnp.log(sides / unit)
    return jnp.concatenate([weights[0] * shift, weights[1] * growth], -1)


def decode(deltas: Array, references: Array, weights: Weights = (1, 1)) -> Array:
    origin, unit = _centre_and_sides(references)
    centre = origin + unit * deltas[..., :2] / weights[0]
    half = unit * jnp.exp(jnp.minimum(deltas[..., 2:] / weights[1], MOST_GROWTH)) / 2
    return jnp.concatenate([centre - half, centre + half], -1)


def clip(boxes: Array, size: Array) -> Array:
    return jnp.clip(boxes, 0, jnp.broadcast_to(jnp.tile(size, 2), boxes.shape))


def anchors(rows: int, columns: int, sides: Sequence[float]) -> Array:
    """[rows × columns × sides × ratios, 4], centred on the cells."""
    halves = np.array([(side / r**0.5, side * r**0.5) for side in sides for r in RATIOS]) / 2
    centres = (np.stack(np.meshgrid(range(columns), range(rows)), -1)[:, :, None] + 0.5) * STRIDE
    corners = np.concatenate([centres - halves, centres + halves], -1)
    return jnp.asarray(corners.reshape(-1, 4), jnp.float32)


def real_cells(size: Array, rows: int, columns: int) -> Array:
    """[rows, columns]: whether a cell holds part of the image, and not only padding."""
    across, down = STRIDE * jnp.arange(columns) < size[0], STRIDE * jnp.arange(rows) < size[1]
    return down[:, None] & across[None, :]
