"""The ONNX operators of each JAX primitive under onnxruntime, against JAX itself."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx
from jax import lax

from jaxinc.exporting.graph import Graph
from jaxinc.exporting.tensor import Tensor
from jaxinc.exporting.tracing import trace


def arithmetic(x):
    powers = x**2, x**3, abs(x) ** 1.5, jnp.log(x * x + 1), jnp.sin(x) - jnp.cos(x), x % 0.7
    rounded = jnp.floor(x), jnp.ceil(x), jnp.sign(x), lax.clamp(-0.5, x, 0.5)
    activations = nnx.elu, nnx.softplus, nnx.leaky_relu, nnx.hard_swish, nnx.log_softmax, nnx.glu
    either = jnp.where(x > 0, x <= 1, (x != x[:, :1]) ^ (x < -1))
    truths = either, either.any(1), either.all((2, 3)), x.astype(int) & 1
    return *powers, *rounded, *(f(x) for f in activations), jax.checkpoint(jnp.tanh)(x), *truths


def indexing(x):
    slices = x[:, 1:-1, ::2], x[:, -1], x[..., ::-1], x[:, ::-1], x[..., np.array([[3, 0], [1, 1]])]
    joined = jnp.roll(x, 1, 2), jnp.stack([x, -x], 2), jnp.tile(x, (1, 2, 1, 1)), x.repeat(2, 1)
    padded = jnp.pad(x, ((0, 0), (1, 1), (0, 0), (0, 1)), "edge"), jnp.pad(x, 1, constant_values=2)
    filled = jnp.concatenate([jnp.ones_like(x), jnp.broadcast_to(x[:, :1], x.shape)], 1)
    return *slices, *joined, *padded, filled, *jnp.split(x, [1], 3), x[:, : x.shape[1] // 2]


def products(x):
    weights = np.arange(24, dtype="f").reshape(2, 3, 4) / 24
    equations = "nhwc,nhwd->ncd", "nhwc,nhwc->n", "nhwc,nxyc->nhwxy", "nhwc,nhwd->nhwcd"
    against = (
        jnp.einsum("abc,nhwc->anhwb", weights, x),
        x @ weights[0, 0],
        x[..., :1] @ weights[0, :1],
    )
    sums = x.sum(), x.var((1, 2)), x.min(2), x.prod(3), nnx.softmax(x, 1), nnx.softmax(x, (1, 2))
    return *(jnp.einsum(equation, x, x + 1) for equation in equations), *against, *sums


def windows(x):
    kernel = np.linspace(-1, 1, 72, dtype="f").reshape(3, 3, 4, 2)
    convolved = [
        lax.conv_general_dilated(x, kernel, (2, 3), padding, None, None, ("NHWC", "HWIO", "NHWC"))
        for padding in ("SAME", ((-1, 2), (4, 0)))
    ]
    pooled = (
        nnx.max_pool(x, (3, 3), (2, 2), "SAME"),
        nnx.max_pool(x[:, 0], (2,), (2,)),
        nnx.avg_pool(x, (3, 2), padding="SAME", count_include_pad=False),
    )
    larger = x.shape[0], 2 * x.shape[1], 2 * x.shape[2], 4
    return *convolved, *pooled, *(jax.image.resize(x, larger, way) for way in ("nearest", "linear"))


@pytest.mark.parametrize("function", [arithmetic, indexing, products, windows])
def test_operations_on_maps_of_any_size_give_what_jax_gives(function):
    graph = Graph()
    given = graph.input("x", ["n", 4, "height", "width"])
    n, height, width = (graph.symbol(graph.Shape(given).take([k])) for k in (0, 2, 3))
    x = Tensor((given.astype("f") - 128.0) / 64.0, (n, height + 2, width + 2, 4), (0, 3, 1, 2))
    x.value = graph.Pad(x.value, [0, 0, 1, 1] * 2, 0.25)  # JAX knows that each side is at least 3
    results = trace(lambda _, x: function(x), nnx.Module(), x)
    outputs = {
        f"y{k}": (y.arrange(), y.dtype, [None] * len(y.shape)) for k, y in enumerate(results)
    }
    session = onnxruntime.InferenceSession(graph.serialize(outputs, {}))
    levels = np.random.default_rng(0).integers(256, size=(2, 4, 3, 4), dtype=np.uint8)
    maps = np.pad(levels / 64 - 2, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=0.25)
    expected = jax.jit(function)(maps.transpose(0, 2, 3, 1).astype("f"))
    for name, ours, theirs in zip(outputs, session.run(None, {"x": levels}), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, err_msg=name, strict=True)
