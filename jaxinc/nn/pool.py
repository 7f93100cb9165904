"""ResNet's max-pool, with a gradient that avoids XLA's slow select-and-scatter."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.nn.windows import fold, unfold


def max_pool(x: Array) -> Array:
    """The maximum of each 3 × 3 window of `x` [n, h, w, c], at stride 2 and padded by 1."""
    if jax.default_backend() == "cpu":
        return _sliced_pool(x, x.shape)
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def _forward(x: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    pixels = unfold(x, 3, 2, 1, fill=-jnp.inf)
    pooled = reduce(jnp.maximum, pixels)
    winner = jnp.full(pooled.shape, 8, jnp.int8)
    for index in reversed(range(8)):  # the first of equal pixels wins, as in PyTorch
        winner = jnp.where(pixels[index] == pooled, index, winner)
    return pooled, winner


def _backward(shape: tuple[int, ...], winner: Array, grad: Array) -> tuple[Array]:
    return (fold([jnp.where(winner == index, grad, 0) for index in range(9)], 3, 2, 1, shape),)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _sliced_pool(x: Array, shape: tuple[int, ...]) -> Array:
    return _forward(x, shape)[0]


_sliced_pool.defvjp(_forward, _backward)
