"""Greedy non-maximum suppression with static shapes."""

import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect.boxes import iou

_BLOCK = 256


def nms(
    boxes: Array,
    scores: Array,
    threshold: float,
    count: int,
    groups: Array | None = None,
    candidates: int | None = None,
) -> tuple[Array, Array]:
    """The indices of the `count` best survivors, and which of those are real.

    A score of -inf marks padding. Boxes of different `groups` leave each other alone, and only the
    best `candidates` take part. Each block of the ranking is settled against the survivors so far
    and then within itself, until there are enough.
    """
    ranked, order = lax.top_k(scores, min(candidates or len(scores), len(scores)))
    spare = -len(order) % _BLOCK
    real, order = jnp.pad(ranked > -jnp.inf, (0, spare)), jnp.pad(order, (0, spare))

    def clashes(first: Array, second: Array) -> Array:
        over = iou(boxes[first], boxes[second]) > threshold
        return over if groups is None else over & (groups[first][:, None] == groups[second][None])

    def settle(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, kept, total = state
        block, free = (lax.dynamic_slice_in_dim(x, start, _BLOCK) for x in (order, real))
        free &= ~(clashes(kept, block) & (jnp.arange(count) < total)[:, None]).any(0)
        within = jnp.triu(clashes(block, block), 1)
        # Each pass makes at least one more box final, so this ends at the greedy answer.
        _, alive = lax.while_loop(
            lambda pair: (pair[0] != pair[1]).any(),
            lambda pair: (pair[1], free & ~(within & pair[1][:, None]).any(0)),
            (~free, free),
        )
        slots = jnp.where(alive, total + alive.cumsum() - 1, count)
        return start + _BLOCK, kept.at[slots].set(block, mode="drop"), total + alive.sum()

    _, kept, total = lax.while_loop(
        lambda state: (state[0] < real.sum()) & (state[2] < count),
        settle,
        (jnp.int32(0), jnp.zeros(count, order.dtype), jnp.int32(0)),
    )
    return kept, jnp.arange(count) < total
