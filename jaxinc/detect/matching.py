"""Which true box each anchor or proposal answers for, and a balanced sample of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect.boxes import area, intersection, iou

IGNORED = -1


class Targets(NamedTuple):
    boxes: Any  # [capacity, 4]
    slots: Any  # [capacity]: the class's slot, 0 for padding, or IGNORED
    unlabelled: Any  # [slots], bool: the background, and any class that was not looked for


class Sample(NamedTuple):
    rows: Array  # [count]: into the candidates
    matches: Array  # into the true boxes
    positive: Array
    real: Array


def class_sizes(slots: Array, positive: Array) -> Array:
    """For each row, how many positives are of its class."""
    return ((slots[:, None] == slots[None]) & positive[None]).sum(1)


def sample(
    key: Array,
    candidates: Array,
    usable: Array,
    targets: Targets,
    *,
    count: int,
    share: float,
    thresholds: tuple[float, float],
    rescue: bool = False,
    balance: bool = False,
) -> Sample:
    """`count` candidates, of which at most `share` are positive.

    One is negative under the first IoU and positive from the second. With `rescue`, so is the best
    for each true box. One that lies on an ignored box is never negative. With `balance`, a
    positive's weight in the draw is one over the number of positives of its class.
    """
    low, high = thresholds
    every = iou(candidates, targets.boxes)
    ious = jnp.where(usable[:, None] & (targets.slots > 0)[None], every, 0)
    positive = ious.max(1) >= high
    if rescue:
        positive |= ((ious >= ious.max(0, keepdims=True) - 1e-6) & (ious > 0)).any(1)
    covered = 2 * intersection(candidates, targets.boxes) >= area(candidates)[:, None]
    doubtful = (((every >= low) | covered) & (targets.slots == IGNORED)[None]).any(1)
    negative = usable & ~positive & ~doubtful & (ious.max(1) < low)

    count, noise = min(count, len(candidates)), jax.random.uniform(key, usable.shape)
    priority = noise
    if balance:  # the largest of noise ** (1 / weight) are a weighted draw without replacement
        priority = noise ** (class_sizes(targets.slots[ious.argmax(1)], positive) / len(candidates))
    _, drawn = lax.top_k(jnp.where(positive, priority, -1), int(count * share))
    positive &= jnp.zeros_like(positive).at[drawn].set(True)
    ranks, rows = lax.top_k(jnp.where(positive, 2, jnp.where(negative, noise, -1)), count)
    return Sample(rows, ious[rows].argmax(1), positive[rows], ranks >= 0)
