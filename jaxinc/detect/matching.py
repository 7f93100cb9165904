"""Which true box each anchor or proposal answers for, and a balanced sample of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect.ops import area, intersection, iou

IGNORED = -1


class Targets(NamedTuple):
    """An image's true boxes, padded to a fixed capacity. In a batch, each field has a first axis n.

    Attributes:
        boxes: [capacity, 4].
        slots: int [capacity]: the class's slot, 0 for padding, or -1 for a box to ignore.
        unlabelled: bool [slots]: the background, and any class that was not looked for.
    """

    boxes: Any
    slots: Any
    unlabelled: Any


class Sample(NamedTuple):
    """The candidates that a loss is computed on."""

    rows: Array  # [count]: into the candidates
    matches: Array  # into the true boxes
    positive: Array
    valid: Array


def class_sizes(slots: Array, positive: Array) -> Array:
    """Count, for each of `slots` [n], the `positive` [n] rows of its class. Returns [n]."""
    return ((slots[:, None] == slots[None]) & positive[None]).sum(1)


def cover_ignored(candidates: Array, targets: Targets, threshold: float) -> Array:
    """Mark the `candidates` [n, 4] with that IoU to an ignored box, or half within one."""
    within = 2 * intersection(candidates, targets.boxes) >= area(candidates)[:, None]
    near = iou(candidates, targets.boxes) >= threshold
    return ((near | within) & (targets.slots == IGNORED)[None]).any(1)


def sample(
    key: Array,
    candidates: Array,
    usable: Array,
    targets: Targets,
    *,
    count: int,
    share: float,
    thresholds: tuple[float, float],
    allow_low_quality_matches: bool = False,
    balance: bool = False,
) -> Sample:
    """Match candidates to true boxes, and draw some of them.

    Args:
        key: For the draw.
        candidates: Anchors or proposals, [n, 4]. One on an ignored box is never negative.
        usable: bool [n].
        targets: The true boxes.
        count: How many to draw.
        share: The most that may be positive, as a share of `count`.
        thresholds: A candidate is negative under the first IoU, and positive from the second.
        allow_low_quality_matches: Whether the best candidate for each true box is positive too.
        balance: Whether to weigh each positive by one over the number of positives of its class.
    """
    low, high = thresholds
    ious = iou(candidates, targets.boxes)
    ious = jnp.where(usable[:, None] & (targets.slots > 0)[None], ious, 0)
    positive = ious.max(1) >= high
    if allow_low_quality_matches:
        positive |= ((ious >= ious.max(0, keepdims=True) - 1e-6) & (ious > 0)).any(1)
    negative = usable & ~positive & ~cover_ignored(candidates, targets, low) & (ious.max(1) < low)

    count, noise = min(count, len(candidates)), jax.random.uniform(key, usable.shape)
    priority = noise
    if balance:  # the largest of noise ** (1 / weight) are a weighted draw without replacement
        priority = noise ** (class_sizes(targets.slots[ious.argmax(1)], positive) / len(candidates))
    _, drawn = lax.top_k(jnp.where(positive, priority, -1), int(count * share))
    positive &= jnp.zeros_like(positive).at[drawn].set(True)
    ranks, rows = lax.top_k(jnp.where(positive, 2, jnp.where(negative, noise, -1)), count)
    return Sample(rows, ious[rows].argmax(1), positive[rows], ranks >= 0)
