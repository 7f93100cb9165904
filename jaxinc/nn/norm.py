"""BatchNorm over the valid rows of a batch that is padded and spread over devices.

Flax's own averages the devices' means, which is wrong when their padding differs.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from jaxinc.nn.layers import along_channels
from jaxinc.nn.state import freeze

EPSILON = 1e-5
_MOMENTUM = 0.9  # PyTorch's; at Flax's 0.99 a short exposure barely moves the statistics


class BatchNorm(nnx.Module):
    """PyTorch's BatchNorm for maps [n, h, w, channels].

    After `.train()` it normalises by the batch's statistics and updates the running ones. After
    `.eval()`, or once it is frozen, it normalises by the running ones.
    """

    frozen = False
    mask: Array | None = None  # [n], bool: the rows that are not padding
    axis_name: str | None = None  # of the devices that share the batch

    def __init__(self, channels: int) -> None:
        self.weight = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.running_mean = nnx.BatchStat(jnp.zeros(channels))
        self.running_var = nnx.BatchStat(jnp.ones(channels))
        self.use_running_average = False

    def __call__(self, x: Array) -> Array:
        weight, bias = self.weight[...], self.bias[...]
        if self.use_running_average or self.frozen:
            scale = weight * lax.rsqrt(self.running_var[...] + EPSILON)
            shift = bias - self.running_mean[...] * scale
            return (x * along_channels(scale, x) + along_channels(shift, x)).astype(x.dtype)
        weights = _row_weights(self.mask, x)
        y, mean, variance, count = _normalize(x, weight, bias, weights, self.axis_name, EPSILON)
        _update(self.running_mean, mean, _MOMENTUM)
        _update(self.running_var, variance * count / jnp.maximum(count - 1, 1), _MOMENTUM)
        return y


class _MaskedFlaxBatchNorm(nnx.BatchNorm):
    """What an `nnx.BatchNorm` in a user's module becomes, so that it honours the same switches."""

    frozen = False
    mask: Array | None = None

    def __call__(self, x: Array, use_running_average: bool | None = None, **options: Any) -> Array:
        if use_running_average is None:
            use_running_average = self.use_running_average
        if use_running_average or self.frozen:
            return super().__call__(x, True, **options)
        if options or self.axis not in (-1, x.ndim - 1):
            return super().__call__(x, False, **options)
        channels = x.shape[-1]
        weight = jnp.ones(channels) if self.scale is None else self.scale[...]
        bias = jnp.zeros(channels) if self.bias is None else self.bias[...]
        maps, weights = x.reshape(len(x), -1, 1, channels), _row_weights(self.mask, x)
        y, mean, variance, _ = _normalize(maps, weight, bias, weights, self.axis_name, self.epsilon)
        _update(self.mean, mean, self.momentum)
        _update(self.var, variance, self.momentum)
        return y.reshape(x.shape)


def _batch_norms(module: nnx.Module) -> Iterator[BatchNorm | _MaskedFlaxBatchNorm]:
    for _, layer in nnx.iter_modules(module):
        if type(layer) is nnx.BatchNorm:
            object.__setattr__(layer, "__class__", _MaskedFlaxBatchNorm)
        if isinstance(layer, BatchNorm | _MaskedFlaxBatchNorm):
            yield layer


def sync_batch_norm(module: nnx.Module, mask: Array | None, axis_name: str | None) -> None:
    """Make every BatchNorm within `module`, ours or Flax's, take its statistics over a whole batch.

    Args:
        module: It is changed in place, so within a compiled function pass that function's own copy.
        mask: [n], bool: the rows that are not padding. None if all are.
        axis_name: The mapped axis of the devices that share the batch, if there is one.
    """
    for layer in _batch_norms(module):
        layer.axis_name = axis_name
        if mask is not None:
            layer.mask = nnx.data(mask)


def freeze_batch_norm(module: nnx.Module) -> None:
    """Fix the statistics and the parameters of every BatchNorm within `module`, in place."""
    for layer in _batch_norms(module):
        layer.frozen = True
        freeze(layer)


def _row_weights(mask: Array | None, x: Array) -> Array:
    return jnp.ones(len(x)) if mask is None else mask.astype(jnp.float32)


def _update(running: nnx.BatchStat[Array], value: Array, momentum: float) -> None:
    running[...] = momentum * running[...] + (1 - momentum) * lax.stop_gradient(value)


def _sum_over_devices(value: Array, axis_name: str | None) -> Array:
    return value if axis_name is None else lax.psum(value, axis_name)


def _channel_sums(x: Array, mask: Array) -> Array:
    """Sum over the valid rows, in float32 even where products default to less."""
    return jnp.matmul(mask, x.sum((1, 2), jnp.float32), precision="highest")


_Outputs = tuple[Array, Array, Array, Array]


def _forward(
    x: Array, weight: Array, bias: Array, mask: Array, axis_name: str | None, epsilon: float
) -> tuple[_Outputs, tuple[Array, ...]]:
    count = _sum_over_devices(mask.sum() * x.shape[1] * x.shape[2], axis_name)
    mean = _sum_over_devices(_channel_sums(x, mask), axis_name) / count
    centred = x - along_channels(mean, x)
    variance = _sum_over_devices(_channel_sums(jnp.square(centred), mask), axis_name) / count
    inverse = lax.rsqrt(variance + epsilon)
    # Padding leaves as the bias: it has no part in the variance, so it could grow without bound.
    scale = (mask[:, None] * (weight * inverse)[None, :])[:, None, None, :]
    y = (centred * scale + along_channels(bias, x)).astype(x.dtype)
    return (y, mean, variance, count), (x, mean, inverse, scale, mask, count)


def _backward(
    axis_name: str | None, epsilon: float, saved: tuple[Array, ...], grads: _Outputs
) -> tuple[Array, Array, Array, None]:
    """Two sums and one pass over the map. `weight` and `bias` get this device's share."""
    x, mean, inverse, scale, mask, count = saved
    grad, centred = grads[0], x - along_channels(mean, x)
    d_bias = _channel_sums(grad, mask)
    d_weight = _channel_sums(grad * centred, mask) * inverse
    shift, slope = _sum_over_devices(jnp.stack([d_bias, d_weight * inverse]), axis_name) / count
    d_x = (grad - along_channels(shift, x) - centred * along_channels(slope, x)) * scale
    return d_x.astype(x.dtype), d_weight, d_bias, None


@partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _normalize(
    x: Array, weight: Array, bias: Array, mask: Array, axis_name: str | None, epsilon: float
) -> _Outputs:
    """The normalised map; then the mean, the variance and their count, which carry no gradient."""
    return _forward(x, weight, bias, mask, axis_name, epsilon)[0]


_normalize.defvjp(_forward, _backward)
