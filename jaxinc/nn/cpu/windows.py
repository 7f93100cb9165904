"""Sliding windows and their transpose, in forms that XLA's CPU backend runs at memory speed.

A window of `size` pixels starts `pad` pixels before every `stride`-th pixel of a map. Both
directions gather whole pixels by a table, so each is one kernel however large the window is. The
barriers keep XLA from fusing in the neighbouring work, which it would repeat for every overlap.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxinc.utils.arithmetic import ceil_div


def take(x: Array, table: np.ndarray, images: int, step: int, axis: int = 0) -> Array:
    """Gather the pixels of `x` [..., c] in `table`, indexed through all its other axes.

    The table is for the first image, and each further one lies `step` pixels on. They go on `axis`.
    """
    table = np.expand_dims(table, axis).astype(np.int32)
    shape = (*table.shape[:axis], images, *table.shape[axis + 1 :])
    rows = table + step * lax.broadcasted_iota(np.int32, shape, axis)
    rows = lax.optimization_barrier(rows[..., None])
    numbers = lax.GatherDimensionNumbers((table.ndim,), (0,), (0,))
    flat = x.reshape(-1, x.shape[-1])
    return lax.gather(flat, rows, numbers, (1, x.shape[-1]), mode="promise_in_bounds")


def unfold(x: Array, size: int, stride: int, pad: int, pixels_first: bool = False) -> Array:
    """Cut a map [n, h, w, c] into windows, which are zero beyond its edges.

    Returns:
        [n, windows, size², c], or with `pixels_first` [size², n, windows, c].
    """
    n, h, w, _ = x.shape
    top, left, i, j = np.ix_(range(0, h, stride), range(0, w, stride), range(size), range(size))
    down, across = top + i - pad, left + j - pad
    inside = (down >= 0) & (down < h) & (across >= 0) & (across < w)
    table = np.where(inside, down * w + across, -1).reshape(-1, size * size)
    table, axis = (table.T, 1) if pixels_first else (table, 0)
    pixels = take(lax.optimization_barrier(x), table.clip(0), n, h * w, axis)
    return jnp.where(np.expand_dims(table >= 0, (axis, 3)), pixels, 0)


def fold(
    read: Callable[[np.ndarray, np.ndarray], Array],
    size: int,
    stride: int,
    pad: int,
    sides: Sequence[int],
) -> Array:
    """Transpose `unfold`: each pixel of a map adds up the windows that cover it.

    For tables [h, w], `read(window, pixel)` gives those pixels of those windows as [n, h, w, c].
    """
    rows, columns = (ceil_div(side, stride) for side in sides)
    down, across = np.ix_(*(range(pad, side + pad) for side in sides))

    def covering(up: int, back: int) -> Array:
        row, column = down // stride - up, across // stride - back
        i, j = down - row * stride, across - column * stride
        valid = (row >= 0) & (row < rows) & (i < size)
        valid = valid & (column >= 0) & (column < columns) & (j < size)
        found = read((row * columns + column) * valid, (i * size + j) * valid)
        return jnp.where(valid[None, :, :, None], found, 0)

    reach = range(ceil_div(size, stride))
    total = reduce(jnp.add, (covering(up, back) for up in reach for back in reach))
    return lax.optimization_barrier(total) if size > stride else total
