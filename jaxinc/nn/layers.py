"""Layers whose arrays carry timm's names, and which compute in the type of their input."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxinc.nn.conv import conv2d

_LAYER_NORM_EPSILON = 1e-6


def along_channels(vector: Array, x: Array) -> Array:
    """Reshape `vector` [c] so that it broadcasts along the last axis of `x`."""
    return vector.reshape((1,) * (x.ndim - 1) + (-1,))


def rms_normalize(x: Array) -> Array:
    """Scale `x` to a mean square of 1 along its last axis."""
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + _LAYER_NORM_EPSILON)


def normal_param(shape: tuple[int, ...], std: float, rngs: nnx.Rngs) -> nnx.Param[Array]:
    """Draw a parameter from a normal distribution around zero."""
    # Drawn flat, the numbers are the same, and XLA compiles a kernel's draw 8 times as fast.
    return nnx.Param(std * jax.random.normal(rngs.params(), (math.prod(shape),)).reshape(shape))


class Conv(nnx.Module):
    """A square convolution, padded by half its side: [n, h, w, inputs] → [n, h', w', outputs].

    Args:
        inputs: The input's channels.
        outputs: The output's channels.
        size: The kernel's side, which is odd.
        stride: The step between windows.
        bias: Whether to add one.
        std: The deviation of the first weights. By default it is Kaiming's, for the fan-out.
        rngs: The source of the first weights.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        *,
        bias: bool = False,
        std: float | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        std = std or (2 / (size * size * outputs)) ** 0.5
        self.weight = normal_param((size, size, inputs, outputs), std, rngs)
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None
        self.stride = stride

    def __call__(self, x: Array, dilation: int = 1) -> Array:
        y = conv2d(x, self.weight[...], self.stride, dilation)
        return y if self.bias is None else y + along_channels(self.bias[...].astype(y.dtype), y)


class Linear(nnx.Module):
    """An affine map of the last axis: [..., inputs] → [..., outputs].

    Args:
        *shape: The weight's. Its last axis is the output's, and the others multiply to `inputs`.
        std: The deviation of the first weights.
        rngs: The source of the first weights.
    """

    def __init__(self, *shape: int, std: float = 0.02, rngs: nnx.Rngs) -> None:
        self.weight = normal_param(shape, std, rngs)
        self.bias = nnx.Param(jnp.zeros(shape[-1]))

    def __call__(self, x: Array) -> Array:
        weight, bias = self.weight[...].astype(x.dtype), self.bias[...].astype(x.dtype)
        return x @ weight.reshape(-1, len(bias)) + along_channels(bias, x)


class LayerNorm(nnx.Module):
    """Layer normalisation of the last axis, which has `width` entries."""

    def __init__(self, width: int) -> None:
        self.weight = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, x: Array) -> Array:
        y = rms_normalize(x - x.mean(-1, keepdims=True))
        return y * along_channels(self.weight[...], y) + along_channels(self.bias[...], y)
