"""ResNet's max-pool, with a gradient that avoids XLA's slow select-and-scatter."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxinc.nn.windows import fold, take


def max_pool(x: Array) -> Array:
    """The maximum of each 3 × 3 window of `x` [n, h, w, c], at stride 2 and padded by 1."""
    return _cpu_pool(x, x.shape) if jax.default_backend() == "cpu" else _pool(x)


def _pool(x: Array) -> Array:
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def _forward(x: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    pooled, (_, h, w, _) = _pool(x), shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    winner = jnp.full(pooled.shape, 8, jnp.int8)
    for i, j in reversed(list(np.ndindex(3, 3))):  # the first of equal pixels wins, as in PyTorch
        winner = jnp.where(padded[:, i : i + h : 2, j : j + w : 2] == pooled, 3 * i + j, winner)
    return pooled, lax.optimization_barrier(winner)


def _backward(shape: tuple[int, ...], winner: Array, grad: Array) -> tuple[Array]:
    (n, rows, columns, _), grad = grad.shape, lax.optimization_barrier(grad)

    def read(window: np.ndarray, pixel: np.ndarray) -> Array:
        won, share = (take(x, window, n, rows * columns) for x in (winner, grad))
        return jnp.where(won == pixel.astype(np.int8)[None, :, :, None], share, 0)

    return (fold(read, 3, 2, 1, shape[1:3]),)


_cpu_pool = jax.custom_vjp(lambda x, shape: _pool(x), nondiff_argnums=(1,))
_cpu_pool.defvjp(_forward, _backward)
