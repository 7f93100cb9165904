"""The convolution, in whichever form is fastest for the platform and the shapes."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.nn.windows import fold, unfold
from jaxinc.nn.winograd import winograd_conv

# With so few input channels, copying windows costs more than the products that it speeds up.
_THIN = 16


def conv2d(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolve `x` [n, h, w, in] with `kernel` [k, k, in, out] for odd k, zero-padded by k // 2.

    GPUs and TPUs use `lax.conv`. On a CPU that is slow, most of all in the backward pass and on
    small maps, so all but the thinnest layers become matrix products. Winograd's transforms
    magnify rounding errors, too much so for bfloat16.
    """
    size, _, channels, _ = kernel.shape
    kernel, side = kernel.astype(x.dtype), min(x.shape[1:3])
    if jax.default_backend() != "cpu" or (size > 1 and channels <= _THIN and side >= 16):
        return _native_conv(x, kernel, stride)
    if size == 3 and stride == 1 and side > 1 and x.dtype == jnp.float32:
        return winograd_conv(x, kernel, 4 if side > 2 else 2)
    return _patch_conv(x, kernel, stride)


def _native_conv(x: Array, kernel: Array, stride: int) -> Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _patch_conv(x: Array, kernel: Array, stride: int) -> Array:
    """Lay each window out as a row, and multiply once."""
    patches = _patches(x, len(kernel), stride, x.shape)
    *positions, width = patches.shape
    return (patches.reshape(-1, width) @ kernel.reshape(width, -1)).reshape(*positions, -1)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _patches(x: Array, size: int, stride: int, shape: tuple[int, ...]) -> Array:
    return jnp.concatenate(unfold(x, size, stride, size // 2), axis=-1)


def _patches_backward(
    size: int, stride: int, shape: tuple[int, ...], _: None, grad: Array
) -> tuple[Array]:
    return (fold(jnp.split(grad, size * size, axis=-1), size, stride, size // 2, shape),)


_patches.defvjp(lambda *arguments: (_patches(*arguments), None), _patches_backward)
