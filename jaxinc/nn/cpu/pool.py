"""ResNet's max-pool, with a gradient that avoids XLA's slow select-and-scatter."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxinc.nn.cpu.windows import fold, take


def cpu_pool(x: Array) -> Array:
    """Compute `jaxinc.nn.conv.max_pool`, with a gradient that is fast on a CPU."""
    return _cpu_pool(x, x.shape)


def native_pool(x: Array) -> Array:
    """Compute `jaxinc.nn.conv.max_pool` with XLA's own reduction."""
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def _forward(x: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    # XLA may compute `x` anew for each use, and round each copy differently. The barrier makes one
    # copy, and the winner is found by order, never by equality with the maximum.
    x, (_, h, w, _) = lax.optimization_barrier(x), shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    largest, *others = (padded[:, i : i + h : 2, j : j + w : 2] for i, j in np.ndindex(3, 3))
    winner = jnp.zeros(largest.shape, jnp.int8)
    for index, pixels in enumerate(others, 1):  # the first of equal pixels wins, as in PyTorch
        winner = jnp.where(pixels > largest, index, winner)
        largest = jnp.maximum(largest, pixels)
    return native_pool(x), lax.optimization_barrier(winner)


def _backward(shape: tuple[int, ...], winner: Array, grad: Array) -> tuple[Array]:
    (n, rows, columns, _), grad = grad.shape, lax.optimization_barrier(grad)

    def read(window: np.ndarray, pixel: np.ndarray) -> Array:
        won, share = (take(x, window, n, rows * columns) for x in (winner, grad))
        return jnp.where(won == pixel.astype(np.int8)[None, :, :, None], share, 0)

    return (fold(read, 3, 2, 1, shape[1:3]),)


_cpu_pool = jax.custom_vjp(lambda x, shape: native_pool(x), nondiff_argnums=(1,))
_cpu_pool.defvjp(_forward, _backward)
