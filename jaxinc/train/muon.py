"""Muon (Jordan et al., 2024) as optax has it, with a quicker form of its orthogonalisation."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxinc.nn.state import Arrays

_COEFFICIENTS, _STEPS = (3.4445, -4.775, 2.0315), 5  # of the Newton-Schulz iteration
_RMS = 0.2  # of an update, as is typical of Adam's


def _orthogonalize(update: Array) -> Array:
    """Push the singular values of `update` towards 1, and scale it to Adam's size.

    Each step multiplies the matrix by a polynomial of its Gram matrix. So all steps can work on
    that, which for a convolution is a ninth of the size.
    """
    matrix = update.reshape(-1, update.shape[-1])
    tall = matrix if (is_tall := len(matrix) >= matrix.shape[1]) else matrix.T
    tall /= jnp.linalg.norm(tall) + 1e-8
    multiply = partial(jnp.matmul, precision="highest")  # the steps magnify its rounding errors
    (a, b, c), identity = _COEFFICIENTS, jnp.eye(tall.shape[1])

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        gram, product = state
        factor = a * identity + b * gram + c * multiply(gram, gram)
        return multiply(multiply(factor, gram), factor), multiply(product, factor)

    _, product = jax.lax.fori_loop(0, _STEPS, step, (multiply(tall.T, tall), identity))
    tall = multiply(tall, product) * _RMS * len(tall) ** 0.5
    return (tall if is_tall else tall.T).reshape(update.shape)


def muon(
    schedule: optax.Schedule, momentum: float, weight_decay: float, is_hidden: Any
) -> optax.GradientTransformation:
    """Return `optax.contrib.muon` with `consistent_rms=0.2`, for a flat dictionary of parameters.

    Args:
        schedule: The learning rate.
        momentum: Of the hidden weights.
        weight_decay: Of those alone.
        is_hidden: Maps the parameters to whether each is one of them. Adam updates the others.
    """

    def find_axes(params: Arrays) -> dict[str, Any]:
        def axes(rank: int) -> Any:
            return optax.contrib.MuonDimensionNumbers(tuple(range(rank - 1)), rank - 1)

        return {k: axes(params[k].ndim) if own else None for k, own in is_hidden(params).items()}

    orthogonalize = optax.stateless_with_tree_map(lambda update, _: _orthogonalize(update))
    return optax.chain(
        # With no step of its own and a rate of -1, this gives the directions alone.
        optax.contrib.muon(
            -1.0, ns_steps=0, beta=momentum, muon_weight_dimension_numbers=find_axes
        ),
        optax.masked(orthogonalize, is_hidden),
        optax.add_decayed_weights(weight_decay, is_hidden),
        optax.scale_by_learning_rate(schedule),
    )
