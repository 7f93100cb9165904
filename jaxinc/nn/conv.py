"""The convolution, the max-pool and attention, in whichever form is fastest for the platform."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
from jax import Array

from jaxinc.nn.cpu.attention import LONG_SEQUENCE, cpu_attention
from jaxinc.nn.cpu.conv import cpu_conv, cpu_dilated_conv, native_conv, native_dilated_conv
from jaxinc.nn.cpu.pool import cpu_pool, native_pool

_native = ContextVar("native", default=False)


@contextmanager
def native_kernels() -> Iterator[None]:
    """Within this block, trace XLA's own convolution and pooling on a CPU too.

    They are slower there, but they export to other formats, and `jax.jvp` differentiates them.
    """
    token = _native.set(True)
    try:
        yield
    finally:
        _native.reset(token)


def _use_cpu_kernels() -> bool:
    return jax.default_backend() == "cpu" and not _native.get()


def conv2d(x: Array, kernel: Array, stride: int = 1, dilation: int = 1) -> Array:
    """Convolve a batch of maps, zero-padded by half the kernel's side.

    Args:
        x: [n, h, w, in].
        kernel: [k, k, in, out] for an odd k. It is cast to the type of `x`.
        stride: The step between windows, in both directions.
        dilation: The step between the kernel's taps. It needs a stride of 1.

    Returns:
        [n, ⌈h / stride⌉, ⌈w / stride⌉, out].
    """
    kernel = kernel.astype(x.dtype)
    if dilation > 1:
        return (cpu_dilated_conv if _use_cpu_kernels() else native_dilated_conv)(
            x, kernel, dilation
        )
    return (cpu_conv if _use_cpu_kernels() else native_conv)(x, kernel, stride)


def attend(query: Array, key: Array, value: Array) -> Array:
    """Compute scaled dot-product attention. All arrays are [n, tokens, heads, d]."""
    if _use_cpu_kernels() and query.shape[1] > LONG_SEQUENCE:
        return cpu_attention(query, key, value)
    return jax.nn.dot_product_attention(query, key, value)


def max_pool(x: Array) -> Array:
    """Take the maximum of each 3 × 3 window, at stride 2 and padded by 1, as ResNet's stem does.

    Args:
        x: [n, h, w, c].

    Returns:
        [n, ⌈h / 2⌉, ⌈w / 2⌉, c].
    """
    return cpu_pool(x) if _use_cpu_kernels() else native_pool(x)
