"""Sliding windows and their transpose, in forms that XLA's CPU backend runs at memory speed.

A window of `size` pixels starts `pad` pixels before every `stride`-th pixel of a map.
"""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax


def _padded(x: Array, size: int, stride: int, pad: int, fill: float) -> Array:
    borders = [(pad, (n - 1) // stride * stride + size - pad - n, 0) for n in x.shape[1:3]]
    return lax.pad(x, jnp.asarray(fill, x.dtype), ((0, 0, 0), *borders, (0, 0, 0)))


def _slide(x: Array, size: int, stride: int, axis: int) -> list[Array]:
    span = x.shape[axis] - size + 1
    return [lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)]


def unfold(x: Array, size: int, stride: int, pad: int, fill: float = 0) -> list[Array]:
    """For each pixel of the window, row by row, its value in every window of `x` [n, h, w, c].

    Each is [n, ⌈h / stride⌉, ⌈w / stride⌉, c], and `fill` where it lies beyond the map.
    """
    rows = _slide(_padded(x, size, stride, pad, fill), size, stride, axis=1)
    return [pixel for row in rows for pixel in _slide(row, size, stride, axis=2)]


def unfold_stacked(x: Array, size: int, stride: int, pad: int) -> Array:
    """`jnp.stack(unfold(...))` an axis at a time: 2 × size kernels to compile, not size²."""
    columns = jnp.stack(_slide(_padded(x, size, stride, pad, 0), size, stride, axis=2))
    return jnp.concatenate(_slide(columns, size, stride, axis=2))


def fold(pixels: Sequence[Array], size: int, stride: int, pad: int, shape: Sequence[int]) -> Array:
    """The transpose of `unfold`: add every window back into a map of `shape`.

    Each output gathers the few windows that cover it; JAX's own transpose would add size²
    full-sized, mostly empty maps.
    """
    zero = jnp.zeros((), pixels[0].dtype)

    def covering(phase: int) -> list[tuple[int, int]]:
        """The window rows that fall `phase` pixels into a stride, and how many strides on."""
        return [(i, (i - pad) // stride) for i in range(size) if (i - pad) % stride == phase]

    def total(row: int, col: int) -> Array:
        parts = [
            lax.pad(pixels[i * size + j], zero, ((0, 0, 0), (dy, -dy, 0), (dx, -dx, 0), (0, 0, 0)))
            for i, dy in covering(row)
            for j, dx in covering(col)
        ]
        return reduce(jnp.add, parts, jnp.zeros_like(pixels[0]))

    phases = jnp.stack([total(i, j) for i in range(stride) for j in range(stride)])
    return interleave(phases, stride, shape)


def interleave(phases: Array, stride: int, shape: Sequence[int]) -> Array:
    """[stride², n, rows, cols, c] → [n, h, w, c], with n, h and w from `shape`."""
    n, h, w, _ = shape
    rows, cols = -(-h // stride), -(-w // stride)
    grid = phases.reshape(stride, stride, n, rows, cols, -1).transpose(2, 3, 0, 4, 1, 5)
    return grid.reshape(n, rows * stride, cols * stride, -1)[:, :h, :w]


def deinterleave(x: Array, stride: int) -> Array:
    """The inverse of `interleave`, zero beyond the map."""
    n, h, w, c = x.shape
    x = jnp.pad(x, ((0, 0), (0, -h % stride), (0, -w % stride), (0, 0)))
    grid = x.reshape(n, -(-h // stride), stride, -(-w // stride), stride, c)
    return grid.transpose(2, 4, 0, 1, 3, 5).reshape(stride * stride, n, *grid.shape[1:4:2], c)
