"""The first stage: its loss, and the proposals that it makes."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from jaxinc.detect import boxes
from jaxinc.detect.matching import Targets, class_sizes, sample
from jaxinc.detect.nms import nms

NMS = 0.7  # the IoU over which proposals suppress each other
LEAST_SIDE = 1e-3


class Proposals(NamedTuple):
    boxes: Array  # [count, 4], the best first
    real: Array


def smooth_l1(errors: Array, knee: float) -> Array:
    """Summed over the last axis."""
    return optax.losses.huber_loss(errors, delta=knee).sum(-1) / knee


def usable_anchors(anchors: Array, size: Array, border: bool = True) -> Array:
    """Those on a cell of the image; without `border`, only those that lie wholly within it."""
    start, end = anchors[:, :2], anchors[:, 2:]
    if border:
        return ((start + end - boxes.STRIDE) / 2 < size[None] - 0.01).all(1)
    return ((start >= 0) & (end <= size[None])).all(1)


def rpn_loss(
    key: Array,
    logits: Array,
    deltas: Array,
    anchors: Array,
    usable: Array,
    targets: Targets,
    balance: bool = False,
) -> Array:
    """A mean over sampled anchors. With `balance`, the classes share a quarter of it evenly."""
    rows, matches, positive, real = sample(
        key, anchors, usable, targets, count=256, share=0.5, thresholds=(0.3, 0.7), rescue=True
    )
    errors = deltas[rows] - boxes.encode(targets.boxes[matches], anchors[rows])
    losses = optax.losses.sigmoid_binary_cross_entropy(logits[rows], positive)
    losses += positive * smooth_l1(errors, 1 / 9)
    if not balance:
        return weighted_mean(losses, real)
    rarity = positive / jnp.maximum(class_sizes(targets.slots[matches], positive), 1)
    return weighted_mean(losses, rarity) / 4 + weighted_mean(losses, real & ~positive) * 3 / 4


def weighted_mean(losses: Array, weights: Array) -> Array:
    return (losses * weights).sum() / jnp.maximum(weights.sum(), 1)


def propose(
    logits: Array, deltas: Array, anchors: Array, size: Array, candidates: int, count: int
) -> Proposals:
    moved = boxes.clip(boxes.decode(deltas, anchors), size)
    usable = usable_anchors(anchors, size) & (moved[:, 2:] - moved[:, :2] > LEAST_SIDE).all(1)
    rows, real = nms(moved, jnp.where(usable, logits, -jnp.inf), NMS, count, None, candidates)
    return Proposals(moved[rows], real)
