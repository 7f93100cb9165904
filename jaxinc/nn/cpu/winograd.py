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

from jaxinc.nn.cpu.windows import fold, take, unfold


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


def _cut(x: Array, size: int, m: int) -> Array:
    """[n, h, w, c] → [size², tiles, c], for tiles that are centred on each m × m square."""
    return unfold(x, size, m, (size - m) // 2, pixels_first=True).reshape(size**2, -1, x.shape[-1])


def _join(tiles: Array, size: int, m: int, shape: tuple[int, ...]) -> Array:
    """The transpose of `_cut`, for a map whose n, h and w are those of `shape`."""
    n, total = shape[0], tiles.shape[1]

    def read(tile: np.ndarray, pixel: np.ndarray) -> Array:
        return take(tiles, pixel * total + tile, n, total // n)

    return fold(read, size, m, (size - m) // 2, shape[1:3])


def _forward(x: Array, kernel: Array, m: int) -> tuple[Array, tuple[Array, Array]]:
    transforms = _TRANSFORMS[m]
    tiles = _mix(transforms.tile, _cut(x, m + 2, m))
    filters = _mix(transforms.kernel, kernel.reshape(9, *kernel.shape[2:]))
    return _join(_mix(transforms.output, tiles @ filters), m, m, x.shape), (tiles, filters)


def _backward(m: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """The forward pass transposed, on the tiles and filters that it has transformed already."""
    transforms = _TRANSFORMS[m]
    tiles, filters = saved
    products = _mix(transforms.output.T, _cut(grad, m, m))
    d_kernel = _mix(transforms.kernel.T, jnp.einsum("pti,pto->pio", tiles, products))
    d_tiles = _mix(transforms.tile.T, jnp.einsum("pto,pio->pti", products, filters))
    return _join(d_tiles, m + 2, m, grad.shape), d_kernel.reshape(3, 3, *filters.shape[1:])


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def winograd_conv(x: Array, kernel: Array, m: int) -> Array:
    """Convolve `x` [n, h, w, in] with `kernel` [3, 3, in, out], padded by 1; `m` is 2 or 4."""
    return _forward(x, kernel, m)[0]


winograd_conv.defvjp(_forward, _backward)
