"""The convolution, in whichever form is fastest on a CPU for the shapes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxinc.nn.cpu.windows import fold, take, unfold
from jaxinc.nn.cpu.winograd import winograd_conv

# With so few input channels, copying windows costs more than the products that it speeds up.
_THIN = 16
_LAYOUTS = "NHWC", "HWIO", "NHWC"

Sides = tuple[int, ...]


def cpu_conv(x: Array, kernel: Array, stride: int) -> Array:
    """Compute `jaxinc.nn.conv.conv2d`, as matrix products for all but the thinnest layers.

    Winograd's transforms magnify rounding errors, too much so for bfloat16.
    """
    size, _, channels, _ = kernel.shape
    side = min(x.shape[1:3])
    if size > 1 and channels <= _THIN and side >= 16:
        return _thin_conv(x, kernel, stride)
    if size == 3 and stride == 1 and side > 1 and x.dtype == jnp.float32:
        return winograd_conv(x, kernel, 4 if side > 2 else 2)
    return _patch_conv(x, kernel, stride)


def native_conv(x: Array, kernel: Array, stride: int) -> Array:
    """Compute `jaxinc.nn.conv.conv2d` with XLA's own convolution."""
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=_LAYOUTS
    )


def cpu_dilated_conv(x: Array, kernel: Array, dilation: int) -> Array:
    """Compute a dilated convolution as a plain one on each of the map's interleaved grids."""
    (n, height, width, channels), d = x.shape, dilation
    x = jnp.pad(x, ((0, 0), (0, -height % d), (0, -width % d), (0, 0)))
    rows, columns = x.shape[1] // d, x.shape[2] // d
    grids = x.reshape(n, rows, d, columns, d, channels).transpose(0, 2, 4, 1, 3, 5)
    y = cpu_conv(grids.reshape(-1, rows, columns, channels), kernel, 1)
    y = y.reshape(n, d, d, rows, columns, -1).transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(*x.shape[:3], -1)[:, :height, :width]


def native_dilated_conv(x: Array, kernel: Array, dilation: int) -> Array:
    """Compute a dilated convolution with XLA's own."""
    padding = [(dilation * (len(kernel) // 2),) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, None, (dilation,) * 2, _LAYOUTS)


def _thin_backward(stride: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """The kernel's gradient as one product for each image, copying rows of pixels at a time."""
    (x, kernel), (_, rows, columns, outputs) = saved, grad.shape
    size, _, channels, _ = kernel.shape

    def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        image, image_grad = pair
        sides = zip((rows, columns), image.shape, strict=False)
        pads = [(size // 2, stride * (n + size // stride) - side - size // 2) for n, side in sides]
        image = jnp.pad(image, (*pads, (0, 0)))
        phases = image.reshape(len(image) // stride, stride, -1, stride, channels)
        phases = lax.optimization_barrier(phases.transpose(1, 3, 4, 0, 2))

        def window_pixels(i: Array, j: Array) -> Array:
            start = i % stride, j % stride, 0, i // stride, j // stride
            return lax.dynamic_slice(phases, start, (1, 1, channels, rows, columns))

        windows = jax.vmap(window_pixels)(*jnp.divmod(jnp.arange(size * size), size))
        windows = lax.optimization_barrier(windows.reshape(-1, rows * columns))
        return total + windows @ image_grad.reshape(-1, outputs), None

    d_kernel, _ = lax.scan(add, jnp.zeros((kernel.size // outputs, outputs)), (x, grad))
    (d_x,) = jax.linear_transpose(lambda x: native_conv(x, kernel, stride), x)(grad)
    return d_x, d_kernel.reshape(kernel.shape).astype(kernel.dtype)


_thin_conv = jax.custom_vjp(native_conv, nondiff_argnums=(2,))
_thin_conv.defvjp(lambda x, kernel, s: (native_conv(x, kernel, s), (x, kernel)), _thin_backward)


def _patch_conv(x: Array, kernel: Array, stride: int) -> Array:
    """Lay each window out as a row, and multiply once."""
    size, centres = len(kernel), x[:, ::stride, ::stride]
    patches = centres if size == 1 else _patches(x, size, stride, x.shape[1:3])
    kernel = kernel.reshape(-1, kernel.shape[-1])
    return (patches.reshape(-1, len(kernel)) @ kernel).reshape(*centres.shape[:3], -1)


def _patches_backward(size: int, stride: int, sides: Sides, _: None, grad: Array) -> tuple[Array]:
    n, windows, pixels = grad.shape[:3]

    def read(window: np.ndarray, pixel: np.ndarray) -> Array:
        return take(grad, window * pixels + pixel, n, windows * pixels)

    return (fold(read, size, stride, size // 2, sides),)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _patches(x: Array, size: int, stride: int, sides: Sides) -> Array:
    return unfold(x, size, stride, size // 2)


_patches.defvjp(lambda *arguments: (_patches(*arguments), None), _patches_backward)
