"""The 3 × 3, stride-1 convolution as Winograd's F(m × m, 3 × 3), in matrix products.

The map is cut into tiles of (m + 2)² pixels, each giving m × m outputs. With the tile's pixels
on the leading axis, every 2-D transform is one product with the Kronecker square of its 1-D
matrix, and the convolution itself is (m + 2)² independent products over channels.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinc.nn.windows import deinterleave, fold, interleave, unfold_stacked


class _Transforms(NamedTuple):
    tile: np.ndarray  # Bᵀ ⊗ Bᵀ, [(m + 2)², (m + 2)²]
    kernel: np.ndarray  # G ⊗ G, [(m + 2)², 9]
    output: np.ndarray  # Aᵀ ⊗ Aᵀ, [m², (m + 2)²]


def _transforms(*points: float) -> _Transforms:
    """The Toom-Cook matrices that interpolate at `points` and at infinity."""

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    size = len(points) + 1
    matrices = np.linalg.inv(evaluate(size)).T, evaluate(3), evaluate(size - 2).T
    return _Transforms(*(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices))


# Points whose powers stay near 1 keep the float32 rounding error small.
_TRANSFORMS = {2: _transforms(0, 1, -1), 4: _transforms(0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}


def _mix(matrix: np.ndarray, stack: Array) -> Array:
    """Apply `matrix` along the leading axis of `stack`."""
    flat = jnp.asarray(matrix, stack.dtype) @ stack.reshape(len(stack), -1)
    return flat.reshape(-1, *stack.shape[1:])


def _flat(stack: Array) -> Array:
    """[pixels, n, rows, cols, c] → [pixels, tiles, c]."""
    return stack.reshape(len(stack), -1, stack.shape[-1])


def _forward(x: Array, kernel: Array, m: int) -> tuple[Array, tuple[Array, Array]]:
    transforms = _TRANSFORMS[m]
    tiles = _mix(transforms.tile, unfold_stacked(x, m + 2, m, 1))
    filters = _mix(transforms.kernel, kernel.reshape(9, *kernel.shape[2:]))
    return interleave(_mix(transforms.output, _flat(tiles) @ filters), m, x.shape), (tiles, filters)


def _backward(m: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """The forward pass transposed, on the tiles and filters that it has transformed already."""
    transforms = _TRANSFORMS[m]
    tiles, filters = saved
    products = _flat(_mix(transforms.output.T, deinterleave(grad, m)))
    d_kernel = _mix(transforms.kernel.T, jnp.einsum("pti,pto->pio", _flat(tiles), products))
    d_tiles = _mix(transforms.tile.T, jnp.einsum("pto,pio->pti", products, filters))
    d_x = fold(list(d_tiles.reshape(tiles.shape)), m + 2, m, 1, grad.shape)
    return d_x, d_kernel.reshape(3, 3, *filters.shape[1:])


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def winograd_conv(x: Array, kernel: Array, m: int) -> Array:
    """Convolve `x` [n, h, w, in] with `kernel` [3, 3, in, out], padded by 1; `m` is 2 or 4."""
    return _forward(x, kernel, m)[0]


winograd_conv.defvjp(_forward, _backward)
