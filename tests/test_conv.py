import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxinc.nn import conv2d, native_kernels
from jaxinc.nn.conv import max_pool


def reference(x, kernel, stride):
    padding = [(len(kernel) // 2,) * 2] * 2
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=numbers)


def value_and_gradients(function, *arguments):
    def both(*arguments):
        y, pull = jax.vjp(function, *arguments)
        return y, *pull(jnp.sin(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    return jax.jit(both)(*arguments)


def random_shapes(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield (
            *rng.integers(1, 20, 2),
            rng.integers(1, 40),
            rng.choice([1, 3, 3, 5]),
            rng.choice([1, 2]),
        )


SHAPES = [  # height, width, channels, kernel, stride
    (8, 8, 32, 3, 1),
    (7, 13, 20, 3, 1),
    (3, 5, 8, 3, 1),
    (2, 2, 64, 3, 1),
    (2, 7, 8, 3, 1),
    (1, 1, 8, 3, 1),
    (8, 8, 20, 3, 2),
    (9, 6, 20, 3, 2),
    (7, 10, 20, 1, 2),
    (5, 4, 20, 1, 1),
    (11, 14, 3, 7, 2),
    (17, 20, 3, 7, 2),
    *(pytest.param(*map(int, shape), marks=pytest.mark.slow) for shape in random_shapes(8)),
]


@pytest.mark.numerics
@pytest.mark.parametrize(("height", "width", "channels", "size", "stride"), SHAPES)
def test_values_and_both_gradients_match_lax(height, width, channels, size, stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, height, width, channels), np.float32)
    kernel = rng.standard_normal((size, size, channels, 5), np.float32)
    ours = value_and_gradients(lambda x, k: conv2d(x, k, stride), x, kernel)
    theirs = value_and_gradients(lambda x, k: reference(x, k, stride), x, kernel)
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("gpu", True), ("tpu", True)])
def test_accelerators_get_the_native_operations(monkeypatch, platform, native):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    x, kernel = jnp.ones((1, 8, 8, 64)), jnp.ones((3, 3, 64, 64))
    program = str(jax.make_jaxpr(jax.grad(lambda x: max_pool(conv2d(x, kernel)).sum()))(x))
    assert ("conv_general_dilated" in program) == ("select_and_scatter" in program) == native


def test_native_kernels_allow_forward_differentiation():
    x, kernel = np.ones((1, 4, 4, 20), np.float32), np.ones((3, 3, 20, 1), np.float32)
    with native_kernels():
        _, slope = jax.jit(lambda x: jax.jvp(lambda x: max_pool(conv2d(x, kernel)), [x], [x]))(x)
    np.testing.assert_array_equal(slope, np.full((1, 2, 2, 1), 9 * 20))
    assert "conv_general_dilated" not in str(jax.make_jaxpr(conv2d)(x, kernel))


def reference_pool(x):
    padding = (0, 0), (1, 1), (1, 1), (0, 0)
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


@pytest.mark.numerics
@pytest.mark.parametrize("shape", [(8, 8), (7, 10), (1, 3)])
def test_max_pool_matches_lax_even_in_ties(shape):
    x = np.random.default_rng(0).integers(-3, 1, (2, *shape, 4)).astype(np.float32)
    ours, theirs = (value_and_gradients(pool, x) for pool in (max_pool, reference_pool))
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)
