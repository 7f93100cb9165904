"""The first stage, the region proposal network: its loss, and the proposals that it makes."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from jaxinc.detect import ops
from jaxinc.detect.matching import Targets, class_sizes, sample

NMS = 0.7  # the IoU over which proposals suppress each other
MIN_SIDE = 1e-3


class Proposals(NamedTuple):
    """An image's proposed `boxes` [count, 4], the best first, and which are `valid` [count]."""

    boxes: Array
    valid: Array

    @property
    def real(self) -> Array:
        """`valid`, under the name that methods written for version 0.1 use."""
        return self.valid


def smooth_l1(errors: Array, knee: float) -> Array:
    """Sum the smooth-L1 loss of `errors` [..., 4], which is quadratic within `knee`: [...]."""
    # Not `minimum`, whose gradient tests two separately rounded copies of its input for equality.
    size = jnp.abs(errors)
    return jnp.where(size < knee, size * size / (2 * knee), size - knee / 2).sum(-1)


def weighted_mean(losses: Array, weights: Array) -> Array:
    """Average `losses` [n] under `weights` [n], whose sum counts as at least 1."""
    return (losses * weights).sum() / jnp.maximum(weights.sum(), 1)


def usable_anchors(anchors: Array, size: Array, stride: int, border: bool = True) -> Array:
    """Mark the `anchors` [n, 4] on a cell of the image, or without `border` wholly within it."""
    start, end = anchors[:, :2], anchors[:, 2:]
    if border:
        return ((start + end - stride) / 2 < size[None] - 0.01).all(1)
    return ((start >= 0) & (end <= size[None])).all(1)


def rpn_loss(
    key: Array,
    logits: Array,
    deltas: Array,
    anchors: Array,
    usable: Array,
    targets: Targets,
    balance: bool = False,
) -> tuple[Array, Array]:
    """Compute the RPN's two losses, as means over 256 sampled anchors.

    Args:
        key: For the sample.
        logits: [n], each anchor's objectness.
        deltas: [n, 4].
        anchors: [n, 4].
        usable: bool [n]: those that may be sampled.
        targets: The true boxes.
        balance: Whether the classes share a quarter of the weight evenly.

    Returns:
        The binary cross-entropy, and the smooth-L1 loss of the positives' boxes.
    """
    rows, matches, positive, valid = sample(
        key,
        anchors,
        usable,
        targets,
        count=256,
        share=0.5,
        thresholds=(0.3, 0.7),
        allow_low_quality_matches=True,
    )

    def average(losses: Array) -> Array:
        if not balance:
            return weighted_mean(losses, valid)
        rarity = positive / jnp.maximum(class_sizes(targets.slots[matches], positive), 1)
        return weighted_mean(losses, rarity) / 4 + weighted_mean(losses, valid & ~positive) * 3 / 4

    errors = deltas[rows] - ops.encode(targets.boxes[matches], anchors[rows])
    objectness = optax.losses.sigmoid_binary_cross_entropy(logits[rows], positive)
    return average(objectness), average(positive * smooth_l1(errors, 1 / 9))


def move_anchors(deltas: Array, anchors: Array, size: Array) -> tuple[Array, Array]:
    """Apply `deltas` [n, 4] to `anchors`. Returns the boxes, and which are not empty [n]."""
    moved = ops.clip(ops.decode(deltas, anchors), size)
    return moved, (moved[:, 2:] - moved[:, :2] > MIN_SIDE).all(1)


def propose(
    logits: Array,
    deltas: Array,
    usable: Array,
    size: Array,
    anchors: Array,
    candidates: int,
    count: int,
) -> Proposals:
    """Move the `usable` anchors by their deltas, and keep `count` of the best `candidates`.

    The arrays are as for `rpn_loss`, and `size` [2] is the image's.
    """
    moved, nonempty = move_anchors(deltas, anchors, size)
    usable &= nonempty
    rows, valid = ops.nms(moved, jnp.where(usable, logits, -jnp.inf), NMS, count, None, candidates)
    return Proposals(moved[rows], valid)
