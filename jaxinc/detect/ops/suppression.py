"""Greedy non-maximum suppression with static shapes."""

import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect.ops.boxes import iou

_BLOCK = 256


def nms(
    boxes: Array,
    scores: Array,
    threshold: float,
    count: int,
    groups: Array | None = None,
    candidates: int | None = None,
) -> tuple[Array, Array]:
    """Keep the best boxes, dropping each one that overlaps a better one that was kept.

    Args:
        boxes: [n, 4].
        scores: [n]. A score of -inf marks padding.
        threshold: The IoU over which a box is dropped.
        count: How many to return.
        groups: int [n], such as classes. Boxes of different groups leave each other alone.
        candidates: Only so many of the best boxes take part. By default, all do.

    Returns:
        The indices [count] of the survivors, the best first, and a mask [count] of those that are
        not padding.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxinc.detect.ops import nms
        >>> boxes = jnp.array([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
        >>> indices, valid = nms(boxes, jnp.array([0.8, 0.9, 0.7]), threshold=0.5, count=3)
        >>> indices[valid].tolist()
        [1, 2]
    """
    # Each block of the ranking is settled against the survivors so far, and then within itself.
    ranked, order = lax.top_k(scores, min(candidates or len(scores), len(scores)))
    spare = -len(order) % _BLOCK
    valid, order = jnp.pad(ranked > -jnp.inf, (0, spare)), jnp.pad(order, (0, spare))

    def clashes(first: Array, second: Array) -> Array:
        over = iou(boxes[first], boxes[second]) > threshold
        return over if groups is None else over & (groups[first][:, None] == groups[second][None])

    def settle(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, kept, total = state
        block, free = (lax.dynamic_slice_in_dim(x, start, _BLOCK) for x in (order, valid))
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
        lambda state: (state[0] < valid.sum()) & (state[2] < count),
        settle,
        (jnp.int32(0), jnp.zeros(count, order.dtype), jnp.int32(0)),
    )
    return kept, jnp.arange(count) < total
