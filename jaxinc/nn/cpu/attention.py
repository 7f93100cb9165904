"""Attention over long sequences, a head at a time, so that its scores stay in the CPU's cache."""

import jax.numpy as jnp
from jax import Array, lax

LONG_SEQUENCE = 400  # tokens


def cpu_attention(query: Array, key: Array, value: Array) -> Array:
    """Compute `jaxinc.nn.conv.attend`."""
    n, tokens, heads, width = query.shape

    def attend_one(arrays: list[Array]) -> Array:
        q, k, v = arrays
        scores = jnp.matmul(q * width**-0.5, k.T, preferred_element_type=jnp.float32)
        weights = jnp.exp(scores - lax.stop_gradient(scores.max(1, keepdims=True)))
        mixed = jnp.matmul(weights.astype(v.dtype), v, preferred_element_type=jnp.float32)
        return (mixed / weights.sum(1, keepdims=True)).astype(v.dtype)

    by_head = [x.swapaxes(1, 2).reshape(-1, tokens, width) for x in (query, key, value)]
    return lax.map(attend_one, by_head).reshape(n, heads, tokens, width).swapaxes(1, 2)
