"""BatchNorm over the real rows of a batch that is padded and spread over devices.

Flax's own averages the devices' means, which is wrong when their padding differs.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

EPSILON = 1e-5
_MOMENTUM = 0.9  # PyTorch's; at Flax's 0.99 a short exposure barely moves the statistics


@dataclass(frozen=True)
class Training:
    """Puts a network in training mode. `mask` [n] marks real rows; `axis` names the devices."""

    mask: Array
    axis: str | None = None


class BatchNorm(nnx.Module):
    """Uses the batch's statistics and updates the running ones in training, else the running."""

    def __init__(self, channels: int) -> None:
        self.weight = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.running_mean = nnx.BatchStat(jnp.zeros(channels))
        self.running_var = nnx.BatchStat(jnp.ones(channels))

    def __call__(self, x: Array, training: Training | None) -> Array:
        weight, bias = self.weight[...], self.bias[...]
        if training is None:
            scale = weight * lax.rsqrt(self.running_var[...] + EPSILON)
            shift = bias - self.running_mean[...] * scale
            return (x * _channels(scale) + _channels(shift)).astype(x.dtype)
        mask = training.mask.astype(jnp.float32)
        y, mean, variance = _normalise(x, weight, bias, mask, training.axis)
        for running, value in (self.running_mean, mean), (self.running_var, variance):
            running[...] = _MOMENTUM * running[...] + (1 - _MOMENTUM) * lax.stop_gradient(value)
        return y


def _channels(vector: Array) -> Array:
    return vector[None, None, None, :]


def _across(value: Array, axis: str | None) -> Array:
    return value if axis is None else lax.psum(value, axis)


def _total(x: Array, mask: Array) -> Array:
    """Of each channel over the real rows, in float32 even where products default to less."""
    return jnp.matmul(mask, x.sum((1, 2), jnp.float32), precision="highest")


_Outputs = tuple[Array, Array, Array]


def _forward(
    x: Array, weight: Array, bias: Array, mask: Array, axis: str | None
) -> tuple[_Outputs, tuple[Array, ...]]:
    count = _across(mask.sum() * x.shape[1] * x.shape[2], axis)
    mean = _across(_total(x, mask), axis) / count
    variance = _across(_total(jnp.square(x - _channels(mean)), mask), axis) / count
    inverse = lax.rsqrt(variance + EPSILON)
    # Padding leaves as the bias: it has no part in the variance, so it could grow without bound.
    scale = (mask[:, None] * (weight * inverse)[None, :])[:, None, None, :]
    y = ((x - _channels(mean)) * scale + _channels(bias)).astype(x.dtype)
    unbiased = variance * count / jnp.maximum(count - 1, 1)
    return (y, mean, unbiased), (x, mean, inverse, scale, mask, count)


def _backward(
    axis: str | None, saved: tuple[Array, ...], grads: _Outputs
) -> tuple[Array, Array, Array, None]:
    """Two sums and one pass over the map. `weight` and `bias` get this device's share."""
    x, mean, inverse, scale, mask, count = saved
    grad, centred = grads[0], x - _channels(mean)
    d_bias = _total(grad, mask)
    d_weight = _total(grad * centred, mask) * inverse
    shift, slope = _across(jnp.stack([d_bias, d_weight * inverse]), axis) / count
    d_x = (grad - _channels(shift) - centred * _channels(slope)) * scale
    return d_x.astype(x.dtype), d_weight, d_bias, None


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _normalise(x: Array, weight: Array, bias: Array, mask: Array, axis: str | None) -> _Outputs:
    """The normalised map, and the batch's mean and unbiased variance, which carry no gradient."""
    return _forward(x, weight, bias, mask, axis)[0]


_normalise.defvjp(_forward, _backward)
