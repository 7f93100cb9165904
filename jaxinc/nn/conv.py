"""The convolution and the max-pool, in whichever form is fastest for the platform."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
from jax import Array

from jaxinc.nn.cpu.conv import cpu_conv, native_conv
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


def conv2d(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolve a batch of maps, zero-padded by half the kernel's side.

    Args:
        x: [n, h, w, in].
        kernel: [k, k, in, out] for an odd k. It is cast to the type of `x`.
        stride: The step between windows, in both directions.

    Returns:
        [n, ⌈h / stride⌉, ⌈w / stride⌉, out].
    """
    convolve = cpu_conv if _use_cpu_kernels() else native_conv
    return convolve(x, kernel.astype(x.dtype), stride)


def max_pool(x: Array) -> Array:
    """Take the maximum of each 3 × 3 window, at stride 2 and padded by 1, as ResNet's stem does.

    Args:
        x: [n, h, w, c].

    Returns:
        [n, ⌈h / 2⌉, ⌈w / 2⌉, c].
    """
    return cpu_pool(x) if _use_cpu_kernels() else native_pool(x)
